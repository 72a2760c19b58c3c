"""The rules of inference and conversion, restated slowly in exact arithmetic."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np

from tests.runtime.tensor.dtypes import COMPLEX, FLOATS, numpy_dtype

BOOL, INTEGER, REAL, COMPLEX_KIND, STRING = range(5)
_PYTHON_KINDS = {bool: BOOL, int: INTEGER, float: REAL, complex: COMPLEX_KIND}
_DEFAULTS = ["bool", "int32", "float32", "complex128", "string"]


def nearest(value, dtype):
    """Round a real number once, with ties to even, or raise OverflowError."""
    limits = ml_dtypes.finfo(numpy_dtype(dtype))
    if not isinstance(value, int | Fraction) and not np.isfinite(value):
        if repr(float(limits.dtype.type(float(value)))) != repr(float(value)):
            raise OverflowError
        return float(value)
    exact = Fraction(*value.as_integer_ratio())
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, limits.minexp) - limits.nmant)
    rounded = round(exact / step) * step
    if abs(rounded) > float(limits.max):
        raise OverflowError
    return float(rounded)


def kind_of(dtype):
    if dtype in ("bool", "string"):
        return BOOL if dtype == "bool" else STRING
    if dtype in (*COMPLEX, "complex256"):
        return COMPLEX_KIND
    return REAL if dtype in (*FLOATS, "float128") else INTEGER


def convert(item, kind, dtype):
    target = kind_of(dtype)
    if kind > target or (target == STRING) != (kind == STRING):
        raise TypeError
    if target == STRING:
        return item.encode() if isinstance(item, str) else bytes(item)
    if target == COMPLEX_KIND:
        return complex(nearest(item.real, dtype), nearest(item.imag, dtype))
    if target == REAL:
        return nearest(item, dtype)
    if target == INTEGER:
        limits = ml_dtypes.iinfo(numpy_dtype(dtype))
        if not limits.min <= item <= limits.max:
            raise OverflowError
    return item


def _flatten(value, leaves):
    """Return the shape, and add a kind, a dtype or None, and the items for each leaf."""
    if isinstance(value, str | bytes | bytearray):
        leaves.append((STRING, None, [value]))
        return ()
    if type(value) in _PYTHON_KINDS:
        leaves.append((_PYTHON_KINDS[type(value)], None, [value]))
        return ()
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        dtype = "string" if array.dtype.kind in "OSU" else array.dtype.name
        leaves.append((kind_of(dtype), dtype, array.ravel().tolist()))
        return array.shape
    shapes = {_flatten(item, leaves) for item in value}
    if len(shapes) > 1:
        raise ValueError
    return (len(value), *next(iter(shapes), ()))


def _infer(leaves):
    kinds = {kind for kind, _, _ in leaves}
    if len(kinds) > 1 and kinds & {BOOL, STRING}:
        raise TypeError
    if dtypes := {dtype for _, dtype, _ in leaves if dtype}:
        if dtypes & {"float128", "complex256"}:
            raise TypeError
        if len(dtypes) == 1:
            return dtypes.pop()
        return np.result_type(*map(numpy_dtype, dtypes)).name
    if kinds == {INTEGER} and not all(-(2**31) <= item < 2**31 for _, _, (item,) in leaves):
        return "int64"
    return _DEFAULTS[max(kinds, default=REAL)]


def encode(value, dtype=None):
    """Return the dtype, shape and flat values of ``Tensor(value, dtype)``, or raise."""
    leaves = []
    shape = _flatten(value, leaves)
    dtype = dtype or _infer(leaves)
    return dtype, shape, [convert(item, kind, dtype) for kind, _, items in leaves for item in items]


def same(first, second):
    """Compare values as numbers or strings, with NaN equal to itself."""
    if isinstance(first, complex):
        return same(first.real, second.real) and same(first.imag, second.imag)
    return first == second or (isinstance(first, float) and math.isnan(first) and second != second)
