"""The one walk over a graph, and the edges of a GraphDef to walk along."""

from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping
from typing import TypeVar

from tfc._formats.protos import Message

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
