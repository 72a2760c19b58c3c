"""The calls that wait for a batch."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, NamedTuple

from tfc._model.batching.calls import Call


class Job(NamedTuple):
    inputs: Any
    rows: int
    kind: Hashable
    """Equal for the jobs that may be joined."""


class Waiting:
    """A line of calls for each kind of job. The lines take turns. The user provides the lock."""

    def __init__(self) -> None:
        self._lines: OrderedDict[Hashable, dict[Call, None]] = OrderedDict()
        self.calls = self.rows = 0

    def add(self, call: Call) -> None:
        self._lines.setdefault(call.job.kind, {})[call] = None
        self.calls += 1
        self.rows += call.job.rows

    def discard(self, call: Call) -> None:
        line = self._lines.get(call.job.kind, {})
        if call in line:
            self._remove(call.job.kind, [call], call.job.rows)

    def take(self, most_rows: int) -> list[Call]:
        """Remove and return the calls at the front of the next line: one, and others that fit."""
        kind, line = next(iter(self._lines.items()))
        batch: list[Call] = []
        rows = 0
        for call in line:
            if batch and rows + call.job.rows > most_rows:
                break
            batch.append(call)
            rows += call.job.rows
        self._lines.move_to_end(kind)
        self._remove(kind, batch, rows)
        return batch

    def _remove(self, kind: Hashable, calls: list[Call], rows: int) -> None:
        line = self._lines[kind]
        for call in calls:
            del line[call]
        if not line:
            del self._lines[kind]
        self.calls -= len(calls)
        self.rows -= rows
