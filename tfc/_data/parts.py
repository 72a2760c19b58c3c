"""The results of some rows, with gaps for the bad ones, and joining those of several runs."""

import bisect
import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfc import errors
from tfc._data import stacking
from tfc._data.columns import Place, failing_last
from tfc._formats.problems import problem_of
from tfc._runtime.signature import Results

_NO_ROWS_FAULT = (
    errors.AbortedError,
    errors.CancelledError,
    errors.FailedPreconditionError,
    errors.UnavailableError,
)
_OF_THE_OPTIONS = ("pixel_range", "no_images", "other_outputs")
"""The hints of refusals that every row would meet."""


class Part(NamedTuple):
    """The results of some rows, and their kept columns."""

    place: Place
    kept: dict[str, Any]
    results: Results
    """Those of the rows that have no fault. It is empty if there are none."""
    whole: frozenset[str] = frozenset()
    """The outputs with no batch axis. If there are any, there is one row, which gets them whole."""
    faults: Mapping[int, str] = {}
    """Why each bad row has no results, by its index here, in order."""

    @property
    def row_count(self) -> int:
        return len(self.place.numbers)

    def of(self, rows: range) -> "Part":
        def cut(columns: Mapping[str, Any], start: int, stop: int) -> Any:
            return {name: column[start:stop] for name, column in columns.items()}

        if len(rows) == self.row_count:  # This also leaves any `whole` result uncut.
            return self
        bad = list(self.faults)
        before, until = (bisect.bisect_left(bad, end) for end in (rows.start, rows.stop))
        faults = {row - rows.start: self.faults[row] for row in bad[before:until]}
        results = {} if len(faults) == len(rows) else self.results
        results = cut(results, rows.start - before, rows.stop - until)
        kept = cut(self.kept, rows.start, rows.stop)
        return Part(self.place.of(rows), kept, results, self.whole, faults)


def cause_of(error: Exception) -> str:
    """Return the text of a bad row, or raise `error` if it is no fault of that row."""
    problem = problem_of(error)
    if isinstance(error, _NO_ROWS_FAULT) or problem.hint in _OF_THE_OPTIONS:
        raise error from None
    return problem.text.encode(errors="backslashreplace").decode()


class Run(NamedTuple):
    """Some rows, with what a `Part` has. Its `faults` are by the rows' index in their chunk."""

    rows: range
    results: Results
    whole: frozenset[str] = frozenset()
    faults: Mapping[int, str] = {}


def spans_of(rows: range, size: int) -> list[range]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def with_gaps(runs: Iterable[Run], rows: range, faults: Mapping[int, str]) -> Iterator[Run]:
    """Put the runs of the good `rows`, which were picked out, back among those with `faults`."""
    bad = sorted(faults)
    good, done = (
        np.delete(np.arange(rows.start, rows.stop), np.subtract(bad, rows.start)),
        rows.start,
    )

    def within(start: int, stop: int) -> dict[int, str]:
        first, last = bisect.bisect_left(bad, start), bisect.bisect_left(bad, stop)
        return {row: faults[row] for row in bad[first:last]}

    for run in runs:
        start, stop = int(good[run.rows[0]]), int(good[run.rows[-1]]) + 1
        if done < start:
            yield Run(range(done, start), {}, faults=within(done, start))
        found = within(start, stop) | {int(good[row]): text for row, text in run.faults.items()}
        yield Run(range(start, done := stop), run.results, run.whole, dict(sorted(found.items())))
    if done < rows.stop:
        yield Run(range(done, rows.stop), {}, faults=within(done, rows.stop))


def around(rows: range, lone: Iterable[int]) -> list[range]:
    """Cut `rows` so that each of the `lone` ones stands by itself."""
    bounds = [rows.start, *(end for row in lone for end in (row, row + 1)), rows.stop]
    return list(filter(None, itertools.starmap(range, itertools.pairwise(bounds))))


def gathered(runs: Iterator[Run]) -> Iterator[Run]:
    """Join the runs of one batch where they are alike, since to write each costs more than it."""
    group: list[Run] = []
    form: list[Hashable] | None = None
    with failing_last(runs) as good:
        for run in good:
            own = None if run.whole else list(map(stacking.row_form, run.results.values()))
            if group and (own is None or form is None or (own and form and own != form)):
                yield _as_one(group)
                group = []
            form = (own or form) if group else own
            group.append(run)
        if group:
            yield _as_one(group)


def _as_one(runs: Sequence[Run]) -> Run:
    results = joined_results([run.results for run in runs if run.results] or [{}])
    faults = {row: cause for run in runs for row, cause in run.faults.items()}
    return Run(range(runs[0].rows.start, runs[-1].rows.stop), results, runs[0].whole, faults)


def joined_results(results: Sequence[Results]) -> Results:
    if len(results) == 1:
        return results[0]
    return {
        name: stacking.join([found[name] for found in results], first.dtype)
        for name, first in results[0].items()
    }
