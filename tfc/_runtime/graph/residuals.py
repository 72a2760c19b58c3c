"""Sums that TensorFlow would fuse with a convolution and its bias, where oneDNN is on.

That kernel corrupts memory when two threads run it at once, and ignores the slope of a LeakyRelu
that follows it.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import TypeAlias

from tfc._formats.graph_walk import node_of, reach
from tfc._formats.protos import Message

Nodes: TypeAlias = Mapping[str, tuple[str, Sequence[str]]]
"""By its name, each node's op and the names of the nodes that it reads."""

_CONVOLUTIONS = frozenset({"Conv2D", "Conv3D"})
_SUMS = frozenset({"Add", "AddV2", "AddN"})
_BIASES = _SUMS | {"BiasAdd"}
_VARIABLES = frozenset({"ReadVariableOp", "Variable", "VariableV2"})


def fusable_sums(nodes: Nodes) -> Iterator[tuple[str, int]]:
    """Yield each such sum, with the place of its input that comes from the convolution."""
    readers: dict[str, list[str]] = {}
    for name, (_, sources) in nodes.items():
        for source in sources:
            readers.setdefault(source, []).append(name)
    # TensorFlow drops a copy, and moves a constant factor into constant weights.
    is_frozen = _VARIABLES.isdisjoint(op for op, _ in nodes.values())
    vanishing = {"Identity", "Mul"} if is_frozen else {"Identity"}

    def reading(name: str, ops: Container[str]) -> Iterator[str]:
        return (reader for reader in readers.get(name, ()) if nodes[reader][0] in ops)

    def onward(name: str) -> Iterator[str]:
        return reading(name, vanishing)

    products = reach((name for name, (op, _) in nodes.items() if op in _CONVOLUTIONS), onward)
    biased = reach((bias for name in products for bias in reading(name, _BIASES)), onward)
    for name, (op, sources) in nodes.items():
        if op in _SUMS:
            yield from ((name, place) for place, source in enumerate(sources) if source in biased)


def has_fusable_sum(graph_def: Message) -> bool:
    """The graph and each of its functions are searched on their own."""
    bodies = graph_def.node, *(function.node_def for function in graph_def.library.function)
    return any(
        any(fusable_sums({node.name: (node.op, [*map(node_of, node.input)]) for node in body}))
        for body in bodies
        if any(node.op in _CONVOLUTIONS for node in body)
    )
