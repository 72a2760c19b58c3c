"""What a run of a live graph needs, and what it changes."""

import functools
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple, TypeAlias

from tfc._capi import graph as capi
from tfc._capi.graph import RawGraph, RawOperation, RawOutput, op_def
from tfc._formats import protos
from tfc._formats.graphs import PLACEHOLDERS, reach, with_bodies
from tfc._formats.protos import Message

Ends: TypeAlias = Collection[RawOutput | RawOperation]


class Upstream(NamedTuple):
    """The part of a graph that a run needs."""

    operations: set[RawOperation]
    read: set[RawOutput]
    """All that they read or that is fetched, whether it is computed or fed."""


def upstream(ends: Ends, given: Iterable[RawOutput] = ()) -> Upstream:
    """Return the operations that must run for `ends` once `given` is fed."""
    fed, read = set(given), {end for end in ends if isinstance(end, tuple)}

    def sources(operation: RawOperation) -> list[RawOperation]:
        read.update(inputs := capi.inputs_of(operation))
        # TensorFlow skips a placeholder that is fed, even as a control input.
        controls = [raw for raw in capi.control_inputs_of(operation) if (raw, 0) not in fed]
        return [raw[0] for raw in inputs if raw not in fed] + controls

    targets = [end for end in ends if not isinstance(end, tuple)]
    return Upstream(reach([raw[0] for raw in read - fed] + targets, sources), read)


def must_be_fed(
    candidates: Iterable[RawOutput], ends: Ends, given: Collection[RawOutput]
) -> set[RawOutput]:
    """Return the `candidates` that `ends` read, and that cannot be computed from `given`."""
    if not (unfed := set(candidates).difference(given)):
        return unfed
    read = upstream(ends, given).read
    return {o for o in unfed if o in read and unfed_placeholders([o], given)}


def unfed_placeholders(ends: Ends, given: Iterable[RawOutput]) -> list[str]:
    """Return the names of the placeholders that `ends` need beside `given`."""
    needed = upstream(ends, given).operations
    return sorted(capi.name_of(raw) for raw in needed if capi.type_of(raw) in PLACEHOLDERS)


def node_defs(operations: Iterable[RawOperation]) -> list[Message]:
    """Return the NodeDefs of all but the constants, which do nothing and may be large."""
    kept = (raw for raw in operations if capi.type_of(raw) != "Const")
    return [protos.parse("NodeDef", capi.node_def_of(raw)) for raw in kept]


def function_defs(graph: RawGraph) -> dict[str, Message]:
    definitions = (protos.parse("FunctionDef", data) for data in graph.function_defs())
    return {definition.signature.name: definition for definition in definitions}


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


def outline_of(nodes: Collection[Message]) -> set[str]:
    """Return the names of the ops and the functions that `nodes` use directly."""
    names = {node.op for node in nodes}
    if callers := {*filter(may_call, names)}:  # Attributes are slow to read, and few ops need it.
        values = (value for node in nodes if node.op in callers for value in node.attr.values())
        names.update(func.name for value in values for func in (value.func, *value.list.func))
    return names - {""}


@functools.cache
def may_call(op: str) -> bool:
    """Tell whether `op` may have a function among its attributes."""
    data = op_def(op)
    return data is None or any("func" in attr.type for attr in protos.parse("OpDef", data).attr)


def ops_run(graph: RawGraph, ends: Ends) -> set[str]:
    """Return the ops that computing `ends` may run, with whole function bodies."""
    nodes = node_defs(upstream(ends).operations)
    return {node.op for node in with_bodies(nodes, function_defs(graph))}


@functools.cache
def changes_state(op: str) -> bool:
    """Tell whether `op` is not known to leave all state alone."""
    if op in _HARMLESS or op.startswith("TensorArray"):  # A tensor array lasts for one run.
        return False
    if (data := op_def(op)) is None:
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
