"""A table whose rows are still to be read, and the tables of other libraries as such."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from tfc._data.arrow import arrays, kept
from tfc._data.arrow.kept import check_dataset
from tfc._data.columns import Place

FULL_BATCH_BYTES = 16 << 20


class Dialect(NamedTuple):
    """What a format leaves for an input's spec to say."""

    text: frozenset[str] = frozenset()
    """The columns that hold any type as text."""
    decimal_comma: bool = False
    is_flat: bool = False
    """Whether a value of any shape is one list."""


class Chunk(NamedTuple):
    table: pa.Table
    place: Place


class Stream(NamedTuple):
    schema: pa.Schema
    read: Callable[[list[str], int], Iterator[Chunk]]
    """Yields the named columns. Chunks are cut, where they can be, at multiples of a batch size."""
    dialect: Dialect = Dialect()
    row_count: int | None = None
    labels: frozenset[str] = frozenset()
    """The columns that say where a row belongs, and so are unlikely to be an input."""

    @property
    def names(self) -> list[str]:
        """The columns, less the index that pandas stores for want of a name."""
        return [name for name in self.schema.names if not name.startswith("__index_level_")]

    def numbers(self) -> set[str]:
        """Return the columns that may be the elements of a numeric input."""
        found = {field.name for field in self.schema if arrays.is_number(field.type)}
        return (found | self.dialect.text) - self.labels


def check_kept(table: Any, columns: Collection[str]) -> None:
    """Refuse a table whose own library would change kept `columns` as it hands them over."""
    if hasattr(type(table), "iloc") and hasattr(type(table), "columns"):
        for name, column in table.items() if columns else ():
            if name in columns and column.dtype == object:
                kept.from_python(name, column)
    elif hasattr(type(table), "files"):
        check_dataset(table, columns)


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

        def scan(columns: list[str], size: int) -> Iterator[Chunk]:
            batches = table.to_batches(columns=columns, batch_readahead=1, fragment_readahead=1)
            return chunks_of(batches, size)

        partitioning = getattr(table, "partitioning", None)
        keys = partitioning.schema.names if partitioning else ()
        # A data set that has no partitions gives all its columns as their schema.
        labels = set(keys) if len(keys) < len(table.schema) else set()
        return Stream(table.schema, scan, labels=index_of(table.schema) | labels)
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
    def read(columns: list[str], size: int) -> Iterator[Chunk]:
        return chunks_of((batch.select(columns) for batch in batches), size, file)

    return Stream(schema, read, labels=index_of(schema))


def index_of(schema: pa.Schema) -> frozenset[str]:
    """Return the columns that were the index of a DataFrame."""
    index = (schema.pandas_metadata or {}).get("index_columns", ())
    return frozenset(name for name in index if isinstance(name, str))


def check_stored(schema: pa.Schema, columns: Collection[str]) -> None:
    """pandas stores an index that is a range only as a note, which a filter or a sort outdates."""
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and (name := index["name"]) in {*columns} - {*schema.names}:
            raise ValueError(
                f"{name!r} was an index in pandas, which did not store its values; "
                "call reset_index() before writing or converting the DataFrame"
            )


def chunks_of(
    batches: Iterable[pa.RecordBatch], size: int, file: str | None = None
) -> Iterator[Chunk]:
    """Regroup `batches`, with no copy, so that how they were stored does not decide the runs."""
    waiting: list[pa.RecordBatch] = []
    first = count = 0

    def chunk(parts: Sequence[pa.RecordBatch], length: int) -> Chunk:
        table = pa.Table.from_batches(parts).slice(0, length)
        return Chunk(table, Place(range(first, first + length), file))

    try:
        for batch in filter(len, batches):
            waiting.append(batch)
            count += len(batch)
            if ready := count - count % size:
                yield chunk(waiting, ready)
                first, count = first + ready, count - ready
                waiting = [batch.slice(len(batch) - count)] if count else []
    except Exception:
        if count:  # The rows before a failure still get their results.
            yield chunk(waiting, count)
        raise
    if count:
        yield chunk(waiting, count)
