"""Whether running a model can change anything, so that running a row again would be wrong."""

import functools

from tfc import _protos
from tfc._analysis.dependencies import Ends, function_defs, node_defs, upstream
from tfc._analysis.walk import with_bodies
from tfc._capi import registry
from tfc._capi.graph import RawGraph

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
    definition = _protos.parse("OpDef", data)
    return definition.is_stateful or any(argument.is_ref for argument in definition.input_arg)
