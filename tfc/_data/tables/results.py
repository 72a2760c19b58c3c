"""From results to Arrow arrays, with an item for each index of the first axis."""

from typing import Any

import numpy as np
import pyarrow as pa

from tfc._data.tables import arrays
from tfc._formats.description import TensorSpec
from tfc._formats.dtypes import DType, Kind, float32, float64, kind_of
from tfc._runtime.tensor import Tensor
from tfc._runtime.tensor.composites import RaggedTensor, SparseTensor


def to_arrow(value: Tensor | RaggedTensor | SparseTensor) -> pa.Array:
    """Each axis after the first becomes a level of lists. Strings are binary."""
    if isinstance(value, SparseTensor):
        return _sparse_rows(value)
    if isinstance(value, RaggedTensor):
        nested_splits = [splits.numpy() for splits in value.nested_row_splits]
        return arrays.nest(to_arrow(value.flat_values), nested_splits)
    return arrays.nest(_elements(value), arrays.even_splits(value.shape))


def declared_type(spec: TensorSpec) -> pa.DataType:
    """Return the type that `to_arrow` will give. An unknown rank is taken to be the least."""
    dtype, rank = spec.dtype or float32, len(spec.shape or (None,))
    if spec.kind == "sparse":
        return to_arrow(SparseTensor([], [], [0, 0], dtype)).type
    if spec.kind == "ragged":
        rank = max(rank, len(spec.tensor_names))
    return to_arrow(Tensor.zeros((0,) * rank, dtype)).type


def as_text(kind: pa.DataType) -> pa.DataType:
    """Return `kind` with text in place of bytes."""
    if pa.types.is_list(kind):
        return pa.list_(as_text(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(as_text(field.type)) for field in kind])
    return pa.string() if kind == pa.binary() else kind


def _elements(tensor: Tensor) -> pa.Array:
    if kind_of(tensor.dtype) is Kind.STRING:
        return arrays.tensor_to_strings(tensor)
    flat = tensor.reshape((tensor.size,)).numpy()
    if kind_of(tensor.dtype) is Kind.COMPLEX:
        return pa.StructArray.from_arrays([flat.real, flat.imag], ["real", "imag"])
    return pa.array(flat.astype(_storage(tensor.dtype), copy=False))


def _storage(dtype: DType) -> Any:
    """Widen the types that Arrow or its readers lack. No value changes."""
    if kind_of(dtype) is Kind.REAL:
        return np.float64 if dtype is float64 else np.float32
    return dtype.as_numpy_dtype if dtype.as_numpy_dtype.kind in "biu" else np.int8


def _sparse_rows(value: SparseTensor) -> pa.Array:
    indices = value.indices.numpy()
    order = np.argsort(indices[:, 0], kind="stable")
    bounds = [np.searchsorted(indices[order, 0], np.arange(len(value) + 1))]
    shapes = np.tile(np.array(value.shape[1:], np.int64), (len(value), 1))
    parts = {
        "indices": arrays.nest(to_arrow(Tensor(indices[order, 1:])), bounds),
        "values": arrays.nest(to_arrow(value.values).take(order), bounds),
        "dense_shape": to_arrow(Tensor(shapes)),
    }
    return pa.StructArray.from_arrays(list(parts.values()), list(parts))
