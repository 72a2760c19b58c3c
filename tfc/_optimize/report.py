"""What a search tried, and what came of each route."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, overload

ORIGINAL = "original"


class Trial(NamedTuple):
    """One route.

    Attributes:
        seconds: The time of a call on each sample, or None where the route was not timed on it.
            A machine's speed drifts, so each is scaled to the speed at the start of the search.
        chosen: Whether calls take it, alone or under a later route. A compiled route takes only
            those of its own shapes.
        reason: Why it was not chosen, or what else there is to say.
    """

    route: str
    seconds: tuple[float | None, ...]
    chosen: bool
    reason: str


class Report(Sequence[Trial]):
    """The routes that `Signature.optimize` tried, in order. It prints as a table."""

    def __init__(self, _trials: Iterable[Trial]) -> None:
        self._trials = tuple(_trials)

    @overload
    def __getitem__(self, index: int) -> Trial: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Trial]: ...
    def __getitem__(self, index: int | slice) -> Trial | Sequence[Trial]:
        return self._trials[index]

    def __len__(self) -> int:
        return len(self._trials)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Report) and self._trials == other._trials

    def __repr__(self) -> str:
        rows = [("route", "ms a call", "outcome"), *self._rows()]
        left, middle = (max(len(row[column]) for row in rows) for column in (0, 1))
        return "\n".join(f"{a:<{left}}  {b:>{middle}}  {c}" for a, b, c in rows)

    def _rows(self) -> Iterator[tuple[str, str, str]]:
        for route, seconds, chosen, reason in self:
            times = ["-" if time is None else f"{time * 1e3:,.3f}" for time in seconds]
            yield (
                route,
                "  ".join(times) or "-",
                ": ".join(filter(None, ["chosen" * chosen, reason])),
            )
