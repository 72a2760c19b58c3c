"""Reading TFRecord, plain or gzipped, with TensorFlow's own ops.

The table has a column of the records themselves, and one for each feature of a tf.Example.
"""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfc import errors
from tfc._data.arrow import arrays, examples, tensors
from tfc._data.arrow.streams import FULL_BATCH_BYTES, Chunk, Dialect, Stream
from tfc._data.columns import Place
from tfc._data.files.records import Records
from tfc._data.selection import Selection
from tfc._formats import dtypes
from tfc._formats.dtypes import DType
from tfc._runtime.tensor import Tensor

_SAMPLE = 64
"""The records that tell which features are lists."""
_SEARCH_RECORDS = 1024


def read_tfrecord(path: Path, name: str, selection: Selection, shared: Collection[str]) -> Stream:
    records = Records(path, name)
    sample = _sample(records)
    features = examples.features_in(sample)
    most = max(1, FULL_BATCH_BYTES // (max(map(len, sample), default=0) + 1))
    takers = _takers(selection, shared)
    if selection.likely_names().difference(features, takers, shared):
        features = _later_features(records, min(most, _SEARCH_RECORDS), features)
    # A model that parses no tf.Example would take one for text.
    is_fit = not features or selection.runner.parses_examples
    is_open = takers and takers[0] not in features and not any(selection.chosen.values())
    record_column = takers[0] if is_fit and is_open else "record"
    for taker, spec in selection.runner.others(shared).items():
        if selection.chosen.get(taker, (taker,)) == (record_column,):
            selection.check_features(spec, features)
    if not sample:  # With no record to show its features, it has whichever are asked for.
        features = dict.fromkeys(sorted(selection.likely_names()), (dtypes.string, False))
    features.pop(record_column, None)
    fields = [(record_column, pa.binary())]
    for feature, (dtype, is_list) in features.items():
        fields.append((feature, tensors.to_arrow(Tensor.zeros((0,) * (1 + is_list), dtype)).type))

    def read(columns: list[str], size: int) -> Iterator[Chunk]:
        wanted = {column: features[column] for column in columns if column in features}
        first = 0
        for batch in records.batches(min(size, most)):
            place = Place(range(first, first := first + len(batch)), name)
            for table, part in _parsed(batch, record_column, wanted, place):
                yield Chunk(table.select(columns), part)

    return Stream(pa.schema(fields), read, Dialect(is_flat=True))


def _takers(selection: Selection, shared: Collection[str]) -> list[str]:
    """Return the inputs that parse tf.Examples, or else the only one, if it takes strings."""
    others = selection.runner.others(shared)
    strings = [name for name, spec in others.items() if spec.dtype is dtypes.string]
    parsers = [name for name in strings if selection.features(others[name])]
    return parsers or (strings if len(others) == 1 else [])


def _later_features(
    records: Records, size: int, features: dict[str, tuple[DType, bool]]
) -> dict[str, tuple[DType, bool]]:
    """Add the features that first appear after the sample, or they would get their defaults."""
    seen = set(features)
    with contextlib.suppress(ValueError):  # A damaged record is reported when its turn comes.
        for batch in records.batches(size):
            if (names := examples.names_in(batch)) is None or names - seen:
                features = examples.features_in(batch.tolist()) | features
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


def _parsed(
    records: Tensor, record_column: str, wanted: Mapping[str, tuple[DType, bool]], place: Place
) -> Iterator[tuple[pa.Table, Place]]:
    columns: dict[str, Any] = {record_column: arrays.tensor_to_strings(records)}
    try:
        if wanted:
            lists = examples.parse(records, {name: dtype for name, (dtype, _) in wanted.items()})
            for name, (_, is_list) in wanted.items():
                columns[name] = lists[name] if is_list else _only_values(name, lists[name])
    except (errors.Error, ValueError) as error:
        if (count := len(records)) == 1:
            raise ValueError(f"{place.name()}: {error}") from None
        for half in (range(count // 2), range(count // 2, count)):
            yield from _parsed(
                records[half.start : half.stop], record_column, wanted, place.of(half)
            )
    else:
        yield pa.table(columns), place


def _only_values(name: str, lists: pa.Array) -> pa.Array:
    """Return the one value of each list, or null where it has none."""
    lengths = pc.list_value_length(lists).to_numpy()
    if (longest := lengths.max()) > 1:
        raise ValueError(
            f"the feature {name!r} has {longest} values, "
            f"but the first records that have it have only one"
        )
    return lists.flatten().take(pa.array(np.cumsum(lengths) - 1, mask=lengths == 0))
