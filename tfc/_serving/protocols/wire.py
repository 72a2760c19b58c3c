"""Moving a tensor's bytes into and out of a protocol buffer with one copy.

The protobuf runtime copies a field of bytes as it parses, and again as it is read. So the long ones
are taken out of a message before it is parsed, and put into an answer after it is serialised.
"""

import os
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, TypeAlias

from tfc._formats import protos
from tfc._serving.service import Exchange

Piece: TypeAlias = bytes | memoryview

_VARINT, _LENGTH_DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}
_LONGEST_VARINT = 10
_LONG_BYTES = 32 << 10
_MOST_FIELDS = 32  # Of each message. The runtime gets the rest as it is, which is only slower.
_MARK_BYTES = 16

# How many bytes of each kind are as much work as one of JSON.
PARSED_PER_TEXT_BYTE, COPIED_PER_TEXT_BYTE = 4, 32


class Received:
    """A parsed request. Where `path` leads to a long field of bytes, it holds only a mark."""

    def __init__(self, name: str, data: bytes, path: Sequence[int] = ()) -> None:
        """`path` is the numbers of the fields that lead there. Raises ValueError."""
        self.size = len(data)
        self._contents: dict[bytes, memoryview] = {}
        if path and self.size >= _LONG_BYTES:
            pieces = self._hollowed(memoryview(data), path)
            data = b"".join(pieces) if self._contents else data
        self.message = protos.parse(name, data)
        self.work = len(data) // PARSED_PER_TEXT_BYTE + self.size // COPIED_PER_TEXT_BYTE
        """What it takes to make tensors of it, in bytes of JSON."""

    def content(self, field: bytes) -> Piece:
        """Return what a field of bytes held, given the value that it has in `message`."""
        return self._contents.get(field, field) if len(field) == _MARK_BYTES else field

    def _hollowed(self, view: memoryview, path: Sequence[int]) -> list[Piece]:
        pieces: list[Piece] = []
        kept = start = 0
        for _ in range(_MOST_FIELDS):
            if (found := _next_field(view, start)) is None:
                break
            number, body, end = found
            if number == path[0] and end - body >= _LONG_BYTES:
                inner = view[body:end]
                hollow = self._hollowed(inner, path[1:]) if path[1:] else [self._mark(inner)]
                pieces += view[kept:start], *field(number, *hollow)
                kept = end
            start = end
        return [*pieces, view[kept:]]

    def _mark(self, content: memoryview) -> bytes:
        self._contents[mark := os.urandom(_MARK_BYTES)] = content
        return mark


class Method(NamedTuple):
    """A gRPC method of a protocol."""

    name: str
    """What the metrics count it as."""
    answer: Callable[[Exchange, Received], Awaitable[bytes]]
    path: Sequence[int] = ()
    """The way to the bytes of its request's tensors; see `Received`."""


def _next_field(view: memoryview, start: int) -> tuple[int, int, int] | None:
    """Return a field's number and the bounds of its value, or None where none can be read."""
    try:
        tag, at = _read_varint(view, start)
        if (kind := tag & 7) in _FIXED_SIZES:
            size = _FIXED_SIZES[kind]
        elif kind == _VARINT:
            size = _read_varint(view, at)[1] - at
        elif kind == _LENGTH_DELIMITED:
            size, at = _read_varint(view, at)
        else:
            return None
    except IndexError:
        return None
    return (tag >> 3, at, at + size) if at + size <= len(view) else None


def _read_varint(view: memoryview, start: int) -> tuple[int, int]:
    value = 0
    for index in range(_LONGEST_VARINT):
        value |= ((byte := view[start + index]) & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise IndexError


def field_head(number: int, size: int) -> bytes:
    """Return what goes before a field of `size` bytes: a string, a message or packed numbers."""
    head = bytearray()
    for value in (number << 3 | _LENGTH_DELIMITED, size):
        while value >= 0x80:
            head.append(value & 0x7F | 0x80)
            value >>= 7
        head.append(value)
    return bytes(head)


def field(number: int, *pieces: Piece) -> list[Piece]:
    """Return the pieces of a field whose value is `pieces`."""
    return [field_head(number, sum(map(len, pieces))), *pieces]


def joined(pieces: list[Piece]) -> bytes:
    """Return an answer, or refuse one that no client could parse."""
    protos.check_size(sum(map(len, pieces)), "the answer")
    return b"".join(pieces)
