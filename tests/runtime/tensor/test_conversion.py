"""No value changes on its way in, beyond one rounding to the nearest float."""

import math
import re
from decimal import Decimal
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import tfc
from tests.runtime.tensor import model
from tests.runtime.tensor.dtypes import (
    COMPLEX,
    FLOATS,
    INTEGERS,
    NARROW_FLOATS,
    NUMERIC,
    QUANTIZED,
    assert_holds,
    available,
    each,
    numpy_dtype,
)


@each(INTEGERS + QUANTIZED)
def test_integers_just_outside_the_range_overflow(dtype):
    limits = ml_dtypes.iinfo(numpy_dtype(dtype))
    for outside in (limits.min - 1, limits.max + 1):
        row = [0] * 30 + [outside]
        arrays = (
            [np.array(row, "u8" if outside > 0 else "i8")] if -(2**63) <= outside < 2**64 else []
        )
        for value in (row, *arrays):
            message = rf"value\[0\]\[30\] is {outside}.* {dtype} \({limits.min} to {limits.max}\)"
            with pytest.raises(OverflowError, match=message):
                tfc.Tensor([value], dtype)


@each(NUMERIC)
def test_every_pair_of_array_dtypes_follows_the_kinds(dtype):
    for source in available([name for name in NUMERIC if name not in QUANTIZED]):
        value = np.array([0, 1]).astype(numpy_dtype(source))
        if model.kind_of(source) <= model.kind_of(dtype):
            assert tfc.Tensor(value, dtype).tolist() == [0, 1]
            assert tfc.Tensor(value[1, ...], dtype).item() == 1
        else:
            with pytest.raises(TypeError, match=f"array of {source}, .* convert to {dtype}"):
                tfc.Tensor(value, dtype)


@pytest.mark.parametrize(
    ("item", "dtype", "error", "message"),
    [
        (1.0, "int32", TypeError, "is 1.0, which does not convert to int32; round it"),
        (1j, "float32", TypeError, "is 1j, which does not convert to float32"),
        (1, "bool", TypeError, "is 1, which does not convert to bool"),
        (1, "string", TypeError, "is 1, which does not convert to string"),
        (True, "string", TypeError, "is True, which does not convert to string"),
        ("1", "int32", TypeError, "is '1', which does not convert to int32"),
        (None, "float32", TypeError, "is None"),
        (1e39, "float32", OverflowError, "is 1e+39, outside the range of float32"),
        (1e39j, "complex64", OverflowError, "is 1e+39j, outside the range of complex64"),
        (65520, "float16", OverflowError, "is 65520, outside the range of float16 (±65504)"),
        (2**1024, "float64", OverflowError, "is an integer of 1025 bits, outside"),
        (Decimal("1e400"), "float64", OverflowError, "is beyond the range of float64"),
        (Fraction(10**400), "float64", OverflowError, "is beyond the range of float64"),
        (np.longdouble("1e400"), "float64", OverflowError, "is 1e+400"),
    ],
    ids=lambda case: f"{case!s:.12}",
)
def test_a_refusal_gives_the_position(item, dtype, error, message):
    good = tfc.Tensor.zeros((), dtype).item()
    with pytest.raises(error, match=re.escape(f"value[1][0] {message}")):
        tfc.Tensor([[good], [item]], dtype)


@pytest.mark.parametrize("length", [7, 8, 9, 136, 150])
@pytest.mark.parametrize(
    "dtype", ["uint8", "int16", "int32", "int64", "float16", "float32", "float64"]
)
def test_an_odd_item_is_handled_at_every_place_in_a_list(dtype, length):
    numbers = list(range(length))
    for place in numbers:
        before, after = numbers[:place], numbers[place + 1 :]
        assert tfc.Tensor([*before, np.int16(place), *after], dtype).tolist() == numbers
        with pytest.raises(OverflowError, match=rf"value\[{place}\] is an integer of 1025 bits"):
            tfc.Tensor([*before, 2**1024, *after], dtype)


@pytest.mark.parametrize("dtype", [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)])
def test_a_long_list_is_held_to_the_limits_of_its_dtype(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    assert tfc.Tensor([low, high] * 10, dtype).tolist() == [low, high] * 10
    for outside in (low - 1, high + 1):
        with pytest.raises(OverflowError, match=rf"value\[0\] is {outside},"):
            tfc.Tensor([outside] * 20, dtype)


def test_an_overflow_is_located_inside_a_strided_array():
    value = np.zeros((700, 3))
    value[600, 2] = -1e39
    with pytest.raises(OverflowError, match=r"value\[2\]\[600\] is -1e\+39"):
        tfc.Tensor(value.T, "float32")


@pytest.mark.parametrize("dtype", ["uint8", "float32", "complex64"])
def test_bools_are_numbers_when_a_dtype_is_given(dtype):
    assert tfc.Tensor([True, 2, np.False_], dtype).tolist() == [1, 2, 0]


def every_value_of(dtype):
    """Return the non-negative finite values in order, so that each one's index is its bits."""
    limits = ml_dtypes.finfo(numpy_dtype(dtype))
    values = []
    while not values or values[-1] < float(limits.max):
        exponent, mantissa = divmod(len(values), 2**limits.nmant)
        mantissa += 2**limits.nmant if exponent else 0
        values.append(math.ldexp(mantissa, max(exponent - 1, 0) + limits.minexp - limits.nmant))
    return np.array(values)


@each(NARROW_FLOATS)
def test_rounding_is_right_at_every_value_and_around_every_tie(dtype):
    exact = every_value_of(dtype)
    bits = np.arange(len(exact))
    ties = (exact[:-1] + exact[1:]) / 2  # A double holds each of these exactly.
    for points, expected in [
        (exact, bits),
        (ties, bits[:-1] + bits[:-1] % 2),
        (np.nextafter(ties, 0), bits[:-1]),
        (np.nextafter(ties, np.inf), bits[1:]),
        (np.nextafter(ties.astype(np.longdouble), 0), bits[:-1]),
        (np.nextafter(ties.astype(np.longdouble), np.inf), bits[1:]),
    ]:
        for sign in (1, -1):
            signed = sign * points
            for value in (signed, signed.tolist()) if signed.dtype == float else (signed,):
                wanted = (sign * exact[expected]).astype(numpy_dtype(dtype))
                assert_holds(tfc.Tensor(value, dtype), wanted)


@each(["float32", *NARROW_FLOATS])
def test_overflow_starts_where_rounding_would_pass_the_largest_float(dtype):
    limits = ml_dtypes.finfo(numpy_dtype(dtype))
    largest = float(limits.max)
    tie = largest + math.ldexp(1, math.frexp(largest)[1] - limits.nmant - 2)
    for wrap in (list, np.array):
        assert tfc.Tensor(wrap([math.nextafter(tie, 0)]), dtype).item() == largest
        for value in (math.nextafter(tie, math.inf), -1e308):
            with pytest.raises(OverflowError):
                tfc.Tensor(wrap([value]), dtype)


@each(FLOATS + COMPLEX)
@pytest.mark.parametrize("value", [math.inf, -math.inf, math.nan])
def test_infinity_and_nan_are_kept_or_refused(dtype, value):
    is_absent = dtype == "float4_e2m1fn" or ("fn" in dtype and math.isinf(value))
    for form in ([value], np.array([value])):
        if is_absent:
            with pytest.raises(OverflowError):
                tfc.Tensor(form, dtype)
        else:
            assert repr(tfc.Tensor(form, dtype).item().real) == repr(value)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64", "complex64"])
@pytest.mark.parametrize("power", [54, 62, 63, 64, 100])
def test_a_large_integer_is_rounded_only_once(dtype, power):
    half_step = 2 ** (power - ml_dtypes.finfo(numpy_dtype(dtype)).nmant - 1)
    values = [2**power + odd * half_step + nudge for odd in (1, 3) for nudge in (-1, 0, 1)]
    expected = [model.nearest(value, dtype) for value in values]
    assert tfc.Tensor(values, dtype).tolist() == expected
    assert tfc.Tensor([-value for value in values], dtype).tolist() == [-x for x in expected]
    if power < 64:
        assert (
            tfc.Tensor(np.array(values, "i8" if power < 63 else "u8"), dtype).tolist() == expected
        )
