"""Calls that another thread runs, and how their callers, threads or tasks, wait for them."""

import contextlib
import functools
import math
import os
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from tfc._capi.session import Stop
from tfc._runtime.signature import Results, Runner
from tfc.errors import DeadlineExceededError

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from concurrent.futures import Executor

_Result = TypeVar("_Result")

_BRIEF_WAIT_SECONDS = 0.01  # Not worth the time that it takes to shorten a timeout.

_pools: "weakref.WeakKeyDictionary[object, Executor]" = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_pools.clear)


class Call:
    """A job and its outcome. Whoever runs it sets `result` or `error`, and then calls `wake`."""

    result: Any = None
    error: BaseException | None = None
    loop: "AbstractEventLoop | None" = None
    """The loop on which `resume` must be called, if any."""

    def __init__(self, job: Any, timeout: float | None) -> None:
        self.job, self.timeout = job, timeout
        self.deadline = math.inf if timeout is None else time.monotonic() + timeout

    def is_awaited(self) -> bool:
        """Tell whether the caller still wants the result. Any thread may ask."""
        raise NotImplementedError

    def resume(self) -> None:
        raise NotImplementedError

    def late_error(self) -> Exception:
        return DeadlineExceededError(f"the call took over its timeout of {self.timeout:g} s")

    def outcome(self) -> Any:
        if self.error is None:
            return self.result
        try:
            raise self.error
        finally:
            self.error = None  # Its traceback holds this call, and the cycle would hold the inputs.


class ThreadCall(Call):
    """A call whose caller blocks its thread."""

    def __init__(self, job: Any, timeout: float | None) -> None:
        super().__init__(job, timeout)
        self._done = threading.Lock()  # An Event does the same at several times the cost.
        self._done.acquire()
        self._has_left = False

    def wait(self) -> Any:
        seconds = -1 if self.timeout is None else min(self.timeout, threading.TIMEOUT_MAX)
        try:
            if not self._done.acquire(True, seconds):
                raise self.late_error()
        finally:
            self._has_left = True
        return self.outcome()

    def is_awaited(self) -> bool:
        return not self._has_left

    def resume(self) -> None:
        self._done.release()


class TaskCall(Call):
    """A call whose caller is a task, while its loop goes on."""

    def __init__(self, job: Any, timeout: float | None) -> None:
        import asyncio  # It is slow to import, and most programs do without.

        super().__init__(job, timeout)
        self.loop = loop = asyncio.get_running_loop()
        self._done = loop.create_future()

    async def wait(self) -> Any:
        if self.timeout is None:
            await self._done
            return self.outcome()
        timer = self._done.get_loop().call_later(self.timeout, self._end, False)
        try:
            if not await self._done:
                raise self.late_error()
        finally:
            timer.cancel()
        return self.outcome()

    def is_awaited(self) -> bool:
        # Cancelling a task cancels this future on the spot, before the loop turns again.
        return not self._done.done()

    def resume(self) -> None:
        self._end(True)

    def _end(self, is_in_time: bool) -> None:
        if not self._done.done():
            self._done.set_result(is_in_time)


def wake(calls: Iterable[Call]) -> None:
    """Let the callers go on. A loop is woken once for all its tasks, as that is a system call."""
    by_loop = defaultdict(list)
    for call in calls:
        by_loop[call.loop].append(call)
    for loop, group in by_loop.items():
        if loop is None:
            _resume(group)
        else:
            with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
                loop.call_soon_threadsafe(_resume, group)


def _resume(calls: list[Call]) -> None:
    for call in calls:
        call.resume()


def _new_pool() -> "Executor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(thread_name_prefix="tfc-call")


async def run_off_loop(runner: Runner, inputs: Mapping[str, object]) -> Results:
    """Do `runner.run`, with a timeout that counts from now, both for the caller and for the run."""
    with Stop() as stop:
        run = functools.partial(_run_in_time_left, runner, inputs, time.monotonic(), stop)
        return await off_loop(run, runner.timeout, runner.core)


def _run_in_time_left(
    runner: Runner, inputs: Mapping[str, object], called: float, stop: Stop
) -> Results:
    if runner.timeout is not None and (waited := time.monotonic() - called) > _BRIEF_WAIT_SECONDS:
        runner = runner.with_timeout(max(runner.timeout - waited, _BRIEF_WAIT_SECONDS))
    return runner.stopped_by([stop]).run(inputs)


async def off_loop(run: Callable[[], _Result], timeout: float | None, owner: object) -> _Result:
    """Return what `run` does. It never starts if the task is cancelled or times out first.

    Each `owner` has threads of its own for as long as it lives, so that the calls of a slow model
    take none from another model, nor from the loop's own executor.
    """
    call = TaskCall(run, timeout)
    turn = (_pools.get(owner) or _pools.setdefault(owner, _new_pool())).submit(_run, call)
    try:
        result: _Result = await call.wait()
    except BaseException:
        turn.cancel()
        call.job = None  # The executor keeps even a cancelled call until its turn comes.
        raise
    return result


def _run(call: Call) -> None:
    run = call.job
    if not call.is_awaited() or time.monotonic() >= call.deadline:
        return
    try:
        call.result = run()
    except BaseException as error:
        call.error = error
    wake([call])
