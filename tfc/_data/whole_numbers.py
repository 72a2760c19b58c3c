"""Floats for an integer input. JSON, CSV and pandas all write 9.0 where they mean 9."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tfc._capi.native import MAX_RANK
from tfc._formats.dtypes import DType, Kind, kind_of
from tfc._runtime.tensor.composites import as_composite, is_row, items_of

_Encoded = TypeVar("_Encoded")


def allowing_whole_floats(
    encode: Callable[[Any], _Encoded], value: Any, dtype: DType | None
) -> _Encoded:
    """Return ``encode(value)``. Only a value that is refused is searched for such floats."""
    try:
        return encode(value)
    except TypeError:
        if dtype is None or kind_of(dtype) is not Kind.INTEGER or as_composite(value) is not None:
            raise
    return encode(_replaced(value, dtype, ()))


def as_integers(
    floats: NDArray[Any], dtype: DType, position: tuple[int, ...] = ()
) -> NDArray[np.int64]:
    """Return `floats` as integers, or raise for the first whose value that might change."""
    # From here on a float stands for several integers, so digits may be lost already.
    limit = np.float64(2 ** (min(np.finfo(floats.dtype).nmant, 62) + 1))
    is_exact = (np.abs(floats) < limit) & (np.trunc(floats) == floats)
    if is_exact.all():
        return floats.astype(np.int64)
    inner = np.unravel_index(is_exact.argmin(), floats.shape)
    name, number = _name((*position, *inner)), floats[inner]
    if np.isnan(number):
        raise ValueError(f"{name} is missing (NaN), where an integer is needed")
    if np.isfinite(number) and abs(number) >= limit:
        raise TypeError(f"{name} is {number!s}, a float too large to stand for one integer")
    raise _not_whole(name, number, dtype)


def _replaced(value: Any, dtype: DType, position: tuple[int, ...]) -> Any:
    if type(value) is float and value.is_integer() and abs(value) < 2**53:
        return int(value)
    if isinstance(value, Decimal) and value.is_finite() and abs(value) < 2**64:
        if value != int(value):
            raise _not_whole(_name(position), repr(value), dtype)
        return int(value)
    if isinstance(value, float) or getattr(getattr(value, "dtype", None), "kind", "") == "f":
        return as_integers(np.asarray(value), dtype, position)
    if not is_row(value):
        return value
    if len(position) > MAX_RANK:
        raise ValueError(f"value is nested over {MAX_RANK} deep, or contains itself")
    return [
        _replaced(item, dtype, (*position, index)) for index, item in enumerate(items_of(value))
    ]


def _name(position: tuple[Any, ...]) -> str:
    return "value" + "".join(f"[{index}]" for index in position)


def _not_whole(name: str, number: object, dtype: DType) -> TypeError:
    return TypeError(
        f"{name} is {number!s}, which does not convert to {dtype}; round it to an integer first"
    )
