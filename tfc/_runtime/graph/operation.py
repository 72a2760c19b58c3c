"""The nodes of a graph, and their outputs. Each keeps its graph alive."""

import operator
import re
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NoReturn, Self

from tfc._capi import graph as capi
from tfc._capi.graph import RawGraph
from tfc._formats import protos
from tfc._formats.dtypes import DType, dtype_of_code
from tfc._formats.protos import PartialShape
from tfc._runtime.ops.operators import Operators

if TYPE_CHECKING:
    from tfc._runtime.graph.graph import Graph


class GraphBase:
    """What a Graph holds, for the modules that add to it or run it."""

    _raw: RawGraph
    _lock: threading.RLock
    _last_suffixes: dict[str, int]

    # A second call of an __init__ would free the nodes that operations point to.
    def __new__(cls) -> Self:
        graph = super().__new__(cls)
        graph._raw, graph._lock, graph._last_suffixes = RawGraph(), threading.RLock(), {}
        return graph


def raw_graph(graph: GraphBase) -> RawGraph:
    return graph._raw


def naming_lock(graph: GraphBase) -> threading.RLock:
    """Return what keeps a name free between its choice and its use."""
    return graph._lock


def checked_name(name: object) -> str:
    """Refuse a bad name for a node, which TensorFlow would take and then fail every run on."""
    if not isinstance(name, str):
        raise TypeError(f"a name is a str, not {type(name).__name__}")
    if not re.fullmatch(r"[A-Za-z0-9.][\w./-]*", name, re.ASCII):
        raise ValueError(
            f"{name!r} is not a valid name: use ASCII letters, digits and '.', "
            "and after the first character also '_', '-' and '/'"
        )
    return name


def unused_name(graph: GraphBase, wanted: str) -> str:
    """Return `wanted`, with a suffix if it is in use. Hold the `naming_lock`."""
    name = wanted
    while graph._raw.find(name):
        graph._last_suffixes[wanted] = suffix = graph._last_suffixes.get(wanted, 0) + 1
        name = f"{wanted}_{suffix}"
    return name


class Operation:
    """A node of a `Graph`."""

    __module__ = "tfc"
    __slots__ = ("__weakref__", "_graph", "_raw")

    _graph: "Graph"
    _raw: capi.RawOperation

    def __init__(self, *args: object, **keywords: object) -> None:
        raise TypeError("an Operation comes from graph.operation(name) or graph.ops")

    @property
    def graph(self) -> "Graph":
        return self._graph

    @property
    def name(self) -> str:
        return capi.name_of(self._raw)

    @property
    def type(self) -> str:
        """The op that it runs, such as ``"MatMul"``."""
        return capi.type_of(self._raw)

    @property
    def device(self) -> str:
        """The device that it asks for, or an empty string."""
        return capi.device_of(self._raw)

    @property
    def inputs(self) -> list["Output"]:
        return [output_of(self._graph, raw) for raw in capi.inputs_of(self._raw)]

    @property
    def control_inputs(self) -> list["Operation"]:
        """The operations that must finish before it starts."""
        return [operation_of(self._graph, raw) for raw in capi.control_inputs_of(self._raw)]

    @property
    def outputs(self) -> list["Output"]:
        return [Output(self, index) for index in range(capi.output_count_of(self._raw))]

    @property
    def attrs(self) -> dict[str, Any]:
        """A copy of the attributes. Strings come as bytes, and functions as their names."""
        from tfc._runtime.ops import attributes

        found = protos.parse("NodeDef", capi.node_def_of(self._raw)).attr
        return {name: attributes.decode(found[name]) for name in sorted(found)}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Operation) and self._raw == other._raw

    def __hash__(self) -> int:
        return hash(self._raw)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.methodcaller("operation", self.name), (self._graph,)

    def __repr__(self) -> str:
        return f"<tfc.Operation {self.name!r} {self.type}>"


class Output(Operators):
    """One output of an `Operation`: a feed key, a fetch, or an input of further ops.

    Operators add nodes to the graph, except ``==``, which compares the outputs themselves.
    """

    __module__ = "tfc"
    __slots__ = ("__weakref__", "_operation", "_raw")
    __array_ufunc__ = None  # Or `tensor * output` would be an object array of new nodes.

    def __init__(self, operation: Operation, index: int) -> None:
        if not isinstance(operation, Operation):
            raise TypeError(f"an Output belongs to an Operation, not {type(operation).__name__}")
        index, count = operator.index(index), capi.output_count_of(operation._raw)
        if not 0 <= index < count:
            raise ValueError(f"{operation.name!r} has {count} output(s), so no output {index}")
        self._operation = operation
        self._raw: capi.RawOutput = (operation._raw, index)

    @property
    def operation(self) -> Operation:
        return self._operation

    @property
    def index(self) -> int:
        return self._raw[1]

    @property
    def graph(self) -> "Graph":
        return self._operation.graph

    @property
    def name(self) -> str:
        return f"{self._operation.name}:{self.index}"

    @property
    def dtype(self) -> DType:
        """The type of the elements, also for a reference to a TF1 variable."""
        return dtype_of_code(capi.dtype_code_of(self._raw))

    @property
    def shape(self) -> PartialShape:
        """The inferred shape, with None for an unknown size, or None if the rank is unknown."""
        return raw_graph(self.graph).shape_of(self._raw)

    def _apply(self, op: str, *inputs: object, **attrs: object) -> Self:
        result: Self = getattr(self.graph.ops, op)(*inputs, **attrs)
        return result

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Output) and self._raw == other._raw

    def __hash__(self) -> int:
        return hash(self._raw)

    def __bool__(self) -> NoReturn:
        raise TypeError(f"{self.name!r} has no value until a session runs it")

    def __iter__(self) -> NoReturn:
        raise TypeError(f"{self.name!r} has no elements until a session runs it; use Unpack")

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError(
            f"{self.name!r} has no value until a session runs it, so only graph.ops take it; "
            "to make one input of a list that holds outputs, use graph.ops.Pack"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Output, (self._operation, self.index)

    def __repr__(self) -> str:
        return f"<tfc.Output {self.name!r} {self.dtype} {self.shape}>"


def operation_of(graph: "Graph", raw: capi.RawOperation) -> Operation:
    operation = object.__new__(Operation)
    operation._graph, operation._raw = graph, raw
    return operation


def output_of(graph: "Graph", raw: capi.RawOutput) -> Output:
    return Output(operation_of(graph, raw[0]), raw[1])


def raw_ends(ends: Iterable[Output | Operation]) -> list[Any]:
    return [end._raw for end in ends]


def raw_output(output: Output) -> capi.RawOutput:
    return output._raw
