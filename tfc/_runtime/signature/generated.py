"""Made-up inputs, for timing a model when none are given."""

from typing import Any

import numpy as np

from tfc._formats.description import TensorSpec
from tfc._formats.dtypes import DType, Kind, kind_of
from tfc._runtime.tensor import Tensor
from tfc._runtime.tensor.composites import RaggedTensor, SparseTensor


def generate(spec: TensorSpec, batch_size: int) -> Any:
    """Return a value with `batch_size` rows if that is open, and 1 for other unknown sizes."""
    if spec.dtype is None or spec.kind not in ("dense", "sparse", "ragged"):
        raise ValueError("no value can be generated")
    axes = 1 if spec.kind == "dense" else 2
    declared = (None,) * axes if spec.shape is None else spec.shape
    shape = [
        size if size is not None else 1 if axis else batch_size
        for axis, size in enumerate(declared)
    ]
    if spec.kind == "sparse":
        count = shape[0] if shape and all(shape) else 0
        indices = np.zeros((count, len(shape)), np.int64)
        indices[:, :1] = np.arange(count)[:, None]
        return SparseTensor(indices, _dense([count], spec.dtype), shape)
    depth = len(spec.tensor_names) - 1
    value: Any = _dense(shape[:1] + shape[1 + depth :], spec.dtype)
    for _ in range(depth):
        value = RaggedTensor(value, np.arange(shape[0] + 1))
    return value


def _dense(shape: list[int], dtype: DType) -> Tensor:
    """Floats are random, as zeros may take a short cut. Zero is the one sure index or id."""
    tensor = Tensor.zeros(shape, dtype)
    if kind_of(dtype) is Kind.REAL:
        tensor.numpy()[...] = np.random.default_rng(0).random(shape, np.float32)
    return tensor
