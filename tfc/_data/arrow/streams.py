"""A table whose rows are still to be read, and the tables of other libraries as such."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from tfc._data.arrow import arrays
from tfc._data.arrow.columns import ArrowChunk, Dialect
from tfc._data.columns import Place
from tfc._data.scoring import MOST_ROWS, SOME_ROWS, Scorer
from tfc._data.selection import Selection
from tfc._data.totals import WATCHED_COLUMNS
from tfc._formats import dtypes
from tfc._formats.problems import restated

_MOST_REPORT_ROWS = 1 << 16


class Piece(NamedTuple):
    """Some rows as a reader gives them."""

    table: pa.Table
    place: Place


class Stream(NamedTuple):
    """A table that has been opened, and whose rows are still to be read."""

    schema: pa.Schema
    read: Callable[[list[str], int], Iterator[Piece]]
    """Yields the named columns. Pieces are cut, where they can be, at multiples of a batch size."""
    dialect: Dialect = Dialect()
    row_count: int | None = None
    labels: frozenset[str] = frozenset()
    """The columns that say where a row belongs, and so are unlikely to be an input."""
    headers: Callable[[], Iterable[tuple[str, list[str]]]] = tuple
    """Gives each file and its own columns, if one that it lacks would be read as nulls."""

    def bound(
        self, selection: Selection, batch_size: int | None, usual_size: int | None = None
    ) -> tuple[Scorer, Iterator[ArrowChunk]]:
        """Return a scorer, and the chunks that it needs. Wrong columns are refused at once."""
        self._check_stored(selection.keep)
        # That is the index which pandas stores for want of a name.
        names = [name for name in self.schema.names if not name.startswith("__index_level_")]
        numbers = {field.name for field in self.schema if arrays.is_number(field.type)}
        bindings = selection.bind(names, ((numbers | self.dialect.text) - self.labels).__contains__)
        for binding in bindings.values():
            for file, header in self.headers() if binding.features else ():
                try:
                    selection.check_features(binding.spec, header)
                except TypeError as error:
                    raise restated(error, f"{file}: ") from None
        takes_text = any(binding.spec.dtype is dtypes.string for binding in bindings.values())
        usual_size = usual_size or (SOME_ROWS if takes_text else MOST_ROWS)
        scorer = Scorer(selection, bindings, batch_size, usual_size)
        pieces = self.read(selection.needed(bindings), scorer.size)
        return scorer, (ArrowChunk(*piece, self.dialect) for piece in pieces)

    def first_columns(self) -> tuple[Any, Place | None]:
        """Read the first plain columns, to look for totals in, unless they have too many rows."""
        plain = (f.name for f in self.schema if arrays.is_number(f.type) or arrays.is_text(f.type))
        # pandas stores an index, which holds the labels, last.
        names = sorted(plain, key=lambda name: name not in self.labels)[: 2 * WATCHED_COLUMNS]
        if not names or len(set(self.schema.names)) < len(self.schema):
            return {}, None
        pieces = list(itertools.islice(self.read(names, _MOST_REPORT_ROWS), 2))
        return pieces[0] if len(pieces) == 1 else ({}, None)

    def fields(self, names: Iterable[str]) -> list[Any]:
        return [self.schema.field(name) for name in names]

    def _check_stored(self, keep: Collection[str]) -> None:
        """Refuse to keep a range index, which pandas stores as a note that a sort outdates."""
        for index in (self.schema.pandas_metadata or {}).get("index_columns", ()):
            if isinstance(index, dict) and (name := index["name"]) in {*keep} - {
                *self.schema.names
            }:
                raise ValueError(
                    f"{name!r} was an index in pandas, which did not store its values; "
                    "call reset_index() before writing or converting the DataFrame"
                )


def stream_if_arrow(table: Any, is_stream: bool) -> Stream | None:
    """Return None for a table with keys whose columns are better read as Python's."""
    if not is_stream:
        is_arrow = [isinstance(table[key], pa.Array | pa.ChunkedArray) for key in table.keys()]  # noqa: SIM118
        return stream_of(pa.table(dict(table))) if is_arrow and all(is_arrow) else None
    try:
        return stream_of(table)
    except (ValueError, TypeError, OverflowError, NotImplementedError):
        # pandas converts every column, and fails on an odd one that may not even be needed.
        if hasattr(type(table), "keys") and hasattr(type(table), "columns"):
            return None
        raise


def stream_of(table: Any) -> Stream:
    """Take anything with the Arrow stream protocol, or a dataset, which reads only what it must."""
    if not hasattr(type(table), "__arrow_c_stream__"):
        if not hasattr(table, "schema"):  # A scanner has chosen its columns already.
            return stream_of(table.to_reader())

        def scan(columns: list[str], size: int) -> Iterator[Piece]:
            batches = table.to_batches(columns=columns, batch_readahead=1, fragment_readahead=1)
            return pieces_of(batches, size)

        partitioning = getattr(table, "partitioning", None)
        keys = partitioning.schema.names if partitioning else ()
        # A data set that has no partitions gives all its columns as their schema.
        labels = set(keys) if len(keys) < len(table.schema) else set()

        def headers() -> Iterator[tuple[str, list[str]]]:
            for fragment in table.get_fragments() if hasattr(table, "files") else ():
                yield fragment.path, [*fragment.physical_schema.names, *labels]

        return Stream(table.schema, scan, labels=index_of(table.schema) | labels, headers=headers)
    # Through the protocol, an exception in a reader's generator would lose its type.
    is_reader = isinstance(table, pa.RecordBatchReader)
    try:
        reader = table if is_reader else pa.RecordBatchReader.from_stream(table)
    except pa.ArrowInvalid as error:
        if "non-struct" not in str(error):
            raise
        raise TypeError(
            f"expected a table, but this {type(table).__name__} is one column"
        ) from None
    return stream_of_batches(reader.schema, reader)


def stream_of_batches(
    schema: pa.Schema, batches: Iterable[pa.RecordBatch], file: str | None = None
) -> Stream:
    def read(columns: list[str], size: int) -> Iterator[Piece]:
        return pieces_of((batch.select(columns) for batch in batches), size, file)

    return Stream(schema, read, labels=index_of(schema))


def index_of(schema: pa.Schema) -> frozenset[str]:
    """Return the columns that were the index of a DataFrame."""
    index = (schema.pandas_metadata or {}).get("index_columns", ())
    return frozenset(name for name in index if isinstance(name, str))


def pieces_of(
    batches: Iterable[pa.RecordBatch], size: int, file: str | None = None
) -> Iterator[Piece]:
    """Regroup `batches`, with no copy, so that how they were stored does not decide the runs."""
    waiting: list[pa.RecordBatch] = []
    first = count = 0

    def piece(parts: Sequence[pa.RecordBatch], length: int) -> Piece:
        table = pa.Table.from_batches(parts).slice(0, length)
        return Piece(table, Place(range(first, first + length), file))

    try:
        for batch in filter(len, batches):
            waiting.append(batch)
            count += len(batch)
            if ready := count - count % size:
                yield piece(waiting, ready)
                first, count = first + ready, count - ready
                waiting = [batch.slice(len(batch) - count)] if count else []
    except Exception:
        if count:  # The rows before a failure still get their results.
            yield piece(waiting, count)
        raise
    if count:
        yield piece(waiting, count)
