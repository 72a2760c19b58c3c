"""From Arrow's buffers to the tensors that a model takes."""

from typing import Any

import numpy as np
import pyarrow as pa

from tfc._capi import native
from tfc._data.tables import arrays
from tfc._data.tables.arrays import Splits
from tfc._data.tables.text import read_numbers
from tfc._data.whole_numbers import as_integers
from tfc._formats import dtypes
from tfc._formats.description import TensorSpec
from tfc._formats.dtypes import DType, Kind, kind_of
from tfc._runtime.tensor import Tensor
from tfc._runtime.tensor.composites import RaggedTensor, SparseTensor


def dense(column: pa.Array, dtype: DType) -> Tensor:
    """Return a tensor with a row for each of `column`. Nothing is padded."""
    leaves, nested_splits = arrays.unnest(column)
    return elements(leaves, dtype, (len(column), *map(_only_length, nested_splits)))


def ragged(column: pa.Array, spec: TensorSpec, dtype: DType) -> RaggedTensor:
    leaves, nested_splits = arrays.unnest(column)
    rank = len(spec.tensor_names) - 1
    if len(nested_splits) < rank:
        raise TypeError(f"value must be {'a list' if rank == 1 else f'lists nested {rank} deep'}")
    shape = (int(nested_splits[rank - 1][-1]), *map(_only_length, nested_splits[rank:]))
    if not shape[0] and spec.shape:  # Empty lists cannot show the inner axes.
        shape = (0, *(size or 0 for size in spec.shape[rank + 1 :]))
    value: Any = elements(leaves, dtype, shape)
    for splits in reversed(nested_splits[:rank]):
        value = RaggedTensor(value, splits)
    result: RaggedTensor = value
    return result


def sparse(column: pa.Array, spec: TensorSpec, dtype: DType, may_pad: bool) -> SparseTensor:
    """Put each list at the start of its row, as for a VarLenFeature. A plain value is a list."""
    leaves, nested_splits = arrays.unnest(column)
    if len(nested_splits) > 1:
        raise TypeError("a sparse row is a list, or a struct of its parts")
    splits = nested_splits[0] if nested_splits else np.arange(len(column) + 1)
    lengths = np.diff(splits)
    longest = int(lengths.max(initial=0))
    if (width := spec.shape and spec.shape[-1]) and longest > width:
        raise ValueError(f"value has {longest} items, but {width} fit")
    if not (width or may_pad) and lengths.min(initial=longest) < longest:
        raise ValueError("the rows differ in length")
    rows = np.repeat(np.arange(len(column)), lengths)
    indices = np.column_stack([rows, np.arange(len(leaves)) - splits[rows]])
    values = elements(leaves, dtype, (len(leaves),))
    return SparseTensor(indices, values, (len(column), width or longest))


def elements(leaves: pa.Array, dtype: DType, shape: tuple[int, ...]) -> Tensor:
    """Return `leaves`, which has no lists and no nulls, as a tensor."""
    if not len(leaves):
        return Tensor.zeros(shape, dtype)
    if dtype is dtypes.string and arrays.is_string(leaves.type):
        return arrays.strings_to_tensor(leaves).reshape(shape)
    if dtype is dtypes.string or not arrays.is_number(leaves.type):
        raise TypeError(f"value is of type {leaves.type}, which does not convert to {dtype}")
    if pa.types.is_decimal(leaves.type):  # Arrow's own cast does not give the nearest double.
        leaves = read_numbers(leaves.cast(pa.string()), dtype)
    # A lone row is encoded without its axis, so that an error describes what its cell holds.
    numbers = leaves.to_numpy(zero_copy_only=False).reshape(shape[1:] if shape[0] == 1 else shape)
    if numbers.dtype.kind == "f" and kind_of(dtype) is Kind.INTEGER:
        numbers = as_integers(numbers, dtype)
    tensor: Tensor = native.prepare_feed(numbers, dtype, "value")
    return tensor.reshape(shape) if shape[0] == 1 else tensor


def _only_length(splits: Splits) -> int:
    lengths = splits[1:] - splits[:-1]
    if not lengths.size:
        return 0
    if (other := lengths[lengths != lengths[0]]).size:
        raise ValueError(
            f"value has lists of {lengths[0]} and of {other[0]} items; a tensor cannot be ragged"
        )
    return int(lengths[0])
