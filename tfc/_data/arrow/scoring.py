"""Running a stream of Arrow's rows through a model."""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from tfc._data.arrow import kept, tensors
from tfc._data.arrow.columns import ArrowColumns
from tfc._data.arrow.streams import FULL_BATCH_BYTES, Chunk, Stream, check_stored
from tfc._data.batches import run_batches
from tfc._data.batching import Batcher
from tfc._data.columns import Part
from tfc._data.selection import Selection
from tfc._data.stacking import fixed_batch_size
from tfc._data.table import Table
from tfc._formats import dtypes
from tfc._formats.description import TensorSpec
from tfc._runtime.signature import Results
from tfc._runtime.tensor import Tensor
from tfc._runtime.tensor.composites import as_composite

_FEW_ROWS, _SOME_ROWS, _MOST_ROWS = 256, 1024, 8192
_USUAL_BATCH_BYTES = 2 << 20


class StreamScorer:
    """Refuses a table with the wrong columns at once. The `shared` inputs go with every row."""

    def __init__(
        self,
        stream: Stream,
        selection: Selection,
        shared: Mapping[str, Any],
        batch_size: int | None,
    ) -> None:
        self._stream, self._selection, self._is_size_open = stream, selection, batch_size is None
        self._batcher = Batcher(selection.runner, shared)
        check_stored(stream.schema, selection.keep)
        self._sources = selection.sources(stream.names, shared)
        selection.check(self._sources, stream.names, shared, stream.numbers().__contains__)
        takes_text = any(item.spec.dtype is dtypes.string for item in self._sources.values())
        self._fixed_size = fixed_batch_size(item.spec for item in self._sources.values()) or 1
        self._size = self._in_whole_runs(batch_size or (_SOME_ROWS if takes_text else _MOST_ROWS))
        self.kept_fields = [stream.schema.field(name) for name in selection.keep]

    def chunks(self) -> Iterator[Chunk]:
        return self._stream.read(self._selection.needed(self._sources), self._size)

    def batches(self) -> Iterator[Results]:
        for chunk in self.chunks():
            columns = ArrowColumns(*chunk, self._stream.dialect)
            yield from run_batches(self._batcher, columns, self._sources, self._size)

    def parts(self) -> Iterator[Part]:
        return (part for chunk in self.chunks() for part in self.score(chunk))

    def score(self, chunk: Chunk) -> Iterator[Part]:
        columns, rows = ArrowColumns(*chunk, self._stream.dialect), range(len(chunk.table))
        size = self._size_for(chunk.table)
        for start in rows[::size]:
            part = rows[start : start + size]
            yield from columns.score(self._batcher, self._sources, self._selection.keep, part)

    def _size_for(self, table: pa.Table) -> int:
        """Small rows need a large batch to be quick, and large ones a small batch to fit."""
        row_bytes = _bytes_in(table) // len(table) + 1
        size = self._size
        while self._is_size_open and size > _FEW_ROWS and size * row_bytes > _USUAL_BATCH_BYTES:
            size //= 2
        return self._in_whole_runs(min(size, FULL_BATCH_BYTES // row_bytes))

    def _in_whole_runs(self, size: int) -> int:
        return max(size - size % self._fixed_size, self._fixed_size)


def _bytes_in(table: pa.Table) -> int:
    """Leave out the types that share their buffers between rows, or that Arrow cannot measure."""
    total = 0
    for column in table.columns:
        try:
            total += 0 if pa.types.is_dictionary(column.type) else column.nbytes
        except pa.ArrowTypeError:
            continue
    return total


class _Frame(Table):
    """A DataFrame with a column that Arrow cannot hold. Its NaN is a null all the same."""

    def values(self, column: str, rows: range, spec: TensorSpec) -> Any:
        values = super().values(column, rows, spec)
        is_gap = values.isna()
        return values.astype(object).where(~is_gap, None).tolist() if is_gap.any() else values


def score_mapping(
    columns: Any, selection: Selection, batch_size: int | None
) -> tuple[Iterator[Part], list[pa.Field]]:
    """Return the results for Python's columns, and the fields of the kept ones."""
    table = (_Frame if hasattr(type(columns), "isna") else Table)(selection, columns)
    size = batch_size or _SOME_ROWS
    batcher, rows = Batcher(selection.runner, table.scalars), range(table.length)
    arrays = {name: _as_arrow(name, columns[name]) for name in selection.keep}

    def parts() -> Iterator[Part]:
        for start in rows[::size]:
            for part in table.score(batcher, table.sources, (), rows[start : start + size]):
                first, count = part.place.numbers[0], len(part.place.numbers)
                yield part._replace(kept={k: v.slice(first, count) for k, v in arrays.items()})

    return parts(), [pa.field(name, array.type) for name, array in arrays.items()]


def _as_arrow(name: str, column: Any) -> Any:
    try:
        if hasattr(type(column), "__arrow_c_stream__"):
            return pa.chunked_array(column)
        if (composite := as_composite(column)) is not None:
            return tensors.to_arrow(composite)
        if isinstance(column, Tensor) or getattr(column, "ndim", 1) > 1:
            return tensors.to_arrow(Tensor(column))
        return kept.from_python(name, column)
    except (pa.ArrowException, OverflowError) as error:
        raise TypeError(f"the kept column {name!r} has no type in Arrow: {error}") from None
