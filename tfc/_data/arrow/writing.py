"""Writing tables as Parquet, Arrow and CSV, and their columns as JSON."""

import contextlib
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from tfc._data import json_results
from tfc._data.arrow import arrays, kept, tensors
from tfc._formats import dtypes

_GROUP_ROWS = 1 << 16
_GROUP_BYTES = 32 << 20
_GROUP_PIECES = 1 << 10
_VALUES_AT_ONCE = 1 << 14  # Parquet's default makes writing a sixth slower.
_FORMULA = r"^(\s*[-+=@]|[\t\r])"
_NUMBER = r"^[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$"


class GroupWriter:
    """Gathers small tables into row groups or record batches of a useful size."""

    def __init__(self, file: IO[bytes], schema: pa.Schema, kind: str) -> None:
        self._waiting: list[pa.Table] = []
        self._rows = self._bytes = 0
        fields = (field.with_type(_storable(field.type, kind)) for field in schema)
        self._schema = schema = pa.schema(fields)
        if kind == "parquet":
            # Scores rarely repeat, and trying a dictionary on them is most of the cost.
            repeating = [
                field.name
                for field in schema
                if arrays.is_string(field.type) or pa.types.is_dictionary(field.type)
            ]
            self._writer = pq.ParquetWriter(
                file, schema, use_dictionary=repeating, write_batch_size=_VALUES_AT_ONCE
            )
        else:
            self._writer = (pa.ipc.new_file if kind == "arrow" else pa.ipc.new_stream)(file, schema)

    def write(self, table: pa.Table) -> None:
        table = pa.table(list(map(_stored, table.columns, self._schema.types)), schema=self._schema)
        self._waiting.append(table)
        self._rows += len(table)
        self._bytes += table.nbytes
        is_large = self._rows >= _GROUP_ROWS or self._bytes >= _GROUP_BYTES
        if is_large or len(self._waiting) >= _GROUP_PIECES:
            self._flush()

    def close(self) -> None:
        try:
            self._flush()
        finally:
            self._writer.close()

    def _flush(self) -> None:
        waiting, self._waiting, self._rows, self._bytes = self._waiting, [], 0, 0
        if waiting:
            self._writer.write_table(pa.concat_tables(waiting).combine_chunks())


def _storable(kind: pa.DataType, file_kind: str) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        values = _storable(kind.value_type, file_kind)
        # An Arrow file has one dictionary for all its batches, which later rows may not share.
        if file_kind == "arrow":
            return values
        # The dictionaries of a group are joined, and may then outgrow a narrow index.
        return pa.dictionary(pa.int32(), values, kind.ordered)
    return arrays.WITHOUT_VIEWS.get(kind, kind)


def _stored(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    """Leave behind whatever a few rows share with many others, or each group would repeat it."""
    if not pa.types.is_dictionary(column.type):
        return column if column.type == kind else column.cast(kind)
    if not pa.types.is_dictionary(kind):
        return _joined(column).cast(kind)
    has_null = any(chunk.dictionary.null_count for chunk in column.chunks)  # None can be joined.
    is_small = all(len(chunk.dictionary) <= len(chunk) for chunk in column.chunks)
    if kind.ordered or (is_small and not has_null):
        return column.cast(kind)
    return _joined(column).cast(kind.value_type).dictionary_encode().cast(kind)


def csv_text(table: pa.Table, separator: str, *, with_header: bool) -> bytes:
    """Every cell of text is quoted, so that no spreadsheet splits one at a separator of its own."""
    names = _defused(pa.array(table.column_names, pa.string())).to_pylist()
    cells = pa.table([_cells(_readable(column)) for column in table.columns], names)
    options = pyarrow.csv.WriteOptions(include_header=with_header, delimiter=separator)
    pyarrow.csv.write_csv(cells, text := pa.BufferOutputStream(), options)
    return bytes(text.getvalue())


def _joined(column: pa.ChunkedArray) -> pa.Array:
    chunks = [arrays.plain(chunk) for chunk in column.chunks]
    return pa.concat_arrays(chunks) if chunks else pa.array([], pa.string())


def _readable(column: pa.ChunkedArray) -> pa.Array:
    """A UUID is stored as bytes, which nobody would know it by."""
    if column.type == pa.uuid():
        return pa.array([item and str(item) for item in column.to_pylist()], pa.string())
    return kept.times_as_text(_joined(column))


def _cells(array: pa.Array) -> pa.Array:
    if arrays.is_string(array.type):
        try:
            return _defused(array.cast(pa.large_string()))
        except pa.ArrowInvalid:
            return _defused(pa.array(map(_text_or_json, array.to_pylist()), pa.string()))
    if pa.types.is_nested(array.type):
        return pa.array(_json_texts(array), mask=array.is_null().to_numpy(zero_copy_only=False))
    return array


def _text_or_json(data: bytes | None) -> str | None:
    try:
        return None if data is None else data.decode()
    except UnicodeDecodeError:
        return json_results.text_of(data)


def _defused(text: pa.Array) -> pa.Array:
    """Put an apostrophe before the text that a spreadsheet would run as a formula."""
    is_formula = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER)
    )
    return pc.if_else(is_formula, pc.utf8_replace_slice(text, 0, 0, "'"), text)


def json_texts(column: pa.ChunkedArray) -> list[str]:
    """Return each value as JSON. Dates and times are text, and no number loses a digit."""
    return _json_texts(_readable(column))


def _json_texts(array: pa.Array) -> list[str]:
    with contextlib.suppress(ValueError, TypeError, NotImplementedError):  # Plain numbers.
        leaves, _ = arrays.unnest(array)
        if pa.types.is_floating(leaves.type) or pa.types.is_integer(leaves.type):
            dtype = dtypes.as_dtype(leaves.slice(0, 0).to_numpy().dtype)
            return json_results.row_texts(tensors.dense(array, dtype))
    return list(map(json_results.text_of, array.to_pylist()))
