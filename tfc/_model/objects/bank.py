"""Reading and writing any of a model's variables through one prepared run.

A session goes over the whole graph for each new set of fetches, which takes a tenth of a second
or more in a real model. So a run for each variable would make reading them all very slow.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tfc._formats import dtypes
from tfc._formats.dtypes import DType
from tfc._runtime.graph import Operation, Output
from tfc._runtime.session.core import SessionCore
from tfc._runtime.session.step import Feed
from tfc._runtime.tensor import Tensor

SCOPE = "tfc_objects"
"""The prefix of the nodes that objects add to a model's graph."""
_NAME = f"{SCOPE}/variables"
_MOST_SWITCHED = 64


class _Access(NamedTuple):
    """Nodes that read or write the variable for whose place `choice` is fed."""

    choice: Output
    choose: Callable[[int], object]
    read: Output
    writes: list[Operation]


class Bank:
    """Variables of one dtype."""

    def __init__(self, core: SessionCore, dtype: DType, handles: Sequence[Output]) -> None:
        self.handles = handles
        value = core.graph.ops.Placeholder(dtype, name=_NAME)
        way = _by_boxes if _suit_boxes(core, handles) else _by_switches
        choice, self._choose, read, writes = way(core, handles, value)
        self._read = core.resolve([Feed.of(choice)], [read], [])
        self._write = core.resolve([Feed.of(choice), Feed.of(value)], [], writes)

    def read(self, place: int) -> Tensor:
        return self._read.run((self._choose(place),), None)[0]

    def write(self, place: int, value: object) -> None:
        self._write.run((self._choose(place), value), None)


def _suit_boxes(core: SessionCore, handles: Sequence[Output]) -> bool:
    """Boxes take one more run to set up, and hide which device each variable is on."""
    return (
        len(handles) > _MOST_SWITCHED
        and all(handle.dtype is dtypes.resource for handle in handles)
        and len(core.raw.devices()) == 1
    )


def _by_boxes(core: SessionCore, handles: Sequence[Output], value: Output) -> _Access:
    """A handle cannot be fed, but a variant that holds one can, so a run touches only that one."""
    ops = core.graph.ops
    boxing = core.resolve([], [ops.OptionalFromValue([each], name=_NAME) for each in handles], [])
    boxes = functools.cache(lambda: boxing.run((), None))
    box = ops.Placeholder(dtypes.variant, [], name=_NAME)
    (handle,) = ops.OptionalGetValue(box, [dtypes.resource], [()], name=_NAME)
    read = ops.ReadVariableOp(handle, value.dtype, name=_NAME)
    write = ops.AssignVariableOp(handle, value, name=_NAME)
    return _Access(box, lambda place: boxes()[place], read, [write])


def _by_switches(core: SessionCore, handles: Sequence[Output], value: Output) -> _Access:
    """Each variable is behind a switch that a fed flag opens. A run passes all the switches."""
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
