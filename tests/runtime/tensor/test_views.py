"""Views share their tensor's buffer, and keep it alive."""

import math

import numpy as np
import pytest

import tfc
from tests.runtime.tensor.dtypes import assert_holds

FULL, EMPTY = (2, 3, 4, 5), (3, 0, 2, 0, 5)


def counting(shape, dtype="float32"):
    return tfc.Tensor(np.arange(math.prod(shape)).reshape(shape), dtype)


def assert_view(view, tensor, shape):
    assert view.shape == shape
    assert view.numpy().tobytes() == tensor.numpy().tobytes()
    assert view.shares_memory(tensor) == bool(tensor.size)


@pytest.mark.parametrize("shape", [120, -1, (6, 20), (6, -1, 5), [2, 3, 4, 5], np.array([1, 120])])
def test_reshape(shape):
    tensor = counting(FULL)
    assert_view(tensor.reshape(shape), tensor, tensor.numpy().reshape(shape).shape)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((), "120 elements, .* has 1$"),
        ((119,), "120 elements, .* has 119"),
        ((2, 3, 4, 6), "120 elements, .* has 144"),
        ((7, -1), "120 elements, .* has 7"),
        ((0, -1), "120 elements, .* has 0"),
        ((-1, -1), "one -1"),
        ((-2, -60), "no other negative"),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "string"])
def test_a_wrong_reshape_names_both_counts(shape, message, dtype):
    with pytest.raises(ValueError, match=message):
        tfc.Tensor.zeros(FULL, dtype).reshape(shape)


@pytest.mark.parametrize(
    ("dtype", "shape", "expected"),
    [
        ("int32", None, FULL),
        ("uint8", None, (*FULL, 4)),
        ("uint8", (6, -1), (6, 80)),
        ("float64", (-1, 3), (20, 3)),
        *(("int32", shape, shape) for shape in [(120,), (6, 20), (6, 4, 5), FULL]),
        *(("uint8", shape, shape) for shape in [(480,), (24, 20), (6, 16, 5), (2, 3, 4, 20)]),
        *(("int16", shape, shape) for shape in [(240,), (6, 40), (12, 4, 5), (2, 3, 4, 1, 10)]),
    ],
)
def test_bitcast(dtype, shape, expected):
    tensor = counting(FULL)
    view = tensor.bitcast(dtype, shape)
    assert view.dtype == dtype
    assert_view(view, tensor, expected)


def test_bitcast_to_larger_elements_consumes_the_last_axis():
    packets = np.arange(840).astype(np.int8).reshape(2, 3, 5, 7, 4)
    assert_holds(tfc.Tensor(packets, "qint8").bitcast("int32"), packets.view(np.int32)[..., 0])


@pytest.mark.parametrize(
    ("dtype", "shape", "message"),
    [
        ("float32", (), "480 bytes, .* needs 4$"),
        ("float32", (119,), "480 bytes, .* needs 476"),
        ("float32", (2, 3, 4, 6), "480 bytes, .* needs 576"),
        ("float64", None, "takes 2 old ones from the last axis"),
    ],
)
def test_a_wrong_bitcast_names_both_sizes(dtype, shape, message):
    with pytest.raises(ValueError, match=message):
        counting(FULL).bitcast(dtype, shape)


def test_bitcast_leaves_no_bytes_over():
    with pytest.raises(ValueError, match="12 bytes, not a multiple of 8"):
        counting((3,)).bitcast("int64", -1)


@pytest.mark.parametrize("dtype", ["bool", "string"])
def test_bitcast_refuses_types_that_not_all_bytes_suit(dtype):
    with pytest.raises(TypeError, match=dtype):
        tfc.Tensor.zeros(24, "uint8").bitcast(dtype, -1)
    with pytest.raises(TypeError, match=dtype):
        tfc.Tensor.zeros(1, dtype).bitcast("uint8")


@pytest.mark.parametrize(
    ("shape", "method", "arguments", "expected"),
    [
        (FULL, "inner", (), (24, 5)),
        (FULL, "inner", (3,), (6, 4, 5)),
        (FULL, "inner", (5,), (1, *FULL)),
        (EMPTY, "inner", (), (0, 5)),
        (EMPTY, "inner", (3,), (0, 0, 5)),
        (EMPTY, "inner", (5,), EMPTY),
        ((), "inner", (), (1, 1)),
        (FULL, "outer", (), (2, 60)),
        (FULL, "outer", (3,), (2, 3, 20)),
        (FULL, "outer", (5,), (*FULL, 1)),
        (EMPTY, "outer", (), (3, 0)),
        (EMPTY, "outer", (3,), (3, 0, 0)),
        (EMPTY, "outer", (5,), EMPTY),
        (FULL, "inner_outer", (0, 4), FULL),
        (FULL, "inner_outer", (-2, 6), (1, 1, *FULL)),
        (FULL, "inner_outer", (0, 6), (*FULL, 1, 1)),
        (FULL, "inner_outer", (-2, 8), (1, 1, *FULL, 1, 1)),
        (FULL, "inner_outer", (1, 3), (6, 4, 5)),
        (FULL, "inner_outer", (1, 5), (6, 4, 5, 1, 1)),
        (FULL, "inner_outer", (0, 3), (2, 3, 20)),
        (FULL, "inner_outer", (-2, 5), (1, 1, 2, 3, 20)),
        (FULL, "inner_outer", (1, 2), (6, 20)),
        (EMPTY, "inner_outer", (0, 2), (3, 0)),
        (EMPTY, "inner_outer", (0, 3), (3, 0, 0)),
        (EMPTY, "inner_outer", (0, 5), EMPTY),
        (EMPTY, "inner_outer", (3, 2), (0, 5)),
        (EMPTY, "inner_outer", (2, 3), (0, 0, 5)),
        (EMPTY, "inner_outer", (1, 3), (0, 2, 0)),
    ],
)
def test_flat_forms(shape, method, arguments, expected):
    tensor = counting(shape)
    assert_view(getattr(tensor, f"flat_{method}_dims")(*arguments), tensor, expected)


@pytest.mark.parametrize(("begin", "rank"), [(0, 0), (0, -1), (0, 255), (5, 2), (-3, 2)])
def test_flat_forms_refuse_axes_that_make_no_sense(begin, rank):
    with pytest.raises(ValueError, match=r"rank|outside"):
        counting(FULL).flat_inner_outer_dims(begin, rank)


def test_writes_through_rows_and_slices_reach_the_tensor():
    tensor = tfc.Tensor.zeros((10, 4, 36))
    for index in range(10):
        tensor.reshape((10, -1))[index : index + 1].numpy()[...] = index
        tensor[index].numpy()[0, 0] = -index
    expected = np.arange(10, dtype="f4").repeat(4 * 36).reshape(10, 4, 36)
    expected[:, 0, 0] = [-index for index in range(10)]
    assert_holds(tensor, expected)


@pytest.mark.parametrize(
    "take",
    [
        lambda x: x[4:8],
        lambda x: x[:],
        lambda x: x[4:8][2:3],
        lambda x: x[8:4],
        lambda x: x[-3:99],
        lambda x: x[5],
        lambda x: x[np.int8(-1)],
        lambda x: x[5][3][1:],
        lambda x: x[5, -1],
        lambda x: x[5, 1:3],
        lambda x: x[()],
    ],
)
@pytest.mark.parametrize("shape", [(10, 4, 36), (10, 4, 0)])
@pytest.mark.parametrize("dtype", ["float32", "string"])
def test_indexing_agrees_with_numpy_after_the_tensor_has_gone(take, shape, dtype):
    numbers = np.arange(math.prod(shape)).reshape(shape)
    with tfc.Tensor(numbers.astype("S") if dtype == "string" else numbers, dtype) as tensor:
        view, expected = take(tensor), take(tensor.numpy().copy())
        assert view.shares_memory(tensor) == bool(expected.size)
    assert_holds(view, expected, dtype)


@pytest.mark.parametrize("key", [2, -3, 2**70, (0, 3), (0, 0, 0), (0, 0, slice(None))])
def test_an_index_out_of_range_is_refused(key):
    with pytest.raises(IndexError):
        counting((2, 3))[key]


@pytest.mark.parametrize(
    "key", [None, ..., True, 1.0, "a", [0], np.array([0]), np.s_[::2], np.s_[:, 0]], ids=repr
)
def test_richer_indexing_points_to_numpy(key):
    with pytest.raises(TypeError, match=r"use \.numpy\(\)"):
        counting((2, 3))[key]


def test_shares_memory():
    tensor, empty = counting((4,)), tfc.Tensor([])
    sharing = [tensor, tensor[3], tensor.numpy()[::2], tensor.bitcast("uint8")[0, 1]]
    assert all(map(tensor.shares_memory, sharing))
    assert not any(map(tensor.shares_memory, [counting((4,)), empty, tensor[2:2], np.zeros(4)]))
    assert not any(map(empty.shares_memory, [empty, tfc.Tensor([]), tensor]))
    assert not tensor[:2].shares_memory(tensor[2:])


@pytest.mark.parametrize(
    ("take", "is_aligned"),
    [
        (lambda x: x, True),
        (lambda x: x[16:], True),
        (lambda x: x[1:1], True),
        (lambda x: x[1:13], False),
        (lambda x: x[1], False),
        (lambda x: x.bitcast("uint8", -1)[1:-3].bitcast("int32", -1), False),
    ],
)
def test_any_view_feeds_correctly(take, is_aligned):
    view = take(counting((30, 5), "int32"))
    assert view.is_aligned == is_aligned
    assert view.tolist() == view.numpy().tolist()
    graph = tfc.Graph()
    x = graph.ops.Placeholder(dtype=tfc.int32)
    with tfc.Session(graph) as session:
        assert session.run(graph.ops.Neg(x), {x: view}).tolist() == (-view).tolist()


@pytest.mark.parametrize("key", [1, np.s_[1:], np.s_[:0], np.s_[:]])
def test_a_view_of_strings_feeds_correctly(key):
    view = tfc.Tensor([["", "a"], ["b" * 30, "c"]])[key]
    graph = tfc.Graph()
    x = graph.ops.Placeholder(dtype=tfc.string)
    with tfc.Session(graph) as session:
        assert_holds(view, session.run(graph.ops.Identity(x), {x: view}))
