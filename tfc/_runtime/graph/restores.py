"""Reading a stored saver, to find which key of a checkpoint it restores into which node."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from tfc._formats.graphs import callees, functions_of, node_of, upstream_among
from tfc._formats.protos import Message


class Restored(NamedTuple):
    """A key of a checkpoint, and where a saver puts its value."""

    key: str
    handle: str
    """The node of the graph that is the variable or the table."""
    is_partition: bool


def restored_by(graph_def: Message, restore_op: str) -> list[Restored]:
    """Return which key a saver restores into which node. Names cannot tell, as they repeat."""
    needed = upstream_among({node.name: node for node in graph_def.node}, [node_of(restore_op)])
    run = [node for node in graph_def.node if node.name in needed]
    found = list(_writes(run, {name: name for name in needed}))
    # TF2 restores inside one function, whose arguments are the handles.
    functions = functions_of(graph_def)
    for node in run:
        for function in (functions[name] for name in callees(node, functions)):
            arguments = (argument.name for argument in function.signature.input_arg)
            outside = dict(zip(arguments, map(node_of, node.input), strict=False))
            found += _writes(function.node_def, outside)
    return found


def _writes(body: Iterable[Message], handles: Mapping[str, str]) -> Iterator[Restored]:
    """Yield what the nodes that take a handle and then values of RestoreV2 write."""
    nodes = {node.name: node for node in body}
    strings: dict[str, list[bytes]] = {}

    def item_of(constant: str, index: int) -> bytes | None:
        if (name := node_of(constant)) not in strings:
            is_known = name in nodes and nodes[name].op == "Const"
            strings[name] = list(nodes[name].attr["value"].tensor.string_val) if is_known else []
        # A TensorProto may leave out the repeats of its last item.
        return strings[name][min(index, len(strings[name]) - 1)] if strings[name] else None

    for node in nodes.values():
        if node.op == "Identity" or not node.input or node_of(node.input[0]) not in handles:
            continue
        for tensor in node.input[1:]:
            source, index = _producer(tensor, nodes)
            if source and source.op == "RestoreV2" and (key := item_of(source.input[1], index)):
                yield Restored(
                    key.decode(errors="surrogateescape"),
                    handles[node_of(node.input[0])],
                    is_partition=bool(item_of(source.input[2], index)),
                )


def _producer(tensor: str, nodes: Mapping[str, Message]) -> tuple[Message | None, int]:
    """Return the node and the output that `tensor` is, behind any Identity."""
    for _ in nodes:  # Bounded, as a damaged graph may hold a cycle.
        source = None if tensor.startswith("^") else nodes.get(node_of(tensor))
        if not (source and source.op == "Identity" and source.input):
            index = tensor.rpartition(":")[2]
            return source, int(index) if ":" in tensor and index.isdecimal() else 0
        tensor = source.input[0]
    return None, 0
