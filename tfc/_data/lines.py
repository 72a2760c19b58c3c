"""Reading lines in batches, in bounded memory, without waiting on a slow writer."""

import os
import select
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import TypeAlias

Line: TypeAlias = tuple[int, bytes]
"""Its number, from 1, and its text."""

MAX_LINE_BYTES = 64 << 20
_FULL_BATCH_BYTES = 16 << 20
_CHUNK_BYTES = 1 << 18
_PATIENCE = 0.01
"""The seconds of silence after which a batch runs before it is full."""


class LineError(ValueError):
    """Ends a run of rows, whose earlier results stand."""

    def __init__(self, first: int, last: int, reason: object) -> None:
        place = f"line {first}" if first == last else f"lines {first} to {last}"
        super().__init__(f"{place}: {reason}")


def read_batches(descriptor: int, size: int) -> Iterator[list[Line]]:
    """Yield the lines that are not blank, up to `size` at a time."""
    waiting: list[Line] = []
    unfinished = bytearray()
    number = waiting_bytes = 0
    while chunk := os.read(descriptor, _CHUNK_BYTES):
        *texts, rest = chunk.split(b"\n")
        if len(unfinished) + len(texts[0] if texts else rest) > MAX_LINE_BYTES:
            if waiting:
                yield waiting
            limit = f"the row is longer than the limit of {MAX_LINE_BYTES >> 20} MiB"
            raise LineError(number + 1, number + 1, limit)
        if texts:
            texts[0] = bytes(unfinished) + texts[0]
            unfinished.clear()
        unfinished += rest
        waiting += _numbered(texts, number + 1)
        number += len(texts)
        waiting_bytes += len(chunk)

        if ready := len(waiting) - len(waiting) % size:
            yield from (waiting[start : start + size] for start in range(0, ready, size))
            waiting = waiting[ready:]
            waiting_bytes = sum(len(text) for _, text in waiting)
        if waiting and (waiting_bytes >= _FULL_BATCH_BYTES or not _has_more(descriptor)):
            yield waiting
            waiting, waiting_bytes = [], 0
    if waiting := waiting + _numbered([bytes(unfinished)], number + 1):
        yield waiting


def _numbered(texts: list[bytes], first: int) -> list[Line]:
    if all(texts) and not any(map(bytes.isspace, texts)) and max(texts, default=b"") < BOM_UTF8:
        return list(enumerate(texts, first))  # This is quicker, where nothing can be blank.
    return [line for line in enumerate(texts, first) if line[1].removeprefix(BOM_UTF8).strip()]


def _has_more(descriptor: int) -> bool:
    return bool(select.select([descriptor], [], [], _PATIENCE)[0])
