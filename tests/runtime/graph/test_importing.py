"""Frozen graphs, and GraphDefs in both directions."""

import numpy as np
import pytest

import tfc
from tests.runtime.ops.helpers import assert_same, evaluate, function
from tests.support import tf
from tfc.errors import InvalidArgumentError, NotFoundError

X = np.array([[1, 2, 3, 4], [0, -1, 0.5, 2]], np.float32)
NO_OP = 'node {name: "fine" op: "NoOp"}'


def official_run(graph_def, fetches, feeds):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graph_def), name="")
        return session.run(fetches, feeds)


@pytest.fixture(scope="module")
def expected(models, oracle):
    return oracle(official_run, models("frozen").read_bytes(), "y:0", {"x:0": X})


@pytest.mark.parametrize(
    "read",
    [
        lambda models, **options: tfc.Graph.load(models("frozen"), **options),
        lambda models, **options: tfc.Graph.load(str(models("frozen_text")), **options),
        lambda models, **options: tfc.Graph.from_graph_def(
            models("frozen").read_bytes(), **options
        ),
        lambda models, **options: tfc.Graph.from_graph_def(
            models("frozen_text").read_text(), **options
        ),
    ],
    ids=["binary file", "text file", "bytes", "text"],
)
@pytest.mark.parametrize("prefix", ["", "net/"])
def test_a_frozen_graph_gives_the_official_result(models, expected, read, prefix):
    graph = read(models, prefix=prefix.rstrip("/"))
    assert_same(evaluate(graph.output(f"{prefix}y"), {f"{prefix}x": X}), expected)


def test_a_frozen_graph_can_be_inspected(models):
    graph = tfc.Graph.load(models("frozen"))
    assert [node.name for node in graph.operations if node.type == "Placeholder"] == ["x"]
    assert graph.operation("x").attrs == {"dtype": tfc.float32, "shape": (None, 4)}
    assert graph.operation("kernel").attrs["value"].shape == (4, 3)
    assert [source.name for source in graph.operation("logits").inputs] == ["MatMul:0", "bias:0"]
    assert (graph.output("y:0").dtype, graph.output("y:0").shape) == (tfc.float32, (None, 3))


def test_steps_go_in_front_of_a_frozen_graph_and_behind_it(models, expected):
    graph = tfc.Graph()
    text = graph.ops.Placeholder("string", [None, 4])
    numbers = graph.ops.StringToNumber(text)
    graph.import_graph_def(models("frozen"), prefix="net", input_map={"x:0": numbers})
    best = graph.ops.ArgMax(graph.output("net/y"), 1)
    assert_same(evaluate(best, {text: X.astype(str)}), expected.argmax(1))


def test_the_graph_of_a_loaded_model_grows(models):
    with tfc.load(models("affine")) as model:
        doubled = model.graph.output("y") * 2
        assert model.session.run(doubled, {"x": [2]}).tolist() == [6]
        assert model(x=[2])["y"].tolist() == [3]


def test_official_tensorflow_runs_a_graph_that_tfc_built(oracle):
    graph = tfc.Graph()
    add = graph.ops
    x = add.Placeholder("float32", [None, 4], name="x")
    (cube,) = add.PartitionedCall([x], ["float32"], function(lambda _, a: a**3, "float32"))
    (slope,) = graph.gradients(add.Tanh(x[:, 1:]) * 2, x)
    text = add.StringJoin([add.AsString(x), "é" * 30], control_inputs=[cube], device="CPU:0")
    fetches = [cube, slope, text]
    official = oracle(official_run, graph.to_graph_def(), [f.name for f in fetches], {"x:0": X})
    assert_same(evaluate(fetches, {x: X}), official)


@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        (b"junk", {}, InvalidArgumentError, "Invalid GraphDef"),
        ("junk", {}, ValueError, "not a GraphDef"),
        (3, {}, TypeError, "a GraphDef is bytes"),
        (NO_OP + 'node {name: "a" op: "Nope"}', {}, NotFoundError, "(?s)Nope.*load_op_library"),
        (NO_OP + 'node {name: "a" op: "NoOp" input: "^b"}', {}, InvalidArgumentError, "b"),
        (NO_OP + 'node {name: "n" op: "NoOp"}', {}, InvalidArgumentError, "'n'"),
        (NO_OP, {"prefix": "taken"}, InvalidArgumentError, "already has a node 'taken/fine'"),
        (NO_OP, {"prefix": "taken/"}, InvalidArgumentError, "already has a node 'taken/fine'"),
        (NO_OP, {"prefix": "a b"}, ValueError, "not a valid name"),
        (None, {"input_map": {"xx": "n"}}, ValueError, "nothing in the GraphDef reads 'xx:0'"),
        (None, {"input_map": {"x:1": "n"}}, ValueError, "reads 'x:1'; .*'x:0'"),
        (None, {"input_map": {"x": "n"}}, InvalidArgumentError, "int32"),
        (None, {"input_map": {"x": tfc.Graph().ops.Neg(1.0)}}, ValueError, "another graph"),
    ],
)
def test_a_failed_import_adds_nothing(models, data, options, error, message):
    graph = tfc.Graph()
    before = [graph.ops.Const(1, "int32", "n").operation, graph.ops.NoOp("taken/fine")]
    with pytest.raises(error, match=message):
        graph.import_graph_def(data or models("frozen"), **options)
    assert graph.operations == before
    assert evaluate(-graph.output("n")) == -1
