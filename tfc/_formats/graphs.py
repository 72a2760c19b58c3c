"""Walking a GraphDef, and finding the inputs, outputs and set-up of one that has no signature."""

import re
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping
from typing import TypeVar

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

_Node = TypeVar("_Node", bound=Hashable)


def reach(starts: Iterable[_Node], onward: Callable[[_Node], Iterable[_Node]]) -> set[_Node]:
    """Return `starts`, and all that `onward` leads to from them."""
    pending = list(found := set(starts))
    while pending:
        for node in onward(pending.pop()):
            if node not in found:
                found.add(node)
                pending.append(node)
    return found


def node_of(reference: str) -> str:
    """Return the node in a reference such as ``^node`` or ``node:1``."""
    return reference.removeprefix("^").partition(":")[0]


def downstream(nodes: Iterable[Message], starts: Iterable[str]) -> set[str]:
    """Return the names in `starts`, and those of all the nodes that depend on them."""
    readers: dict[str, list[str]] = {}
    for node in nodes:
        for reference in node.input:
            readers.setdefault(node_of(reference), []).append(node.name)
    return reach(starts, lambda name: readers.get(name, ()))


def upstream_among(nodes: Mapping[str, Message], ends: Iterable[str]) -> set[str]:
    """Return the names of those `nodes` that are among `ends`, or lead to one by way of others."""
    return reach(nodes.keys() & ends, lambda name: nodes.keys() & map(node_of, nodes[name].input))


def nodes_of(graph_def: Message) -> Iterator[Message]:
    """Yield the nodes of a graph, and those of its functions."""
    yield from graph_def.node
    for function in graph_def.library.function:
        yield from function.node_def


def functions_of(graph_def: Message) -> dict[str, Message]:
    return {function.signature.name: function for function in graph_def.library.function}


def callees(node: Message, functions: Container[str]) -> list[str]:
    """Return those of `functions` that `node` calls, as its op or by an attribute."""
    if not functions:
        return []
    named = (func.name for value in node.attr.values() for func in (value.func, *value.list.func))
    return [name for name in (node.op, *named) if name in functions]


def called_functions(nodes: Iterable[Message], functions: Mapping[str, Message]) -> set[str]:
    """Return the functions that `nodes` may call, however indirectly."""

    def called_by(callers: Iterable[Message]) -> Iterator[str]:
        return (name for node in callers for name in callees(node, functions))

    return reach(called_by(nodes), lambda name: called_by(functions[name].node_def))


def with_bodies(nodes: Iterable[Message], functions: Mapping[str, Message]) -> list[Message]:
    """Return `nodes` and those of their functions, less the calls whose op is a function's name."""
    found = list(nodes)
    found += [n for name in called_functions(found, functions) for n in functions[name].node_def]
    return [node for node in found if node.op not in functions]


def find_ends(graph_def: Message) -> tuple[list[Message], list[Message]]:
    """Return a graph's placeholders and unread results, leaving out savers and training."""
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
    return placeholders, [node for node in unread if node.name in affected] or unread


def _without_savers(graph_def: Message) -> list[Message]:
    """Drop the nodes under ``save/``, but not what an input affects: a model may use it too."""
    nodes = [node for node in graph_def.node if node.name != _TF2_SAVER_INPUT]
    if not (scoped := {node.name: node for node in nodes if re.match(_SAVER_SCOPE, node.name)}):
        return nodes
    file_ops = (name for name, node in scoped.items() if node.op.startswith(("Save", "Restore")))
    saving = upstream_among(scoped, file_ops)
    used = downstream(nodes, (n.name for n in nodes if n.op in _INPUTS and n.name not in saving))
    return [node for node in nodes if node.name not in scoped or node.name in used]


def _without_training(nodes: list[Message]) -> list[Message]:
    """Drop the gradients and summaries of a graph with an optimizer, as they hide the loss."""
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
