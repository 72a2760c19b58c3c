"""Sparse and ragged values, each made of a few dense tensors."""

from typing import Any

from tfc._runtime.tensor.ragged import RaggedTensor, nest
from tfc._runtime.tensor.sparse import SparseTensor, sparse_of_coo

__all__ = ["RaggedTensor", "SparseTensor", "as_composite"]


def as_composite(value: Any) -> SparseTensor | RaggedTensor | None:
    """Return `value` if it is sparse or ragged, converting those of TensorFlow and SciPy."""
    if isinstance(value, SparseTensor | RaggedTensor):
        return value
    if hasattr(type(value), "nested_row_splits"):
        return nest(value.flat_values, value.nested_row_splits)
    if hasattr(type(value), "dense_shape") and hasattr(type(value), "indices"):
        return SparseTensor(value.indices, value.values, value.dense_shape)
    if hasattr(type(value), "tocoo"):
        return sparse_of_coo(value)
    return None
