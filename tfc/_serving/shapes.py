"""Requests that depart from a signature's declared shapes.

TensorFlow Serving does not enforce those, and its clients rely on that. But an op broadcasts over
an axis that is absent or of size 1, so that a malformed input could get a plausible answer.
"""

from collections.abc import Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from tfc import RaggedTensor, SparseTensor, Tensor
from tfc._formats.dtypes import Kind, kind_of
from tfc._runtime.signature import Results, Runner
from tfc._runtime.tensor.memory import flat_view
from tfc._runtime.tensor.shapes import Shape, fits

_HIGHEST_RANK = 64  # Far enough below TensorFlow's limit, past which an added axis aborts.


class Misfit(NamedTuple):
    """An input whose shape is not the declared one."""

    name: str
    shape: Shape
    declared: tuple[int | None, ...]

    def __str__(self) -> str:
        return f"input {self.name!r} has shape {self.shape}, not the declared {self.declared}"

    def as_declared(self) -> Shape | None:
        """Return the declared shape, if only axes of size 1 need come or go to reach it."""
        sizes, axes = [size for size in self.shape if size != 1], range(len(self.declared))
        for places in combinations(axes, len(sizes)):
            placed = dict(zip(places, sizes, strict=True))
            if fits(shape := tuple(placed.get(axis, 1) for axis in axes), self.declared):
                return shape
        return None

    def is_too_small(self) -> bool:
        """Tell whether broadcasting would make up the rest of it."""
        pairs = zip(reversed(self.shape), reversed(self.declared), strict=False)
        return len(self.shape) < len(self.declared) or any(
            size == 1 and wanted not in (None, 1) for size, wanted in pairs
        )


def find_misfits(runner: Runner, inputs: Mapping[str, Any]) -> list[Misfit]:
    """Return the inputs that depart from their declared shapes, and refuse one of too many axes."""
    described, misfits = runner.describe(inputs), []
    for name, value in inputs.items():
        spec, shape = described[name].spec, getattr(value, "shape", ())
        if len(shape) > _HIGHEST_RANK:
            raise ValueError(f"input {name!r} is nested over {_HIGHEST_RANK} deep")
        if spec.kind == "dense" and spec.shape is not None and not fits(shape, spec.shape):
            misfits.append(Misfit(name, shape, spec.shape))
    return misfits


def reshaped_inputs(misfits: list[Misfit], inputs: Mapping[str, Any]) -> dict[str, Tensor]:
    """Return those that can take their declared shapes, and refuse one that would be broadcast."""
    reshaped = {}
    for misfit in misfits:
        if (shape := misfit.as_declared()) is not None:
            reshaped[misfit.name] = inputs[misfit.name].reshape(shape)
        elif misfit.is_too_small():
            raise ValueError(str(misfit))
    return reshaped


def have_same_values(ours: Results, theirs: Results) -> bool:
    """Compare the elements of two results, to rounding, whatever their shapes."""
    return all(_are_equal(ours[name], theirs[name]) for name in ours)


def _are_equal(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, tuple):
        return all(map(_are_equal, ours, theirs))
    if isinstance(ours, SparseTensor | RaggedTensor):
        return _are_equal(ours.values, theirs.values)
    if ours.size != theirs.size:
        return False
    if kind_of(ours.dtype) in (Kind.REAL, Kind.COMPLEX):
        return np.allclose(flat_view(ours), flat_view(theirs), 1e-4, 1e-6, equal_nan=True)
    return np.array_equal(flat_view(ours), flat_view(theirs))
