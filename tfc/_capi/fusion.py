"""Keeping TensorFlow from fusing ops into kernels that go wrong.

With oneDNN on, fused kernels corrupt memory, lose a NaN, or ignore an attribute. So nothing may
then be fused: not by a session, not by the eager context, and not by a call of a function, which
has settings of its own.

With oneDNN off, the kernel for a convolution and its bias refuses groups. So a convolution that may
be grouped is made a node that TensorFlow must keep. In a function, an attribute says so. In a
graph, whose shapes are known only once it is too late for that, a session names it as a target.
"""

from collections.abc import Iterable, Iterator, Mapping

from tfc._capi.library import onednn_is_on
from tfc._formats import protos
from tfc._formats.graphs import node_of, nodes_of
from tfc._formats.protos import Message, PartialShape

_CALL = "PartitionedCall"
_CALLS = (_CALL, f"Stateful{_CALL}")
_KEEP = "_grappler_do_not_remove"


def safe_config(config: bytes) -> bytes:
    """Return the ConfigProto to give TensorFlow in place of `config`."""
    if not onednn_is_on():
        return config
    settings = protos.parse("ConfigProto", config)
    _turn_fusion_off(settings)
    return protos.serialize(settings)


def safe_attributes(op: str, attributes: Mapping[str, bytes]) -> Mapping[str, bytes]:
    """Return the AttrValues to give TensorFlow for a node or an eager op."""
    if op not in _CALLS or not onednn_is_on():
        return attributes
    node = protos.node_def(op, attributes)
    _unfuse_calls([node])
    return {name: protos.serialize(value) for name, value in node.attr.items()}


def safe_function_def(data: bytes) -> bytes:
    """Return the FunctionDef to give TensorFlow in place of `data`."""
    function = protos.parse("FunctionDef", data)
    return protos.serialize(function) if _make_safe(function.node_def, [function]) else data


def safe_graph_def(given: Message | bytes) -> bytes:
    """Return the binary GraphDef to give TensorFlow in place of `given`, which is not changed."""
    # A frozen graph is slow to parse, or even to search, and has no functions.
    if isinstance(given, bytes):  # Only a function refers to an output by its name.
        data, has_functions = given, b":output:0" in given
    else:
        data, has_functions = protos.serialize(given), bool(given.library.function)
    if not ((has_functions and b"Conv2D" in data) or (onednn_is_on() and _CALL.encode() in data)):
        return data
    try:
        graph = protos.parse("GraphDef", data)
        is_changed = _make_safe(nodes_of(graph), graph.library.function)
    except ValueError:
        return data  # For TensorFlow to refuse, as it does any other.
    return protos.serialize(graph) if is_changed else data


def _make_safe(nodes: Iterable[Message], functions: Iterable[Message]) -> bool:
    """Change the calls among `nodes` or the convolutions in `functions`; False if none is."""
    if onednn_is_on():
        _unfuse_calls(nodes)
        return True
    grouped = [node for function in functions for node in _possibly_grouped_in(function)]
    for node in grouped:
        node.attr[_KEEP].b = True
    return bool(grouped)


def _turn_fusion_off(settings: Message) -> None:
    settings.graph_options.rewrite_options.remapping = 2  # RewriterConfig.OFF


def _unfuse_calls(nodes: Iterable[Message]) -> None:
    for node in nodes:
        if node.op in _CALLS:
            settings = protos.parse("ConfigProto", node.attr["config_proto"].s)
            if older := node.attr["config"].s:  # A RewriterConfig. A call may not have both.
                settings.graph_options.rewrite_options.CopyFrom(
                    protos.parse("RewriterConfig", older)
                )
            _turn_fusion_off(settings)
            node.attr["config"].s = b""
            node.attr["config_proto"].s = protos.serialize(settings)


def may_be_grouped(convolution: Message, images: PartialShape, weights: PartialShape) -> bool:
    """Tell whether the shapes leave it open that a Conv2D has more channels than its filters."""
    if not (images and weights and len(images) == len(weights) == 4):
        return True
    layout = convolution.attr.get("data_format")
    channels = images[1 if layout and layout.s == b"NCHW" else 3]
    return channels is None or channels != weights[2]


def _possibly_grouped_in(function: Message) -> Iterator[Message]:
    if not (convolutions := [node for node in function.node_def if node.op == "Conv2D"]):
        return
    holders = {node.name: node for node in function.node_def}
    for place, argument in enumerate(function.signature.input_arg):
        holders[argument.name] = function.arg_attr.get(place)

    def recorded_shape(reference: str) -> PartialShape:
        holder = holders.get(node_of(reference))
        if holder is None or "_output_shapes" not in holder.attr:
            return None
        shapes = {*map(protos.shape_of, holder.attr["_output_shapes"].list.shape)}
        return shapes.pop() if len(shapes) == 1 else None  # Then any of its outputs has that one.

    for node in convolutions:
        if len(node.input) > 1 and may_be_grouped(node, *map(recorded_shape, node.input[:2])):
            yield node
