"""``graph.ops``: adding nodes to a graph."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

from tfc._capi import graph as capi
from tfc._formats.dtypes import REFERENCE_OFFSET
from tfc._runtime.graph.kernels import check_kernel
from tfc._runtime.graph.operation import (
    Operation,
    Output,
    checked_name,
    naming_lock,
    operation_of,
    raw_graph,
    raw_operation,
    raw_output,
    unused_name,
)
from tfc._runtime.ops import attributes
from tfc._runtime.ops.call import OpCall, blaming, device_name
from tfc._runtime.ops.function import library_of
from tfc._runtime.ops.registry import definition_of, op_names
from tfc._runtime.tensor import Tensor

if TYPE_CHECKING:
    from tfc._runtime.graph.graph import Graph

_PLACEMENT = {"control_inputs": (), "device": ""}
_LARGEST_REHEARSED = 1024  # Shape inference reads only the values of small tensors.


class GraphOps:
    """The ops that add nodes to one graph, with the arguments of ``tfc.ops``.

    Each also takes `name`, which gets a suffix if it is in use, `control_inputs` and `device`.
    Plain values become constants. An op without outputs returns its `Operation`.
    """

    def __init__(self, graph: "Graph") -> None:
        self._graph = graph

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._graph, "ops")

    def __dir__(self) -> list[str]:
        return op_names()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        op = definition_of(name)
        extras = {key: value for key, value in _PLACEMENT.items() if key not in op.parameters}

        def add(*args: object, **keywords: object) -> Any:
            placement: Any = {key: keywords.pop(key, default) for key, default in extras.items()}
            call = OpCall(op, Output, args, keywords, lambda: self._graph.functions)
            return _add_node(self._graph, call, **placement)

        return op.present(add, **extras)


def _add_node(graph: "Graph", call: OpCall, control_inputs: Any = (), device: object = "") -> Any:
    op = call.op
    name = checked_name(op.python_name if call.name is None else call.name)
    placed = "" if device in (None, "") else device_name(device)
    with blaming(f"{op.name}: control_inputs"):
        if isinstance(control_inputs, Output):  # Which would advise Unpack.
            raise TypeError(f"expected a list, not {control_inputs!r}")
        awaited = () if control_inputs is None else attributes.as_list(control_inputs)
        controls = [raw_operation(graph.operation(control)) for control in awaited]
    inputs = list(chain(*call.inputs.values()))
    for item in inputs:
        if isinstance(item, Output):
            graph.output(item)  # Refuses one of another graph.
    types = [key for key, attr in op.attrs.items() if attr.type == "type"]
    check_kernel(op.name, {key: dtype for key in types if (dtype := call.value_of(key))})

    # No node can be removed, so a call that would fail must do so before it adds constants.
    if any(isinstance(item, Tensor) for item in inputs):
        _rehearse(type(graph)(), call, name)

    def source(item: Output | Tensor, label: str) -> Any:
        return item if isinstance(item, Output) else graph.ops.Const(item, item.dtype, label)

    with naming_lock(graph):
        name = unused_name(graph, name)
        call.name_variable(name)
        operation = _insert(graph, call, name, source, controls, placed)
    return op.group(call.output_counts, operation.outputs) if op.outputs else operation


def _insert(
    graph: "Graph",
    call: OpCall,
    name: str,
    source: Callable[[Output | Tensor, str], Output],
    controls: Sequence[capi.RawOperation] = (),
    device: str = "",
) -> Operation:
    known = library_of(raw_graph(graph).function_defs()) if call.functions else {}
    linked = call.link(known, raw_graph(graph).add_function_def)
    inputs: list[capi.RawOutput | list[capi.RawOutput]] = []
    for port, items in call.inputs.items():
        sources = [raw_output(source(item, f"{name}/{port.name}")) for item in items]
        inputs.append(sources if port.is_list else sources[0])
    raw = raw_graph(graph).add_operation(call.op.name, name, inputs, linked, controls, device)
    return operation_of(graph, raw)


def _rehearse(scratch: "Graph", call: OpCall, name: str) -> None:
    """Add the node to the graph `scratch`, on inputs of the same dtypes and shapes."""

    def stand_in(item: Output | Tensor, label: str) -> Any:
        if isinstance(item, Tensor) and item.size <= _LARGEST_REHEARSED:
            return scratch.ops.Const(item, item.dtype, label)
        is_ref = (
            isinstance(item, Output) and capi.dtype_code_of(raw_output(item)) > REFERENCE_OFFSET
        )
        add = scratch.ops.VariableV2 if is_ref else scratch.ops.Placeholder
        return add(dtype=item.dtype, shape=item.shape, name=label)

    _insert(scratch, call, name, stand_in)
