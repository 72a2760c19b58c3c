"""Running a blocking call for a task, on a thread that is not the loop's."""

import functools
import os
import time
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TypeVar

from tfc._model.batching.calls import Call, TaskCall, wake
from tfc._runtime.signature import Results, Route

if TYPE_CHECKING:
    from concurrent.futures import Executor

_Result = TypeVar("_Result")

_BRIEF_WAIT_SECONDS = 0.01  # Not worth the time that it takes to shorten a timeout.

_pools: "weakref.WeakKeyDictionary[object, Executor]" = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_pools.clear)


def _new_pool() -> "Executor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(thread_name_prefix="tfc-call")


async def run_off_loop(route: Route, inputs: Mapping[str, object]) -> Results:
    """Do `route.run`, with a timeout that counts from now, both for the caller and for the run."""
    run = functools.partial(_run_in_time_left, route, inputs, time.monotonic())
    return await off_loop(run, route.timeout, route.core)


def _run_in_time_left(route: Route, inputs: Mapping[str, object], called: float) -> Results:
    if route.timeout is not None and (waited := time.monotonic() - called) > _BRIEF_WAIT_SECONDS:
        route = route.with_timeout(max(route.timeout - waited, _BRIEF_WAIT_SECONDS))
    return route.run(inputs)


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
