"""The rules for tensors that come with a type and a shape, as those of binary protocols do."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from tfc import DType, RaggedTensor, SparseTensor, Tensor, TensorSpec
from tfc._formats.description.specs import SPARSE_PARTS
from tfc._formats.dtypes import Kind, kind_of
from tfc._runtime.signature import Results
from tfc._serving.endpoint import HIGHEST_RANK
from tfc._serving.protocols.wire import COPIED_PER_TEXT_BYTE
from tfc._serving.service import encoded_size


def check_rank(rank: int) -> None:
    if rank > HIGHEST_RANK:
        raise ValueError(f"its shape has over {HIGHEST_RANK} axes")


def check_header(dtype: DType, shape: Sequence[int], spec: TensorSpec, most_bytes: int) -> None:
    """Refuse a tensor by what it declares, before any memory is taken for it."""
    if spec.dtype is not None and dtype is not spec.dtype:
        raise ValueError(f"it is {dtype}, but the model takes {spec.dtype}")
    if min(shape, default=0) < 0:
        raise ValueError(f"its shape {tuple(shape)} has a negative size")
    # An empty axis does not excuse the others, since an op may drop it.
    if math.prod(filter(None, shape)) > most_bytes:
        raise ValueError(f"its shape {tuple(shape)} is more than {most_bytes:,} bytes can fill")


def dense_parts(results: Results) -> dict[str, Tensor]:
    """Return the outputs, with a sparse or ragged one as its parts, such as ``name.values``."""
    return {key: part for name, value in results.items() for key, part in _parts(name, value)}


def _parts(name: str, value: Any) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, SparseTensor | RaggedTensor):
        for part in SPARSE_PARTS if isinstance(value, SparseTensor) else ("values", "row_splits"):
            yield from _parts(f"{name}.{part}", getattr(value, part))
    else:
        for index, item in enumerate(value):
            yield from _parts(f"{name}.{index}", item)


def work_to_write(tensor: Tensor, is_copied: bool) -> int:
    """Estimate the work of writing `tensor`, in bytes of JSON. Strings are never just copied."""
    if is_copied and kind_of(tensor.dtype) is not Kind.STRING:
        return tensor.nbytes // COPIED_PER_TEXT_BYTE
    return encoded_size(tensor)
