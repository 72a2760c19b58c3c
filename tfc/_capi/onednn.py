"""Whether TensorFlow puts oneDNN's kernels in the place of its own, and what tfc does if so.

With oneDNN on, TensorFlow fuses ops into kernels that corrupt memory, lose a NaN, or ignore an
attribute. So nothing may then be fused: not by a session, not by the eager context, and not by a
call of a function, which has settings of its own.
"""

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path

from tfc._capi import library, system
from tfc._capi.library import library_info
from tfc._formats import protos
from tfc._formats.protos import Message

_CALL = "PartitionedCall"
_CALLS = (_CALL, f"Stateful{_CALL}")


@functools.cache
def onednn_is_on() -> bool:
    return library.onednn_is_enabled(system.load(Path(library_info().path)))


def turn_fusion_off(settings: Message) -> None:
    """Change a ConfigProto so that TensorFlow joins no ops into one kernel."""
    settings.graph_options.rewrite_options.remapping = 2  # RewriterConfig.OFF


def safe_config(config: bytes) -> bytes:
    """Return the ConfigProto to give TensorFlow in place of `config`."""
    if not onednn_is_on():
        return config
    settings = protos.parse("ConfigProto", config)
    turn_fusion_off(settings)
    return protos.serialize(settings)


def safe_attributes(op: str, attributes: Mapping[str, bytes]) -> Mapping[str, bytes]:
    """Return the AttrValues to give TensorFlow for a node or an eager op."""
    if op not in _CALLS or not onednn_is_on():
        return attributes
    node = protos.new("NodeDef", op=op)
    for name, value in attributes.items():
        node.attr[name].ParseFromString(value)
    _unfuse_calls([node])
    return {name: protos.serialize(value) for name, value in node.attr.items()}


def safe_function_def(data: bytes) -> bytes:
    if not _has_calls_to_change(data):
        return data
    function = protos.parse("FunctionDef", data)
    _unfuse_calls(function.node_def)
    return protos.serialize(function)


def safe_graph_def(data: bytes) -> bytes:
    if not _has_calls_to_change(data):
        return data
    try:
        graph = protos.parse("GraphDef", data)
        for nodes in graph.node, *(function.node_def for function in graph.library.function):
            _unfuse_calls(nodes)
    except ValueError:
        return data  # For TensorFlow to refuse, as it does with oneDNN off.
    return protos.serialize(graph)


def _has_calls_to_change(data: bytes) -> bool:
    return onednn_is_on() and _CALL.encode() in data


def _unfuse_calls(nodes: Iterable[Message]) -> None:
    for node in nodes:
        if node.op in _CALLS:
            settings = protos.parse("ConfigProto", node.attr["config_proto"].s)
            if older := node.attr["config"].s:  # A RewriterConfig. A call may not have both.
                settings.graph_options.rewrite_options.CopyFrom(
                    protos.parse("RewriterConfig", older)
                )
            turn_fusion_off(settings)
            node.attr["config"].s = b""
            node.attr["config_proto"].s = protos.serialize(settings)
