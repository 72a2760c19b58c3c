"""Operators and indexing, of eager tensors and of outputs, against NumPy."""

import operator

import numpy as np
import pytest

import tfc
from tests.runtime.ops.helpers import assert_same, evaluate

FLOATS = np.array([[1.5, -2], [3, 4]], np.float32)
INTS = np.array([[7, -7], [2, 3]], np.int32)
BOOLS = np.array([[True, False], [True, True]])
BLOCK = np.arange(24, dtype=np.int32).reshape(2, 3, 4)

BINARY = [
    *((name, FLOATS) for name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "matmul"]),
    *((name, INTS) for name in ["add", "truediv", "floordiv", "mod", "and_", "or_", "xor"]),
    *((name, INTS) for name in ["lt", "le", "gt", "ge", "matmul"]),
    *((name, BOOLS) for name in ["and_", "or_", "xor"]),
    ("pow", abs(FLOATS)),
    ("matmul", BLOCK[:, :, :3].astype(np.float32)),
]


@pytest.fixture(params=["eager", "graph"])
def tensor(request):
    """Makes an operand of one mode."""
    add = tfc.Graph().ops
    return tfc.EagerTensor if request.param == "eager" else lambda a: add.Const(a, a.dtype)


def check(results, expected):
    assert all(isinstance(result, tfc.EagerTensor | tfc.Output) for result in results)
    assert_same(evaluate(results) if isinstance(results[0], tfc.Output) else results, expected)


@pytest.mark.parametrize(("name", "a"), BINARY, ids=[f"{n}-{a.dtype}" for n, a in BINARY])
def test_binary_operators_take_either_side(tensor, name, a):
    apply, b = getattr(operator, name), a[::-1]
    pairs = [(tensor(a), tensor(b)), (tensor(a), b), (a, tensor(b))]
    pairs += [(tensor(a), b.tolist()), (a.tolist(), tensor(b))]
    check([apply(*pair) for pair in pairs], [apply(a, b)] * len(pairs))


@pytest.mark.parametrize(
    ("apply", "a"),
    [
        (operator.neg, FLOATS),
        (operator.pos, FLOATS),
        (abs, INTS),
        (abs, INTS.astype(np.uint8)),
        (abs, FLOATS.astype(np.complex64) * 1j),
        (abs, FLOATS.astype(np.complex128) * 1j),
        (operator.invert, INTS),
        (operator.invert, BOOLS),
        (lambda a: 1 / a + a / 2.5, INTS),
        (lambda a: np.float32(2) * a, FLOATS),
        (lambda a: b"<" + a + b">", np.array([b"a", b""], object)),
    ],
)
def test_operators_on_one_tensor(tensor, apply, a):
    check([apply(tensor(a))], [apply(a)])


def test_operators_do_not_convert_tensors(tensor):
    for apply in operator.add, operator.truediv:
        with pytest.raises(TypeError, match="y is float32, but must be int32"):
            apply(tensor(INTS), tensor(FLOATS))


def test_indexing(tensor):
    s = np.s_
    keys = [0, -1, s[1, 2, 3], s[:], s[::-1], s[:, 1:], s[..., -1], s[None, 0, ..., None, ::2], ()]
    keys += [s[5:], s[-(2**70) : 2**70], s[:, 2:0:-1], s[:, :0], np.int64(1), s[-2, ..., 1, -4]]
    keys += [(None,) * 28 + (1, 2, 3)]
    block = tensor(BLOCK)
    check([block[key] for key in keys], [BLOCK[key] for key in keys])


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        (2, IndexError, "outside axis 0"),
        (np.s_[..., None, -5], IndexError, "outside axis 2"),
        ((0, 0, 0, 0), IndexError, "too many"),
        ((..., ...), IndexError, "only one"),
        ([0], TypeError, "GatherV2"),
        (True, TypeError, "an index is"),
        (0.5, TypeError, "an index is"),
        (np.s_[0.0:], TypeError, "an index is"),
        (np.s_[:""], TypeError, "an index is"),
        (np.s_[::0], ValueError, "cannot be zero"),
        ((None,) * 32, IndexError, "at most 31 parts"),
    ],
)
def test_a_bad_index_is_refused(tensor, key, error, message):
    with pytest.raises(error, match=message):
        tensor(BLOCK)[key]
