"""What the extension asks about dtypes."""

import contextlib
import math
import warnings
from typing import Any

import numpy as np

from tfc._capi.calls import api, native_hook
from tfc._formats.dtypes import (
    BY_CODE,
    DType,
    DTypeLike,
    Kind,
    as_dtype,
    dtype_of_array,
    dtype_of_code,
    kind_of,
    string,
)

STRING_RECORD_SIZE = 24
_ABSENT = -1


def element_size(dtype: DType) -> int:
    return STRING_RECORD_SIZE if dtype is string else dtype.as_numpy_dtype.itemsize


def limits_of(dtype: DType) -> Any:
    """Return the ``iinfo`` or ``finfo`` of a number type."""
    numpy_dtype = dtype.as_numpy_dtype
    source: Any = np
    if numpy_dtype.type.__module__ != "numpy":
        import ml_dtypes

        source = ml_dtypes
    return (source.iinfo if kind_of(dtype) is Kind.INTEGER else source.finfo)(numpy_dtype)


def _float_format(dtype: DType) -> tuple[int, ...]:
    limits = limits_of(dtype)

    def bits(value: float) -> int:
        """Return the pattern of `value`, if the format has one for it."""
        with warnings.catch_warnings(action="ignore"):
            stored = np.array(value).astype(limits.dtype)
        is_kept = repr(float(stored)) == repr(value)
        return int.from_bytes(stored.tobytes(), "little") if is_kept else _ABSENT

    if limits.bits > 16:  # The processor converts to these.
        return (0, 0, limits.nmant, 0, 0, 0, 0, 0)
    largest, sign = bits(float(limits.max)), 1 << (limits.bits - 1)
    return (0, largest, limits.nmant, limits.minexp, sign, *map(bits, (math.inf, math.nan, -0.0)))


@native_hook
def describe_dtype(code: int) -> tuple[object, ...]:
    """Return the fields of an ElementType, in the order of ``native.h``."""
    api()
    dtype = dtype_of_code(code)
    kind = kind_of(dtype)
    if kind is Kind.OPAQUE:
        return dtype, np.dtype(object), kind, 1, (0,) * 8
    if kind in (Kind.REAL, Kind.COMPLEX):
        facts = _float_format(dtype)
    elif kind is Kind.INTEGER:
        facts = (limits_of(dtype).min, limits_of(dtype).max) + (0,) * 6
    else:
        facts = (0, 1) + (0,) * 6
    return dtype, dtype.as_numpy_dtype, kind, element_size(dtype), facts


@native_hook
def code_of_dtype(dtype: DTypeLike) -> int:
    return as_dtype(dtype).as_datatype_enum


@native_hook
def code_of_array_dtype(numpy_dtype: np.dtype[Any]) -> int | None:
    dtype = dtype_of_array(numpy_dtype)
    return dtype.as_datatype_enum if dtype else None


def common_dtype_of(dtypes: list[DType]) -> DType:
    """Return the dtype for arrays of all of `dtypes`, by NumPy's rule."""
    if len(dtypes) == 1:
        return dtypes[0]
    with contextlib.suppress(TypeError):
        common = as_dtype(np.result_type(*(dtype.as_numpy_dtype for dtype in dtypes)))
        # NumPy makes floats of uint64 and signed integers, which loses digits.
        if kind_of(common) <= max(map(kind_of, dtypes)):
            return common
    raise TypeError(f"{' and '.join(map(str, dtypes))} have no common dtype; pass a dtype")


@native_hook
def common_dtype(code_bits: int) -> DType:
    return common_dtype_of([d for code, d in BY_CODE.items() if code_bits >> code & 1])
