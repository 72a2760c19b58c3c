"""Columns to serialized tf.Examples and back, a batch at a time, with TensorFlow's own ops."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tfc._data.arrow import arrays, tensors
from tfc._data.arrow.tensors import to_arrow
from tfc._formats import protos
from tfc._formats.dtypes import DType, float32, int32, int64, string
from tfc._runtime.eager import eager_op
from tfc._runtime.tensor import Tensor

_LISTS = {
    string: ("bytes_list", "BytesList"),
    float32: ("float_list", "FloatList"),
    int64: ("int64_list", "Int64List"),
}
_MOST_PADDING = 1 << 20


def feature_of(column: pa.Array, dtype: DType) -> Any:
    """Return a Feature for each row. That of a null is unset, which counts as absent."""
    column = arrays.without_views(arrays.plain(column))
    is_present = column.is_valid().to_numpy(zero_copy_only=False)
    leaves, nested_splits = arrays.unnest(column.drop_null())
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
        leaves = leaves.cast(pa.large_binary()) if arrays.is_string(leaves.type) else leaves
        leaves = leaves.take(np.minimum(places.ravel(), len(leaves) - 1))
    field, message = _LISTS[dtype]
    if len(column) == 1 and not nested_splits and width:
        values = tensors.elements(leaves, dtype, (1,)).reshape((1, 1))
    else:
        values = tensors.elements(leaves, dtype, (len(column), width))
    lists = _encode(message, lengths, value=values)
    return _encode("Feature", is_present, **{field: lists})


def examples_of(features: Mapping[str, Any], count: int) -> Tensor:
    """Return `count` serialized Examples, from what `feature_of` gave for each name."""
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


def features_in(records: Sequence[bytes]) -> dict[str, tuple[DType, bool]]:
    """Return the dtype of each feature, and whether it ever has several values."""
    found: dict[str, tuple[DType, bool]] = {}
    dtypes = {field: dtype for dtype, (field, _) in _LISTS.items()}
    for record in records:
        try:
            features = protos.parse("Example", record).features.feature
        except ValueError:  # It may be any other kind of record.
            continue
        for name in sorted(features):
            for field, items in features[name].ListFields():
                dtype, is_list = found.get(name, (dtypes[field.name], False))
                found[name] = dtype, is_list or len(items.value) > 1
    return found


def names_in(records: Tensor) -> set[str] | None:
    """Return the features that any record has. Messages laid end to end parse as their union."""
    try:
        return set(protos.parse("Example", b"".join(records.tolist())).features.feature)
    except ValueError:
        return None


def parse(records: Any, dtypes: Mapping[str, DType]) -> dict[str, pa.Array]:
    """Return a column of lists for each feature. One that a record lacks is an empty list."""
    nothing = Tensor([], string)
    parsed = eager_op("ParseExampleV2")(
        records,
        names=nothing,
        sparse_keys=nothing,
        dense_keys=nothing,
        ragged_keys=list(dtypes),
        dense_defaults=[],
        num_sparse=0,
        sparse_types=[],
        ragged_value_types=list(dtypes.values()),
        ragged_split_types=[int32] * len(dtypes),
        dense_shapes=[],
    )
    parts = zip(dtypes, parsed.ragged_values, parsed.ragged_row_splits, strict=True)
    return {
        name: arrays.nest(to_arrow(values.tensor()), [splits.numpy()])
        for name, values, splits in parts
    }
