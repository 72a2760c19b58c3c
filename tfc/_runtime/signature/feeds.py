"""Between the specs of a signature and the tensors of its graph."""

import dataclasses

from tfc._formats.description import TensorSpec
from tfc._formats.description.specs import SPARSE_PARTS
from tfc._runtime.graph import Graph
from tfc._runtime.graph.graph import outputs_named
from tfc._runtime.session.step import Feed
from tfc._runtime.tensor import Tensor
from tfc._runtime.tensor.composite_values import Values
from tfc._runtime.tensor.ragged import unchecked_ragged
from tfc._runtime.tensor.sparse import unchecked_sparse


def feeds_of(graph: Graph, name: str, item: TensorSpec) -> list[Feed]:
    outputs = outputs_named(graph, item.tensor_names)
    if item.kind == "dense":
        # A hand-written signature may be stricter than the graph, or leave its shape empty.
        (output,) = outputs
        shape = (item.shape or None) if output.shape is None else output.shape
        return [Feed(output, f"input {name!r}: value", shape)]
    labels = {
        "sparse": SPARSE_PARTS,
        "ragged": ["values", *["row_splits"] * (len(outputs) - 1)],
    }.get(item.kind, [f"value[{index}]" for index in range(len(outputs))])
    return [
        Feed(output, f"input {name!r}: {label}", output.shape)
        for output, label in zip(outputs, labels, strict=True)
    ]


def as_in_graph(graph: Graph, item: TensorSpec) -> TensorSpec:
    """Prefer what the graph says, as a hand-written signature may be wrong or silent."""
    if item.kind != "dense":
        return item
    (feed,) = feeds_of(graph, "", item)
    return dataclasses.replace(item, dtype=feed.output.dtype, shape=feed.shape)


def assemble(item: TensorSpec, tensors: list[Tensor]) -> object:
    """Nothing is checked, so that results are TensorFlow's whatever they hold."""
    match item.kind:
        case "dense":
            return tensors[0]
        case "sparse":
            return unchecked_sparse(tensors[0], Values(tensors[1]), tensors[2])
        case "ragged":
            return unchecked_ragged(Values(tensors[0]), tensors[1:])
        case _:
            return tuple(tensors)
