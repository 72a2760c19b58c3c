"""The one loop that runs rows: cut a batch, stack it, run it, and give each row its result.

Rows are tried together. Those that cannot be stacked or run are halved until their parts can, which
both separates rows of different shapes and finds a bad row, at no cost to the rows that are in
order. Rows that might affect each other's results run one at a time. A bad row ends the loop or, if
such rows are kept, leaves a gap in the results.
"""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

from tfc import errors
from tfc._data import stacking
from tfc._data.columns import (
    FULL_BATCH_BYTES,
    MISSING,
    BadRows,
    Chunk,
    RowError,
    column_for,
    naming_column,
)
from tfc._data.images import Decoder
from tfc._data.mixing import Verdict, agree, mixing_of
from tfc._data.parts import (
    Part,
    Run,
    around,
    cause_of,
    gathered,
    joined_results,
    spans_of,
    with_gaps,
)
from tfc._data.selection import Bindings, Selection
from tfc._data.stacking import batch_size_of, fixed_batch_size, takes_any_batch
from tfc._formats.description import TensorSpec
from tfc._formats.problems import REFUSALS, restated, with_fields
from tfc._runtime.signature import Results
from tfc._runtime.tensor import Tensor

FEW_ROWS, SOME_ROWS, MOST_ROWS = 256, 1024, 8192
_USUAL_BATCH_BYTES = 2 << 20
_FIRST_CHECKS, _LATER_CHECKS = 64, 4
"""How many rows of a batch also run alone, where the graph cannot tell if they stay apart."""
_NOT_RUN_AGAIN = "\nThe model may change its state, so these rows were not run again one by one."
_BLAMED = re.compile(r"(?:indices\[|Index: |in record )(\d+)")
"""How a lookup, and the parsers of tf.Example and of CSV, name the row that they refuse."""
_MOST_GUESSES = 16
"""After so many in a row, halving is the safer way to a batch's bad rows."""
_RUNS_A_REFUSAL, _LEAST_RUN = 8, 32
"""Halving runs a batch twice more, so batches shrink until only one in so many has a bad row."""


class _Batch(NamedTuple):
    rows: range
    feeds: dict[str, Any]
    is_stacked: bool
    """Whether any input has an item for each row. If not, there is one row."""
    fixed_size: int | None
    """The number of rows that the inputs insist on, if they do."""
    joined: Sequence[str] = ()
    """The inputs that have an item for each row."""
    verdict: Verdict = "together"
    """How to run the rows, which may affect each other."""

    def cut(self, spans: Sequence[range]) -> Iterator["_Batch"]:
        """Yield the rows in `spans` that cover them. That costs far less than encoding again."""
        for rows, feeds in zip(spans, self.feeds_of(list(map(len, spans))), strict=True):
            yield _Batch(rows, feeds, True, None, self.joined)

    def feeds_of(self, counts: Sequence[int]) -> Iterator[dict[str, Any]]:
        columns = [stacking.split(self.feeds[name], counts) for name in self.joined]
        for values in zip(*columns, strict=True):
            feeds = self.feeds.copy()
            feeds.update(zip(self.joined, values))  # noqa: B905 - It is slower.
            yield feeds


def in_whole_runs(size: int, specs: Iterable[TensorSpec]) -> int:
    """Round a number of rows to a multiple of the batch size that `specs` insist on."""
    fixed = fixed_batch_size(specs) or 1
    return max(size - size % fixed, fixed)


class Scorer:
    """Runs the chunks of any source, whose columns feed the inputs as `bindings` say.

    Without a `batch_size`, a batch has the `usual_size`, or less if its rows are large.
    """

    def __init__(
        self,
        selection: Selection,
        bindings: Bindings,
        batch_size: int | None,
        usual_size: int,
        bad_rows: BadRows | None = None,
    ) -> None:
        self._bad_rows = bad_rows or BadRows()
        self._has_effects = selection.runner.has_effects
        self._checks = _FIRST_CHECKS
        self._fills = not self._has_effects
        self._rows_run = self._unnamed_refusals = 0
        self._decoder = Decoder(selection, bindings)
        self._runner, self._keep, self._shared = selection.runner, selection.keep, selection.shared
        self.bindings, self._is_size_given = bindings, batch_size is not None
        self._specs = specs = {name: binding.spec for name, binding in bindings.items()}
        self._described = self._runner.describe(names := [*bindings, *self._shared])
        self.size = in_whole_runs(batch_size or usual_size, specs.values())
        self._mixing = functools.cache(functools.partial(mixing_of, self._runner, names))
        joined = tuple(name for name, spec in specs.items() if takes_any_batch(spec))
        kinds = {spec.kind for spec in specs.values()}
        self._may_pad = "sparse" in kinds and self._mixing(joined).may_pad
        self._may_be_plain = kinds == {"dense"} and len(joined) == len(specs)

    def parts(self, chunk: Chunk) -> Iterator[Part]:
        """Return a result for each row, in order. Images start to decode before any is read."""
        return self._parts(self._decoding(chunk), self._bad_rows.take(chunk.place))

    def batches(self, chunk: Chunk) -> Iterator[Results]:
        """Yield the results of each run. A bad row is refused before any row of its batch runs."""
        self._fills = False  # The caller gets each run's results whole.
        chunk = self._decoding(chunk)
        size = self._size_for(chunk) if chunk.most_rows else self.size
        is_plain = self._may_be_plain and self._mixing((*self._specs,)).never_mixes()
        for rows in spans_of(chunk.rows, size):
            if is_plain and (results := self._run_unstacked(chunk, rows)) is not None:
                yield results
                continue
            is_plain = False
            for batch in list(self._batches(chunk, rows, None)):
                assert isinstance(batch, _Batch)
                if batch.verdict == "checked" and (checked := self._run_checked(batch)):
                    yield checked
                    continue
                is_apart = batch.verdict != "together"
                for each in batch.cut(spans_of(batch.rows, 1)) if is_apart else [batch]:
                    try:
                        results = self._runner.run(each.feeds)
                    except (*REFUSALS, errors.Error) as error:
                        raise RowError(each.rows, error).located(chunk.place) from None
                    yield results

    def _decoding(self, chunk: Chunk) -> Chunk:
        return self._decoder.reading(chunk, self.size if self._is_size_given else None)

    def _size_for(self, chunk: Chunk) -> int:
        """Choose a batch size, large for small rows to be quick, and small for large ones."""
        size, row_bytes = chunk.most_rows or self.size, chunk.row_bytes()
        while not self._is_size_given and size > FEW_ROWS and size * row_bytes > _USUAL_BATCH_BYTES:
            size //= 2
        return in_whole_runs(min(size, FULL_BATCH_BYTES // row_bytes), self._specs.values())

    def _parts(self, chunk: Chunk, unread: Mapping[int, Exception]) -> Iterator[Part]:
        size, are_kept = self._size_for(chunk), self._bad_rows.are_kept
        is_one_by_one = not all(map(takes_any_batch, self._runner.outputs.values()))
        # A batch that changes state cannot be run again, to tell its bad row from the others.
        most = 1 if is_one_by_one or (are_kept and self._has_effects) else None
        stop = None if are_kept else min(unread, default=None)

        for span in spans_of(chunk.rows[:stop], size):
            known = {row: cause_of(error) for row, error in unread.items() if row in span}
            for rows, results, whole, bad in gathered(self._runs(chunk, span, most, known)):
                kept = {name: chunk.kept(name, rows) for name in self._keep}
                faults = {row - rows.start: cause for row, cause in bad.items()}
                yield Part(chunk.place.of(rows), kept, results, whole, faults)
        if stop is not None:
            raise unread[stop]

    def _runs(
        self, chunk: Chunk, rows: range, most: int | None, faults: dict[int, str]
    ) -> Iterator[Run]:
        """Run `rows`, less those with `faults`, which gains any others that are quick to find."""
        if self._bad_rows.are_kept and not (faults or fixed_batch_size(self._specs.values())):
            try:
                if isinstance(batch := self._batch(chunk, rows, most), _Batch):
                    return self._run(chunk, batch)
            except RowError:
                faults = self._likely_faults(chunk, rows)
        spans = around(rows, sorted(faults))
        good = [span for span in spans if span.start not in faults]
        if len(good) > 1 and (picked := chunk.picked(good)):
            return with_gaps(self._in_turn(picked, [picked.rows], most, {}), rows, faults)
        return self._in_turn(chunk, spans, most, faults)

    def _in_turn(
        self, chunk: Chunk, spans: Iterable[range], most: int | None, faults: Mapping[int, str]
    ) -> Iterator[Run]:
        for span in spans:
            if span.start in faults:
                yield Run(span, {}, faults={span.start: faults[span.start]})
                continue
            for item in self._batches(chunk, span, most):
                yield from self._run(chunk, item) if isinstance(item, _Batch) else [item]

    def _likely_faults(self, chunk: Chunk, rows: range) -> dict[int, str]:
        """Try the rows that the chunk suspects, unless so many are odd that they may be usual."""
        faults: dict[int, str] = {}
        for name, binding in self.bindings.items():
            for column in () if binding.features else binding.columns:
                suspects = chunk.suspects(column, rows, binding.spec)
                are_few = len(suspects) <= len(rows) // 8
                for row in suspects.keys() - faults.keys():
                    lone = range(row, row + 1)
                    try:
                        if suspects[row]:
                            missing = ValueError(MISSING + binding.remark)
                            raise RowError(lone, missing, [column], name)
                        if are_few:
                            self._batch(chunk, lone, None)
                    except RowError as error:
                        faults[row] = cause_of(error.located(chunk.place))
        return faults

    def _refused(self, chunk: Chunk, error: RowError) -> Run:
        """Raise for rows that can have no result, or return their faults if such rows are kept."""
        located = error.located(chunk.place)
        if not self._bad_rows.are_kept:
            raise located from None
        self._runner.core.check_open()
        return Run(error.rows, {}, faults=dict.fromkeys(error.rows, cause_of(located)))

    def _run_unstacked(self, chunk: Chunk, rows: range) -> Results | None:
        """Try columns as they are, which most suit. Stacking would take as long as a small run."""
        try:
            feeds = {name: column_for(b, chunk, rows, False) for name, b in self.bindings.items()}
            if any(map(stacking.may_be_oversized, feeds.values())):
                return None
            return self._runner.run({**feeds, **self._shared})
        except (RowError, *REFUSALS):
            return None
        except errors.Error as error:
            raise RowError(rows, error).located(chunk.place) from None

    def _run(self, chunk: Chunk, batch: _Batch, depth: int = 0) -> Iterator[Run]:
        results = self._run_checked(batch) if batch.verdict == "checked" else None
        if results is None and batch.verdict != "together":
            yield from self._run_apart(chunk, batch)
            return
        may_guess = depth < _MOST_GUESSES and not batch.fixed_size
        try:
            found = self._attempt(batch, results, may_guess)
        except RowError as error:
            found = self._refused(chunk, error)
            self._unnamed_refusals += not _BLAMED.search(str(error.cause))
        if isinstance(found, Run):
            self._rows_run += len(found.rows)
            yield found
        elif batch.fixed_size:
            yield from self._in_turn(chunk, found, None, {})
        else:
            for smaller in batch.cut(found):
                yield from self._run(chunk, smaller, depth + 1)

    def _run_checked(self, batch: _Batch) -> Results | None:
        """Run a batch, and some of its rows alone too. Return None if they fail or disagree."""
        run, count = self._runner.run, len(batch.rows)
        try:
            together = run(batch.feeds)
        except (*REFUSALS, errors.Error):
            return None
        outputs = [name for name, spec in self._runner.outputs.items() if takes_any_batch(spec)]
        checks, self._checks = self._checks, max(self._checks - count, _LATER_CHECKS)
        for row in {step * (count - 1) // (checks - 1) for step in range(checks)}:
            try:
                alone = run(batch.feeds | {n: batch.feeds[n][row : row + 1] for n in batch.joined})
            except (*REFUSALS, errors.Error):
                alone = None
            if alone is None or not agree(alone, together, row, count, outputs):
                self._mixing((*batch.joined,)).disprove()
                return None
        return together

    def _attempt(
        self, batch: _Batch, results: Results | None, may_guess: bool
    ) -> Run | list[range]:
        """Run a batch that has no `results` yet. If it must be cut, return the parts to try."""
        if self._unnamed_refusals and not (results or batch.fixed_size):
            size = max(self._rows_run // self._unnamed_refusals // _RUNS_A_REFUSAL, _LEAST_RUN)
            if len(batch.rows) > 2 * size:
                return spans_of(batch.rows, size)
        try:
            results = results or self._runner.run(batch.feeds)
        except (*REFUSALS, errors.Error) as error:
            self._check_rerun(batch, error, has_run=isinstance(error, errors.Error))
            # The row that the error seems to name is only a guess, until it has run alone.
            blamed = may_guess and _BLAMED.search(str(error))
            if blamed and int(blamed[1]) < len(batch.rows):
                return around(batch.rows, [batch.rows[int(blamed[1])]])
            return spans_of(batch.rows, min((len(batch.rows) + 1) // 2, FEW_ROWS))
        if len(batch.rows) < (batch.fixed_size or 0):
            results = {n: stacking.first_rows(v, len(batch.rows)) for n, v in results.items()}
        whole = self._without_batch_axis(results, batch)
        if whole and len(batch.rows) > 1:
            reason = ValueError(f"the output {min(whole)!r} has no batch axis")
            self._check_rerun(batch, reason, has_run=True)
            return spans_of(batch.rows, 1)
        return Run(batch.rows, results, whole)

    def _run_apart(self, chunk: Chunk, batch: _Batch) -> Iterator[Run]:
        """Run each row alone. Results are checked only where their shapes change, to be quick."""
        run, shapes, whole = self._runner.run, None, frozenset[str]()
        alike: list[Results] = []
        for row, feeds in zip(batch.rows, batch.feeds_of([1] * len(batch.rows)), strict=True):
            results: Results | Exception
            try:
                results = run(feeds)
                found = [getattr(value, "shape", ()) for value in results.values()]
            except (*REFUSALS, errors.Error) as error:
                results, found = error, None
            if found is None or found != shapes or whole:
                if alike:
                    yield Run(range(row - len(alike), row), joined_results(alike), whole)
                alike, shapes, lone = [], None, _Batch(range(row, row + 1), feeds, True, None)
                try:
                    if isinstance(results, Exception):
                        raise RowError(lone.rows, results)
                    shapes, whole = found, self._without_batch_axis(results, lone)
                except RowError as error:
                    yield self._refused(chunk, error)
                    continue
                if not all(isinstance(value, Tensor) for value in results.values()):
                    shapes = None  # A ragged shape does not show all that joining needs.
            alike.append(cast(Results, results))
        if alike:
            yield Run(batch.rows[-len(alike) :], joined_results(alike), whole)

    def _check_rerun(self, batch: _Batch, cause: Exception, has_run: bool) -> None:
        """Raise unless the rows of `batch` can be run again in smaller batches."""
        is_rigid = batch.fixed_size and not self._may_fill(batch.joined, batch.fixed_size)
        if len(batch.rows) == 1 or is_rigid:
            raise RowError(batch.rows, cause) from None
        if has_run and self._has_effects:
            cause = restated(cause, after=_NOT_RUN_AGAIN, hint="rows_alone")
            raise RowError(batch.rows, cause) from None

    def _may_fill(self, stacked: Sequence[str], size: int) -> bool:
        """Tell whether copies of good rows may make up a batch of a fixed `size`."""
        has_rows = all(batch_size_of(s) in (None, size) for s in self._runner.outputs.values())
        return self._fills and has_rows and self._mixing((*stacked,), size).never_mixes()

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

    def _batches(self, chunk: Chunk, rows: range, most: int | None) -> Iterator[_Batch | Run]:
        """Yield `rows` in order, encoded, up to `most` at a time, and the faults of any others."""
        pending = [rows]
        while pending:
            part = pending.pop()
            found: _Batch | Run | int
            try:
                found = self._batch(chunk, part, most)
            except RowError as error:
                if len(part) == 1:
                    found = self._refused(chunk, error)
                else:
                    half = (len(part) + 1) // 2
                    found = in_whole_runs(half, self._specs.values())
                    found = found if found < len(part) else half
            if isinstance(found, int):
                pending += reversed(spans_of(part, found))
            else:
                yield found

    def _batch(self, chunk: Chunk, rows: range, most: int | None) -> _Batch | int:
        """Return the rows as one batch, or the smaller number of them that one run can take."""
        specs, name = self._specs, ""
        feeds: dict[str, Any] = {}
        stacked = []
        try:
            for name, binding in self.bindings.items():
                feeds[name] = column_for(binding, chunk, rows, self._may_pad)
                if stacking.is_stacked(feeds[name], binding.spec):
                    stacked.append(name)
            fixed = fixed_batch_size(specs[key] for key in stacked)
            if (limit := (fixed or most) if stacked else 1) and len(rows) > limit:
                return limit
            count, stack = len(rows), stacking.stack
            if fixed and count < fixed and self._may_fill(stacked, fixed):
                count, stack = fixed, functools.partial(stacking.stack_filled, count=fixed)
            for name, spec in specs.items():
                encode = stack if name in stacked else stacking.common_value
                feeds[name] = encode(feeds[name], spec)
        except RowError as error:
            raise RowError(rows, error.cause, error.columns, name) from None
        except REFUSALS as error:
            binding = self.bindings[name]
            cause = restated(error, after=binding.remark)
            raise RowError(rows, cause, binding.columns, name) from None
        joined = stacked.copy()
        for name, value in self._shared.items():
            with naming_column(name, rows):
                feeds[name] = stacking.for_each_row(value, self._described[name].spec, count)
            if feeds[name] is not value:
                joined.append(name)
        verdict: Verdict = "together"
        if len(rows) > 1 and not fixed:
            verdict = self._mixing((*joined,)).verdict(feeds, not self._has_effects)
        return _Batch(rows, feeds, bool(stacked), fixed, joined, verdict)
