"""Tracing a run."""

import json

import numpy as np
import pytest

import tfc


@pytest.fixture
def trace(models):
    with tfc.Session(tfc.Graph.load(models("frozen"))) as session:
        return session.trace({"y": "y"}, {"x": np.ones((1000, 4))})


def test_a_trace_has_the_result_and_each_op_in_order(trace):
    assert trace.result["y"].shape == (1000, 3)
    (softmax,) = (op for op in trace.ops if op.name == "y")
    assert softmax.type in ("Softmax", "_MklSoftmax")  # The second is oneDNN's.
    assert softmax.device.endswith("CPU:0")
    assert 0 < softmax.seconds < 60
    starts = [op.start for op in trace.ops]
    assert starts == sorted(starts)
    assert starts[0] == 0 < softmax.start
    assert [op.seconds for op in trace.slowest(2)] == sorted(op.seconds for op in trace.ops)[:-3:-1]


def test_a_chrome_trace_has_an_event_for_each_op(trace, tmp_path):
    trace.write_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    timed = [(event["name"], event["ts"], event["dur"]) for event in events if event["ph"] == "X"]
    assert timed == [(op.name, op.start * 1e6, op.seconds * 1e6) for op in trace.ops]


def test_each_pass_of_a_loop_is_timed(blocking):
    ops = blocking.trace("count", {"steps": 5}).ops
    assert [op.type for op in ops].count("Less") == 6


def test_a_run_that_computes_nothing_has_an_empty_trace(session):
    trace = session.trace("x", {"x": [1]})
    assert (trace.result.tolist(), trace.ops, trace.slowest()) == ([1], [], [])
