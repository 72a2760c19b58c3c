"""Describing chosen tensors of a graph as the inputs and outputs of a signature."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from tfc._formats.description import SignatureSpec, TensorSpec
from tfc._formats.suggest import quoted
from tfc._runtime.graph import Graph, Operation, Output
from tfc._runtime.graph.dependencies import unfed_placeholders
from tfc._runtime.graph.graph import outputs_named
from tfc._runtime.graph.operation import raw_ends
from tfc._runtime.session.core import SessionCore
from tfc._runtime.session.fetches import Name, Names, as_tuple, resolve

Tensors: TypeAlias = Mapping[str, Name | TensorSpec] | TensorSpec | Names
"""By key; or in a list or alone, with their names as the keys."""


def pruned_spec(core: SessionCore, name: str, inputs: Tensors, outputs: Tensors) -> SignatureSpec:
    """Describe any tensors as a signature, and refuse one that no call could run."""
    graph = core.graph
    spec = SignatureSpec(name, specs_of(graph, inputs), specs_of(graph, outputs))
    if not spec.outputs:
        raise ValueError("a signature needs at least one output")
    if odd := [key for key, item in spec.inputs.items() if item.kind == "operation"]:
        raise ValueError(f"the input {odd[0]!r} is an operation, but only a tensor can be fed")
    fed = outputs_named(graph, (n for item in spec.inputs.values() for n in item.tensor_names))
    core.check_runnable(fed, ends := ends_of(graph, spec.outputs.values()))
    if unfed := unfed_placeholders(raw_ends(ends), raw_ends(fed)):
        raise ValueError(f"the outputs also depend on {quoted(unfed)}; add to the inputs")
    return spec


def ends_of(graph: Graph, items: Iterable[TensorSpec]) -> list[Output | Operation]:
    return [
        graph.operation(name) if item.kind == "operation" else graph.output(name)
        for item in items
        for name in item.tensor_names
    ]


def specs_of(graph: Graph, tensors: Tensors) -> dict[str, TensorSpec]:
    if not isinstance(tensors, Mapping):
        listed = (tensors,) if isinstance(tensors, TensorSpec) else as_tuple(tensors)
        pairs = [(name, _spec_of(graph, name)) for name in listed]
        return {n if isinstance(n, str) else spec.tensor_names[0]: spec for n, spec in pairs}
    if odd := [key for key in tensors if not isinstance(key, str)]:
        raise TypeError(f"the key of an input or output is a str, not {odd[0]!r}")
    return {key: _spec_of(graph, item) for key, item in tensors.items()}


def _spec_of(graph: Graph, item: Name | TensorSpec) -> TensorSpec:
    if isinstance(item, TensorSpec):
        ends_of(graph, [item])  # Refuses the names that this graph lacks.
        return item
    if isinstance(end := resolve(graph, item), Operation):
        return TensorSpec(None, None, "operation", (end.name,))
    return TensorSpec(end.dtype, end.shape, "dense", (end.name,))
