"""Arrow tables whose rows are still to be read, and their cells, straight from the buffers."""

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfc._data import json_text, json_values
from tfc._data.arrow import kept, structs, tensors
from tfc._data.columns import (
    BadRows,
    Chunk,
    Place,
    failing_last,
    has,
    in_declared_shape,
    is_pandas,
    naming_column,
)
from tfc._data.scoring import MOST_ROWS, SOME_ROWS, Scorer
from tfc._data.selection import Feature, Selection
from tfc._data.totals import WATCHED_COLUMNS
from tfc._formats import dtypes
from tfc._formats.description import TensorSpec
from tfc._formats.dtypes import DType
from tfc._formats.problems import REFUSALS, restated
from tfc._runtime.eager import eager_op
from tfc._runtime.tensor import Tensor

FEATURE_LISTS = {
    dtypes.string: ("bytes_list", "BytesList"),
    dtypes.float32: ("float_list", "FloatList"),
    dtypes.int64: ("int64_list", "Int64List"),
}
"""The field of a tf.Example's feature that holds each dtype, and its message."""
_MOST_PADDING = 1 << 20
_MOST_REPORT_ROWS = 1 << 16
_USUAL_AMONG = 64
_LIKELY_NUMBER = r"^\s*([-+]?[\d.,]+([eE][-+]?\d+)?\s*$|\[)"


class Dialect(NamedTuple):
    """What a format leaves for an input's spec to say."""

    text: frozenset[str] = frozenset()
    """The columns that hold any type as text."""
    decimal_comma: bool = False
    is_flat: bool = False
    """Whether a value of any shape is one list."""


class ArrowChunk(Chunk):
    def __init__(self, table: pa.Table, place: Place, dialect: Dialect) -> None:
        super().__init__(place)
        self._columns = dict(zip(table.column_names, table.columns, strict=True))
        self._table, self._dialect = table, dialect

    def cells(self, name: str, rows: range, spec: TensorSpec) -> Any:
        if spec.kind == "sparse" and structs.is_vector(self._columns[name].type):
            return structs.sparse_vectors(self._stored(name, rows), spec)
        array, dtype = self._array(name, rows), spec.dtype or dtypes.float32
        if name in self._dialect.text:
            if _holds_json(array, spec):
                return [json_text.parse(cell.encode()) for cell in array.to_pylist()]
            array = self._typed(array, dtype)
        if _holds_structs(array.type) or spec.kind == "composite":
            return array.to_pylist()  # A struct means what an object does in JSON.
        if spec.kind != "dense":
            return tensors.ragged(array, spec, dtype)
        tensor = tensors.dense(array, dtype)
        return in_declared_shape(tensor, spec) if self._dialect.is_flat else tensor

    def kept(self, name: str, rows: range) -> pa.ChunkedArray:
        return self._columns[name].slice(rows.start, len(rows))

    def row_bytes(self) -> int:
        total = 0
        for column in self._columns.values():
            # A dictionary is shared between rows, and some types Arrow cannot measure.
            with contextlib.suppress(pa.ArrowTypeError):
                total += 0 if pa.types.is_dictionary(column.type) else column.nbytes
        return total // len(self.rows) + 1

    def holds_bytes(self, name: str) -> bool:
        return structs.holds_bytes(self._stored(name, range(1)).type)

    def suspects(self, name: str, rows: range, spec: TensorSpec) -> dict[int, bool]:
        """Find nulls, text that is no number, and lists of an odd length or with a null."""
        array = self._stored(name, rows)
        is_odd = (is_null := array.is_null().to_numpy(zero_copy_only=False)).copy()
        if name in self._dialect.text and spec.dtype is not dtypes.string:
            is_number = pc.match_substring_regex(array, _LIKELY_NUMBER).fill_null(False)
            is_odd |= ~is_number.to_numpy(zero_copy_only=False)
        elif tensors.is_list(array.type):
            lengths = np.diff(splits := tensors.splits_of(array))
            if spec.kind == "dense":
                is_odd |= lengths != np.bincount(lengths[:_USUAL_AMONG]).argmax()
            if array.values.null_count and (items := array.flatten()).null_count:
                gaps = np.flatnonzero(items.is_null().to_numpy(zero_copy_only=False))
                is_odd[np.searchsorted(splits, gaps, side="right") - 1] = True
        return {rows[at]: bool(is_null[at]) for at in np.flatnonzero(is_odd)}

    def picked(self, spans: Sequence[range]) -> "ArrowChunk | None":
        if self.place.names:
            return None
        table = pa.concat_tables(self._table.slice(span.start, len(span)) for span in spans)
        numbers = itertools.chain.from_iterable(self.place.of(span).numbers for span in spans)
        return ArrowChunk(table, self.place._replace(numbers=list(numbers)), self._dialect)

    def side_by_side(self, names: Sequence[str], rows: range, spec: TensorSpec) -> Tensor:
        """Convert columns of one plain type together. One by one, they also tell which is bad."""
        parts = [self._array(name, rows) for name in names]
        is_text = self._dialect.text.issuperset(names)
        kind, *others = {part.type for part in parts}
        is_plain = not others and (is_text or tensors.is_number(kind))
        if is_plain and spec.dtype and spec.dtype is not dtypes.string:
            with contextlib.suppress(*REFUSALS):
                joined = pa.concat_arrays(parts)
                typed = self._typed(joined, spec.dtype) if is_text else joined
                flat = tensors.dense(typed, spec.dtype).numpy()
                return Tensor(flat.reshape(len(parts), -1).T, spec.dtype)
        return super().side_by_side(names, rows, spec)

    def examples(self, features: Mapping[str, Feature], rows: range) -> Tensor:
        """Encode a batch at a time, with TensorFlow's own ops."""
        encoded = {}
        for feature, (names, dtype) in features.items():
            with naming_column(names[0], rows):
                encoded[feature] = _feature_of(self._feature(names, rows, dtype), dtype)
        return _examples_of(encoded, len(rows))

    def _feature(self, names: Sequence[str], rows: range, dtype: DType) -> pa.Array:
        spec = TensorSpec(dtype, None, "dense", ())
        if len(names) > 1:
            return tensors.to_arrow(self.side_by_side(names, rows, spec))
        array = self._array(names[0], rows)
        if names[0] not in self._dialect.text:
            return array
        is_empty = pc.equal(array, "").fill_null(True).to_numpy(zero_copy_only=False)
        array = array.take(pa.array(np.arange(len(array)), mask=is_empty))  # It is no feature.
        if _holds_json(array, spec) and not array.null_count:
            return tensors.to_arrow(json_values.encode(self.cells(names[0], rows, spec), spec))
        return self._typed(array, dtype)

    def _array(self, name: str, rows: range) -> pa.Array:
        return structs.unwrapped(self._stored(name, rows))

    def _stored(self, name: str, rows: range) -> pa.Array:
        chunks = [tensors.plain(chunk) for chunk in self.kept(name, rows).chunks if len(chunk)]
        return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)

    def _typed(self, cells: pa.Array, dtype: DType) -> pa.Array:
        if dtype is dtypes.string:
            return cells
        return tensors.read_numbers(cells, dtype, decimal_comma=self._dialect.decimal_comma)


def _holds_structs(kind: pa.DataType) -> bool:
    return _holds_structs(kind.value_type) if tensors.is_list(kind) else pa.types.is_struct(kind)


def _holds_json(cells: pa.Array, spec: TensorSpec) -> bool:
    """Tell whether cells of text are lists in JSON. For an input of one string a row, none is."""
    takes_one = spec.kind == "dense" and set((spec.shape or ())[1:]) <= {1, None}
    if cells.null_count or (spec.dtype is dtypes.string and takes_one):
        return False
    return bool(pc.all(pc.match_substring_regex(cells, r"^\s*[\[{]")).as_py())


def _feature_of(column: pa.Array, dtype: DType) -> Any:
    """Return a Feature for each row. That of a null is unset, which counts as absent."""
    column = tensors.without_views(tensors.plain(column))
    is_present = column.is_valid().to_numpy(zero_copy_only=False)
    leaves, nested_splits = tensors.unnest(column.drop_null())
    bounds = np.arange(is_present.sum() + 1)
    for splits in nested_splits:
        bounds = splits[bounds]
    lengths = np.zeros(len(column), np.int64)
    lengths[is_present] = np.diff(bounds)

    width = int(lengths.max())
    if len(column) * width > max(_MOST_PADDING, 8 * len(leaves)):
        raise ValueError("the rows differ too much in length to be encoded together")
    if len(leaves) < len(column) * width:  # The op wants a matrix, and ignores the padding.
        places = (np.cumsum(lengths) - lengths)[:, None] + np.arange(width)
        leaves = leaves.cast(pa.large_binary()) if tensors.is_string(leaves.type) else leaves
        leaves = leaves.take(np.minimum(places.ravel(), len(leaves) - 1))
    field, message = FEATURE_LISTS[dtype]
    if len(column) == 1 and not nested_splits and width:
        values = tensors.elements(leaves, dtype, (1,)).reshape((1, 1))
    else:
        values = tensors.elements(leaves, dtype, (len(column), width))
    lists = _encode(message, lengths, value=values)
    return _encode("Feature", is_present, **{field: lists})


def _examples_of(features: Mapping[str, Any], count: int) -> Tensor:
    """Return `count` serialized Examples, from what `_feature_of` gave for each name."""
    ones = np.ones(count, np.int32)
    entries = [
        _encode("Features.FeatureEntry", ones, key=eager_op("Fill")([count, 1], name), value=value)
        for name, value in features.items()
    ]
    joined = eager_op("ConcatV2")(entries, 1) if len(entries) > 1 else entries[0]
    members = _encode("Features", ones * len(entries), feature=joined)
    examples: Tensor = _encode("Example", ones, features=members).tensor().reshape((count,))
    return examples


def _encode(message: str, counts: Any, **fields: Any) -> Any:
    """Return a matrix of one message a row. Row i has `counts[i]` values in each field."""
    sizes = np.repeat(counts.astype(np.int32)[:, None], len(fields), axis=1)
    encoded = eager_op("EncodeProto")(
        sizes, list(fields.values()), field_names=list(fields), message_type=f"tensorflow.{message}"
    )
    return eager_op("ExpandDims")(encoded, 1)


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
        self,
        selection: Selection,
        batch_size: int | None,
        bad_rows: BadRows,
        usual_size: int | None = None,
    ) -> tuple[Scorer, Iterator[ArrowChunk]]:
        """Return a scorer, and the chunks that it needs. Wrong columns are refused at once."""
        self._check_stored(selection.keep)
        # That is the index which pandas stores for want of a name.
        names = [name for name in self.schema.names if not name.startswith("__index_level_")]
        bindings = selection.bind(names, self._holds_numbers)
        for binding in bindings.values():
            for file, header in self.headers() if binding.features else ():
                try:
                    selection.check_features(binding.spec, header)
                except TypeError as error:
                    raise restated(error, f"{file}: ") from None
        takes_text = any(binding.spec.dtype is dtypes.string for binding in bindings.values())
        usual_size = usual_size or (SOME_ROWS if takes_text else MOST_ROWS)
        scorer = Scorer(selection, bindings, batch_size, usual_size, bad_rows)
        pieces = self.read(selection.needed(bindings), scorer.size)
        return scorer, (ArrowChunk(*piece, self.dialect) for piece in pieces)

    def in_partition(self, values: Mapping[str, str | None]) -> "Stream":
        """Add a column of text for each of `values`, unless the file has one of that name."""
        if not (values := {k: v for k, v in values.items() if k not in self.schema.names}):
            return self

        def read(columns: list[str], size: int) -> Iterator[Piece]:
            stored = [name for name in columns if name not in values]
            for table, place in self.read(stored or self.schema.names[:1], size):
                for name in values.keys() & columns:
                    text = pa.scalar(values[name], pa.string())
                    table = table.append_column(name, pa.repeat(text, len(table)))
                yield Piece(table, place)

        fields = [*self.schema, *((name, pa.string()) for name in values)]
        return self._replace(
            schema=pa.schema(fields, self.schema.metadata),
            read=read,
            dialect=self.dialect._replace(text=self.dialect.text.union(values)),
            labels=self.labels.union(values),
        )

    def first_columns(self) -> tuple[Any, Place | None]:
        """Read the first plain columns, to look for totals in, unless they have too many rows."""
        plain = (
            f.name for f in self.schema if tensors.is_number(f.type) or tensors.is_text(f.type)
        )
        # pandas stores an index, which holds the labels, last.
        names = sorted(plain, key=lambda name: name not in self.labels)[: 2 * WATCHED_COLUMNS]
        if not names or len(set(self.schema.names)) < len(self.schema):
            return {}, None
        pieces = list(itertools.islice(self.read(names, _MOST_REPORT_ROWS), 2))
        return pieces[0] if len(pieces) == 1 else ({}, None)

    def fields(self, names: Iterable[str]) -> list[Any]:
        return [self.schema.field(name) for name in names]

    def _holds_numbers(self, name: str) -> bool:
        fields = map(self.schema.field, self.schema.get_all_field_indices(name))
        is_number = name in self.dialect.text or any(tensors.is_number(f.type) for f in fields)
        return is_number and name not in self.labels

    def _check_stored(self, keep: Collection[str]) -> None:
        """Refuse to keep a range index, which pandas stores as a note that a sort outdates."""
        for index in (self.schema.pandas_metadata or {}).get("index_columns", ()):
            name = index["name"] if isinstance(index, dict) else None
            if name in keep and name not in self.schema.names:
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
        if is_pandas(table):
            return None
        raise


def stream_of(table: Any) -> Stream | None:
    """Take anything with the Arrow stream protocol, a dataset, or an iterable of record batches.

    A dataset reads only what it must. An iterable that is empty has no columns, and gives None.
    """
    if not has(table, "__arrow_c_stream__"):
        if not has(table, "to_batches"):
            batches = itertools.chain.from_iterable(map(_batches_in, table))
            if (first := next(batches, None)) is None:
                return None
            return stream_of_batches(first.schema, itertools.chain([first], batches))
        if not hasattr(table, "schema"):  # A scanner has chosen its columns already.
            return stream_of(table.to_reader())

        def scan(columns: list[str], size: int) -> Iterator[Piece]:
            found = table.to_batches(columns=columns, batch_readahead=1, fragment_readahead=1)
            return pieces_of(found, size)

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


def _batches_in(item: Any) -> Iterable[pa.RecordBatch]:
    if isinstance(item, pa.RecordBatch):
        return [item]
    if not has(item, "__arrow_c_stream__"):
        raise TypeError(f"a table's iterator must give record batches, not {type(item).__name__}")
    return pa.RecordBatchReader.from_stream(item)  # type: ignore[no-any-return]


def stream_of_batches(
    schema: pa.Schema, batches: Iterable[pa.RecordBatch], file: str | None = None
) -> Stream:
    def read(columns: list[str], size: int) -> Iterator[Piece]:
        wanted = pa.schema([schema.field(name).with_nullable(True) for name in columns])
        return pieces_of((_conformed(batch, wanted) for batch in batches), size, file)

    return Stream(schema, read, labels=index_of(schema))


def _conformed(batch: pa.RecordBatch, wanted: pa.Schema) -> pa.RecordBatch:
    """Give a batch the columns of the first, since those of an iterator need not be alike."""
    columns, schema = [], batch.schema
    for field in wanted:
        if (index := schema.get_field_index(field.name)) < 0:
            raise ValueError(f"a later batch has no column {field.name!r}, as the first does")
        try:
            columns.append(kept.as_type(batch.column(index), field.type))
        except ValueError as error:
            raise restated(error, f"column {field.name!r} of a later batch: ") from None
    return pa.RecordBatch.from_arrays(columns, schema=wanted) if columns else batch.select([])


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

    def piece(length: int) -> Piece:
        table = pa.Table.from_batches(waiting).slice(0, length)
        return Piece(table, Place(range(first, first + length), file))

    with failing_last(filter(len, batches)) as readable:
        for batch in readable:
            waiting.append(batch)
            count += len(batch)
            if ready := count - count % size:
                yield piece(ready)
                first, count = first + ready, count - ready
                waiting = [batch.slice(len(batch) - count)] if count else []
        if count:
            yield piece(count)
