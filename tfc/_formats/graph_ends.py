"""The inputs, likely outputs and set-up of a graph that has no signature."""

import re
from typing import NamedTuple

from tfc._formats.graph_walk import downstream, node_of, upstream_among
from tfc._formats.protos import Message

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
VARIABLE_OPS = ("VarHandleOp", "Variable", "VariableV2")
WITH_DEFAULT = "PlaceholderWithDefault"
_INPUTS = (*PLACEHOLDERS, WITH_DEFAULT)
_TF2_SAVER_INPUT = "saver_filename"
# Patterns are left to `re` to compile, as most models need none of them.
_SAVER_SCOPE = r"save(_\d+)?/"
_UPDATE = r"(Resource)?(Sparse)?Apply"
_NOT_A_RESULT = (
    r"(Const|NoOp|Assert|Switch|PrintV2|VarHandleOp|Variable(V2)?)$|Placeholder|Assign|Save"
    rf"|Restore|{_UPDATE}|Initialize|LookupTableImport|.*Queue|.*Summary"
)
_GRADIENT = r"(^|/)gradients(_\d+)?/"
_INIT_ALL_TABLES = r"(.*/)?init_all_tables(_\d+)?"
_FILLS_TABLE = ("InitializeTable", "LookupTableImport")


class Ends(NamedTuple):
    placeholders: list[Message]
    outputs: list[Message]
    """The nodes that nothing reads."""


def find_ends(graph_def: Message) -> Ends:
    nodes = _without_training(_without_savers(graph_def))
    placeholders = [node for node in nodes if node.op in _INPUTS]
    read = {node_of(reference) for node in nodes for reference in node.input}
    unread = [
        node
        for node in nodes
        if node.name not in read
        and not re.match(_NOT_A_RESULT, node.op)
        and _TF2_SAVER_INPUT not in node.input  # The calls that save and restore the variables.
    ]
    # What no input affects is usually left over from training or from freezing.
    affected = downstream(nodes, (node.name for node in placeholders))
    return Ends(placeholders, [node for node in unread if node.name in affected] or unread)


def _without_savers(graph_def: Message) -> list[Message]:
    """A model may use a scope called ``save`` too, so what its inputs affect is no saver's."""
    nodes = [node for node in graph_def.node if node.name != _TF2_SAVER_INPUT]
    if not (scoped := {node.name: node for node in nodes if re.match(_SAVER_SCOPE, node.name)}):
        return nodes
    file_ops = (name for name, node in scoped.items() if node.op.startswith(("Save", "Restore")))
    saving = upstream_among(scoped, file_ops)
    used = downstream(nodes, (n.name for n in nodes if n.op in _INPUTS and n.name not in saving))
    return [node for node in nodes if node.name not in scoped or node.name in used]


def _without_training(nodes: list[Message]) -> list[Message]:
    """In a graph with an optimizer, gradients and summaries are no results, and hide the loss."""
    if not any(re.match(_UPDATE, op) for op in {node.op for node in nodes}):
        return nodes
    starts = (n.name for n in nodes if re.search(_GRADIENT, n.name) or n.op.endswith("Summary"))
    training = downstream(nodes, starts)
    return [node for node in nodes if node.name not in training]


def table_initializers(graph_def: Message) -> list[str]:
    """Return the nodes that set tables up from the graph alone, with no feed or checkpoint.

    A mutable table may have other imports, such as a reset, so only ``init_all_tables`` counts.
    """
    if not (fillers := [node for node in graph_def.node if node.op.startswith(_FILLS_TABLE)]):
        return []
    nodes = {node.name: node for node in graph_def.node}
    named = upstream_among(nodes, (name for name in nodes if re.fullmatch(_INIT_ALL_TABLES, name)))
    static = {name for name, node in nodes.items() if node.op.startswith("HashTable")}
    outside = (n.name for n in graph_def.node if n.op in PLACEHOLDERS or n.op.startswith("Restore"))
    dependent = downstream(graph_def.node, outside)
    return [
        node.name
        for node in fillers
        if node.name not in dependent
        and (node.name in named or static.intersection(map(node_of, node.input[:1])))
    ]
