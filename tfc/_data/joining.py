"""Joining batches end to end, and cutting a result back into a batch for each."""

from collections.abc import Hashable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tfc._formats.dtypes import DType
from tfc._runtime.tensor import Tensor
from tfc._runtime.tensor.composites import (
    RaggedTensor,
    SparseTensor,
    nest,
    ragged_parts,
    sparse_cutter,
    sparse_parts,
)
from tfc._runtime.tensor.tensor import row_views

Value = Tensor | SparseTensor | RaggedTensor


def row_form(batch: Value) -> Hashable:
    """Return what batches must have in common to be joined."""
    elements = batch.flat_values if isinstance(batch, RaggedTensor) else batch
    return elements.dtype, elements.shape[1:]


def join(batches: Sequence[Any], dtype: DType | None) -> Value:
    """Return the rows of all `batches`, which are of one kind and have one `row_form`."""
    if isinstance(batches[0], Tensor):
        return _concatenated(batches, dtype)
    if isinstance(batches[0], SparseTensor):
        indices, values, _ = zip(*(sparse_parts(batch, dtype) for batch in batches), strict=True)
        starts = [0, *accumulate(map(len, batches))]
        joined = np.concatenate([part.numpy() for part in indices])
        joined[:, 0] += np.repeat(starts[:-1], list(map(len, indices)))
        shape = (starts[-1], *batches[0].shape[1:])
        return SparseTensor(joined, _concatenated(values, dtype), shape)
    values, *levels = zip(*(ragged_parts(batch, dtype) for batch in batches), strict=True)
    lengths = [np.concatenate([np.diff(splits.numpy()) for splits in level]) for level in levels]
    return nest(_concatenated(values, dtype), [np.append(0, level.cumsum()) for level in lengths])


def _concatenated(tensors: Sequence[Tensor], dtype: DType | None) -> Tensor:
    return Tensor(np.concatenate([tensor.numpy() for tensor in tensors]), dtype)


def split(result: Value, counts: Sequence[int]) -> Sequence[Value]:
    """Return `result` as batches of `counts` rows, or raise ValueError if it has another number."""
    bounds = [0, *accumulate(counts)]
    if result.shape[:1] != (bounds[-1],):
        raise ValueError(f"a result of shape {result.shape} does not have {bounds[-1]} rows")
    if isinstance(result, Tensor):
        return row_views(result, pairwise(bounds))
    cut = sparse_cutter(result) if isinstance(result, SparseTensor) else result.__getitem__
    return [cut(slice(start, stop)) for start, stop in pairwise(bounds)]
