"""Reading Parquet, as a file or a folder of them, and Arrow's own files and streams."""

import functools
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from tfc._data.arrow import kept
from tfc._data.arrow.streams import Dialect, Piece, Stream, index_of, pieces_of, stream_of_batches
from tfc._data.columns import FULL_BATCH_BYTES

_LEAST_ROWS = 1 << 13
_BUFFER_BYTES = 1 << 20
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@contextmanager
def _reading(name: object, kind: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{name} cannot be read as {kind}: {error}") from None


def read_arrow(file: IO[bytes], name: str) -> Stream:
    """Read either of the IPC formats. A file is a stream with a mark in front and an index."""
    with _reading(name, "Arrow"):
        if file.peek(6).startswith(b"ARROW1"):  # type: ignore[attr-defined]
            file.read(8)
            if file.seekable():  # Not every writer makes the stream within a valid one.
                whole = pa.ipc.open_file(pa.OSFile(f"/dev/fd/{file.fileno()}"))
                batches = map(whole.get_batch, range(whole.num_record_batches))
                return stream_of_batches(whole.schema, _guarded(batches, name, "Arrow"), name)
        reader = pa.ipc.open_stream(file)
    return stream_of_batches(reader.schema, _guarded(reader, name, "Arrow"), name)


def _guarded(batches: Any, name: object, kind: str) -> Iterator[pa.RecordBatch]:
    with _reading(name, kind):
        for batch in batches:
            if kind == "Arrow":  # Its buffers are used as they lie in the file.
                batch.validate(full=True)
            yield batch


def read_parquet(path: Path, name: str, keep: Collection[str]) -> Stream:
    """In a folder, a subfolder such as ``day=07`` gives its files' rows a column of text."""
    if path.is_dir():
        files = {file: (str(file), _partitions(file.relative_to(path))) for file in _files_in(path)}
    else:
        files = {path: (name, {})}
    if not files:
        raise ValueError(f"the folder {name} has no Parquet files")
    schemas, row_count = [], 0
    for file, (label, _) in files.items():
        with _reading(label, "Parquet"), pq.ParquetFile(file) as parquet:
            schemas.append(parquet.schema_arrow)
            row_count += parquet.metadata.num_rows
    with _reading(name, "Parquet"):
        suspects = {column for schema in schemas for column in kept.in_nanoseconds(schema, keep)}
        if far := kept.far_columns(map(str, files), suspects):
            schemas = list(map(functools.partial(_with_microseconds, far), files, schemas))
    with _reading(name, "one table"):
        is_alike = all(schema.equals(schemas[0]) for schema in schemas)
        stored = schemas[0] if is_alike else pa.unify_schemas(schemas, promote_options="permissive")
    keys = dict.fromkeys(key for _, found in files.values() for key in found)
    text = [key for key in keys if key not in stored.names]
    schema = pa.schema([*stored, *((key, pa.string()) for key in text)], stored.metadata)

    def read(columns: list[str], size: int) -> Iterator[Piece]:
        wanted = pa.schema(map(schema.field, columns))
        for file, (label, partitions) in files.items():
            batches = _guarded(_batches(file, wanted, partitions, size, far), label, "Parquet")
            yield from pieces_of(batches, size, label)

    return Stream(schema, read, Dialect(frozenset(text)), row_count, index_of(stored).union(text))


def _open(file: Path, unit: str = "ns") -> pq.ParquetFile:
    """With these options a row group is read piece by piece, however large it is."""
    return pq.ParquetFile(
        file, buffer_size=_BUFFER_BYTES, pre_buffer=False, coerce_int96_timestamp_unit=unit
    )


def _with_microseconds(far: Collection[str], file: Path, schema: pa.Schema) -> pa.Schema:
    with _open(file, "us") as parquet:
        pairs = zip(schema, parquet.schema_arrow, strict=True)
        return pa.schema([cut if cut.name in far else f for f, cut in pairs], schema.metadata)


def _batches(
    file: Path, wanted: pa.Schema, partitions: dict[str, str | None], size: int, far: set[str]
) -> Iterator[pa.RecordBatch]:
    """The `far` columns are read apart, since INT96 has one unit for a whole reader."""
    with _open(file) as parquet, _open(file, "us") if far else nullcontext() as in_microseconds:
        stored = [name for name in wanted.names if name in parquet.schema_arrow.names]
        if absent := [n for n in wanted.names if n not in stored and n not in partitions]:
            raise ValueError(f"{file} has no column {absent[0]!r}, as other files do")
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        row_bytes = max((g.total_byte_size // (g.num_rows or 1) for g in groups), default=0)
        count = min(size * -(-_LEAST_ROWS // size), FULL_BATCH_BYTES // (row_bytes + 1))
        readers = [(parquet, [name for name in stored if name not in far])]
        readers += [(in_microseconds, [name for name in stored if name in far])] * bool(far)
        reads = [
            reader.iter_batches(max(count, 1), columns=names, use_threads=False)
            for reader, names in readers
            if names or not stored
        ]
        for pieces in zip(*reads, strict=True):
            found = {name: piece[name] for piece in pieces for name in piece.schema.names}
            columns = [
                _as_field(found[field.name], field, file)
                if field.name in found
                else pa.repeat(partitions[field.name], len(pieces[0]))
                for field in wanted
            ]
            yield pa.RecordBatch.from_arrays(columns, schema=wanted)


def _as_field(column: pa.Array, field: pa.Field, file: Path) -> pa.Array:
    try:
        return kept.as_type(column, field.type)
    except ValueError as error:
        raise ValueError(f"{file}, column {field.name!r}: {error}") from None


def _files_in(folder: Path) -> list[Path]:
    """Return the files in the order of their names, with part-2 before part-10.

    pyarrow.dataset would pass over a partition such as ``_day=1``, and read ``day=07`` as 7.
    """

    def refuse(error: OSError) -> None:
        raise error

    def order(file: Path) -> list[Any]:
        pieces = re.split(r"([0-9]+)", str(file))
        return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]

    files = []
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if "_delta_log" in folders:
            raise ValueError(
                f"{parent} is a Delta table, whose files also hold rows that were deleted or "
                "replaced; export it as plain Parquet first"
            )
        folders[:] = [name for name in folders if "=" in name or not name.startswith((".", "_"))]
        files += [Path(parent, name) for name in names if not name.startswith((".", "_"))]
    return sorted(sorted(files), key=order)


def _partitions(relative: Path) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in relative.parent.parts if "=" in part)
    return {unquote(key): None if text == _NULL_PARTITION else unquote(text) for key, text in pairs}
