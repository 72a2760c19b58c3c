"""Seeing through the many layouts that Arrow has for one kind of value."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tfc._capi import native
from tfc._data.columns import MISSING
from tfc._runtime.tensor import Tensor

Splits: TypeAlias = NDArray[np.int64]

_MISSING_ITEMS = "value has missing items (nulls); fill or drop them first"
_LISTS = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)
_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())
_VIEWS = (pa.string_view(), pa.binary_view())
WITHOUT_VIEWS = dict(zip(_VIEWS, (pa.large_string(), pa.large_binary()), strict=True))


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, _LISTS) and not pa.types.is_map(kind)


def is_text(kind: pa.DataType) -> bool:
    return kind in _TEXT


def is_string(kind: pa.DataType) -> bool:
    """Tell the types that TensorFlow calls strings, which are text and bytes."""
    return (
        kind in _TEXT
        or kind in _BYTES
        or (isinstance(kind, pa.FixedSizeBinaryType) and not pa.types.is_decimal(kind))
    )


def is_number(kind: pa.DataType) -> bool:
    types = pa.types
    checks = (types.is_floating, types.is_integer, types.is_boolean, types.is_decimal)
    return any(check(kind) for check in checks)


def plain(array: pa.Array) -> pa.Array:
    """Undo any encoding, in a time that does not depend on the size of a dictionary."""
    if isinstance(array, pa.DictionaryArray):
        if array.dictionary.type in _VIEWS:  # They have no take.
            return plain(_take_views(array.dictionary, array.indices))
        return plain(array.dictionary.take(array.indices))
    if isinstance(array, pa.RunEndEncodedArray):
        rows = np.arange(array.offset, array.offset + len(array))
        runs = np.searchsorted(array.run_ends.to_numpy(), rows, side="right")
        return plain(pa.DictionaryArray.from_arrays(runs, array.values))
    if isinstance(array, pa.ExtensionArray):
        if isinstance(array.type, pa.FixedShapeTensorType) and len(array):
            leaves, _ = unnest(array.storage)
            order = np.arange(len(leaves)).reshape(len(array), *array.type.shape)
            order = order.transpose(
                0, *(axis + 1 for axis in array.type.permutation or range(order.ndim - 1))
            )
            return nest(leaves.take(order.ravel()), even_splits(order.shape))
        return array.cast(pa.bool_()) if array.type == pa.bool8() else plain(array.storage)
    return array


def _take_views(views: pa.Array, indices: pa.Array) -> pa.Array:
    """A view is 16 bytes that point into shared buffers, so it can be moved as any such bytes."""
    validity, records, *data = views.buffers()
    fixed = pa.Array.from_buffers(
        pa.binary(16), len(views), [validity, records], offset=views.offset
    )
    return pa.Array.from_buffers(views.type, len(indices), [*fixed.take(indices).buffers(), *data])


def without_views(array: pa.Array) -> pa.Array:
    """Copy views of strings, also in lists, since Arrow can neither filter nor take them."""
    if is_list(array.type):
        items = without_views(plain(array.flatten()))
        return pa.LargeListArray.from_arrays(splits_of(array), items, mask=array.is_null())
    return array.cast(WITHOUT_VIEWS[array.type]) if array.type in _VIEWS else array


def unnest(array: pa.Array) -> tuple[pa.Array, list[Splits]]:
    """Return the innermost values, and the row splits of each level of lists. Refuses nulls."""
    nested_splits: list[Splits] = []
    while not (array := plain(array)).null_count:
        if not is_list(array.type):
            return array, nested_splits
        nested_splits.append(splits_of(array))
        array = array.flatten()
    raise ValueError(_MISSING_ITEMS if nested_splits else MISSING)


def as_lists(array: pa.Array) -> pa.Array:
    """See a map as the lists of pairs that it is."""
    if not pa.types.is_map(kind := array.type):
        return array
    return array.view(pa.list_(pa.field("entries", pa.struct([kind.key_field, kind.item_field]))))


def leaves_of(array: pa.Array) -> Iterator[pa.Array]:
    """Yield the arrays of plain values within lists, maps and structs."""
    if pa.types.is_struct((array := as_lists(plain(array))).type):
        for member in array.flatten():
            yield from leaves_of(member)
    elif is_list(array.type):
        yield from leaves_of(array.flatten())
    else:
        yield array


def splits_of(lists: pa.Array) -> Splits:
    """Return the bounds of each list within ``lists.flatten()``. A null counts as empty."""
    lengths = pc.list_value_length(lists)
    splits = np.zeros(len(lists) + 1, np.int64)
    np.cumsum((lengths.fill_null(0) if lists.null_count else lengths).to_numpy(), out=splits[1:])
    return splits


def even_splits(shape: tuple[int, ...]) -> list[Splits]:
    """Return the row splits of each inner axis of a dense value."""
    counts = np.cumprod(shape[:-1], dtype=np.int64)
    return [np.arange(count + 1) * size for count, size in zip(counts, shape[1:], strict=True)]


def nest(values: pa.Array, nested_splits: list[Any]) -> pa.Array:
    """Undo `unnest`."""
    for splits in reversed(nested_splits):
        values = pa.ListArray.from_arrays(pa.array(splits, pa.int32()), values)
    return values


def strings_to_tensor(strings: pa.Array) -> Tensor:
    if not len(strings):
        return Tensor([], "string")
    _, offsets, data = (wide := strings.cast(pa.large_binary())).buffers()
    bounds = np.frombuffer(offsets, np.int64, len(wide) + 1, 8 * wide.offset)
    tensor: Tensor = native.unpack_strings(bounds, data or b"")
    return tensor


def tensor_to_strings(tensor: Tensor) -> pa.Array:
    offsets, data = native.pack_strings(tensor)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), tensor.size, buffers).cast(pa.binary())
