"""Running a batch one row at a time, so that a large net's tensors stay in the cache."""

import contextlib
from collections.abc import Callable

import numpy as np

from tfc import errors
from tfc._capi.session import RunExtras
from tfc._runtime.signature.runner import Run
from tfc._runtime.tensor import Tensor


class RowByRow:
    """Stands in for a run whose rows are separate."""

    def __init__(self, whole: Run) -> None:
        self._whole = whole

    def encode(self, values: tuple[object, ...]) -> tuple[Tensor, ...]:
        return self._whole.encode(values)

    def quickest_call(
        self, extras: RunExtras | None
    ) -> Callable[[tuple[object, ...]], list[Tensor]]:
        return lambda values: self.run(values, extras)

    def run(self, values: tuple[object, ...], extras: RunExtras | None) -> list[Tensor]:
        tensors = self.encode(values)
        # One input may be broadcast to another's rows, and an empty one may have billions.
        counts = {0 if 0 in tensor.shape else len(tensor) for tensor in tensors}
        if len(counts) != 1 or max(counts) < 2:
            return self._whole.run(tensors, extras)
        rows = zip(*(tensor.numpy()[:, None] for tensor in tensors), strict=True)
        # An error would speak of its row as the first, and rows may give results of other shapes.
        with contextlib.suppress(errors.InvalidArgumentError, ValueError):
            columns = zip(*(self._whole.run(row, extras) for row in rows), strict=True)
            return [Tensor(np.concatenate(parts), parts[0].dtype) for parts in columns]
        return self._whole.run(tensors, extras)
