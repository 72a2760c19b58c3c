"""Signature.with_batching."""

import asyncio
import gc
import math
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from unittest.mock import patch

import pytest

import tfc
from tests.serving.server import PATIENCE, eventually
from tests.support import np, run_python
from tfc._model.signature import runner_of

FOREVER = 2**62


@pytest.fixture
def model(models):
    with tfc.load(models("row_counter")) as model:
        yield model


@pytest.fixture
def shared(model):
    return model.default_signature.with_batching(max_batch_size=8)


def probe(*rows, steps=0):
    return {"x": list(rows), "steps": [steps] * len(rows)}


def batcher_of(shared):
    return runner_of(shared).joiner.batcher


def under_way(shared):
    return len(batcher_of(shared)._running) + batcher_of(shared)._waiting.calls


class Turnstile:
    """Stands before a batcher's runs, and notes the number of calls in each."""

    def __init__(self, run):
        self._run, self._turns, self.batches = run, threading.Semaphore(0), []
        self.timeouts = []

    def __call__(self, jobs, timeout):
        self.batches.append(len(jobs))
        self.timeouts.append(timeout)
        assert self._turns.acquire(timeout=PATIENCE)
        return self._run(jobs, timeout)

    def admit(self, runs):
        self._turns.release(runs)

    async def reached(self, runs):
        await asyncio.to_thread(eventually, lambda: len(self.batches) == runs)


@asynccontextmanager
async def occupied(shared, inputs=None):
    """Hold up a run until the block ends, so that the calls within it all wait together."""
    batcher = batcher_of(shared)
    with patch.object(batcher, "_run", turnstile := Turnstile(batcher._run)):
        first = asyncio.create_task(shared.call_async(inputs or probe([0])))
        try:
            await turnstile.reached(1)
            yield turnstile
            await asyncio.sleep(0)  # The tasks that were just made join the queue.
        finally:
            turnstile.admit(10_000)
        await first
        await asyncio.to_thread(eventually, lambda: not under_way(shared))


def at_once(shared, calls):
    """Return each call's result or error, and the number of calls in each run."""

    async def main():
        async with occupied(shared, calls[0]) as turnstile:
            results = asyncio.gather(*map(shared.call_async, calls), return_exceptions=True)
        return await results, turnstile.batches[1:]

    return asyncio.run(main())


def together(shared, calls):
    return at_once(shared, calls)[0]


def test_calls_join_up_to_the_batch_size_and_each_gets_its_own_rows(shared):
    calls = [probe(*[[10 * i + row] for row in range(n)]) for i, n in enumerate([1, 3, 4, 2, 9, 1])]
    results, batches = at_once(shared, calls)
    assert batches == [3, 1, 1, 1]
    for call, result in zip(calls, results, strict=True):
        assert result["y"].tolist() == (2 * np.array(call["x"])).tolist()


def test_one_callers_results_outlive_anothers_and_miss_its_writes(shared):
    (first, second), batches = at_once(shared, [probe([1]), probe([2])])
    first["y"].numpy()[...] = 0
    first["y"].close()
    assert (second["y"].tolist(), batches) == ([[4]], [2])


def test_shapes_are_neither_mixed_nor_padded(shared):
    empty = {"x": np.zeros((0, 1)), "steps": []}
    uneven = {"x": [[7], [8]], "steps": [0]}
    results, batches = at_once(
        shared, [probe([1]), probe([2, 3]), empty, uneven, probe([4]), probe([5, 6])]
    )
    assert [result["y"].tolist() for result in results] == [
        *([[2]], [[4, 6]], [], [[14], [16]], [[8]], [[10, 12]])
    ]
    assert batches == [2, 2, 1, 1]


def test_a_bad_input_fails_its_caller_alone_and_shows_nothing_of_the_others(model, shared):
    bad = [probe([-1]), probe(["a"]), {"x": [[1]]}, {"z": 1}, {"x": [1], "steps": [0]}]
    good = [probe([7770 + index]) for index in range(5)]
    results = together(shared, [call for pair in zip(good, bad, strict=True) for call in pair])
    assert [result["y"].item() for result in results[::2]] == [15540, 15542, 15544, 15546, 15548]
    for call, error in zip(bad, results[1::2], strict=True):
        with pytest.raises(type(error)) as alone:
            model(call)
        assert str(error) == str(alone.value)
        assert "777" not in f"{error} {error.__context__}"


def test_threads_and_tasks_on_several_loops_share_runs(shared):
    def check(number, result):
        assert result["y"].tolist() == [[2 * number]]

    def thread(first):
        for n in range(first, first + 100):
            check(n, shared(probe([n], steps=50)))

    async def task(first):
        for n in range(first, first + 100):
            check(n, await shared.call_async(probe([n], steps=50)))

    async def main(threads):
        async with occupied(shared) as turnstile:
            callers = [threads.submit(thread, first) for first in range(0, 400, 100)]
            callers += [threads.submit(asyncio.run, task(first)) for first in range(400, 800, 100)]
            eventually(lambda: under_way(shared) == 1 + 8)
        return callers, turnstile.batches[1]

    with ThreadPoolExecutor(8) as threads:
        callers, joined = asyncio.run(main(threads))
        assert ([caller.exception() for caller in callers], joined) == ([None] * 8, 8)


@pytest.mark.timeout(120)
def test_a_lone_caller_does_not_wait_even_after_a_crowd(model):
    shared = model.default_signature.with_batching(max_delay=3600)
    for _ in range(2):
        assert shared(probe([1]))["y"].item() == 2
        assert asyncio.run(shared.call_async(probe([1])))["y"].item() == 2
        assert at_once(shared, [probe([1])] * 5)[1] == [5]


def test_a_full_queue_refuses_and_a_cancelled_call_gives_up_its_place(model):
    shared = model.default_signature.with_batching(max_queue=2)

    async def main():
        async with occupied(shared):
            cancelled, kept = (asyncio.create_task(shared.call_async(probe([n]))) for n in (1, 2))
            await asyncio.sleep(0)
            with pytest.raises(tfc.errors.ResourceExhaustedError, match="2 calls are waiting"):
                shared(probe([3]))
            cancelled.cancel()
            await asyncio.sleep(0)
            later = asyncio.create_task(shared.call_async(probe([4])))
        return await later, await kept

    assert [result["y"].item() for result in asyncio.run(main())] == [8, 4]


def test_a_timeout_includes_the_wait_and_fails_no_other_call(shared):
    async def main():
        async with occupied(shared):
            hasty = shared.with_options(timeout=0.01)
            patient = asyncio.create_task(shared.call_async(probe([1])))
            with pytest.raises(tfc.errors.DeadlineExceededError):
                await hasty.call_async(probe([2]))
            with pytest.raises(tfc.errors.DeadlineExceededError):
                hasty(probe([3]))
        return await patient

    assert asyncio.run(main())["y"].item() == 2


@pytest.mark.parametrize("place", ["in the batch", "ahead of it"])
def test_an_endless_call_spares_others_with_the_same_timeout(shared, place):
    timed = shared.with_options(timeout=3)
    calls = [probe([1], steps=FOREVER), *(probe([x]) for x in range(4))]

    async def ahead():
        endless = asyncio.create_task(timed.call_async(calls[0]))
        while not batcher_of(shared)._running:
            await asyncio.sleep(0)
        others = map(timed.call_async, calls[1:])
        return await asyncio.gather(endless, *others, return_exceptions=True)

    async def within():
        async with occupied(shared):
            results = asyncio.gather(*map(timed.call_async, calls), return_exceptions=True)
        return await results

    error, *results = asyncio.run(within() if place == "in the batch" else ahead())
    assert isinstance(error, tfc.errors.DeadlineExceededError)
    assert [result["y"].item() for result in results] == [0, 2, 4, 6]


def test_a_slow_batch_is_given_all_its_time(shared):
    timed = shared.with_options(timeout=PATIENCE)

    async def main():
        async with occupied(shared) as turnstile:
            results = asyncio.gather(*(timed.call_async(probe([x])) for x in range(3)))
        return await results, turnstile

    results, turnstile = asyncio.run(main())
    assert [result["y"].item() for result in results] == [0, 2, 4]
    assert turnstile.batches[1:] == [3]
    assert turnstile.timeouts[1] > PATIENCE / 2


def test_an_endless_call_that_times_out_does_not_take_its_batch_along(shared):
    async def main():
        async with occupied(shared):
            endless = shared.with_options(timeout=0.6).call_async(probe([1], steps=FOREVER))
            both = asyncio.gather(endless, shared.call_async(probe([2])), return_exceptions=True)
        return await both

    error, result = asyncio.run(main())
    assert isinstance(error, tfc.errors.DeadlineExceededError)
    assert result["y"].item() == 4


def test_cancelling_a_call_in_a_running_batch_harms_no_other(shared):
    async def main():
        async with occupied(shared) as turnstile:
            cancelled, other = (asyncio.create_task(shared.call_async(probe([n]))) for n in (1, 2))
            await asyncio.sleep(0)
            turnstile.admit(1)
            await turnstile.reached(2)
            cancelled.cancel()
        return (await other)["y"].tolist(), turnstile.batches[1:]

    assert asyncio.run(main()) == ([[4]], [2])


def as_lists(value):
    return value.to_dense().tolist() if isinstance(value, tfc.SparseTensor) else value.tolist()


SPARSE = [tfc.SparseTensor([[0, n]], [n + 1.0], [n + 1, 3]) for n in range(3)]
RAGGED = [[[1, 2], []], [[3]], [[]], tfc.RaggedTensor([4.0, 5.0], np.array([0, 1, 2], "int32"))]


@pytest.mark.parametrize(
    ("name", "calls", "runs"),
    [
        ("strings", [{"text": ["a", "b" * 50]}, {"text": [b"\0"]}], 1),
        ("passthrough", [{"key": ["a"], "x": [1]}, {"x": [2], "key": ["b"]}], 1),
        ("defaults", [{"x": [n], "scale": n % 2} for n in range(1, 5)] + [{"x": [5]}], 3),
        ("sparse_tf1", [{"x": x} for x in (*SPARSE, [[1, 2]])], 2),
        ("sparse_tf2", [{"x": x} for x in SPARSE], 1),
        ("ragged_tf1", [{"x": x} for x in RAGGED], 1),
        ("ragged_tf2", [{"x": x} for x in RAGGED], 1),
        ("ragged_tf2", [{"x": [1, 2, 3], "x_1": [0, 1, 3]}] * 2, 2),
        ("nested_ragged_tf2", [{"x": [[[1], []], []]}, {"x": [[[2, 3]]]}], 1),
        ("ragged_pairs", [{"x": [[[0.1, 0.2]], []]}, {"x": [[[0.3, 0.4]]]}], 1),
    ],
)
def test_every_kind_of_value_gives_what_it_does_alone(models, name, calls, runs):
    signature = tfc.load(models(name)).default_signature
    results, batches = at_once(signature.with_batching(), calls)
    assert len(batches) == runs
    for call, result in zip(calls, results, strict=True):
        alone = signature(call)
        assert list(map(type, result.values())) == list(map(type, alone.values()))
        assert list(map(as_lists, result.values())) == list(map(as_lists, alone.values()))


@pytest.mark.parametrize(
    ("name", "signature", "reason"),
    [
        ("ref_counter", "add", "may change state"),
        ("slow", "serving_default", r"no input has a batch axis.*'steps' is int64 \(\)"),
        ("not_by_row", "fixed", "no input has a batch axis"),
        ("not_by_row", "total", r"output 'y' is float32 \(\), with no batch axis"),
        ("not_by_row", "uneven", r"output 'pair' is float32 \(2,\)"),
        ("indexed_slices", "serving_default", "output 'slices' is composite"),
    ],
)
def test_a_signature_that_cannot_be_batched_says_why(models, name, signature, reason):
    with pytest.raises(ValueError, match=reason):
        tfc.load(models(name)).signatures[signature].with_batching()


@pytest.mark.parametrize(
    ("limit", "value", "kind"),
    [
        ("max_batch_size", 0, ValueError),
        ("max_queue", -1, ValueError),
        ("max_delay", math.nan, ValueError),
        ("max_delay", "1", TypeError),
    ],
)
def test_a_bad_limit_is_named(model, limit, value, kind):
    with pytest.raises(kind, match=limit):
        model.default_signature.with_batching(**{limit: value})


def test_it_is_a_signature_like_any_other(shared):
    assert shared.trace(probe([1])).result["y"].item() == 2
    assert [result["y"].item() for result in shared.batches(probe([1], [2]), 1)] == [2, 4]
    for derived in (shared, shared.select("y"), pickle.loads(pickle.dumps(shared))):
        assert isinstance(derived, tfc.Signature)
        assert at_once(derived, [probe([1])] * 9)[1] == [8, 1]
    assert at_once(shared.with_batching(max_batch_size=2), [probe([1])] * 3)[1] == [2, 1]


def test_closing_the_model_leaves_no_caller_waiting(model, shared):
    with ThreadPoolExecutor(6) as threads:
        endless = probe([1], steps=FOREVER)
        calls = [threads.submit(shared, endless) for _ in range(3)]
        calls += [threads.submit(asyncio.run, shared.call_async(endless)) for _ in range(3)]
        eventually(lambda: under_way(shared) == 6)
        model.close()
    assert {type(call.exception()) for call in calls} <= {ValueError, tfc.errors.CancelledError}


def test_a_dropped_signature_leaves_no_thread_or_queue(model):
    shared, earlier = model.default_signature.with_batching(), set(threading.enumerate())
    together(shared, [probe([1]), probe([-1])])
    batcher = weakref.ref(batcher_of(shared))
    del shared
    eventually(lambda: set(threading.enumerate()) <= earlier)
    gc.collect()
    assert batcher() is None


def test_exit_answers_the_threads_that_it_waits_for_and_waits_for_no_other(models):
    code = """
        import asyncio, os, sys, threading, tfc
        signature = tfc.load(sys.argv[1]).default_signature
        shared, stuck = signature.with_batching(), signature.with_batching()

        def work():
            threading.main_thread().join()
            for _ in range(20):
                shared(x=[[1]], steps=[100])
            os.write(1, b".")

        async def abandon():
            asyncio.create_task(stuck.call_async(x=[[1]], steps=[2**62]))
            while not stuck._runner.joiner.batcher._running:
                await asyncio.sleep(0.01)

        asyncio.run(abandon())
        for _ in range(4):
            threading.Thread(target=work).start()
    """
    assert run_python(code, models("row_counter")) == "...."


def test_a_forked_child_is_refused_at_once(models):
    code = """
        import asyncio, os, signal, sys, threading, time, tfc
        signature = tfc.load(sys.argv[1]).default_signature
        shared, inputs = signature.with_batching(), {"x": [[1]], "steps": [0]}
        asyncio.run(signature.call_async(inputs))
        for _ in range(2):
            threading.Thread(target=shared, args=[inputs | {"steps": [2**62]}], daemon=True).start()
        while not shared._runner.joiner.batcher._waiting.calls:
            time.sleep(0.01)
        if not os.fork():
            signal.alarm(60)
            for call in (shared, shared.call_async, signature.call_async):
                try:
                    asyncio.run(call(inputs))
                except tfc.errors.FailedPreconditionError:
                    os.write(1, b".")
            os._exit(0)
        os.wait()
    """
    assert run_python(code, models("row_counter")) == "..."
