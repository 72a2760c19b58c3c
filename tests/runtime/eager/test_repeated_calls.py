"""An op skips the checks for a call like an earlier one, and must not confuse the two."""

import cProfile
import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from tfc import EagerTensor, ops

INTS, FLOATS = EagerTensor([[1, 2]]), EagerTensor([[1.0, 2.0]])


@pytest.mark.parametrize(
    "call",
    [
        lambda a: ops.AddV2(a, a),
        lambda a: ops.Sub(y=a, x=1),
        lambda a: a * 2.5,
        lambda a: a[0, ::-1],
        lambda a: ops.Sum(a, [0, 1], keep_dims=True),
        lambda a: ops.ConcatV2([a, a], 0),
        lambda a: ops.LeakyRelu(a, alpha=0.5),
    ],
)
def test_a_repeated_call_is_not_checked_again(call):
    other = EagerTensor([[-5.0, 7.0]])
    expected = call(other).tolist()
    call(FLOATS)
    with cProfile.Profile() as profile:
        result = call(other)
    files = {getattr(entry.code, "co_filename", "") for entry in profile.getstats()}
    assert any(file.endswith("eager.py") for file in files)
    assert not any(file.endswith("call.py") for file in files)
    assert result.tolist() == expected


def test_an_eager_tensor_as_an_attribute_counts_by_its_value():
    for n in 0, 1:
        assert ops.Const(EagerTensor(n), "int32").item() == n
        assert ops.Pack([INTS[0]], axis=EagerTensor(n)).shape == [(1, 2), (2, 1)][n]
        assert ops.Squeeze(ops.Fill([1, 2, 1], 0), [EagerTensor(2 * n)]).shape[n] == 2


def test_equal_values_of_other_types_are_told_apart():
    assert [ops.Identity(value).dtype for value in (1, 1.0, True)] == ["int32", "float32", "bool"]
    assert [ops.Identity([value]).dtype for value in (1, 1.0)] == ["int32", "float32"]
    assert [math.copysign(1, ops.Const(zero, "float32")) for zero in (0.0, -0.0)] == [1, -1]
    ops.Sum(INTS, 0, True)
    with pytest.raises(TypeError, match="True or False"):
        ops.Sum(INTS, 0, 1)


def test_dtypes_and_the_order_of_keywords_count():
    assert [ops.AddN([a, a]).dtype for a in (INTS, FLOATS)] == ["int32", "float32"]
    with pytest.raises(TypeError, match="must be int32"):
        ops.AddN([INTS, FLOATS])
    for _ in range(2):
        assert (ops.Sub(x=INTS, y=1).tolist(), ops.Sub(y=INTS, x=1).tolist()) == (
            [[0, 1]],
            [[0, -1]],
        )


def test_a_plain_input_is_fresh_each_time():
    assert [ops.InplaceAdd([0, 0], [1], [5]).tolist() for _ in range(3)] == [[0, 5]] * 3


def test_threads_share_an_op_through_more_calls_than_it_remembers():
    def outcome(n):
        try:
            return ops.Mul(INTS, n if n % 7 else 0.5).tolist()
        except TypeError:
            return None

    numbers = [*range(400)] * 2
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(outcome, numbers)) == [
            [[n, 2 * n]] if n % 7 else None for n in numbers
        ]
