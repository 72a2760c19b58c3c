"""The public Variable, and how a model's variables are found, named, read and written."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from tfc._capi import native
from tfc._formats import dtypes, protos
from tfc._formats.description import Description
from tfc._formats.dtypes import DType, dtype_of_code
from tfc._formats.graphs import VARIABLE_OPS, node_of
from tfc._formats.protos import PartialShape
from tfc._model.objects.object_graph import ObjectGraph
from tfc._runtime.graph import Graph, Operation, Output
from tfc._runtime.session.core import SessionCore
from tfc._runtime.session.step import Feed
from tfc._runtime.tensor import Tensor
from tfc._runtime.tensor.refusals import feed_shape_error
from tfc._runtime.tensor.shapes import fits

SCOPE = "tfc_objects"
"""The prefix of the nodes that objects add to a model's graph."""
_NAME = f"{SCOPE}/variables"
_MOST_SWITCHED = 64


class VariableSpec(NamedTuple):
    name: str
    dtype: DType
    shape: PartialShape
    trainable: bool


class Variable:
    """A variable of a loaded model, which its signatures and functions all share.

    Threads may share one. Once the model is closed, reading or writing it is a ValueError.
    """

    __module__ = "tfc"

    def __init__(self, _spec: VariableSpec, _group: "_VariableGroup", _place: int) -> None:
        if not isinstance(_group, _VariableGroup):
            raise TypeError("a Variable comes from model.named_variables() or a saved object")
        self._spec, self._group, self._place = _spec, _group, _place

    @property
    def name(self) -> str:
        """Its key in `Model.named_variables`."""
        return self._spec.name

    @property
    def dtype(self) -> DType:
        return self._spec.dtype

    @property
    def shape(self) -> PartialShape:
        """The shape, with None for whatever an assignment may change."""
        return self._spec.shape

    @property
    def trainable(self) -> bool:
        return self._spec.trainable

    def numpy(self) -> NDArray[Any]:
        """Return a copy of the present value."""
        return self._group.read(self._place).numpy()

    def assign(self, value: object) -> Self:
        """Replace the value with a copy of `value`, which is anything that `Tensor` takes.

        Raises:
            TypeError, OverflowError: It does not convert to the variable's dtype.
            ValueError: It has another shape.
        """
        tensor = native.prepare_feed(value, self.dtype, f"variable {self.name!r}: value")
        if not fits(tensor.shape, self.shape):
            raise feed_shape_error(f"variable {self.name!r}: value", tensor.shape, self.shape)
        self._group.write(self._place, tensor)
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("the value of a variable cannot be read without a copy")
        return np.asarray(self.numpy(), dtype)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a variable cannot be copied or pickled; numpy() gives its value")

    def __repr__(self) -> str:
        return f"<tfc.Variable {self.name!r} {self.dtype} {self.shape}>"


def handle_of(variable: Variable) -> Output:
    return variable._group.handles[variable._place]


def make_variables(
    core: SessionCore, found: Mapping[int, tuple[Output, VariableSpec]]
) -> dict[int, Variable]:
    made: dict[int, Variable] = {}
    for dtype in dict.fromkeys(spec.dtype for _, spec in found.values()):
        numbers = [number for number, (_, spec) in found.items() if spec.dtype is dtype]
        group = _VariableGroup(core, dtype, [found[number][0] for number in numbers])
        made |= {n: Variable(found[n][1], group, place) for place, n in enumerate(numbers)}
    return {number: made[number] for number in found}


def saved_variables(objects: ObjectGraph) -> dict[int, VariableSpec]:
    """Describe the variables of a TF2 model. One whose name is not unique goes by its path."""
    saved = {n: objects.nodes[n].variable for n in objects.paths if objects.kind(n) == "variable"}
    uses = Counter(variable.name for variable in saved.values())
    paths = {objects.paths[number] for number in saved}
    return {
        number: VariableSpec(
            v.name
            if v.name and uses[v.name] == 1 and v.name not in paths
            else objects.paths[number],
            dtype_of_code(v.dtype),
            protos.shape_of(v.shape),
            v.trainable,
        )
        for number, v in saved.items()
    }


def graph_variables(
    description: Description, graph: Graph
) -> Iterator[tuple[Output, VariableSpec]]:
    """Yield the handle and the description of each variable of a TF1 model."""
    trainable = {entry.variable_name for entry in description.variables("trainable_variables")}
    order = {node_of(v.variable_name): place for place, v in enumerate(description.variables())}
    operations = [operation for operation in graph.operations if operation.type in VARIABLE_OPS]
    seen = set()
    for operation in sorted(operations, key=lambda found: order.get(found.name, len(order))):
        attrs, (handle,) = operation.attrs, operation.outputs
        storage = operation.type, attrs["container"], attrs["shared_name"] or operation.name
        if storage not in seen:
            seen.add(storage)
            shape = attrs["shape"] if operation.type == "VarHandleOp" else handle.shape
            is_trainable = handle.name in trainable
            yield handle, VariableSpec(operation.name, attrs["dtype"], shape, is_trainable)


class _Access(NamedTuple):
    """Nodes that read or write the variable for whose place `choice` is fed."""

    choice: Output
    choose: Callable[[int], object]
    read: Output
    writes: list[Operation]


class _VariableGroup:
    """The variables of one dtype, any of which one prepared run reads or writes.

    A session goes over the whole graph for each new set of fetches, which takes a tenth of a second
    or more in a real model. So a run for each variable would make reading them all very slow.
    """

    def __init__(self, core: SessionCore, dtype: DType, handles: Sequence[Output]) -> None:
        self.handles = handles
        value = core.graph.ops.Placeholder(dtype, name=_NAME)
        # Boxes take a run to set up, and hide each variable's device.
        are_many = len(handles) > _MOST_SWITCHED
        can_box = are_many and all(handle.dtype is dtypes.resource for handle in handles)
        way = _by_boxes if can_box and len(core.raw.devices()) == 1 else _by_switches
        choice, self._choose, read, writes = way(core, handles, value)
        self._read = core.resolve([Feed.of(choice)], [read], [])
        self._write = core.resolve([Feed.of(choice), Feed.of(value)], [], writes)

    def read(self, place: int) -> Tensor:
        return self._read.run((self._choose(place),), None)[0]

    def write(self, place: int, value: object) -> None:
        self._write.run((self._choose(place), value), None)


def _by_boxes(core: SessionCore, handles: Sequence[Output], value: Output) -> _Access:
    """Feed a variant that holds the handle, which cannot be fed bare. A run touches only one."""
    ops = core.graph.ops
    boxing = core.resolve([], [ops.OptionalFromValue([each], name=_NAME) for each in handles], [])
    boxes = functools.cache(lambda: boxing.run((), None))
    box = ops.Placeholder(dtypes.variant, [], name=_NAME)
    (handle,) = ops.OptionalGetValue(box, [dtypes.resource], [()], name=_NAME)
    read = ops.ReadVariableOp(handle, value.dtype, name=_NAME)
    write = ops.AssignVariableOp(handle, value, name=_NAME)
    return _Access(box, lambda place: boxes()[place], read, [write])


def _by_switches(core: SessionCore, handles: Sequence[Output], value: Output) -> _Access:
    """Put each variable behind a switch that a fed flag opens. A run passes all the switches."""
    ops, count = core.graph.ops, len(handles)
    flags = ops.Placeholder(dtypes.bool_, [count], name=_NAME)
    reads, writes = [], []
    for handle, flag in zip(handles, ops.Unpack(flags, count, name=_NAME), strict=True):
        _, written = ops.Switch(value, flag, name=_NAME)
        if handle.dtype is dtypes.resource:
            _, chosen = ops.Switch(handle, flag, name=_NAME)
            reads.append(ops.ReadVariableOp(chosen, value.dtype, name=_NAME))
            writes.append(ops.AssignVariableOp(handle, written, name=_NAME))
        else:  # One of TF1's older variables. A plain switch would fail if it has no value.
            _, chosen = ops.RefSwitch(handle, flag, name=_NAME)
            reads.append(ops.Identity(chosen, name=_NAME))
            writes.append(ops.Assign(handle, written, validate_shape=False, name=_NAME).operation)
    read, _ = ops.Merge(reads, name=_NAME)
    return _Access(flags, lambda place: np.arange(count) == place, read, writes)
