"""Reads a GraphDef, with its functions, as a body."""

from collections.abc import Iterable, Sequence

from tfc._formats import protos
from tfc._formats.dtypes import dtype_of_code
from tfc._formats.protos import Message
from tfc._optimize.ir.body import Body
from tfc._optimize.ir.node import Node, Ref, UnsupportedError, is_opaque
from tfc._runtime.graph.graph import split_name
from tfc._runtime.tensor import Tensor, proto

_KEPT_PRIVATE_ATTRS = {"_kernel", "_lower_using_switch_merge", "_XlaMustCompile"}
"""The others are hints, such as shapes and neighbours, that a rewrite would make untrue."""


def read_graph(graph_def: Message, ends: Sequence[Ref]) -> Body:
    """Return all that computes `ends`, as a body that has no arguments yet."""
    library = _Library(graph_def.library.function)
    messages = {message.name: message for message in graph_def.node}
    body, pending = Body(results=list(ends)), [ref.node for ref in ends]
    while pending:
        if (name := pending.pop()) not in body.nodes:
            inputs = tuple(Ref(*split_name(text)) for text in _data_inputs(messages[name]))
            body.nodes[name] = library.read_node(messages[name]).replace(inputs=inputs)
            pending += body.nodes[name].sources
    return body


def _data_inputs(message: Message) -> list[str]:
    return [text for text in message.input if not text.startswith("^")]


class _Library:
    def __init__(self, functions: Iterable[Message]) -> None:
        self._messages = {function.signature.name: function for function in functions}
        self._bodies: dict[str, Body] = {}

    def read_node(self, message: Message) -> Node:
        """Return a node without its inputs, which graphs and functions spell differently."""
        controls = tuple(text[1:] for text in message.input if text.startswith("^"))
        if message.op in self._messages or message.op in self._bodies:
            return self._function(message.op).called().replace(controls=controls)
        attrs, functions, contents = {}, {}, []
        for name, value in message.attr.items():
            if name.startswith("_") and name not in _KEPT_PRIVATE_ATTRS:
                continue
            if callees := [value.func] if value.HasField("func") else value.list.func:
                functions[name] = tuple(self._function(callee.name) for callee in callees)
            elif (message.op, name) == ("Const", "value") and _is_plain(value.tensor):
                contents.append(proto.from_message(Tensor, value.tensor))
            else:
                attrs[name] = protos.serialize(value)
        return Node(message.op, (), controls, attrs, functions, tuple(contents))

    def _function(self, name: str) -> Body:
        if name not in self._bodies:
            if name not in self._messages or self._messages[name].signature.attr:
                raise UnsupportedError(f"the function {name} is recursive, generic or missing")
            self._bodies[name] = self._read_function(self._messages.pop(name))
        return self._bodies[name]

    def _read_function(self, function: Message) -> Body:
        body = Body({message.name: self.read_node(message) for message in function.node_def})
        refs = {
            f"{name}:{output}": Ref(name, port)
            for name, node in body.nodes.items()
            for port, (output, _) in enumerate(node.outputs)
        }
        for argument in function.signature.input_arg:
            placeholder = Node.of("Placeholder", dtype=dtype_of_code(argument.type))
            refs[argument.name] = body.add(argument.name, placeholder)
            body.arguments.append(refs[argument.name].node)
        for message in function.node_def:
            inputs = tuple(refs[text] for text in _data_inputs(message))
            body.nodes[message.name] = body.nodes[message.name].replace(inputs=inputs)
        body.results = [refs[function.ret[output.name]] for output in function.signature.output_arg]
        body.effects = sorted(function.control_ret.values())
        body.prune()
        return body


def _is_plain(tensor: Message) -> bool:
    return not is_opaque(dtype_of_code(tensor.dtype))
