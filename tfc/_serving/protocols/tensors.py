"""The rules for tensors that come with a type and a shape, as those of binary protocols do."""

import functools
import math

from tfc import DType, Tensor
from tfc._capi import native
from tfc._formats.dtypes import Kind, kind_of
from tfc._runtime.signature import Results
from tfc._runtime.tensor import memory
from tfc._runtime.tensor.composites import named_parts
from tfc._runtime.tensor.encoding import element_size
from tfc._runtime.tensor.shapes import Shape
from tfc._serving.endpoint import HIGHEST_RANK
from tfc._serving.protocols.wire import COPIED_PER_TEXT_BYTE, Piece
from tfc._serving.service import encoded_size


def check_rank(rank: int) -> None:
    if rank > HIGHEST_RANK:
        raise ValueError(f"its shape has over {HIGHEST_RANK} axes")


@functools.lru_cache(maxsize=1024)
def check_header(dtype: DType, shape: Shape, wanted: DType | None, most_bytes: int) -> None:
    """Refuse a tensor by what it declares, before any memory is taken for it."""
    if wanted is not None and dtype is not wanted:
        raise ValueError(f"it is {dtype}, but the model takes {wanted}")
    if kind_of(dtype) is Kind.OPAQUE:
        raise ValueError(f"no request can hold a {dtype}")
    if min(shape, default=0) < 0:
        raise ValueError(f"its shape {shape} has a negative size")
    # An empty axis does not excuse the others, since an op may drop it.
    if math.prod(filter(None, shape)) > most_bytes:
        raise ValueError(f"its shape {shape} is more than {most_bytes:,} bytes can fill")


def from_bytes(data: Piece, dtype: DType, shape: Shape) -> Tensor:
    """Copy little-endian numbers into a tensor, which they must fill exactly."""
    if len(data) != (size := math.prod(shape) * element_size(dtype)):
        raise ValueError(f"{dtype} of shape {shape} takes {size} bytes, not {len(data)}")
    tensor: Tensor = native.allocate(dtype, shape, False)
    memory.fill(tensor, data)
    return tensor


def dense_parts(results: Results) -> dict[str, Tensor]:
    """Return the outputs, with a sparse or ragged one as its parts, such as ``name.values``."""
    if all(type(value) is Tensor for value in results.values()):
        return results
    parts = [part for name, value in results.items() for part in named_parts(name, value)]
    if len(named := dict(parts)) < len(parts):
        raise ValueError("an output has the name of a part of another; ask for one of them")
    return named


def work_to_write(tensor: Tensor, is_copied: bool) -> int:
    """Estimate the work of writing `tensor`, in bytes of JSON. Strings are never just copied."""
    if is_copied and kind_of(tensor.dtype) is not Kind.STRING:
        return tensor.nbytes // COPIED_PER_TEXT_BYTE
    return encoded_size(tensor)
