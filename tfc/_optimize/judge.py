"""Whether a route's results are the original's, to rounding."""

import textwrap
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tfc import errors
from tfc._formats.dtypes import Kind, kind_of
from tfc._optimize.engine import Engine
from tfc._optimize.ir import Body, UnsupportedError
from tfc._optimize.passes.pin_seeds import pin_seeds
from tfc._optimize.plan import rewritten
from tfc._optimize.samples import Sample
from tfc._optimize.timing import Call
from tfc._runtime.session import Config
from tfc._runtime.tensor import Tensor

_ROUNDINGS = 1000
"""How many last places a deep net may lose when its sums change their order."""
_LOOSEST = 0.01
_LONGEST_REASON = 200
_ALL = slice(None)


class Judge:
    """Holds the samples, and the results that each route must give for them.

    A random original is never run, as that would move its generators on. Its `copy` and each route
    are compared with their seeds pinned, so those engines are for trials only.
    """

    def __init__(
        self,
        copy: Body,
        config: Config,
        samples: Sequence[Sample],
        run_original: Callable[[Sample], list[Tensor]],
    ) -> None:
        self.samples, self._copy, self._config = samples, copy, config
        self.is_random = any(node.is_random for node in copy.all_nodes())
        self._results = [] if self.is_random else [*map(run_original, samples)]

    def checked(self, body: Body, build: Callable[[Body], Engine], samples: slice = _ALL) -> Engine:
        """Return the engine that `build` makes of `body`, or raise UnsupportedError."""
        try:
            engine = build(rewritten(body, pin_seeds) if self.is_random else body)
            for call, expected in zip(self.calls(engine, samples), self._due(samples), strict=True):
                check_agreement(call(), expected)
        except errors.Error as error:
            raise UnsupportedError(f"TensorFlow cannot run it: {first_line(error)}") from None
        return engine

    def calls(self, engine: Engine, samples: slice = _ALL) -> list[Call]:
        return [
            partial(engine.resolve_all([*values]).quickest_call(None), tuple(values.values()))
            for (values,) in self.samples[samples]
        ]

    def _due(self, samples: slice) -> list[list[Tensor]]:
        if not self.is_random:
            return self._results[samples]
        fresh = Engine(rewritten(self._copy, pin_seeds), self._config)
        return [call() for call in self.calls(fresh, samples)]


def first_line(error: Exception) -> str:
    line = str(error).strip().partition("\n")[0] or type(error).__name__
    return textwrap.shorten(line, _LONGEST_REASON, placeholder="...")


def check_agreement(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    for ours, theirs in zip(actual, expected, strict=True):
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            raise UnsupportedError("its results have another shape than the original's")
        if not _agree(ours, theirs):
            raise UnsupportedError(
                f"its results differ from the original's {_how_far(ours, theirs)}"
            )


def _how_far(ours: Tensor, theirs: Tensor) -> str:
    actual, expected = ours.numpy(), theirs.numpy()
    if kind_of(theirs.dtype) not in (Kind.REAL, Kind.COMPLEX):
        return f"in {np.count_nonzero(actual != expected)} of {expected.size} values"
    actual, expected = actual.astype(complex), expected.astype(complex)
    is_finite = np.isfinite(actual) & np.isfinite(expected)
    if not np.array_equal(actual[~is_finite], expected[~is_finite], equal_nan=True):
        return "in their NaNs or infinities"
    actual, expected = actual[is_finite], expected[is_finite]
    error, largest = np.abs(actual - expected).max(), np.abs(expected).max()
    return f"by {error:.2g}, where the largest is {largest:.2g}"


def _agree(ours: Tensor, theirs: Tensor) -> bool:
    if (kind := kind_of(theirs.dtype)) not in (Kind.REAL, Kind.COMPLEX):
        return bool(np.array_equal(ours.numpy(), theirs.numpy()))
    wide = float if kind is Kind.REAL else complex
    actual, expected = ours.numpy().astype(wide), theirs.numpy().astype(wide)
    one = np.ones((), theirs.dtype.as_numpy_dtype).real
    tolerance = min(_ROUNDINGS * float(np.spacing(one)), _LOOSEST)
    # A result near zero is often a difference of large ones, and inherits their rounding.
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return bool(np.allclose(actual, expected, tolerance, tolerance * largest / 4, equal_nan=True))
