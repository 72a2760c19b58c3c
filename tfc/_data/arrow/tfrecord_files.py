"""Reading TFRecord, plain or gzipped, with TensorFlow's own ops.

The table has a column of the records themselves, and one for each feature of a tf.Example.
"""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfc import errors
from tfc._data.arrow import tensors
from tfc._data.arrow.streams import FEATURE_LISTS, Dialect, Piece, Stream
from tfc._data.arrow.tensors import nest, tensor_to_strings
from tfc._data.columns import FULL_BATCH_BYTES, Place, in_halves
from tfc._data.files.records import Records
from tfc._data.selection import Selection
from tfc._formats import dtypes, protos
from tfc._formats.dtypes import DType
from tfc._runtime.eager import eager_op
from tfc._runtime.tensor import Tensor

_Feature = tuple[DType, bool]
"""Its dtype, and whether it is a list."""

_SAMPLE = 64
"""The records that tell which features are lists."""
_SEARCH_RECORDS = 1024


def read_tfrecord(path: Path, name: str, selection: Selection) -> Stream:
    """Open a file of records. The `selection` says which input takes them whole, if any."""
    records = Records(path, name)
    sample = _sample(records)
    features = _features_in(sample)
    most = max(1, FULL_BATCH_BYTES // (max(map(len, sample), default=0) + 1))
    takers = _takers(selection)
    if selection.likely_names().difference(features, takers, selection.shared):
        features = _later_features(records, min(most, _SEARCH_RECORDS), features)
    # A model that parses no tf.Example would take one for text.
    is_fit = not features or selection.runner.parses_examples
    is_open = takers and takers[0] not in features and not any(selection.chosen.values())
    record_column = takers[0] if is_fit and is_open else "record"
    for taker, spec in selection.open_inputs().items():
        if selection.chosen.get(taker, (taker,)) == (record_column,):
            selection.check_features(spec, features)
    if not sample:  # With no record to show its features, it has whichever are asked for.
        features = dict.fromkeys(sorted(selection.likely_names()), (dtypes.string, False))
    features.pop(record_column, None)
    fields = [(record_column, pa.binary())]
    for feature, (dtype, is_list) in features.items():
        fields.append((feature, tensors.to_arrow(Tensor.zeros((0,) * (1 + is_list), dtype)).type))

    def read(columns: list[str], size: int) -> Iterator[Piece]:
        wanted = {column: features[column] for column in columns if column in features}
        first = 0

        def piece(batch: Tensor, rows: range) -> Piece:
            some = batch[rows.start - first : rows.stop - first]
            try:
                parsed = _parsed(some, wanted) if wanted else {}
            except (errors.Error, ValueError) as error:
                raise Place(rows, name).refusal(ValueError(error)) from None
            table = pa.table({record_column: tensor_to_strings(some), **parsed})
            return Piece(table.select(columns), Place(rows, name))

        for batch in records.batches(min(size, most)):
            yield from in_halves(functools.partial(piece, batch), range(first, first + len(batch)))
            first += len(batch)

    return Stream(pa.schema(fields), read, Dialect(is_flat=True))


def _takers(selection: Selection) -> list[str]:
    """Return the inputs that parse tf.Examples, or else the only one, if it takes strings."""
    others = selection.open_inputs()
    strings = [name for name, spec in others.items() if spec.dtype is dtypes.string]
    parsers = [name for name in strings if selection.features(others[name])]
    return parsers or (strings if len(others) == 1 else [])


def _later_features(
    records: Records, size: int, features: dict[str, _Feature]
) -> dict[str, _Feature]:
    """Add the features that first appear after the sample, or they would get their defaults."""
    seen = set(features)
    with contextlib.suppress(ValueError):  # A damaged record is reported when its turn comes.
        for batch in records.batches(size):
            if (names := _names_in(batch)) is None or names - seen:
                features = _features_in(batch.tolist()) | features
                seen.update(names or ())
    return features


def _sample(records: Records) -> list[bytes]:
    found: list[bytes] = []
    try:
        for batch in records.batches(1):
            found += batch.tolist()
            if len(found) == _SAMPLE or sum(map(len, found)) > FULL_BATCH_BYTES:
                break
    except ValueError:
        if not found:
            raise
    return found


def _only_values(name: str, lists: pa.Array) -> pa.Array:
    """Return the one value of each list, or null where it has none."""
    lengths = pc.list_value_length(lists).to_numpy()
    if (longest := lengths.max()) > 1:
        raise ValueError(
            f"the feature {name!r} has {longest} values, "
            f"but the first records that have it have only one"
        )
    return lists.flatten().take(pa.array(np.cumsum(lengths) - 1, mask=lengths == 0))


def _features_in(records: Sequence[bytes]) -> dict[str, _Feature]:
    """Return the dtype of each feature, and whether it ever has several values."""
    found: dict[str, _Feature] = {}
    types = {field: dtype for dtype, (field, _) in FEATURE_LISTS.items()}
    for record in records:
        try:
            features = protos.parse("Example", record).features.feature
        except ValueError:  # It may be any other kind of record.
            continue
        for name in sorted(features):
            for field, items in features[name].ListFields():
                dtype, is_list = found.get(name, (types[field.name], False))
                found[name] = dtype, is_list or len(items.value) > 1
    return found


def _names_in(records: Tensor) -> set[str] | None:
    """Return the features that any record has. Messages laid end to end parse as their union."""
    try:
        return set(protos.parse("Example", b"".join(records.tolist())).features.feature)
    except ValueError:
        return None


def _parsed(records: Tensor, wanted: Mapping[str, _Feature]) -> dict[str, pa.Array]:
    """Return a column for each feature. One that a record lacks is an empty list, or null."""
    nothing = Tensor([], dtypes.string)
    parsed = eager_op("ParseExampleV2")(
        records,
        names=nothing,
        sparse_keys=nothing,
        dense_keys=nothing,
        ragged_keys=list(wanted),
        dense_defaults=[],
        num_sparse=0,
        sparse_types=[],
        ragged_value_types=[dtype for dtype, _ in wanted.values()],
        ragged_split_types=[dtypes.int32] * len(wanted),
        dense_shapes=[],
    )
    columns = {}
    parts = zip(wanted.items(), parsed.ragged_values, parsed.ragged_row_splits, strict=True)
    for (name, (_, is_list)), values, splits in parts:
        lists = nest(tensors.to_arrow(values.tensor()), [splits.numpy()])
        columns[name] = lists if is_list else _only_values(name, lists)
    return columns
