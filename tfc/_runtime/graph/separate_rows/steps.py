"""A graph and its functions in one form: steps, each after those that it needs."""

import functools
import graphlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from tfc._capi import graph as capi
from tfc._capi.graph import RawGraph, RawOperation, RawOutput, op_def
from tfc._formats import dtypes, protos
from tfc._formats.graphs import node_of, upstream_among
from tfc._formats.protos import Message
from tfc._runtime.graph.dependencies import upstream
from tfc._runtime.graph.separate_rows.values import MOST_ELEMENTS, Value, holding, product
from tfc._runtime.tensor import Tensor, proto

Port: TypeAlias = tuple[str, int]

INTEGERS = frozenset(dtype.as_datatype_enum for dtype in (dtypes.int32, dtypes.int64))
_FOLLOWED = INTEGERS | {dtypes.bool_.as_datatype_enum}


@functools.cache
def _definition(op: str) -> Message:
    return protos.parse("OpDef", op_def(op) or b"")


class Step:
    """A node. ``step["axis"]`` is the AttrValue of that name, or else its default."""

    def __init__(self, node: Message, outputs: int | None = None) -> None:
        self.name: str = node.name
        self.op: str = node.op
        self.inputs: list[Port] = []
        self.controls = [text[1:] for text in node.input if text.startswith("^")]
        self.constant = _constant(node.attr["value"].tensor) if node.op == "Const" else None
        # The copy lets go of the message around it, which may hold large constants.
        self.node = None if self.constant else protos.parse("NodeDef", protos.serialize(node))
        self.outputs = len(self.output_names()) if outputs is None else outputs

    def __getitem__(self, name: str) -> Any:
        if self.node is not None and name in self.node.attr:
            return self.node.attr[name]
        defaults = (attr.default_value for attr in _definition(self.op).attr if attr.name == name)
        return next(defaults, None) or protos.new("AttrValue")

    def output_names(self) -> list[str]:
        """Return the outputs as a function's other nodes spell them."""
        names = []
        for port in _definition(self.op).output_arg:
            count = self[port.number_attr].i if port.number_attr else 1
            count = len(self[port.type_list_attr].list.type) if port.type_list_attr else count
            names += [f"{port.name}:{place}" for place in range(count)]
        return names


class Program(NamedTuple):
    steps: list[Step]
    arguments: list[Port]
    results: list[Port]
    effects: list[str]
    """The steps that run whether or not a result needs them."""


def read_graph(graph: RawGraph, fed: Sequence[RawOutput], ends: Sequence[RawOutput]) -> Program:
    """Return what computes `ends` from `fed`."""
    steps = [_read_operation(graph, raw) for raw in upstream(ends, fed).operations]
    return Program(_in_order(steps), [*map(_port, fed)], [*map(_port, ends)], [])


def read_function(function: Message, library: Mapping[str, Message]) -> Program:
    nodes = {node.name: node for node in function.node_def}
    effects = sorted(function.control_ret.values())
    needed = upstream_among(nodes, [*map(node_of, function.ret.values()), *effects])
    ports = {argument.name: (argument.name, 0) for argument in function.signature.input_arg}
    arguments, steps = [*ports.values()], []
    for name in needed:
        if callee := library.get(nodes[name].op):
            outputs = [f"{port.name}:0" for port in callee.signature.output_arg]
            steps.append(Step(nodes[name], len(outputs)))
        else:
            steps.append(Step(nodes[name]))
            outputs = steps[-1].output_names()
        ports |= {f"{name}:{output}": (name, place) for place, output in enumerate(outputs)}
    for step in steps:
        step.inputs = [ports[text] for text in nodes[step.name].input if not text.startswith("^")]
    results = [ports[function.ret[port.name]] for port in function.signature.output_arg]
    return Program(_in_order(steps), arguments, results, effects)


def _read_operation(graph: RawGraph, raw: RawOperation) -> Step:
    if capi.type_of(raw) == "Const" and not Value(shape := graph.shape_of((raw, 0))).is_small:
        step = Step(protos.new("NodeDef", name=capi.name_of(raw), op="Const"))
        step.constant = Value(shape)
    else:
        step = Step(protos.parse("NodeDef", capi.node_def_of(raw)), capi.output_count_of(raw))
    step.inputs = [*map(_port, capi.inputs_of(raw))]
    step.controls = [*map(capi.name_of, capi.control_inputs_of(raw))]
    return step


def _port(output: RawOutput) -> Port:
    return capi.name_of(output[0]), output[1]


def _constant(tensor: Message) -> Value:
    shape = protos.shape_of(tensor.tensor_shape)
    if tensor.dtype in _FOLLOWED and (product(shape or ()) or 0) <= MOST_ELEMENTS:
        return holding(proto.from_message(Tensor, tensor).numpy().astype(object))
    if tensor.dtype == dtypes.float32.as_datatype_enum and shape == ():
        # Of all floats, only a zero tells anything: it adds nothing to a sum.
        return holding(0.0) if proto.from_message(Tensor, tensor).item() == 0 else Value(())
    return Value(shape)


def _in_order(steps: Iterable[Step]) -> list[Step]:
    """Sort the steps, leaving out the edges that close TF1 loops."""
    named = {step.name: step for step in sorted(steps, key=lambda step: step.name)}
    forward = {name for name, step in named.items() if not step.op.endswith("NextIteration")}
    sources = {
        name: [s for s in (*(port[0] for port in step.inputs), *step.controls) if s in forward]
        for name, step in named.items()
    }
    return [named[name] for name in graphlib.TopologicalSorter(sources).static_order()]
