"""Cutting a tensor along its first axis into many views."""

import math
from collections.abc import Iterable

from tfc._capi.native import view
from tfc._runtime.tensor.tensor import Tensor


def row_views(tensor: Tensor, spans: Iterable[tuple[int, int]]) -> list[Tensor]:
    """Return ``tensor[start:stop]`` for each span within it, in a fraction of the time."""
    dtype, inner = tensor.dtype, tensor.shape[1:]
    row_size = math.prod(inner)
    return [view(tensor, dtype, (stop - start, *inner), start * row_size) for start, stop in spans]
