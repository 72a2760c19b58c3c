"""Each way to run a job, from arrays to arrays, with the same number of threads within an op."""

import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import onnxruntime
import tensorflow as tf
import tensorflow_text  # noqa: F401 - It gives the tokeniser's ops to both sides.

import tfc
from benchmarks.optimized.jobs import Inputs, Job
from benchmarks.optimized.searching import ROUGH_TOLERANCE, signature_of

OPTIMIZED, PLAIN, OFFICIAL, ONNX = "optimised", "tfc", "tensorflow", "onnxruntime"
TIMED, SERVED, SERVED_PLAIN = "with a timeout", "served", "served plain"
Call = Callable[[], list[Any]]
_Way = Callable[[Inputs], Call]

_TIMEOUT_SECONDS = 1
_TURN_SECONDS, _LEAST_SECONDS, _LEAST_ROUNDS = 0.1, 5, 3
_PAUSE_SECONDS, _MOST_PAUSES, _IDLE_SHARE = 0.01, 1000, 0.1


def _of_signature(signature: Any, outputs: list[str], inputs: Inputs) -> Call:
    def call() -> list[Any]:
        results = signature(**inputs)
        return [results[name].numpy() for name in outputs]

    return call


def _official(job: Job, names: list[str]) -> _Way:
    if job.path.is_dir():
        model = tf.saved_model.load(str(job.path))  # Its signature does not keep it alive.
        return lambda inputs: _of_signature(
            model.signatures["serving_default"],
            job.outputs,
            {key: tf.constant(v) if isinstance(v, list) else v for key, v in inputs.items()},
        )
    graph_def = tf.compat.v1.GraphDef.FromString(job.path.read_bytes())
    whole = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph_def, name=""), [])
    pruned = whole.prune(names, job.outputs)
    return lambda inputs: lambda: [r.numpy() for r in pruned(*map(tf.constant, inputs.values()))]


def _onnx(job: Job, threads: int) -> _Way:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(job.onnx_file, options)
    names = [output.name for output in session.get_outputs()]
    run = partial(session.run, job.outputs if len(names) > 1 else names)
    if prepare := job.for_onnx:
        return lambda inputs: lambda: run(prepare(inputs))
    return lambda inputs: partial(run, inputs)


def ways_to_run(job: Job, model: tfc.Model, fast: tfc.Signature, threads: int) -> dict[str, _Way]:
    sample = next(iter(job.calls.values()))
    signatures = {
        OPTIMIZED: fast,
        TIMED: fast.with_options(timeout=_TIMEOUT_SECONDS),
        PLAIN: signature_of(model, sample, job.outputs),
    }
    ways: dict[str, _Way] = {
        name: partial(_of_signature, each, job.outputs) for name, each in signatures.items()
    }
    ways[OFFICIAL] = _official(job, [*sample])
    if job.onnx_file:
        ways[ONNX] = _onnx(job, threads)
    return ways


def check_agreement(job: Job, calls: dict[str, Call]) -> None:
    """This also warms each of them up."""
    results = {name: call() for name, call in calls.items()}
    # Pillow rounds the pixels that it resizes.
    shares = {ONNX: 0.02} if job.name == "resnet50_jpeg" else {}
    if job.precision != "float32":
        shares[OPTIMIZED] = ROUGH_TOLERANCE
    for name, arrays in results.items():
        for array, expected in zip(arrays, results[OFFICIAL], strict=True):
            margin = shares.get(name, 5e-3) * np.abs(expected).max()
            np.testing.assert_allclose(array, expected, atol=margin, err_msg=name)


def _wait_until_idle() -> None:
    """Threads spin after a run, onnxruntime's for tens of milliseconds, and slow the next peer."""
    for _ in range(_MOST_PAUSES):
        used = time.process_time()
        time.sleep(_PAUSE_SECONDS)
        if time.process_time() - used < _PAUSE_SECONDS * _IDLE_SHARE:
            return
    raise TimeoutError("a thread stays busy between turns, which would spoil the times")


def _turn(call: Call) -> float:
    _wait_until_idle()
    times, start = [], time.perf_counter()
    while (before := time.perf_counter()) - start < _TURN_SECONDS:
        call()
        times.append(time.perf_counter() - before)
    return median(times)


def timed(calls: dict[str, Call]) -> dict[str, float]:
    """They take turns. Other work on the machine only adds time, so each gets its best turn."""
    rounds, start = [], time.perf_counter()
    while len(rounds) < _LEAST_ROUNDS or time.perf_counter() - start < _LEAST_SECONDS:
        rounds.append({name: _turn(call) for name, call in calls.items()})
    return {name: min(turns[name] for turns in rounds) for name in calls}
