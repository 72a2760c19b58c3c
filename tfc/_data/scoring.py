"""The one loop that runs rows: cut a batch, stack it, run it, and give each row its result.

Rows are tried together. Those that cannot be stacked or run are halved until their parts can, which
both separates rows of different shapes and finds a bad row, at no cost to the rows that are in
order. Rows that might affect each other's results run one at a time.
"""

import functools
import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from tfc import errors
from tfc._data import stacking
from tfc._data.columns import (
    FULL_BATCH_BYTES,
    Chunk,
    Place,
    RowError,
    column_for,
    failing_last,
    naming_column,
)
from tfc._data.mixing import mixing_of
from tfc._data.selection import Bindings, Selection
from tfc._data.stacking import batch_size_of, fixed_batch_size, takes_any_batch
from tfc._formats.description import TensorSpec
from tfc._formats.problems import REFUSALS, restated, with_fields
from tfc._runtime.signature import Results

FEW_ROWS, SOME_ROWS, MOST_ROWS = 256, 1024, 8192
_USUAL_BATCH_BYTES = 2 << 20
_NOT_RUN_AGAIN = "\nThe model may change its state, so these rows were not run again one by one."

_Run: TypeAlias = tuple[range, Results, frozenset[str]]
"""Some rows, their results, and the names of those results that have no batch axis."""


class Part(NamedTuple):
    """The results of some rows, and their kept columns."""

    place: Place
    kept: dict[str, Any]
    results: Results
    whole: frozenset[str]
    """The outputs with no batch axis. If there are any, there is one row, which gets them whole."""

    @property
    def row_count(self) -> int:
        return len(self.place.numbers)

    def of(self, rows: range) -> "Part":
        def cut(columns: Mapping[str, Any]) -> Any:
            return {name: column[rows.start : rows.stop] for name, column in columns.items()}

        if len(rows) == self.row_count:  # This also leaves any `whole` result uncut.
            return self
        return Part(self.place.of(rows), cut(self.kept), cut(self.results), self.whole)


class _Batch(NamedTuple):
    rows: range
    feeds: dict[str, Any]
    is_stacked: bool
    """Whether any input has an item for each row. If not, there is one row."""
    fixed_size: int | None
    """The number of rows that the inputs insist on, if they do."""
    apart: Sequence[str] = ()
    """The inputs to cut into single rows again, if the rows might affect each other."""


def in_whole_runs(size: int, specs: Iterable[TensorSpec]) -> int:
    """Round a number of rows to a multiple of the batch size that `specs` insist on."""
    fixed = fixed_batch_size(specs) or 1
    return max(size - size % fixed, fixed)


class Scorer:
    """Runs the chunks of any source, whose columns feed the inputs as `bindings` say.

    A `batch_size` is the user's own, and so vouches for rows that the graph cannot prove apart.
    Without one, a batch has the `usual_size`, or less if its rows are large.
    """

    def __init__(
        self, selection: Selection, bindings: Bindings, batch_size: int | None, usual_size: int
    ) -> None:
        self._runner, self._keep, self._shared = selection.runner, selection.keep, selection.shared
        self._bindings, self._is_size_given = bindings, batch_size is not None
        self._specs = specs = {name: binding.spec for name, binding in bindings.items()}
        self._described = self._runner.describe(names := [*bindings, *self._shared])
        self.size = in_whole_runs(batch_size or usual_size, specs.values())
        self._mixing = functools.cache(functools.partial(mixing_of, self._runner, names))
        joined = tuple(name for name, spec in specs.items() if takes_any_batch(spec))
        kinds = {spec.kind for spec in specs.values()}
        self._may_pad = "sparse" in kinds and self._mixing(joined).may_pad
        self._may_be_plain = kinds == {"dense"} and len(joined) == len(specs)

    def parts(self, chunk: Chunk) -> Iterator[Part]:
        """Yield a result for each row, in order, and raise at the first row that has none."""
        for rows, results, whole in self._loop(chunk, self._size_for(chunk), by_row=True):
            kept = {name: chunk.kept(name, rows) for name in self._keep}
            yield Part(chunk.place.of(rows), kept, results, whole)

    def batches(self, chunk: Chunk) -> Iterator[Results]:
        """Yield the results of each run. A bad row is refused before any row of its batch runs."""
        return (results for _, results, _ in self._loop(chunk, self.size, by_row=False))

    def _size_for(self, chunk: Chunk) -> int:
        """Choose a batch size, large for small rows to be quick, and small for large ones."""
        size, row_bytes = self.size, chunk.row_bytes()
        while not self._is_size_given and size > FEW_ROWS and size * row_bytes > _USUAL_BATCH_BYTES:
            size //= 2
        return in_whole_runs(min(size, FULL_BATCH_BYTES // row_bytes), self._specs.values())

    def _loop(self, chunk: Chunk, size: int, by_row: bool) -> Iterator[_Run]:
        is_plain = not by_row and self._may_be_plain and self._mixing((*self._specs,)).never_mixes()
        is_one_by_one = by_row and not all(map(takes_any_batch, self._runner.outputs.values()))
        try:
            for start in chunk.rows[::size]:
                rows = chunk.rows[start : start + size]
                if is_plain and (results := self._run_unstacked(chunk, rows)) is not None:
                    yield rows, results, frozenset()
                else:
                    is_plain = False
                    runs = self._run(chunk, rows, 1 if is_one_by_one else None, by_row)
                    yield from _gathered(runs) if by_row and len(rows) > 1 else runs
        except RowError as error:
            raise error.located(chunk.place) from None

    def _run_unstacked(self, chunk: Chunk, rows: range) -> Results | None:
        """Try columns as they are, which most suit. Stacking would take as long as a small run."""
        try:
            feeds = {name: column_for(b, chunk, rows, False) for name, b in self._bindings.items()}
            if any(map(stacking.may_be_oversized, feeds.values())):
                return None
            return self._runner.run({**feeds, **self._shared})
        except (RowError, *REFUSALS):
            return None
        except errors.Error as error:
            raise RowError(rows, error) from None

    def _run(self, chunk: Chunk, rows: range, most: int | None, by_row: bool) -> Iterator[_Run]:
        batches = self._batches(chunk, rows, most)
        for batch in batches if by_row else list(batches):
            try:
                results = self._runner.run(batch.feeds)
            except (*REFUSALS, errors.Error) as error:
                if not by_row:
                    raise RowError(batch.rows, error) from None
                self._check_rerun(batch, error, has_run=isinstance(error, errors.Error))
                yield from self._run(chunk, batch.rows, (len(batch.rows) + 1) // 2, by_row)
                continue
            whole = self._without_batch_axis(results, batch) if by_row else frozenset()
            if whole and len(batch.rows) > 1:
                reason = ValueError(f"the output {min(whole)!r} has no batch axis")
                self._check_rerun(batch, reason, has_run=True)
                yield from self._run(chunk, batch.rows, 1, by_row)
            else:
                yield batch.rows, results, whole

    def _check_rerun(self, batch: _Batch, cause: Exception, has_run: bool) -> None:
        """Raise unless the rows of `batch` can be run again in smaller batches."""
        if len(batch.rows) == 1 or batch.fixed_size:
            raise RowError(batch.rows, cause) from None
        if has_run and self._runner.has_effects:
            cause = restated(cause, after=_NOT_RUN_AGAIN, hint="rows_alone")
            raise RowError(batch.rows, cause) from None

    def _without_batch_axis(self, results: Mapping[str, Any], batch: _Batch) -> frozenset[str]:
        """Name such results by their declared shape, since a fixed size may match by chance."""
        if not batch.is_stacked:
            return frozenset(results)
        whole = set()
        for name, value in results.items():
            shape, size = getattr(value, "shape", ()), batch_size_of(self._runner.outputs[name])
            if not shape or size not in (None, 1, batch.fixed_size):
                whole.add(name)
            elif shape[0] != len(batch.rows):
                reason = ValueError(
                    f"the output {name!r} has shape {shape}, "
                    "with no batch axis to give each row its result"
                )
                raise RowError(batch.rows, with_fields(reason, hint="other_outputs"))
        return frozenset(whole)

    def _batches(self, chunk: Chunk, rows: range, most: int | None) -> Iterator[_Batch]:
        """Yield `rows` in order, encoded, up to `most` at a time."""
        pending = [rows]
        while pending:
            part = pending.pop()
            try:
                found = self._batch(chunk, part, most)
            except RowError:
                if len(part) == 1:
                    raise
                found = (len(part) + 1) // 2
            if isinstance(found, _Batch):
                yield from _each_alone(found)
            else:
                pending += reversed([part[i : i + found] for i in range(0, len(part), found)])

    def _batch(self, chunk: Chunk, rows: range, most: int | None) -> _Batch | int:
        """Return the rows as one batch, or the smaller number of them that one run can take."""
        specs, name = self._specs, ""
        feeds: dict[str, Any] = {}
        stacked = []
        try:
            for name, binding in self._bindings.items():
                feeds[name] = column_for(binding, chunk, rows, self._may_pad)
                if stacking.is_stacked(feeds[name], binding.spec):
                    stacked.append(name)
            fixed = fixed_batch_size(specs[key] for key in stacked)
            if (limit := (fixed or most) if stacked else 1) and len(rows) > limit:
                return limit
            for name, spec in specs.items():
                encode = stacking.stack if name in stacked else stacking.common_value
                feeds[name] = encode(feeds[name], spec)
        except RowError as error:
            raise RowError(rows, error.cause, error.columns, name) from None
        except REFUSALS as error:
            binding = self._bindings[name]
            cause = restated(error, after=binding.remark)
            raise RowError(rows, cause, binding.columns, name) from None
        joined = stacked.copy()
        for name, value in self._shared.items():
            with naming_column(name, rows):
                feeds[name] = stacking.for_each_row(value, self._described[name].spec, len(rows))
            if feeds[name] is not value:
                joined.append(name)
        may_mix = len(rows) > 1 and not fixed
        mixes = may_mix and self._mixing((*joined,)).mixes(feeds, self._is_size_given)
        return _Batch(rows, feeds, bool(stacked), fixed, joined if mixes else ())


def _each_alone(batch: _Batch) -> Iterator[_Batch]:
    """Cut a batch whose rows must run apart. That costs far less than to encode each by itself."""
    if not batch.apart:
        yield batch
        return
    ones = [1] * len(batch.rows)
    columns = [stacking.split(batch.feeds[name], ones) for name in batch.apart]
    for row, values in zip(batch.rows, zip(*columns, strict=True), strict=True):
        feeds = batch.feeds | dict(zip(batch.apart, values, strict=True))
        yield _Batch(range(row, row + 1), feeds, True, None)


def _gathered(runs: Iterator[_Run]) -> Iterator[_Run]:
    """Join the results of rows that ran alone, since to write each would cost more than its run."""
    with failing_last(runs) as good:
        for form, group in itertools.groupby(good, _lone_form):
            if form is None:
                yield from group
                continue
            rows, results, whole = zip(*group, strict=True)
            joined = {
                name: stacking.join([found[name] for found in results], first.dtype)
                for name, first in results[0].items()
            }
            yield range(rows[0].start, rows[-1].stop), joined, whole[0]


def _lone_form(run: _Run) -> list[Hashable] | None:
    """Return what a run of one row must have in common with others to be joined, if it can be."""
    rows, results, whole = run
    return None if whole or len(rows) > 1 else list(map(stacking.row_form, results.values()))
