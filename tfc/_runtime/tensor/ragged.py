"""The public RaggedTensor."""

import operator
import reprlib
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, Self, SupportsIndex, overload

from tfc._capi.native import MAX_RANK
from tfc._formats import dtypes
from tfc._formats.dtypes import DType, DTypeLike, as_dtype
from tfc._formats.pickles import FORMAT, check_format
from tfc._runtime.tensor import Tensor
from tfc._runtime.tensor.composite_values import (
    Composite,
    Values,
    check_vector,
    encode_part,
    flatten,
    nesting,
    row_range,
)


class RaggedTensor(Composite):
    """Rows of different lengths: row i is ``values[row_splits[i]:row_splits[i + 1]]``.

    `values` may itself be a RaggedTensor. A part that is a Tensor of the right dtype is shared,
    and any other is copied. The splits are int64, unless they come as an int32 array.

    Raises:
        ValueError: `row_splits` does not rise from 0 to the number of values.
    """

    __module__ = "tfc"

    def __init__(self, values: object, row_splits: object, dtype: DTypeLike | None = None) -> None:
        inner: tuple[Tensor, ...] = ()
        if isinstance(values, RaggedTensor):
            flat, inner = values._values, values._splits
            self._values = (
                flat if dtype is None else Values.of(flat.for_dtype(as_dtype(dtype)), dtype)
            )
        else:
            self._values = Values.of(values, dtype)
        if not self.flat_values.ndim:
            raise ValueError("values must have rank 1 or more, not shape ()")
        if len(inner) + self.flat_values.ndim >= MAX_RANK:
            raise ValueError(f"the rank of a ragged tensor is at most {MAX_RANK}")
        count = len(inner[0]) - 1 if inner else len(self.flat_values)
        self._splits: tuple[Tensor, ...] = (_checked_splits(row_splits, count), *inner)

    @classmethod
    def from_rows(
        cls, rows: object, dtype: DTypeLike | None = None, ragged_rank: int | None = None
    ) -> Self:
        """Return nested lists as a ragged tensor. By default, all inner axes are ragged."""
        if ragged_rank is None:
            ragged_rank = max(nesting(rows)[0] - 1, 1)
        if not 0 < ragged_rank < MAX_RANK:
            raise ValueError(f"ragged_rank is from 1 to {MAX_RANK - 1}, not {ragged_rank}")
        values, nested_splits = flatten(rows, ragged_rank)
        inner = nest(values, nested_splits[1:], dtype) if ragged_rank > 1 else values
        return cls(inner, nested_splits[0], dtype)

    @property
    def values(self) -> "Tensor | RaggedTensor":
        """The rows joined end to end."""
        if len(self._splits) == 1:
            return self.flat_values
        return unchecked_ragged(self._values, self._splits[1:])

    @property
    def row_splits(self) -> Tensor:
        return self._splits[0]

    @property
    def flat_values(self) -> Tensor:
        """The innermost values."""
        return self._values.tensor

    @property
    def nested_row_splits(self) -> tuple[Tensor, ...]:
        """The splits of each ragged axis, from the outermost."""
        return self._splits

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The shape, with None for each ragged axis."""
        return (len(self), *(None for _ in self._splits), *self.flat_values.shape[1:])

    def tolist(self) -> list[Any]:
        """Copy the values into nested lists."""
        items: list[Any] = self.flat_values.tolist()
        for splits in reversed(self._splits):
            items = [items[start:stop] for start, stop in pairwise(splits.tolist())]
        return items

    def __len__(self) -> int:
        return len(self._splits[0]) - 1

    def __iter__(self) -> Iterator["Tensor | RaggedTensor"]:
        return (self[row] for row in range(len(self)))

    @overload
    def __getitem__(self, key: slice) -> "RaggedTensor": ...
    @overload
    def __getitem__(self, key: SupportsIndex) -> "Tensor | RaggedTensor": ...
    def __getitem__(self, key: SupportsIndex | slice) -> "Tensor | RaggedTensor":
        """Return a row or a slice of rows, which shares the values."""
        if not isinstance(key, slice):
            if not -len(self) <= (row := operator.index(key)) < len(self):
                raise IndexError(f"there is no row {row} among {len(self)}")
            return self[row : row + 1 or None].values
        start, stop = row_range(key, len(self))
        nested_splits = []
        for splits in self._splits:
            bounds = splits.numpy()[start : stop + 1]
            start, stop = int(bounds[0]), int(bounds[-1])
            nested_splits.append(Tensor(bounds - bounds[0]))
        return unchecked_ragged(self._values.map(lambda part: part[start:stop]), nested_splits)

    def __reduce__(self) -> tuple[Any, ...]:
        return RaggedTensor._restore, (FORMAT, *self._values, self._splits)

    @classmethod
    def _restore(cls, format_number: int, *fields: Any) -> "RaggedTensor":
        check_format(cls, format_number)
        values, doubles, nested_splits = fields
        return unchecked_ragged(Values(values, doubles), nested_splits)

    def __repr__(self) -> str:
        return f"<tfc.RaggedTensor {self.dtype} {self.shape}, {self.flat_values.size} values>"


def unchecked_ragged(values: Values, nested_splits: Sequence[Tensor]) -> RaggedTensor:
    ragged = RaggedTensor.__new__(RaggedTensor)
    ragged._values, ragged._splits = values, tuple(nested_splits)
    return ragged


def nest(
    values: object, nested_splits: Sequence[object], dtype: DTypeLike | None = None
) -> RaggedTensor:
    ragged = RaggedTensor(values, nested_splits[-1], dtype)
    for splits in reversed(nested_splits[:-1]):
        ragged = RaggedTensor(ragged, splits)
    return ragged


def ragged_parts(ragged: RaggedTensor, dtype: DType | None) -> tuple[Tensor, ...]:
    """Return what to feed an input of `dtype`."""
    return ragged._values.for_dtype(dtype), *ragged.nested_row_splits


def _checked_splits(row_splits: Any, count: int) -> Tensor:
    is_narrow = getattr(getattr(row_splits, "dtype", None), "name", "") == "int32"
    splits = encode_part(row_splits, dtypes.int32 if is_narrow else dtypes.int64, "row_splits")
    check_vector(splits, "row_splits")
    bounds = splits.numpy()
    if not splits.size or bounds[0] or bounds[-1] != count or (bounds[1:] < bounds[:-1]).any():
        raise ValueError(
            f"row_splits must rise from 0 to the number of values, {count}, "
            f"but is {reprlib.repr(bounds.tolist())}"
        )
    return splits
