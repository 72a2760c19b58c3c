"""Shapes and dtypes of plain values, and the refusal of those that have none."""

import array
import collections
import ctypes
import enum
import itertools
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import tfc
from tests.runtime.tensor.dtypes import (
    ALL,
    NUMERIC,
    aligned,
    assert_holds,
    each,
    numpy_dtype,
    sample,
)

Level = enum.IntEnum("Level", "LOW HIGH")
Point = collections.namedtuple("Point", "x y")


@each(ALL)
@pytest.mark.parametrize("shape", [(), (1,), (40,), (3, 2), (1, 1, 2), (4, 3, 2), (1, 1, 1, 1)])
def test_lists_and_arrays_round_trip(dtype, shape):
    values = sample(dtype, shape)
    for value in (values.tolist(), values):
        tensor = tfc.Tensor(value, dtype)
        assert_holds(tensor, values, dtype)
        assert repr(tensor.tolist()) == repr(values.tolist())
        assert (tensor.ndim, tensor.size) == (len(shape), values.size)


@each([name for name in NUMERIC if not name.startswith("q")])
def test_a_numpy_scalar_keeps_its_dtype(dtype):
    scalar = numpy_dtype(dtype).type(1)
    assert_holds(tfc.Tensor(scalar), scalar, dtype)
    assert_holds(tfc.Tensor([scalar, scalar]), [scalar, scalar], dtype)


@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        (True, "bool", True),
        (5, "int32", 5),
        (0.5, "float32", 0.5),
        (5 + 6j, "complex128", 5 + 6j),
        ("text", "string", b"text"),
        (b"ab", "string", b"ab"),
        (bytearray(b"ab"), "string", b"ab"),
        ([], "float32", []),
        ([[], ()], "float32", [[], []]),
        (([(1.0, 2.0)],), "float32", [[[1, 2]]]),
        ((["a", "b"], ("c", "d")), "string", [[b"a", b"b"], [b"c", b"d"]]),
        ([range(2), collections.deque([2, 3]), Point(4, 5)], "int32", [[0, 1], [2, 3], [4, 5]]),
        ([Level.LOW, Level.HIGH], "int32", [1, 2]),
        ([Fraction(1, 4), Decimal("0.5")], "float32", [0.25, 0.5]),
        (array.array("h", [1, -2]), "int16", [1, -2]),
        (memoryview(b"ab"), "uint8", [97, 98]),
        (memoryview(bytes(range(4))).cast("b", (2, 2)), "int8", [[0, 1], [2, 3]]),
        ((ctypes.c_double * 2)(1, 2), "float64", [1, 2]),
        (np.array([[1], [2]], dtype=object), "int32", [[1], [2]]),
        (np.array(1.5, dtype=object), "float32", 1.5),
        (np.ma.array([1, 2], np.int8), "int8", [1, 2]),
    ],
)
def test_every_kind_of_value_is_taken(value, dtype, expected):
    tensor = tfc.Tensor(value)
    assert (tensor.dtype.name, tensor.tolist()) == (dtype, expected)


@pytest.mark.parametrize(
    ("elements", "dtype"),
    [
        ([True, False], "bool"),
        ([True, np.False_], "bool"),
        ([-(2**31), 2**31 - 1], "int32"),
        ([1, 2**31], "int64"),
        ([1, -(2**31) - 1], "int64"),
        ([1, 2**40, 0.5], "float32"),
        ([2**70, 0.5], "float32"),
        ([1, 1e300, 1j], "complex128"),
        (["a", b"b", bytearray(b"c"), np.str_("d")], "string"),
        ([np.int8(1), 2], "int8"),
        ([np.uint64(1), 2**64 - 1], "uint64"),
        ([np.float64(1), 1e300, 2], "float64"),
        ([np.int8(1), np.uint8(200), 300], "int16"),
        ([np.float16(1), np.int32(2), 0.5], "float64"),
        ([np.zeros(2, "f4"), [1, 2], array.array("d", [1, 2])], "float64"),
        ([[], np.zeros(0, "i1")], "int8"),
    ],
    ids=repr,
)
def test_inference_does_not_depend_on_order(elements, dtype):
    for order in itertools.permutations(elements):
        assert_holds(tfc.Tensor(order), tfc.Tensor(order, dtype).numpy(), dtype)


@pytest.mark.parametrize(
    ("elements", "error"),
    [
        ([True, 1], TypeError),
        ([np.True_, 1.5], TypeError),
        ([np.ones(1, bool), np.ones(1)], TypeError),
        (["a", 1], TypeError),
        (["a", True], TypeError),
        ([1, None], TypeError),
        ([np.int8(1), 0.5], TypeError),
        ([np.float32(1), 1j], TypeError),
        ([np.longdouble(1), 1.0], TypeError),
        ([1, 2**63], OverflowError),
        ([1.0, 1e39], OverflowError),
        ([np.int8(1), 128], OverflowError),
    ],
    ids=repr,
)
def test_refusal_does_not_depend_on_order(elements, error):
    for order in itertools.permutations(elements):
        with pytest.raises(error, match=r"^value\[[01]\] "):
            tfc.Tensor(order)


@pytest.mark.parametrize(
    "value",
    [None, object(), int, {1: 2}, {1}, iter([1]), np.datetime64(1, "D"), np.zeros(1, "i4,i4")],
    ids=lambda value: type(value).__name__,
)
def test_other_objects_are_refused(value):
    with pytest.raises(TypeError, match=r"^value\[0\]\[1\] "):
        tfc.Tensor([[1, value]])


def test_a_pointer_is_not_a_number():
    with pytest.raises((TypeError, ValueError)):
        tfc.Tensor(ctypes.pointer(ctypes.c_int(1)))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([[1, 2, 3], [4]], r"value\[1\] has length 1, .* shape \(3,\)"),
        ([[[1, 2], [3, 4]], [[1], [3]]], r"value\[1\]\[0\] has length 1"),
        # The total is that of shape (3, 2, 2).
        ([[[1, 2], [3, 4]], [[1], [3]], [[1, 2, 3], [2, 3, 4]]], r"value\[1\]\[0\] has length 1"),
        ([["abc"], ["abcd", "abcd"]], r"value\[1\] has length 2"),
        ([1, [2]], r"value\[1\] has length 1, .* are scalars"),
        ([[1], 2], r"value\[1\] is a scalar"),
        ([[], [1]], r"value\[1\] has length 1"),
        ([[[]], []], r"value\[1\] has length 0"),
        ([np.zeros((0, 3)), []], r"value\[1\] has length 0"),
        ([np.zeros((2, 3)), np.zeros((3, 2))], r"value\[1\] has shape \(3, 2\)"),
    ],
)
def test_ragged_nesting_is_located(value, message):
    with pytest.raises(ValueError, match=f"{message}.*ragged"):
        tfc.Tensor(value)


LAYOUTS = {
    "transposed": lambda a: a.T,
    "reversed": lambda a: a[::-1],
    "strided": lambda a: a[:, ::2],
    "broadcast": lambda a: np.broadcast_to(a[:1], (3, *a.shape)),
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "unaligned": lambda a: aligned(a, offset=1),
    "listed": lambda a: list(a.T),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("source", "dtype"),
    [("f4", "float32"), ("i2", "int64"), ("f8", "float32"), ("i8", "int32"), ("c16", "complex64")],
)
def test_arrays_of_any_layout_are_read_by_value(layout, source, dtype):
    value = LAYOUTS[layout](np.arange(1500).reshape(30, 50).astype(source))
    assert_holds(tfc.Tensor(value, dtype), np.array(value, dtype))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", "SU")
def test_string_arrays_of_any_layout_are_read_by_value(layout, kind):
    value = LAYOUTS[layout](np.arange(12).reshape(3, 4).astype(kind))
    assert tfc.Tensor(value).tolist() == np.array(value, "S").tolist()


def test_a_true_byte_of_numpy_becomes_one():
    odd = np.array([0, 2, 255], np.uint8).view(bool)
    assert tfc.Tensor(odd).numpy().tobytes() == b"\0\1\1"
    assert tfc.Tensor(odd[::-1], "int8").tolist() == [1, 1, 0]


def test_the_input_is_copied():
    source = aligned(np.zeros(16))
    first = tfc.Tensor(source)
    second = tfc.Tensor(first)
    source[0], first.numpy()[1] = 1, 2
    assert (first.tolist()[:2], second.tolist()[:2]) == ([0, 2], [0, 0])


def test_tensors_nest_and_convert():
    row = tfc.Tensor([1, 2], "qint8")
    assert_holds(tfc.Tensor([row, row]), np.int8([[1, 2], [1, 2]]), "qint8")
    assert_holds(tfc.Tensor(row, "float64"), [1.0, 2.0])
    assert tfc.Tensor([tfc.Tensor("a"), "b" * 30]).tolist() == [b"a", b"b" * 30]
