"""A gRPC method's request, and the framing that puts a tensor's own memory into its answer.

The protobuf runtime reads every message. But it fills a field of numbers one element at a time, so
such a field is laid after the rest of the answer, into which it merges.
"""

import functools
from collections.abc import Awaitable, Callable, Sized
from typing import NamedTuple, TypeAlias

from tfc._formats import protos
from tfc._formats.protos import Message
from tfc._serving.service import Exchange

Piece: TypeAlias = bytes | memoryview

_LENGTH_DELIMITED = 2
_MOST_ITEMS = 20_000

# How many bytes of each kind are as much work as one of JSON.
PARSED_PER_TEXT_BYTE, COPIED_PER_TEXT_BYTE = 4, 32


class Received(NamedTuple):
    """A parsed request, and the bytes that it took."""

    message: Message
    size: int

    def work(self, copied: int) -> int:
        """Estimate the work of making its tensors, of which `copied` bytes are just copied."""
        return (self.size - copied) // PARSED_PER_TEXT_BYTE + copied // COPIED_PER_TEXT_BYTE


class Method(NamedTuple):
    """A gRPC method of a protocol."""

    name: str
    """What the metrics count it as."""
    answer: Callable[[Exchange, Received], Awaitable[bytes]]


def check_counts(*fields: Sized) -> None:
    """Refuse more names than any model has, since to go through them would hold up the loop."""
    if max(map(len, fields)) > _MOST_ITEMS:
        raise ValueError(f"a request may have at most {_MOST_ITEMS:,} inputs, outputs or tasks")


@functools.lru_cache(maxsize=1024)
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
