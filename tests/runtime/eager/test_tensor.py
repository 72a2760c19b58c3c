"""EagerTensor as a value."""

import copy
import operator
import pickle

import numpy as np
import pytest

import tfc
from tests.runtime.ops.helpers import assert_same, evaluate
from tfc import EagerTensor, ops


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        ([[1, 2], [3, 4]], None),
        ([[1, 2], [3, 4]], "float64"),
        (2**40, None),
        (1j, None),
        ([True], None),
        ([[], []], None),
        (["", "é" * 40, b"\0"], None),
        ([1.5], "bfloat16"),
        (np.arange(6, dtype=np.uint16).reshape(2, 3).T, None),
    ],
)
def test_it_holds_what_a_tensor_would(value, dtype):
    eager, plain = EagerTensor(value, dtype), tfc.Tensor(value, dtype)
    for each in eager, ops.Identity(eager), EagerTensor(eager), pickle.loads(pickle.dumps(eager)):
        assert type(each) is EagerTensor
        assert (each.dtype, each.shape, each.ndim) == (plain.dtype, plain.shape, plain.ndim)
        assert (each.size, each.tolist()) == (plain.size, plain.tolist())
        assert_same(each.numpy(), plain.numpy())


def test_it_copies_a_tensor_and_outlives_it():
    tensor = tfc.Tensor([1, 2])
    eager = EagerTensor(tensor)
    tensor.numpy()[0] = 9
    tensor.close()
    assert eager.tolist() == [1, 2]
    with pytest.raises(ValueError, match="closed"):
        EagerTensor(tensor)


@pytest.mark.parametrize("read", [EagerTensor.numpy, np.asarray, lambda t: t.tensor().numpy()])
def test_reading_copies(read):
    eager = EagerTensor([1, 2])
    read(eager)[0] = 9
    assert eager.tolist() == [1, 2]


def test_an_op_in_place_writes_only_to_the_eager_tensor_that_it_is_given():
    array = np.zeros(2, np.float32)
    tensor, eager = tfc.Tensor(array), EagerTensor(array)
    copies = [copy.copy(eager), copy.deepcopy(eager), EagerTensor(eager)]
    for target in array, tensor, eager:
        assert ops.InplaceUpdate(target, [1], [5]).tolist() == [0, 5]
    assert eager.tolist() == [0, 5]
    assert [each.tolist() for each in (array, tensor, *copies)] == [[0, 0]] * 5


def test_an_unaligned_view_is_an_input():
    assert ops.Neg(tfc.Tensor(range(100))[1:]).tolist() == [-n for n in range(1, 100)]


def test_python_protocols():
    assert (int(EagerTensor(2.5)), float(EagerTensor(2)), complex(EagerTensor(1j))) == (2, 2.0, 1j)
    assert (operator.index(EagerTensor(1)), EagerTensor([[7]]).item()) == (1, 7)
    assert (bool(EagerTensor(0)), f"{EagerTensor(1.5):.2f}") == (False, "1.50")
    rows = EagerTensor([[1, 2], [3, 4]])
    assert (len(rows), [row.tolist() for row in rows]) == (2, [[1, 2], [3, 4]])
    assert (3 in rows, 5 in rows) == (True, False)
    assert (rows == 2).tolist() == (~(rows != 2)).tolist() == [[False, True], [False, False]]
    assert (operator.eq(rows, None), operator.ne(rows, None)) == (False, True)
    assert repr(rows) == f"{rows}" == "<tfc.EagerTensor int32 (2, 2): [[1, 2], [3, 4]]>"


@pytest.mark.parametrize(
    ("use", "error"),
    [
        (lambda: len(EagerTensor(1)), TypeError),
        (lambda: iter(EagerTensor(1)), TypeError),
        (lambda: hash(EagerTensor(1)), TypeError),
        (lambda: bool(EagerTensor([1, 2])), ValueError),
        (lambda: EagerTensor(1).__array__(copy=False), ValueError),
        (lambda: EagerTensor(0.5, "int32"), TypeError),
        (lambda: EagerTensor(1).to("CPU:0:0"), ValueError),
        (lambda: EagerTensor(1).to("CPU:7"), tfc.errors.InvalidArgumentError),
        (lambda: ops.on(None), TypeError),
        (lambda: ops.VariableV2([], "float32"), TypeError),
        (lambda: ops.Neg(tfc.Graph().ops.Const(1, "int32")), TypeError),
    ],
)
def test_misuse_is_refused(use, error):
    with pytest.raises(error):
        use()


@pytest.mark.parametrize("device", ["cpu", "CPU:0", "/cpu:0", "/device:CPU:0", None])
def test_devices_take_any_usual_spelling(device):
    full_name = "/job:localhost/replica:0/task:0/device:CPU:0"
    moved = EagerTensor([1.5]).to(device or full_name)
    negated = ops.on(device or full_name).Neg(moved)
    assert (moved.device, negated.device, negated.tolist()) == (full_name, full_name, [-1.5])


def test_values_pass_between_ops_and_sessions():
    graph = tfc.Graph()
    x = graph.ops.Placeholder("float32", [2])
    y = x * ops.Fill([2], 10.0)  # An eager value becomes a constant.
    assert ops.Neg(evaluate(y, {x: ops.Sqrt([4, 9])})).tolist() == [-20, -30]
    with tfc.Session(graph) as session:
        (result,) = session.bind([x], [y])(EagerTensor([1, 2]))
    assert ops.Neg(result).tolist() == [-10, -20]


def test_a_tensor_on_the_left_of_an_eager_one_gives_an_array():
    left, right = tfc.Tensor([1, 2]), tfc.EagerTensor([1.0, 2.5])
    results = [left == right, left != right, left < right, left * right]
    assert [type(result) for result in results] == [np.ndarray] * 4
    assert [result.tolist() for result in results] == [[1, 0], [0, 1], [0, 1], [1, 5]]


def test_a_tensor_does_not_take_an_eager_copy_for_the_original():
    tensor = tfc.Tensor([1, 2])
    eager = tfc.EagerTensor(tensor)
    with pytest.raises(TypeError, match="is hidden"):
        tensor.shares_memory(eager)
    with pytest.raises(TypeError, match="in place"):
        np.add(tensor, 1, out=eager)
    with pytest.raises(TypeError, match="in place"):
        np.add.at(eager, [0], tensor[:1])
