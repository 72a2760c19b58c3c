"""Builds values from the fuzzer's bytes."""

import collections
import contextlib
import gc
import math
import struct

import numpy as np

import tfc
from tests.runtime.tensor import dtypes

DTYPES = dtypes.available(dtypes.ALL)
ARRAY_DTYPES = [name for name in DTYPES if name not in (*dtypes.QUANTIZED, "string")]
_SPECIAL_FLOATS = [
    0.0,
    -0.0,
    math.inf,
    -math.inf,
    math.nan,
    65519.9,
    65520.0,
    3.4028235677973366e38,
]


class Choices:
    """Reads decisions from bytes, and then zeros for ever."""

    def __init__(self, data):
        self._data = iter(data)

    def below(self, limit):
        return next(self._data, 0) % limit

    def of(self, options):
        return options[self.below(len(options))]

    def bytes(self, count):
        return bytes(self.below(256) for _ in range(count))

    def rest(self):
        return bytes(self._data)


def integer(choose):
    if choose.below(2) == 0:
        return choose.below(8)
    power = choose.of([choose.below(70), 7, 31, 53, 63, 64, 128, 1024])
    return choose.of([1, -1]) * (2**power + choose.of([0, 2**power >> 24]) + choose.below(3) - 1)


def real(choose):
    match choose.below(4):
        case 0:
            return choose.of(_SPECIAL_FLOATS)
        case 1:
            return struct.unpack("d", choose.bytes(8))[0]
    return math.ldexp(choose.below(256) - 128, choose.below(32) - 24)


def text(choose):
    point = choose.of(["a", "\0", "é", "€", "😀", "\ud800", "b"])
    return "x" * choose.below(26) + point * choose.below(9)


def binary(choose):
    return choose.of([bytes, bytearray])(choose.bytes(choose.below(4)) * choose.below(12))


_SCALARS = [
    integer,
    real,
    text,
    binary,
    lambda choose: choose.below(2) == 1,
    lambda choose: complex(real(choose), real(choose)),
]


def shape(choose):
    return tuple(choose.of([1, 2, 3, 0, 2, 4]) for _ in range(choose.below(4)))


def numeric_array(choose, name, sizes):
    dtype = dtypes.numpy_dtype(name)
    count = math.prod(sizes)
    if choose.below(2) or name == "bool":
        return np.resize(np.frombuffer(choose.bytes(5), np.uint8) % 2, sizes).astype(dtype)
    return np.frombuffer(choose.bytes(count * dtype.itemsize), dtype).reshape(sizes).copy()


def array(choose, sizes):
    match choose.below(8):
        case 0:
            make = choose.of([text, lambda choose: bytes(binary(choose))])
            plain = np.array([make(choose) for _ in range(math.prod(sizes))]).reshape(sizes)
        case 1:
            plain = numeric_array(choose, "int64", sizes).astype(choose.of("gG")) / 3
        case _:
            plain = numeric_array(choose, choose.of(ARRAY_DTYPES), sizes)
    return relayout(choose, np.asarray(plain))


def relayout(choose, plain):
    match choose.below(8):
        case 1:
            return plain.copy(order="F")
        case 2:
            return np.flip(plain)
        case 3:
            return np.stack([plain, plain], axis=-1)[..., 0]
        case 4 if plain.dtype.type.__module__ == "numpy":
            return plain.astype(plain.dtype.newbyteorder())
        case 5 if plain.size:
            return dtypes.aligned(plain, offset=1)
        case 6 if plain.size:
            return np.broadcast_to(plain.ravel()[:1].reshape(()), plain.shape)
        case 7 if plain.dtype.name in ARRAY_DTYPES:
            return tfc.Tensor(plain)
    return plain


def nested(choose, sizes, scalar, wrap=lambda value: value):
    """Return a value that mostly has the shape `sizes` and the leaves that `scalar` makes."""
    match choose.below(32):
        case 31:
            return wrap(nested(choose, shape(choose)[: len(sizes) + 1], scalar, wrap))
        case 30:
            scalar = choose.of(_SCALARS)
        case 27 | 28 | 29:
            return wrap(array(choose, sizes))
    if not sizes:
        return wrap(scalar(choose))
    items = [nested(choose, sizes[1:], scalar, wrap) for _ in range(sizes[0])]
    return wrap(choose.of([list, list, tuple, collections.deque])(items))


def honest(choose):
    if choose.below(16) == 15:  # Long enough for the prefetching loops and for several chunks.
        if choose.below(2):
            return relayout(choose, np.resize(np.asarray(array(choose, (3,))), 600))
        return [choose.of(_SCALARS)(choose)] * 30 + [nested(choose, (), integer)]
    return nested(choose, shape(choose), choose.of(_SCALARS))


class Saboteur:
    """Builds values whose special methods lie, raise, re-enter, and change the other parts."""

    def __init__(self, choose):
        self._choose = choose
        self._parts = []

    def value(self):
        choose = self._choose
        return nested(choose, shape(choose), choose.of(_SCALARS), self._disguise)

    def _disguise(self, value):
        self._parts.append(value)
        choose = self._choose

        def giving(result):
            return lambda *_, **__: self._strike() or result

        match choose.below(16):
            case 9:
                return np.frombuffer(choose.bytes(8), choose.of(["<U1", ">U2", "S8"]))[:1].squeeze()
            case 10:
                methods = {choose.of(["__index__", "__float__", "__complex__"]): giving(value)}
            case 11:
                methods = {"__array__": giving(value)}
            case 12 | 13 if isinstance(value, list):
                length = choose.of([len(value), len(value) + 1, 1, 0, -1, 2**40, 2**62, 2**70])
                methods = {
                    "__len__": giving(length),
                    "__getitem__": lambda _, index: self._strike() or value[index],
                }
            case 14:
                return type("Sly", (np.float32,), {"__float__": giving(value)})(1)
            case 15:
                return choose.of([None, self._parts, choose.of(self._parts), np.ma.masked, {}])
            case _:
                return value
        return type("Sly", (), methods)()

    def _strike(self):
        choose = self._choose
        part = choose.of(self._parts)
        match choose.below(10), part:
            case 1, _:
                raise ZeroDivisionError
            case 2, list() | bytearray() | collections.deque():
                part.clear()
            case 3, list() | bytearray() | collections.deque():
                part.extend([1] * 40)
            case 4, list():
                part[:] = [choose.of(_SCALARS)(choose) for _ in part]
            case 5, tfc.Tensor():
                part.close()
            case 6, _:
                with contextlib.suppress(TypeError, ValueError, OverflowError):
                    tfc.Tensor(part)
            case 7, _:
                for young in gc.get_objects(0):
                    if isinstance(young, tfc.Tensor):
                        young.close()
