"""The results of ops with several outputs."""

import pickle

import pytest

import tfc
from tests.runtime.ops.helpers import evaluate
from tests.support import run_python


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_eager_results_come_back_as_the_same_named_tuple(protocol):
    result = pickle.loads(pickle.dumps(tfc.ops.TopKV2([1.0, 3.0], k=1), protocol))
    assert type(result) is tfc.ops.TopKV2.Outputs
    assert (result.values.tolist(), result.indices.tolist()) == ([3], [1])
    assert repr(result).startswith("TopKV2(values=")


def test_results_in_a_graph_and_those_of_a_session_pickle():
    outputs = pickle.loads(pickle.dumps(tfc.Graph().ops.Unique([5, 5, 7])))
    with tfc.Session(outputs.y.graph) as session:
        arrays = pickle.loads(pickle.dumps(session.run(outputs)))
    assert arrays.y.tolist() == evaluate(outputs.y).tolist() == [5, 7]


def test_a_new_process_opens_them():
    stored = pickle.dumps(tfc.ops.on("CPU:0").Unique([5, 5, 7]))
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).idx.tolist())"
    assert run_python(code, stdin=stored) == b"[0, 0, 1]\n"
