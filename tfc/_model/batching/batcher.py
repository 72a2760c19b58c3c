"""Running the calls of many threads and tasks together, one batch at a time.

Calls that arrive during a run form the next batch. The callers just answered tend to come straight
back, so that batch also waits for as many calls as the last round saw. It gives up on them after
`max_delay`, or once nobody has come for as long as a run takes: running twice is then quicker.
"""

import math
import numbers
import operator
import sys
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

from tfc._capi import native
from tfc._model.batching.calls import Call, TaskCall, ThreadCall, wake
from tfc.errors import ResourceExhaustedError


class Job(NamedTuple):
    """What one call asks to have run."""

    inputs: Any
    rows: int
    kind: Hashable
    """Equal for the jobs that may be joined."""


RunTogether: TypeAlias = Callable[[list[Job], float | None], Sequence[Any]]
"""Gives a result for each job, within a timeout. It changes nothing, so it may be repeated."""
Limits: TypeAlias = tuple[int, float, int]
"""The most rows in a batch, seconds that a call waits for others, and calls that wait."""

_IDLE_SECONDS = 0.5  # The worker then ends, so a batcher needs no closing.


class Waiting:
    """A line of calls for each kind of job. The lines take turns. The user provides the lock."""

    def __init__(self) -> None:
        self._lines: OrderedDict[Hashable, dict[Call, None]] = OrderedDict()
        self.calls = self.rows = 0

    def add(self, call: Call) -> None:
        self._lines.setdefault(call.job.kind, {})[call] = None
        self.calls += 1
        self.rows += call.job.rows

    def discard(self, call: Call) -> None:
        line = self._lines.get(call.job.kind, {})
        if call in line:
            self._remove(call.job.kind, [call], call.job.rows)

    def take(self, most_rows: int) -> list[Call]:
        """Remove and return the calls at the front of the next line: one, and others that fit."""
        kind, line = next(iter(self._lines.items()))
        batch: list[Call] = []
        rows = 0
        for call in line:
            if batch and rows + call.job.rows > most_rows:
                break
            batch.append(call)
            rows += call.job.rows
        self._lines.move_to_end(kind)
        self._remove(kind, batch, rows)
        return batch

    def _remove(self, kind: Hashable, calls: list[Call], rows: int) -> None:
        line = self._lines[kind]
        for call in calls:
            del line[call]
        if not line:
            del self._lines[kind]
        self.calls -= len(calls)
        self.rows -= rows


def check_limits(max_batch_size: int, max_delay: float, max_queue: int) -> None:
    for name, count in (("max_batch_size", max_batch_size), ("max_queue", max_queue)):
        if operator.index(count) < 1:
            raise ValueError(f"{name} must be at least 1, not {count}")
    if not isinstance(max_delay, numbers.Real):
        raise TypeError(f"max_delay is a number of seconds, not {max_delay!r}")
    if not 0 <= max_delay < math.inf:
        raise ValueError(f"max_delay is a number of seconds from 0 up, not {max_delay}")


class Batcher:
    """A queue of calls, and a worker thread that gives them to `run` in batches."""

    def __init__(self, run: RunTogether, limits: Limits) -> None:
        check_limits(*limits)
        self._run = run
        self._max_batch_size, self._max_delay, self._max_queue = limits
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._waiting = Waiting()
        self._running: list[Call] = []
        self._has_worker = False
        self._expected_calls = 0
        self._run_began = self._run_ended = self._last_arrival = 0.0

    def call(self, job: Job, timeout: float | None) -> Any:
        if native.is_forked() or sys.is_finalizing():  # No other thread will ever run again.
            return self._run([job], timeout)[0]
        alone: list[Call] = [call := ThreadCall(job, timeout)]
        try:
            with self._lock:
                if self._running or self._waiting.calls or self._expects_others():
                    self._admit(call)
                else:  # Running it here saves two changes of thread.
                    self._begin(alone)
            return self._run([job], timeout)[0] if self._running is alone else call.wait()
        except BaseException:
            self._withdraw(call)
            raise
        finally:
            if self._running is alone:
                self._end()

    async def call_async(self, job: Job, timeout: float | None) -> Any:
        if native.is_forked():
            return self._run([job], timeout)[0]
        call = TaskCall(job, timeout)
        with self._lock:
            self._admit(call)
        try:
            return await call.wait()
        except GeneratorExit:  # The garbage collector raises this, perhaps under our own lock.
            raise
        except BaseException:
            self._withdraw(call)
            raise

    def _expects_others(self) -> bool:
        return self._expected_calls > 1 and self._patience() > 0

    def _patience(self) -> float:
        """Return for how many more seconds the expected calls are worth waiting for."""
        quiet_until = max(self._run_ended, self._last_arrival) + self._run_ended - self._run_began
        return min(quiet_until, self._run_ended + self._max_delay) - time.monotonic()

    def _is_complete(self) -> bool:
        waiting = self._waiting
        enough_calls = min(self._expected_calls, self._max_queue)
        return waiting.calls >= enough_calls or waiting.rows >= self._max_batch_size

    def _admit(self, call: Call) -> None:
        if self._waiting.calls >= self._max_queue:
            raise ResourceExhaustedError(f"the queue is full: {self._max_queue} calls are waiting")
        if not self._has_worker:
            threading.Thread(target=self._work, name="tfc-batcher", daemon=True).start()
            self._has_worker = True
        self._waiting.add(call)
        self._last_arrival = time.monotonic()
        if not self._running and (self._waiting.calls == 1 or self._is_complete()):
            self._changed.notify()

    def _withdraw(self, call: Call) -> None:
        with self._lock:
            self._waiting.discard(call)

    def _begin(self, batch: list[Call]) -> None:
        self._running, self._run_began = batch, time.monotonic()

    def _end(self) -> None:
        with self._lock:
            self._expected_calls = len(self._running) + self._waiting.calls
            self._running, self._run_ended = [], time.monotonic()
            if self._waiting.calls:
                self._changed.notify()

    def _work(self) -> None:
        while batch := self._next_batch():
            _run_apart_if_needed(self._run, batch)
            self._end()  # Before the callers wake, so that a lone one finds the way clear.
            wake(batch)
            del batch

    def _next_batch(self) -> list[Call]:
        with self._lock:
            while True:
                if self._running or not self._waiting.calls:
                    if not (self._changed.wait(_IDLE_SECONDS) or self._waiting.calls):
                        self._has_worker = False
                        return []
                elif not self._is_complete() and (seconds := self._patience()) > 0:
                    self._changed.wait(seconds)
                else:
                    self._begin(self._waiting.take(self._max_batch_size))
                    return self._running


def _run_apart_if_needed(run: RunTogether, batch: list[Call]) -> None:
    """Give each call its outcome. A batch that fails is halved until the culprits stand alone."""
    now = time.monotonic()
    calls = []
    for call in batch:
        if call.deadline <= now:
            call.error = call.late_error()
        elif call.is_awaited():
            calls.append(call)
    if not calls:
        return
    # The call that is first to expire may be the one that makes the run slow for the others.
    seconds = min(call.deadline for call in calls) - now
    try:
        results = run([call.job for call in calls], None if seconds == math.inf else seconds)
    except BaseException as error:
        if len(calls) == 1:
            calls[0].error = error
            return
    else:
        for call, result in zip(calls, results, strict=True):
            call.result = result
        return
    # This is outside the handler, or each error would have another caller's as its context.
    middle = len(calls) // 2
    _run_apart_if_needed(run, calls[:middle])
    _run_apart_if_needed(run, calls[middle:])
