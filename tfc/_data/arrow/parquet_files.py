"""Reading Parquet, and Arrow's own files and streams."""

import functools
import io
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tfc._data.arrow import kept
from tfc._data.arrow.streams import Piece, Stream, index_of, pieces_of, stream_of_batches
from tfc._data.columns import FULL_BATCH_BYTES, BadRows, Place

_LEAST_ROWS = 1 << 13
_BUFFER_BYTES = 1 << 20
_WIDEST = (pa.int64(), pa.float64(), pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


class Survey(NamedTuple):
    """What the footers of some Parquet files say of their kept columns."""

    types: Mapping[str, pa.DataType]
    """For each column, the one that holds its values in all the files."""
    far: Collection[str]
    """The INT96 columns to read as microseconds."""
    row_count: int


@contextmanager
def _reading(name: object, kind: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "filename", None):  # It is the store's, and says all.
            raise
        raise ValueError(f"{name} cannot be read as {kind}: {error}") from None


def unpacking(read: Callable[[int], bytes], codec: str) -> Any:
    """Return a stream of what Python's library cannot unpack. Arrow's gzip takes zlib too."""
    file = SimpleNamespace(read=read, closed=False, close=lambda: None)
    return pa.CompressedInputStream(pa.PythonFile(file, "r"), "gzip" if codec == "zlib" else codec)


def _native(file: IO[bytes]) -> Any:
    """Return a seekable `file` in the form that Arrow reads best."""
    if isinstance(raw := getattr(file, "raw", file), io.BytesIO):
        return pa.BufferReader(raw.getvalue())
    if isinstance(raw, io.FileIO):
        return pa.OSFile(f"/dev/fd/{raw.fileno()}")
    return raw  # Arrow jumps about, and has buffers of its own.


def read_arrow(file: IO[bytes], name: str) -> Stream:
    """Read either of the IPC formats. A file is a stream with a mark in front and an index."""
    with _reading(name, "Arrow"):
        if file.peek(6).startswith(b"ARROW1"):  # type: ignore[attr-defined]
            file.read(8)
            if file.seekable():  # Not every writer makes the stream within a valid one.
                indexed = pa.ipc.open_file(_native(file))
                batches = map(indexed.get_batch, range(indexed.num_record_batches))
                return stream_of_batches(indexed.schema, _guarded(batches, name, "Arrow"), name)
        reader = pa.ipc.open_stream(file)
    return stream_of_batches(reader.schema, _guarded(reader, name, "Arrow"), name)


def _guarded(batches: Any, name: object, kind: str) -> Iterator[pa.RecordBatch]:
    with _reading(name, kind):
        for batch in batches:
            if kind == "Arrow":  # Its buffers are used as they lie in the file.
                batch.validate(full=True)
            yield batch


def survey(
    files: Callable[[], Iterable[tuple[str, IO[bytes]]]], keep: Collection[str], is_costly: bool
) -> Survey | None:
    """Read the footers of `files`, which gives each with its name. Other columns may differ.

    If that `is_costly`, it stops at a first file whose kept columns need no wider type.
    """
    schemas: set[pa.Schema] = set()
    suspects, row_count = set[str](), 0
    for name, file in files():
        with _reading(name, "Parquet"):
            parquet = _open(_native(file))
        row_count += parquet.metadata.num_rows
        schema = _only(keep, parquet.schema_arrow)
        if is_costly and not schemas and all(kind in _WIDEST for kind in schema.types):
            return None
        schemas.add(schema)
        suspects |= kept.in_nanoseconds(schema, keep)
    with _reading("a kept column", "one type"):
        if far := suspects and kept.far_columns((_native(file) for _, file in files()), suspects):
            schemas = {_only(keep, _schema(_native(file), far)) for _, file in files()}
        ordered = sorted(schemas, key=str)
        joined = pa.unify_schemas(ordered, promote_options="permissive") if ordered else ()
    return Survey({field.name: field.type for field in joined}, far or (), row_count)


def _only(names: Collection[str], schema: pa.Schema) -> pa.Schema:
    places = (schema.get_field_index(name) for name in names)
    return pa.schema([schema.field(place) for place in places if place >= 0])


def read_parquet(
    file: IO[bytes], name: str, keep: Collection[str], shared: Survey | None, bad_rows: BadRows
) -> Stream:
    """Open a seekable file. Its kept columns get the types that are `shared`, if any are."""
    with _reading(name, "Parquet"):
        parquet = _open(source := _native(file))
        schema = parquet.schema_arrow
        far = (
            shared.far if shared else kept.far_columns([source], kept.in_nanoseconds(schema, keep))
        )
        schema = _schema(source, far) if far else schema
    if types := shared and shared.types:
        fields = (f.with_type(types[f.name]) if f.name in types else f for f in schema)
        schema = pa.schema(fields, schema.metadata)

    def read(columns: list[str], size: int) -> Iterator[Piece]:
        readers = [(parquet, [column for column in columns if column not in far])]
        if apart := [column for column in columns if column in far]:
            # INT96 has one unit for a whole reader.
            readers = [(_open(source, "us"), apart), *(pair for pair in readers if pair[1])]
        wanted = pa.schema(map(schema.field, columns))
        batches = functools.partial(_batches, readers, wanted, size, name)
        if bad_rows.are_kept:
            return pieces_of(_salvaged(batches, parquet, wanted, name, bad_rows), size, name)
        return pieces_of(_guarded(batches(None), name, "Parquet"), size, name)

    return Stream(schema, read, row_count=parquet.metadata.num_rows, labels=index_of(schema))


def _open(source: Any, unit: str = "ns") -> pq.ParquetFile:
    """With these options a row group is read piece by piece, however large it is."""
    return pq.ParquetFile(
        source,
        buffer_size=_BUFFER_BYTES,
        pre_buffer=False,
        coerce_int96_timestamp_unit=unit,
        page_checksum_verification=True,
    )


def _schema(source: Any, far: Collection[str]) -> pa.Schema:
    schema = _open(source).schema_arrow
    pairs = zip(schema, _open(source, "us").schema_arrow, strict=True)
    return pa.schema([cut if cut.name in far else f for f, cut in pairs], schema.metadata)


def _salvaged(
    batches: Callable[[list[int]], Iterator[pa.RecordBatch]],
    parquet: pq.ParquetFile,
    wanted: pa.Schema,
    name: str,
    bad_rows: BadRows,
) -> Iterator[pa.RecordBatch]:
    """Yield each row group, with nulls for the rest of a damaged one, whose size is known."""
    nullable = pa.schema([field.with_nullable(True) for field in wanted])
    done = stop = 0
    for group in range(parquet.num_row_groups):
        stop += parquet.metadata.row_group(group).num_rows
        try:
            for batch in batches([group]):
                done += len(batch)
                yield pa.RecordBatch.from_arrays(batch.columns, schema=nullable)
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None) or isinstance(error, MemoryError):
                raise  # It is the disk's, or the store's.
            damage = ValueError(f"its row group is damaged: {error}")
            while rows := range(done, stop)[:_LEAST_ROWS]:
                for row in rows:
                    bad_rows.refuse(Place(range(row, row + 1), name), damage)
                done = rows.stop
                nulls = [pa.nulls(len(rows), field.type) for field in wanted]
                yield pa.RecordBatch.from_arrays(nulls, schema=nullable)


def _batches(
    readers: Sequence[tuple[pq.ParquetFile, list[str]]],
    wanted: pa.Schema,
    size: int,
    file: str,
    chosen: list[int] | None,
) -> Iterator[pa.RecordBatch]:
    metadata = readers[0][0].metadata
    groups = map(metadata.row_group, chosen or range(metadata.num_row_groups))
    row_bytes = max((g.total_byte_size // (g.num_rows or 1) for g in groups), default=0)
    count = max(min(size * -(-_LEAST_ROWS // size), FULL_BATCH_BYTES // (row_bytes + 1)), 1)
    reads = [r.iter_batches(count, chosen, names, use_threads=False) for r, names in readers]
    for pieces in zip(*reads, strict=True):
        if pieces[0].schema.equals(wanted):
            yield pieces[0]
            continue
        found = {n: c for p in pieces for n, c in zip(p.schema.names, p.columns, strict=True)}
        columns = [_as_field(found[field.name], field, file) for field in wanted]
        yield pa.RecordBatch.from_arrays(columns, schema=wanted)


def _as_field(column: pa.Array, field: pa.Field, file: str) -> pa.Array:
    try:
        return kept.as_type(column, field.type)
    except ValueError as error:
        raise ValueError(f"{file}, column {field.name!r}: {error}") from None
