"""Gradients, around the cases that TF_AddGradients crashes on or gets wrong."""

from collections import defaultdict
from typing import TYPE_CHECKING

from tfc._capi import graph as capi
from tfc._formats.dtypes import Kind, kind_of
from tfc._formats.graphs import reach
from tfc._formats.protos import PartialShape
from tfc._runtime.graph.operation import (
    Output,
    naming_lock,
    output_of,
    raw_ends,
    raw_graph,
    raw_output,
)
from tfc.errors import UnimplementedError

if TYPE_CHECKING:
    from tfc._runtime.graph.graph import Graph


def add_gradients(
    graph: "Graph", ys: list[Output], xs: list[Output], seeds: list[Output] | None
) -> list[Output | None]:
    _check_ends(ys, xs, seeds)
    above = reach((operation for operation, _ in raw_ends(ys)), _sources)
    _refuse_loops(xs, above)
    read = {*raw_ends(ys), *(source for operation in above for source in capi.inputs_of(operation))}
    # TensorFlow would refuse an x that no y depends on, and answer None for a repeated one.
    wanted = [x for x in dict.fromkeys(xs) if raw_output(x) in read]
    if not wanted:
        return [None] * len(xs)
    # It loses terms if a y shares its node with an x, so each y gets a node of its own.
    ends = [graph.ops.Identity(y) for y in ys]
    # Its own seeds, of OnesLike, would rule out a second derivative.
    seeds = seeds or [graph.ops.StopGradient(graph.ops.OnesLike(y)) for y in ys]
    with naming_lock(graph):
        found = raw_graph(graph).add_gradients(raw_ends(ends), raw_ends(wanted), raw_ends(seeds))
    gradients = {x: output_of(graph, raw) for x, raw in zip(wanted, found, strict=True) if raw}
    return [gradients.get(x) for x in xs]


def _check_ends(ys: list[Output], xs: list[Output], seeds: list[Output] | None) -> None:
    """Refuse ends for which TensorFlow would spoil the graph, or give a misshapen gradient."""
    if not (ys and xs):
        raise ValueError("gradients need at least one y and one x")
    for y in ys:
        if kind_of(y.dtype) not in (Kind.REAL, Kind.COMPLEX):
            raise TypeError(f"{y.name!r} is {y.dtype}, which has no gradient")
    if seeds is None:
        return
    if len(seeds) != len(ys):
        raise ValueError(f"there are {len(ys)} ys, but {len(seeds)} grad_ys")
    for y, seed in zip(ys, seeds, strict=True):
        if seed.dtype is not y.dtype:
            raise TypeError(f"{y.name!r} is {y.dtype}, but its grad_y is {seed.dtype}")
        if not _may_match(y.shape, seed.shape):
            raise ValueError(f"{y.name!r} has the shape {y.shape}, but its grad_y has {seed.shape}")


def _may_match(first: PartialShape, second: PartialShape) -> bool:
    if first is None or second is None:
        return True
    return len(first) == len(second) and all(
        a == b or None in (a, b) for a, b in zip(first, second, strict=True)
    )


def _refuse_loops(xs: list[Output], above: set[capi.RawOperation]) -> None:
    """Refuse a TF1 loop on the way. TensorFlow would look for its record, and crash."""
    readers: defaultdict[capi.RawOperation, list[capi.RawOperation]] = defaultdict(list)
    for operation in above:
        for source in _sources(operation):
            readers[source].append(operation)
    starts = (reader for operation, _ in raw_ends(xs) for reader in readers[operation])
    for operation in reach(starts, readers.__getitem__):
        if capi.type_of(operation) in ("Exit", "RefExit"):
            raise UnimplementedError(
                f"the C API has no gradient for the TF1 loop at {capi.name_of(operation)!r}"
            )


def _sources(operation: capi.RawOperation) -> list[capi.RawOperation]:
    """Return the nodes that `operation` reads. No gradient flows along a control input."""
    return [source for source, _ in capi.inputs_of(operation)]
