"""Grouped convolutions, which TensorFlow fuses with their bias into a kernel that refuses them."""

from collections.abc import Iterable

from tfc import _protos
from tfc._analysis.walk import node_of
from tfc._capi import graph as capi
from tfc._protos import Message, PartialShape


def has_grouped_convolution(
    graph: capi.RawGraph, nodes: Iterable[Message], functions: Iterable[Message]
) -> bool:
    """Tell whether shapes show one, among the `nodes` of `graph` or in its `functions`."""
    for node in nodes:
        if node.op == "Conv2D":
            images, weights = map(graph.shape_of, capi.inputs_of(graph.find(node.name)))
            if _is_grouped(node, images, weights):
                return True
    return any(map(_is_in_function, functions))


def _is_in_function(function: Message) -> bool:
    if not (convolutions := [node for node in function.node_def if node.op == "Conv2D"]):
        return False
    holders = {node.name: node for node in function.node_def}
    for place, argument in enumerate(function.signature.input_arg):
        holders[argument.name] = function.arg_attr.get(place)

    def recorded_shape(reference: str) -> PartialShape:
        holder = holders.get(node_of(reference))
        if holder is None or "_output_shapes" not in holder.attr:
            return None
        # An op with several outputs that feed convolutions, such as Split, gives like shapes.
        return next(map(_protos.shape_of, holder.attr["_output_shapes"].list.shape), None)

    return any(
        _is_grouped(node, recorded_shape(node.input[0]), recorded_shape(node.input[1]))
        for node in convolutions
    )


def _is_grouped(node: Message, images: PartialShape, weights: PartialShape) -> bool:
    if not (images and weights and len(images) == len(weights) == 4):
        return False
    is_channels_first = "data_format" in node.attr and node.attr["data_format"].s == b"NCHW"
    given, taken = images[1 if is_channels_first else 3], weights[2]
    return bool(given and taken and given != taken)
