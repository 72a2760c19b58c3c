"""Long lists in JSON, which as Python's objects would take ten times their text.

They stay text, and are parsed a piece at a time whenever they are read.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, pairwise
from typing import Any, TypeAlias

import numpy as np

from tfc._data import json_text

Parser: TypeAlias = Callable[[bytes], Any]

LONG_BYTES = 1 << 20
_PIECE_BYTES = 1 << 16
_MOST_LEVELS = 8
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_STRING_OR_LIST = re.compile(rb'%b?|(\[(?:[^":{}]++|%b)*+)' % (_STRING, _STRING), re.DOTALL)
_ONE_LIST = re.compile(rb"[ \t\r\n]*+\[(.*)\][ \t\r\n]*+", re.DOTALL)
_STEPS = np.zeros(256, np.int8)
_STEPS[[ord("["), ord("]")]] = 1, -1


class LongList(Sequence[Any]):
    """Raises ValueError unless `text`, the inside of a list with no objects, is JSON."""

    def __init__(self, text: memoryview, parser: Parser, level: int = 0) -> None:
        bounds = [-1, *_some_commas(text), len(text)]
        self._parser = parser
        self._pieces = [_piece(text[i + 1 : j], parser, level) for i, j in pairwise(bounds)]
        counts = [len(self._items(piece)) for piece in self._pieces]
        if len(counts) > 1 and 0 in counts:
            raise ValueError("a comma has no item beside it")
        self._length = sum(counts)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(map(self._items, self._pieces))

    def __getitem__(self, index: Any) -> Any:
        return next(islice(self, range(len(self))[index], None))

    def _items(self, piece: "memoryview | LongList") -> list[Any]:
        if isinstance(piece, LongList):
            return [piece]
        items: list[Any] = self._parser(b"".join([b"[", piece, b"]"]))
        return items


def _some_commas(text: memoryview) -> Iterator[int]:
    """Yield the first and last comma between items in each window, so a long item stands alone."""
    depth = quotes = 0
    is_escaped = False
    for start in range(0, len(text), _PIECE_BYTES):
        part = bytes(text[start : start + _PIECE_BYTES])
        part = b"_" + part[1:] if is_escaped else part
        part = part.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        is_escaped, window = part.endswith(b"\\"), np.frombuffer(part, np.uint8)
        if b'"' in part or quotes % 2:
            counts = quotes + np.cumsum(window == ord('"'))
            window, quotes = np.where(counts % 2, 0, window), int(counts[-1])
        depths = depth + np.cumsum(_STEPS[window], dtype=np.int32)
        commas = np.flatnonzero((window == ord(",")) & (depths == 0))
        yield from sorted({start + int(comma) for comma in (*commas[:1], *commas[-1:])})
        depth = int(depths[-1])


def _piece(text: memoryview, parser: Parser, level: int) -> memoryview | LongList:
    may_be_list = len(text) > LONG_BYTES and level < _MOST_LEVELS
    if may_be_list and (inside := _ONE_LIST.fullmatch(text)):
        return LongList(text[slice(*inside.span(1))], parser, level + 1)
    return text


def parse(data: bytes, parser: Parser = json_text.parse) -> Any:
    """Do what `parser` does, but give a LongList for each long list with no objects."""
    if len(data) <= LONG_BYTES:
        return parser(data)
    view, end = memoryview(data), 0
    outline: list[bytes | memoryview] = []
    found: dict[str, LongList] = {}
    try:
        for match in _STRING_OR_LIST.finditer(data):
            start, stop = match.span(1)
            if (stop := data.rfind(b"]", start, stop)) - start > LONG_BYTES:
                found[mark := os.urandom(16).hex()] = LongList(view[start + 1 : stop], parser)
                outline += [view[end:start], f'"{mark}"'.encode()]
                end = stop + 1
        if found:
            return _filled(parser(b"".join([*outline, view[end:]])), found)
    except (ValueError, RecursionError):
        pass  # The whole text tells where it is wrong, if it is.
    return parser(data)


def _filled(value: Any, found: dict[str, LongList]) -> Any:
    if isinstance(value, dict):
        if not found.keys().isdisjoint(value):
            raise ValueError("a list is not a key")
        return {key: _filled(item, found) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, found) for item in value]
    return found.get(value, value) if isinstance(value, str) else value
