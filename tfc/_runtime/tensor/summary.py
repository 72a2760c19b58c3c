"""Tensors as text: the two styles of TensorFlow's ``SummarizeValue``, and a short repr."""

import math
import operator
import re
import reprlib
from typing import Any

import numpy as np

from tfc._capi import native
from tfc._capi.native import TensorBase
from tfc._formats import dtypes
from tfc._formats.dtypes import Kind, kind_of
from tfc._runtime.tensor.shapes import Shape

_REPR_ELEMENTS = 24
_REPR_RANK = 6
_REPR_EDGE = 3
_ESCAPES = {b"\n": rb"\n", b"\r": rb"\r", b"\t": rb"\t", b'"': rb"\"", b"'": rb"\'", b"\\": rb"\\"}


def _element(tensor: TensorBase, index: int) -> Any:
    return native.view(tensor, tensor.dtype, (), index).numpy()[()]


def _escape(string: bytes) -> str:
    def replacement(match: re.Match[bytes]) -> bytes:
        return _ESCAPES.get(match[0], b"\\%03o" % match[0][0])

    return re.sub(rb"""[\0-\37\177"'\\]""", replacement, string).decode(errors="backslashreplace")


def _float_text(value: Any) -> str:
    """Use few digits if they identify the value, and otherwise enough for any."""
    if math.isnan(value):
        return "-nan" if math.copysign(1, value) < 0 else "nan"
    is_double = isinstance(value, np.float64)
    exact, few, enough = (np.float64, 15, 17) if is_double else (np.float32, 6, 9)
    text = f"{float(value):.{few}g}"
    with np.errstate(over="ignore"):
        return text if exact(text) == exact(value) else f"{float(value):.{enough}g}"


def _text(tensor: TensorBase, index: int, *, quoted: bool) -> str:
    value = _element(tensor, index)
    match kind_of(tensor.dtype):
        case Kind.STRING:
            return f'"{_escape(value)}"' if quoted else _escape(value)
        case Kind.REAL:
            return _float_text(value)
        case Kind.COMPLEX:
            return f"({_float_text(value.real)},{_float_text(value.imag)})"
        case _:
            return str(int(value))


def _first_entries(tensor: TensorBase, shape: Shape, start: int, limit: int) -> str:
    stride = math.prod(shape[1:])
    stop = min(start + shape[0] * stride, limit)
    if len(shape) > 1:
        rows = range(start, stop, stride)
        return "".join(f"[{_first_entries(tensor, shape[1:], row, limit)}]" for row in rows)
    is_cut_row = stop < start + shape[0] and len(tensor.shape) > 1
    entries = (_text(tensor, index, quoted=False) for index in range(start, stop))
    return " ".join(entries) + "..." * is_cut_row


def _both_ends(tensor: TensorBase, axis: int, start: int, limit: int) -> str:
    shape = tensor.shape
    if axis == len(shape):
        return _text(tensor, start, quoted=True)
    length, stride = shape[axis], math.prod(shape[axis + 1 :])
    inner_rank = len(shape) - axis - 1
    gap = "\n" * inner_rank + " " * (axis + 1) if inner_rank else " "

    def part(index: int) -> str:
        return _both_ends(tensor, axis + 1, start + index * stride, limit)

    head = gap.join(map(part, range(min(limit, length))))
    tail = ["..."] * (length > 2 * limit) + [*map(part, range(max(limit, length - limit), length))]
    return f"[{gap.join([head, *tail])}]"


def summarize(tensor: TensorBase, max_entries: int, style: str) -> str:
    if style not in ("v1", "v2"):
        raise ValueError(f"the style of a summary is 'v1' or 'v2', not {style!r}")
    tensor = native.view(tensor, tensor.dtype, tensor.shape, 0)  # Refuses a closed or opaque one.
    max_entries = operator.index(max_entries)
    limit = tensor.size if max_entries < 0 else min(max_entries, tensor.size)
    if tensor.dtype is dtypes.bool_ and not limit:
        return ""  # As TensorFlow does, for this dtype alone.
    if style == "v2" and (tensor.shape or limit):
        return _both_ends(tensor, 0, 0, limit)
    entries = _first_entries(tensor, tensor.shape or (1,), 0, limit) if limit else ""
    return entries + "..." * (tensor.size > limit)


def _brief(tensor: TensorBase, index: int) -> str:
    value = _element(tensor, index)
    return reprlib.repr(value[:100]) if tensor.dtype is dtypes.string else str(value)


def _nested(tensor: TensorBase, shape: Shape, start: int) -> str:
    if not shape:
        return _brief(tensor, start)
    stride = math.prod(shape[1:])
    rows = (_nested(tensor, shape[1:], start + row * stride) for row in range(shape[0]))
    return f"[{', '.join(rows)}]"


def describe(tensor: TensorBase) -> str:
    """Return the dtype, the shape and a few values, in a time that no size affects."""
    size, rank = tensor.size, len(tensor.shape)
    header = f"{tensor.dtype} {tensor.shape if rank <= _REPR_RANK else reprlib.repr(tensor.shape)}"
    if tensor.closed:
        return f"{header}, closed"
    if size == 0 or kind_of(tensor.dtype) is Kind.OPAQUE:
        return header
    if size <= _REPR_ELEMENTS and rank <= _REPR_RANK:
        return f"{header}: {_nested(tensor, tensor.shape, 0)}"
    head = [_brief(tensor, index) for index in range(min(_REPR_EDGE, size))]
    tail = [_brief(tensor, index) for index in range(max(_REPR_EDGE, size - _REPR_EDGE), size)]
    return f"{header}: {', '.join(head + ['...'] * (size > 2 * _REPR_EDGE) + tail)}"
