"""Each pass makes the change that it is for, and leaves alone what only looks like its pattern."""

from functools import partial

import numpy as np
import pytest

import tfc
from tests.optimize.bodies import (
    FOLDING,
    assert_close,
    batch_sizes,
    body_of,
    body_of_signature,
    compile_regions,
    ops_in,
    random,
    run,
    use_onednn,
)
from tfc._optimize.backends.xla import join_products
from tfc._optimize.ir import rewritten
from tfc._optimize.ir.writing import write_graph
from tfc._optimize.passes.simplify import fix_shapes, freeze

IMAGES = random(2, 8, 8, 3)


def after(passes, build, *values):
    """Return the rewritten body of ``build(ops, *inputs)``, once its results are checked."""
    graph = tfc.Graph()
    inputs = [graph.ops.Placeholder(value.dtype, [None, *value.shape[1:]]) for value in values]
    outputs = build(graph.ops, *inputs)
    outputs = outputs if isinstance(outputs, list) else [outputs]
    with tfc.Session(graph) as session:
        body = rewritten(body_of(session, inputs, outputs), freeze, *passes)
        expected = session.run(outputs, dict(zip(inputs, values, strict=True)))
    assert_close(run(body, *values), expected)
    return body


def conv(ops, x, padding="SAME"):
    return ops.Conv2D(x, random(3, 3, 3, 3), [1] * 4, padding)


def fixing(*values):
    return partial(fix_shapes, shapes=dict(enumerate(value.shape for value in values)))


def compiling(*values):
    return fixing(*values), compile_regions


def outside_clusters(body):
    return {node.op for node in body.nodes.values()} - {"Const", "Placeholder", "NoOp"}


def test_variables_freeze_through_loops_calls_and_branches(models):
    with tfc.load(models("nested_flow")) as model:
        body = rewritten(body_of_signature(model.default_signature), freeze)
        for turns in (0, 1, 4):
            expected = model(turns=turns, x=random(2, 4))["y"]
            assert_close(run(body, np.int32(turns), random(2, 4)), [expected])
    assert not [op for op in ops_in(body) if "Var" in op or "Resource" in op or "Call" in op]


def test_a_variable_that_meets_an_unknown_reader_stays_a_variable():
    graph = tfc.Graph()
    kept, frozen = (graph.ops.VarHandleOp(tfc.float32, [], shared_name=name) for name in "ab")
    flag = graph.ops.Cast(graph.ops.VarIsInitializedOp(kept), tfc.float32)
    y = flag + graph.ops.ReadVariableOp(frozen, tfc.float32)
    with tfc.Session(graph) as session:
        session.run([graph.ops.AssignVariableOp(v, np.float32(2)) for v in (kept, frozen)])
        body = rewritten(body_of(session, [], [y]), freeze)
    assert ops_in(body)["VarHandleOp"] == 1
    assert run(body) == [3]


def test_constants_fold_unless_they_would_grow():
    body = after([], lambda ops, x: x * ops.Sqrt(np.float32([1, 4, 9])), IMAGES)
    assert "Sqrt" not in ops_in(body)
    body = after([], lambda ops, x: x + ops.Fill([999, 1, 1, 8, 3], np.float32(1)), IMAGES)
    assert "Fill" in ops_in(body)


def test_a_tf1_branch_keeps_its_constants_to_itself():
    def build(ops, x):
        no, yes = ops.Switch(x, ops.Sum(x, [0]) > 0)
        one, two = (
            ops.Const(value, tfc.float32, control_inputs=[ops.Identity(side)])
            for value, side in ((1, no), (2, yes))
        )
        return ops.Merge([ops.Neg(one), ops.Neg(two)]).output

    for value in (-1, 1):
        after([], build, np.float32([value]))


def test_scales_and_shifts_fold_into_one_bias():
    body = after(FOLDING, lambda ops, x: 1 - (conv(ops, x) * random(3) + random(3)) / 4, IMAGES)
    assert ops_in(body) == {"Placeholder": 1, "Const": 2, "Conv2D": 1, "BiasAdd": 1}


@pytest.mark.parametrize(
    "scale",
    [random(8, 1), random(1, 1, 1, 1, 3), np.float32(np.inf)],
    ids=["by column", "with a further axis", "infinite"],
)
def test_another_kind_of_scale_stays(scale):
    assert "Mul" in ops_in(after(FOLDING, lambda ops, x: conv(ops, x) * scale, IMAGES))


def test_a_layer_with_two_readers_is_not_computed_twice():
    body = after(FOLDING, lambda ops, x: [(y := conv(ops, x)) * 2, y], IMAGES)
    assert ops_in(body)["Conv2D"] == 1


@pytest.mark.parametrize(("batch", "count"), [([0, 0], 0), ([1, 0], 1)])
def test_only_the_padding_of_an_image_merges(batch, count):
    def build(ops, x):
        return conv(ops, ops.Pad(x, [batch, [1, 2], [0, 3], [0, 0]]), "VALID")

    assert ops_in(after(FOLDING, build, IMAGES))["Pad"] == count


@pytest.mark.parametrize(("pads", "count"), [([0, 1], 0), ([1, 0], 1), ([1, 1], 1)])
def test_a_depthwise_convolution_takes_only_the_padding_that_is_same(pads, count):
    def build(ops, x):
        padded = ops.Pad(x, [[0, 0], pads, pads, [0, 0]])
        return ops.DepthwiseConv2dNative(padded, random(3, 3, 3, 1), [1, 2, 2, 1], "VALID") + 1

    assert ops_in(after(FOLDING, build, IMAGES))["Pad"] == count


def test_a_depthwise_convolution_with_explicit_padding_gets_no_bias():
    def build(ops, x):
        pads = [0, 0, 1, 0, 1, 0, 0, 0]
        return ops.DepthwiseConv2dNative(x, random(3, 3, 3, 1), [1] * 4, "EXPLICIT", pads) + 1

    assert "BiasAdd" not in ops_in(after(FOLDING, build, IMAGES))


def test_onednn_takes_a_whole_net_of_convolutions(models):
    with tfc.load(models("convnet")) as model:
        body = rewritten(body_of_signature(model.default_signature), freeze, *FOLDING, use_onednn)
        for batch_size in batch_sizes(0, 1, 5):
            results = model(x := random(batch_size, 16, 16, 3))
            assert_close(run(body, x), [results["features"], results["y"]])
    left = {"Pad", "Conv2D", "DepthwiseConv2dNative", "Mul", "Relu", "Relu6", "Sigmoid"}
    assert not ops_in(body).keys() & left


def test_onednn_leaves_a_sum_that_may_broadcast():
    def build(ops, x, other):
        return ops.BiasAdd(conv(ops, x), random(3)) + other

    body = after([use_onednn], build, IMAGES, IMAGES[:1])
    assert body.nodes[body.results[0].node].op == "AddV2"


def test_large_constants_leave_the_graph():
    body = after([], lambda ops, x: ops.MatMul(x, random(200, 200)), random(1, 200))
    assert len(write_graph(body).graph.to_graph_def()) < 1000


def test_the_two_products_of_a_recurrent_cell_become_one(models):
    with tfc.load(models("recurrent")) as model:
        before = rewritten(body_of_signature(model.default_signature), freeze)
        body = rewritten(before, join_products)
        for x in (random(2, 5, 4), random(1, 1, 4)):
            assert_close(run(body, x), [model(x)["y"]])
    assert ops_in(body)["MatMul"] == ops_in(before)["MatMul"] - 1


@pytest.mark.parametrize("obstacle", [None, "changing weights", "transposed", "read twice"])
def test_products_are_joined_only_where_the_weights_can_be_stacked_once(obstacle):
    inner = tfc.Graph()
    count = inner.ops.Placeholder(tfc.int32, [])
    state = [count, *(inner.ops.Placeholder(tfc.float32) for _ in range(3))]
    _, h, w, u = state
    first = inner.ops.MatMul(h, w, transpose_b=obstacle == "transposed")
    total = first + inner.ops.MatMul(inner.ops.Tanh(h), u)
    total = total * first if obstacle == "read twice" else total
    results = [count + 1, total, w * 0.5 if obstacle == "changing weights" else w, u]
    functions = inner.to_function("few", state, count < 3), inner.to_function("go", state, results)

    def build(ops, x):
        return ops.While([np.int32(0), x, random(3, 3), random(3, 3, seed=1)], *functions)[1]

    assert ops_in(after([join_products], build, random(2, 3)))["MatMul"] == 1 + bool(obstacle)


@pytest.mark.library("2.15")
@pytest.mark.parametrize(("rows", "columns"), [(1, 3), (2, 1), (1, 1)])
def test_products_that_their_sum_broadcasts_are_joined_and_compiled(rows, columns):
    inner = tfc.Graph()
    count = inner.ops.Placeholder(tfc.int32, [])
    state = [count, *(inner.ops.Placeholder(tfc.float32) for _ in range(4))]
    _, h, w, c, u = state
    results = [count + 1, inner.ops.MatMul(h, w) + inner.ops.MatMul(c, u), w, c, u]
    functions = inner.to_function("few", state, count < 3), inner.to_function("go", state, results)

    def build(ops, x):
        weights = random(3, 3), random(rows, 4), random(4, columns)
        return ops.While([np.int32(0), x, *weights], *functions)[1]

    body = after([join_products, *compiling(x := random(2, 3))], build, x)
    assert ops_in(body)["MatMul"] == 1
    assert outside_clusters(body) == {"StatefulPartitionedCall"}


@pytest.mark.library("2.15")
def test_onednn_measures_no_tensor_whose_shape_is_fixed_and_not_empty():
    def build(ops, x):
        return ops.BiasAdd(conv(ops, x), random(3))

    for images, measures in ((IMAGES, 0), (IMAGES[:0], 1)):
        assert ops_in(after([fixing(images), use_onednn], build, images))["Shape"] == measures


def test_a_small_region_beside_onednn_is_not_compiled():
    def build(ops, x):
        return ops.Tanh(ops.BiasAdd(conv(ops, x), random(3)))

    body = after([fixing(IMAGES), use_onednn, compile_regions], build, IMAGES)
    assert "Tanh" in outside_clusters(body)


@pytest.mark.library("2.15")
def test_a_recurrent_net_compiles_whole(models):
    with tfc.load(models("recurrent")) as model:
        x, body = random(2, 5, 4), body_of_signature(model.default_signature)
        body = rewritten(body, freeze, *compiling(x))
        assert_close(run(body, x), [model(x)["y"]])
    assert outside_clusters(body) == {"StatefulPartitionedCall"}


@pytest.mark.library("2.15")
def test_what_reads_integer_values_stays_outside_and_keeps_its_errors():
    def build(ops, x, ids):
        return ops.Tanh(ops.GatherV2(ops.Exp(x), ids, 0) * 2)

    x, ids = random(3, 2), np.int32([2, 0])
    body = after(compiling(x, ids), build, x, ids)
    assert outside_clusters(body) == {"StatefulPartitionedCall", "GatherV2"}
    with pytest.raises(tfc.errors.InvalidArgumentError, match="is not in"):
        run(body, x, np.int32([7, 0]))


def test_nothing_compiles_after_a_shape_that_depends_on_values():
    body = after(compiling(x := random(4)), lambda ops, x: ops.Tanh(ops.Unique(x).y), x)
    assert outside_clusters(body) == {"Unique", "Tanh"}
