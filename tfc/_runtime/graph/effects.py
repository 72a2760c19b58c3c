"""Which ops change state, and which keep or overwrite the memory that they are fed."""

import functools
import re

from tfc._capi import registry
from tfc._capi.graph import RawGraph
from tfc._formats import protos
from tfc._formats.graph_walk import with_bodies
from tfc._runtime.graph.dependencies import Ends, function_defs, node_defs, upstream

_HARMLESS = frozenset(
    """
    Assert CheckNumerics CheckNumericsV2 Case If While StatefulPartitionedCall
    RefEnter RefExit RefIdentity RefMerge RefSwitch
    DisableCopyOnRead ReadVariableOp ResourceGather ResourceGatherNd VarHandleOp VarIsInitializedOp
    Variable VariableShape VariableV2 HashTable HashTableV2 MutableDenseHashTableV2
    MutableHashTableOfTensorsV2 MutableHashTableV2 LookupTableExport LookupTableExportV2
    LookupTableFind LookupTableFindV2 LookupTableSize LookupTableSizeV2 ReadFile
    SentencepieceDetokenizeOp SentencepieceIdToStringOp SentencepieceOp SentencepieceStringToIdOp
    SentencepieceTokenizeOp SentencepieceTokenizeWithOffsetsOp SentencepieceVocabSizeOp
    WordpieceTokenizeWithOffsets
    """.split()  # noqa: SIM905
)
"""Ops that TensorFlow calls stateful, but that only read, or only call a function."""


def ops_run(graph: RawGraph, ends: Ends) -> set[str]:
    """Return the ops that computing `ends` may run, with whole function bodies."""
    nodes = node_defs(upstream(ends).operations)
    return {node.op for node in with_bodies(nodes, function_defs(graph))}


@functools.cache
def changes_state(op: str) -> bool:
    """Tell whether `op` is not known to leave all state alone."""
    if op in _HARMLESS or op.startswith("TensorArray"):  # A tensor array lasts for one run.
        return False
    if (data := registry.op_def(op)) is None:
        return True
    definition = protos.parse("OpDef", data)
    return definition.is_stateful or any(argument.is_ref for argument in definition.input_arg)


_LEAVES_NOTHING = re.compile(
    r"""
      Print(V2)? | Timestamp | Abort | WriteFile | Save(V2|Slices)? | Restore(V2|Slice)?
    | MergeV2Checkpoints | LookupTableExport(V2)? | Mutable\w*HashTable\w*
    | IsVariableInitialized | Stack(Push|Pop|Close)?(V2)?
    | Random(Uniform(Int)?|StandardNormal|Gamma|Poisson(V2)?|Shuffle|Crop) | Multinomial
    | (Parameterized)?TruncatedNormal | SampleDistortedBoundingBox(V2)? | \w+CandidateSampler
    | Empty | RefNextIteration
    """,
    re.VERBOSE,
)
"""Ops with effects that do not outlast the run, lie outside the session, or only draw numbers."""

_ONLY_ACCUMULATES = re.compile(
    r"(Resource)?((Sparse)?Apply|Scatter)\w+|Assign(Add|Sub)(VariableOp)?"
)
"""Ops that compute into a variable's own memory, as those of a training step do."""


_WRITES_SAVEABLE = re.compile(
    rf"{_ONLY_ACCUMULATES.pattern}|Assign(VariableOp)?|(Resource)?(CountUpTo|StridedSliceAssign)"
    r"|LookupTable(Insert|Remove|Import)(V2)?|Rng(ReadAnd)?Skip"
)


def writes_saveable(op: str) -> bool:
    """Tell whether `op` writes to a variable or a table, which a checkpoint can hold."""
    return bool(_WRITES_SAVEABLE.fullmatch(op))


def changes_session(op: str) -> bool:
    """Tell whether later runs may answer differently once `op` has run."""
    return changes_state(op) and not _LEAVES_NOTHING.fullmatch(op)


def takes_memory(op: str) -> bool:
    """Tell whether `op` may write to the memory of an input, or hold it after the run."""
    return op.startswith("Inplace") or (changes_session(op) and not _ONLY_ACCUMULATES.fullmatch(op))
