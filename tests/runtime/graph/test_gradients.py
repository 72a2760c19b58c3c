"""Gradients, against ``tf.gradients``."""

import pickle
import random

import numpy as np
import pytest

import tfc
from tests.runtime.ops.helpers import assert_same, evaluate
from tests.support import tf

X = np.array([[0.5, -1], [2, 0.25]], np.float32)


def official_gradients(problems, value):
    def solve(graph_def, ys, xs):
        with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graph_def), name="")
            ys, xs = ([graph.get_tensor_by_name(name) for name in names] for names in (ys, xs))
            return session.run(tf.gradients(ys, xs, unconnected_gradients="zero"), {"x:0": value})

    return [solve(*problem) for problem in problems]


@pytest.fixture
def x():
    return tfc.Graph().ops.Placeholder("float32", [2, 2], name="x")


def random_problem(seed):
    """Return a graph with shared nodes, and ys and xs that repeat and overlap."""
    pick, graph = random.Random(seed), tfc.Graph()
    add = graph.ops
    steps = [
        lambda a, b: [a * b],
        lambda a, b: [a - b / 3],
        lambda a, b: [add.Tanh(a @ b)],
        lambda a, b: [add.Sin(a, control_inputs=[b])],
        lambda a, b: [add.StopGradient(a) + b],
        lambda a, b: [a[::-1] + add.Mean(b, 0)],
        lambda a, b: add.Unpack(add.Pack([a, b]), 2),
    ]
    pool = [add.Placeholder("float32", [2, 2], name="x")]
    for _ in range(7):
        pool += pick.choice(steps)(*pick.choices(pool, k=2))
    return graph, pick.choices(pool, k=3), pick.choices(pool, k=4)


def test_random_graphs_have_the_official_gradients(oracle):
    problems = [random_problem(seed) for seed in range(30)]
    described = [
        (graph.to_graph_def(), [y.name for y in ys], [x.name for x in xs])
        for graph, ys, xs in problems
    ]
    official = oracle(official_gradients, described, X)
    for (graph, ys, xs), expected in zip(problems, official, strict=True):
        zeros = graph.ops.ZerosLike(X)
        found = [zeros if slope is None else slope for slope in graph.gradients(ys, xs)]
        np.testing.assert_allclose(evaluate(found, {"x": X}), expected, rtol=1e-4, atol=1e-5)


def test_a_y_that_is_an_x_keeps_the_other_terms(x):
    assert_same(evaluate(x.graph.gradients([x * x, x], [x, x]), {x: X}), [2 * X + 1] * 2)


def test_seeds_weigh_the_ys(x):
    seed = x.graph.ops.Placeholder("float32")
    slopes = x.graph.gradients(x * x, "x", grad_ys=seed)
    assert_same(evaluate(slopes, {x: X, seed: X.T}), [2 * X * X.T])


def test_no_path_gives_none(x):
    add = x.graph.ops
    other = add.Placeholder("float32")
    assert x.graph.gradients(add.StopGradient(x), x) == [None]
    assert x.graph.gradients(add.Neg(1.0, control_inputs=[x]), x) == [None]
    assert [slope is None for slope in x.graph.gradients(-x, [other, x])] == [True, False]


def test_a_copy_of_a_graph_takes_more_gradients(x):
    (slope,) = pickle.loads(pickle.dumps(x.graph.gradients(x * x * x, x)))
    assert_same(evaluate(slope.graph.gradients(slope, "x"), {"x": X}), [6 * X])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (lambda o, x: ([], [x]), ValueError, "at least one"),
        (lambda o, x: ([x], []), ValueError, "at least one"),
        (lambda o, x: ([1.0], [x]), TypeError, "expected an Output"),
        (lambda o, x: (o.AsString(x), x), TypeError, "is string, which has no gradient"),
        (lambda o, x: (-x, tfc.Graph().ops.Neg(1.0)), ValueError, "another graph"),
        (lambda o, x: (-x, x, [x, x]), ValueError, "1 ys, but 2 grad_ys"),
        (lambda o, x: (-x, x, o.Cast(x, "int32")), TypeError, "its grad_y is int32"),
        (lambda o, x: (-x, x, x[0]), ValueError, r"its grad_y has \(2,\)"),
        (lambda o, x: (-o.TopKV2(x, 1)[0], x), tfc.errors.NotFoundError, "op: TopKV2"),
    ],
)
def test_a_failure_leaves_the_graph_usable(x, arguments, error, message):
    with pytest.raises(error, match=message):
        x.graph.gradients(*arguments(x.graph.ops, x))
    slopes = pickle.loads(pickle.dumps(x.graph.gradients(x * x, x)))
    assert_same(evaluate(slopes, {"x": X}), [2 * X])
