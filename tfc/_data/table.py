"""A table of Python's columns: a mapping, or anything else with keys, such as a DataFrame."""

from array import array
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfc._data.columns import Columns, Place
from tfc._data.selection import Selection
from tfc._formats.description import TensorSpec
from tfc._runtime.tensor.composites import (
    SparseTensor,
    as_composite,
    is_row,
    items_of,
    sparse_cutter,
)

_SLICEABLE = (list, tuple, range, array, memoryview)
"""Any other Sequence promises only to take an integer."""


class Table(Columns):
    """Holds `length` rows, and the `scalars` that go with every batch of them."""

    def __init__(self, selection: Selection, columns: Any) -> None:
        names = list(columns.keys())
        self.sources = selection.sources(names, ())
        if names:
            selection.check(self.sources, names, (), lambda name: _holds_numbers(columns[name]))

        self.scalars: dict[str, object] = {}
        self._cutters: dict[str, Callable[[slice], object]] = {}
        lengths = {}
        for name in selection.needed(self.sources):
            value = columns[name]
            column = value if (composite := as_composite(value)) is None else composite
            if is_row(column):
                lengths[name], self._cutters[name] = len(column), _cutter(column)
            else:
                self._share(name, column, is_kept=name in selection.keep)
        if not self.sources:
            raise ValueError("batches need at least one column of rows")
        if len(set(lengths.values())) > 1:
            raise ValueError(f"batches need columns of one length, but the lengths are {lengths}")
        self.length = max(lengths.values())
        super().__init__(Place(range(self.length)))

    def _share(self, column: str, value: object, is_kept: bool) -> None:
        fed = {name: source for name, source in self.sources.items() if column in source.columns}
        if is_kept or any(s.features or s.columns[1:] or s.spec.shape for s in fed.values()):
            kind = type(value).__name__
            raise TypeError(f"the column {column!r} must be a sequence of rows, not {kind}")
        for name in fed:
            self.scalars[name] = value
            del self.sources[name]

    def values(self, column: str, rows: range, spec: TensorSpec) -> Any:
        values = self.kept(column, rows)
        is_open = spec.kind == "sparse" and not (spec.shape and spec.shape[-1])
        if is_open and not self.may_pad and not isinstance(values, SparseTensor):
            lengths = {len(row) for row in items_of(values) if is_row(row)}
            if len(lengths) > 1:
                raise ValueError("the rows differ in length")
        return values

    def kept(self, column: str, rows: range) -> Any:
        return self._cutters[column](slice(rows.start, rows.stop))


def _holds_numbers(column: Any) -> bool:
    if not is_row(column):
        return False
    first = _cutter(column)(slice(1))
    return getattr(first, "ndim", 1) == 1 and all(
        isinstance(item, int | float | np.number | np.bool_)
        for item in first  # type: ignore[attr-defined]
    )


def _cutter(column: Any) -> Callable[[slice], object]:
    if isinstance(column, SparseTensor):
        return sparse_cutter(column)
    if isinstance(column, deque):  # It has no slices, and is slow to index.
        column = list(column)
    if isinstance(column, Sequence) and not isinstance(column, _SLICEABLE):
        return lambda rows: [column[row] for row in range(len(column))[rows]]
    by_position = getattr(column, "iloc", column)
    return lambda rows: by_position[rows]
