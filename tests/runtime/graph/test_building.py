"""Adding nodes, and looking at them."""

import gc
import operator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfc
from tests.runtime.ops.helpers import evaluate
from tfc.errors import InvalidArgumentError, NotFoundError


@pytest.fixture
def graph():
    graph = tfc.Graph()
    graph.ops.Placeholder("float32", [None, 2], name="x")
    return graph


def names(items):
    return [item.name for item in items]


def test_names_are_unique(graph):
    given = [None, None, "Neg_2", None, "x", "a/b-c.d"]
    added = [graph.ops.Neg(graph.output("x"), name=name).operation for name in given]
    assert names(added) == ["Neg", "Neg_1", "Neg_2", "Neg_3", "x_1", "a/b-c.d"]
    assert graph.operations == [graph.operation("x"), *added]


def test_a_node_shows_how_it_was_made(graph):
    x, first, second = graph.output("x"), graph.ops.NoOp(), graph.ops.NoOp()
    y = graph.ops.Sum(x, [0], True, "y", control_inputs=[first, "NoOp_1", x], device="cpu:0")
    node = y.operation
    assert (node.name, node.type, node.device, node.graph) == ("y", "Sum", "/device:CPU:0", graph)
    assert (names(node.inputs), node.outputs) == (["x:0", "y/axis:0"], [y])
    assert set(node.control_inputs) == {first, second, x.operation}
    assert node.attrs == {"T": tfc.float32, "Tidx": tfc.int32, "keep_dims": True}
    assert (y.name, y.index, y.dtype, y.shape) == ("y:0", 0, tfc.float32, (1, 2))
    assert repr(y) == "<tfc.Output 'y:0' float32 (1, 2)>"
    assert repr(node) == "<tfc.Operation 'y' Sum>"
    assert repr(graph) == "<tfc.Graph of 5 operations>"


def test_shapes_are_inferred(graph):
    x, add = graph.output("x"), graph.ops
    outputs = [x @ np.ones((2, 5)), add.Reshape(x, [3, 1, 2]), x[0, 0], add.Placeholder("bool")]
    assert [output.shape for output in outputs] == [(None, 5), (3, 1, 2), (), None]


def test_a_control_input_runs_first(graph):
    counter = graph.ops.VariableV2([], "int32")
    start, step = graph.ops.Assign(counter, 5), graph.ops.AssignAdd(counter, 1)
    after = graph.ops.Neg(counter, control_inputs=[step])
    with tfc.Session(graph) as session:
        session.run(start)
        assert [session.run(after).item() for _ in range(2)] == [-6, -7]


def test_a_constant_is_a_copy(graph):
    tensor = tfc.Tensor([1, 2])
    constant = graph.ops.Identity(tensor)
    tensor.numpy()[:] = 0
    assert evaluate(constant).tolist() == [1, 2]


def test_a_tensor_left_of_an_output_is_one_constant(graph):
    product = tfc.Tensor([2.0, 3.0]) * graph.output("x")
    assert evaluate(product, {"x": [[1, 2]]}).tolist() == [[2, 6]]


def test_an_op_that_is_rewritten_before_a_run_needs_no_kernel(graph):
    assert evaluate(graph.ops.AccumulateNV2([1.0, 2.0], shape=[])) == 3


def test_an_output_is_a_key_that_keeps_its_graph_alive():
    y = tfc.Graph().ops.Neg(2)
    gc.collect()
    assert {y: "found"}[y.graph.output("Neg")] == "found"
    assert y != tfc.Graph().ops.Neg(2)
    assert evaluate(y) == -2


def stranger():
    return tfc.Graph().ops.Placeholder("float32", name="x")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda o, x: o.MatMul(x, [[1, 2, 3]]), InvalidArgumentError, "Dimensions must be equal"),
        (lambda o, x: o.AddV2(x, np.ones(5000)), InvalidArgumentError, "Dimensions must be equal"),
        (lambda o, x: o.Reshape([1, 2], [3]), InvalidArgumentError, "Cannot reshape"),
        (lambda o, x: o.Assign(x, [[1, 2]]), InvalidArgumentError, "expected ref type"),
        (lambda o, x: o.TopK([1.0], 1), tfc.errors.UnimplementedError, "Use TopKV2"),
        (lambda o, x: o.Mod(tfc.Tensor(1, "bfloat16"), 1), NotFoundError, "kernel for T=bfloat16"),
        (lambda o, x: o.Reshape([1.0], [x, 1]), TypeError, "use graph.ops.Pack"),
        (lambda o, x: o.AddV2(1, stranger()), ValueError, "belongs to another graph"),
        (lambda o, x: o.Neg(1, control_inputs=[stranger()]), ValueError, "another graph"),
        (lambda o, x: o.Neg(1, control_inputs=["y"]), ValueError, "no operation 'y'"),
        (lambda o, x: o.Neg(1, control_inputs="x"), TypeError, "control_inputs: expected a list"),
        (lambda o, x: o.Neg(1, control_inputs=x), TypeError, "control_inputs: expected a list"),
        (lambda o, x: tfc.ops.Neg(x), TypeError, "only graph.ops take it"),
        (lambda o, x: x.graph.import_graph_def("a/b.pb"), ValueError, r"pass Path\('a/b.pb'\)"),
        (lambda o, x: x.graph.import_graph_def(b"", input_map=[x]), TypeError, "is a mapping"),
        (lambda o, x: o.Neg(1, name="a b"), ValueError, "not a valid name"),
        (lambda o, x: o.Neg(1, name="_a"), ValueError, "not a valid name"),
        (lambda o, x: o.Neg(1, name="a\0"), ValueError, "not a valid name"),
        (lambda o, x: o.Neg(1, name=""), ValueError, "not a valid name"),
        (lambda o, x: o.Neg(1, name=b"a"), TypeError, "a name is a str"),
        (lambda o, x: o.Neg(1, device="a b"), ValueError, "not a device"),
        (lambda o, x: o.Neg(1, device="/job:worker"), ValueError, "not a device of this process"),
        (lambda o, x: o.Neg(1, device=0), TypeError, "a device is a str"),
        (lambda o, x: o.Neg(1, colour="red"), TypeError, "no argument 'colour'"),
        (lambda o, x: operator.truth(x), TypeError, "until a session runs it"),
        (lambda o, x: list(x), TypeError, "use Unpack"),
    ],
)
def test_a_failed_call_leaves_the_graph_as_it_was(graph, call, error, message):
    before = graph.to_graph_def()
    with pytest.raises(error, match=message):
        call(graph.ops, graph.output("x"))
    assert names(graph.operations) == ["x"]
    assert len(graph.to_graph_def()) == len(before)
    assert evaluate(graph.output("x") + 1, {"x": [[1, 2]]}).tolist() == [[2, 3]]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("y", "no operation 'y'; the operations are 'x'"),
        ("x:1", "no output 1"),
        ("x:-1", "not a tensor name"),
        ("x\0", "NUL"),
    ],
)
def test_an_unknown_name_is_refused(graph, name, message):
    for find in graph.operation, graph.output:
        with pytest.raises(ValueError, match=message):
            find(name)


def test_threads_grow_one_graph_under_a_session(graph):
    def work(n):
        y = graph.output("x")
        for _ in range(5):
            y = graph.ops.AddV2(y, n, name="step")
        (slope,) = graph.gradients(y * y, "x")
        graph.import_graph_def('node {name: "a" op: "NoOp"}', prefix=f"import_{n}")
        return session.run(slope, {"x": [[0, 1]]}).tolist()

    with tfc.Session(graph) as session, ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(16))) == [[[10 * n, 10 * n + 2]] for n in range(16)]
    assert len(set(names(graph.operations))) == len(graph.operations)
