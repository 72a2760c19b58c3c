"""The structs in which other libraries keep one value: Spark's vectors, Hugging Face's images."""

from typing import Any

import numpy as np
import pyarrow as pa

from tfc._data.arrow import tensors
from tfc._data.columns import MISSING
from tfc._data.json_values import FILE_KEYS, VECTOR_KEYS
from tfc._formats.description import TensorSpec
from tfc._formats.dtypes import float32
from tfc._runtime.tensor.composites import SparseTensor

_SPARSE, _DENSE = 0, 1
_MOST_ELEMENTS = 1 << 24
"""How many a batch of vectors may have once its zeros are filled in."""


def is_vector(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and set(kind.names) == VECTOR_KEYS


def holds_bytes(kind: pa.DataType) -> bool:
    return _is_file(kind) or (tensors.is_string(kind) and not tensors.is_text(kind))


def _is_file(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and set(kind.names) == FILE_KEYS


def unwrapped(array: pa.Array) -> pa.Array:
    """Return the bytes of files, and vectors as lists. Any other array is left as it is."""
    if is_vector(array.type):
        return _as_lists(array)
    return _members(array)["bytes"] if _is_file(array.type) else array


def from_python(vectors: list[Any], spec: TensorSpec) -> Any:
    """Return the cells of vectors that are dicts."""
    array = pa.array(vectors)
    return sparse_vectors(array, spec) if spec.kind == "sparse" else _as_lists(array).to_pylist()


def sparse_vectors(array: pa.Array, spec: TensorSpec) -> SparseTensor:
    """Return vectors as a sparse input. It has no zeros, however Spark chose to store a row."""
    rows, indices, values, size = _entries(array)
    is_set, dtype = values != 0, spec.dtype or float32
    elements = tensors.elements(pa.array(values[is_set]), dtype, (1, int(is_set.sum())))
    places = np.column_stack([rows, indices])[is_set]
    return SparseTensor(places, elements.reshape((len(places),)), (len(array), size))


def _as_lists(array: pa.Array) -> pa.Array:
    members = _members(array)
    if members["type"].unique().to_pylist() == [_DENSE]:
        return members["values"]
    rows, indices, values, size = _entries(array)
    if len(array) * size > _MOST_ELEMENTS:  # Several rows are then halved until they fit.
        raise ValueError(f"a vector of size {size:,} is too large to feed a dense input")
    filled = np.zeros((len(array), size), values.dtype)
    filled[rows, indices] = values
    return tensors.nest(pa.array(filled.ravel()), tensors.even_splits(filled.shape))


def _entries(array: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Return the row, index and value of all that the vectors store, and their common size."""
    if array.null_count:
        raise ValueError(MISSING)
    members = _members(array)
    if not set(members["type"].unique().to_pylist()) <= {_SPARSE, _DENSE}:
        raise ValueError("a vector's type is 0 if it is sparse, and 1 if it is dense")
    is_sparse = members["type"].to_numpy() == _SPARSE
    values, (splits,) = tensors.unnest(members["values"].cast(pa.large_list(pa.float64())))
    lengths = np.diff(splits)
    rows = np.repeat(np.arange(len(array)), lengths)
    indices, sizes = np.arange(len(rows)) - splits[rows], lengths.copy()
    if is_sparse.any():
        stated = members["indices"].filter(is_sparse).cast(pa.large_list(pa.int64()))
        given, (bounds,) = tensors.unnest(stated)
        if not np.array_equal(np.diff(bounds), lengths[is_sparse]):
            raise ValueError("a sparse vector needs an index for each value")
        indices[is_sparse[rows]] = given.to_numpy()
        sizes[is_sparse] = tensors.unnest(members["size"].filter(is_sparse))[0].to_numpy()
    if sizes.min() < (size := int(sizes.max())):
        raise ValueError("the vectors differ in size")
    is_rising = (np.diff(indices) > 0) | (np.diff(rows) > 0)
    if size < 0 or not (is_rising.all() and ((indices >= 0) & (indices < size)).all()):
        raise ValueError(f"a sparse vector's indices must rise, and lie within its size, {size}")
    return rows, indices, values.to_numpy(), size


def _members(array: pa.Array) -> dict[str, pa.Array]:
    """Unlike `field`, this gives a null where the whole struct is one."""
    return dict(zip(array.type.names, map(tensors.plain, array.flatten()), strict=True))
