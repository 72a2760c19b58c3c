"""What sparse and ragged tensors share: their values, and rows that differ in length."""

import reprlib
from collections.abc import Callable, Iterable, Mapping
from itertools import chain, islice
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tfc._capi import native
from tfc._capi.native import MAX_RANK
from tfc._formats import dtypes
from tfc._formats.dtypes import DType, DTypeLike, as_dtype
from tfc._runtime.tensor import Tensor


def encode_part(value: object, dtype: DTypeLike | None, label: str) -> Tensor:
    """Encode `value`, or share it if it is a Tensor already."""
    tensor: Tensor = native.prepare_feed(value, None if dtype is None else as_dtype(dtype), label)
    return tensor


def check_vector(tensor: Tensor, label: str) -> None:
    if tensor.ndim != 1:
        raise ValueError(f"{label} must have rank 1, not shape {tensor.shape}")


class Values(NamedTuple):
    tensor: Tensor
    doubles: Tensor | None = None
    """Python's floats in full, where `tensor` is only guessed to be float32 and has lost digits."""

    @classmethod
    def of(cls, value: object, dtype: DTypeLike | None) -> "Values":
        tensor = encode_part(value, dtype, "values")
        if dtype is None and tensor.dtype is dtypes.float32 and isinstance(value, list | tuple):
            doubles = encode_part(value, dtypes.float64, "values")
            if not np.array_equal(doubles.numpy(), tensor.numpy(), equal_nan=True):
                return cls(tensor, doubles)
        return cls(tensor)

    def map(self, pick: Callable[[Tensor], Tensor]) -> "Values":
        return Values(*(pick(tensor) for tensor in self if tensor is not None))

    def for_dtype(self, dtype: DType | None) -> Tensor:
        """Return what to encode as `dtype`, so that it loses no digits and misses no write."""
        if self.doubles is None or dtype is self.tensor.dtype:
            return self.tensor
        doubles, current = self.doubles.numpy(), self.tensor.numpy()
        is_unwritten = doubles.astype(np.float32).view(np.uint32) == current.view(np.uint32)
        return Tensor(np.where(is_unwritten, doubles, current))


class Composite:
    _values: Values

    @property
    def dtype(self) -> DType:
        return self._values.tensor.dtype

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError(f"expected a dense value, not a {type(self).__name__}")


def is_row(value: object) -> bool:
    """Tell a sequence of elements from one element."""
    if isinstance(value, str | bytes | bytearray | Mapping) or getattr(value, "ndim", 1) == 0:
        return False
    return hasattr(value, "__len__") and hasattr(value, "__getitem__")


def items_of(row: Any) -> Iterable[Any]:
    if hasattr(row, "to_pylist"):  # Arrow's own scalars are not Python's.
        row = row.to_pylist()
    elif hasattr(row, "columns"):  # A DataFrame would give its labels.
        row = row.to_numpy()
    return islice(row, len(row))  # Iteration by __getitem__ might never end.


def nesting(value: Any) -> tuple[int, bool]:
    """Return how deep the first element lies, and whether there is one beyond empty rows."""
    if not is_row(value):
        return 0, True
    rows = [value]
    for depth in range(1, MAX_RANK + 1):
        # By identity, or a list that holds itself twice would double at each level.
        inner = {}
        for item in chain.from_iterable(map(items_of, rows)):
            if not is_row(item):
                return depth, True
            inner[id(item)] = item
        if not (rows := list(inner.values())):
            return depth, False
    raise ValueError(f"the rows are nested over {MAX_RANK} deep, or contain themselves")


def flatten(value: Any, levels: int) -> tuple[list[Any], list[list[int]]]:
    """Join the rows of `value`, `levels` times over. Also returns each level's row splits."""
    if not nesting(value)[0]:
        raise TypeError(f"value must be a list of rows, not {reprlib.repr(value)}")
    items, nested_splits = list(items_of(value)), []
    for level in range(levels):
        rows, items, splits = items, [], [0]
        for index, row in enumerate(rows):
            if not is_row(row):
                place = f"each item at depth {level + 1}" if level else f"value[{index}]"
                raise TypeError(f"{place} must be a list, not {reprlib.repr(row)}")
            items += items_of(row)
            splits.append(len(items))
        nested_splits.append(splits)
    return items, nested_splits


def row_range(rows: object, count: int) -> tuple[int, int]:
    if not isinstance(rows, slice) or rows.step not in (None, 1):
        raise TypeError(f"expected a slice of rows with no step, not {reprlib.repr(rows)}")
    start, stop, _ = rows.indices(count)
    return start, max(start, stop)
