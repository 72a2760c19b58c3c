"""Telling a column that was meant for an input, or for a feature, from one that was not."""

import re
import unicodedata
from collections.abc import Iterable
from difflib import SequenceMatcher
from typing import Any, NamedTuple

_LEAST_LIKENESS = 0.75
_SHORTEST_WITH_TYPO = 3


class _Name(NamedTuple):
    words: frozenset[str]
    letters: str
    """With no case, accents, spaces or marks."""
    numbers: tuple[str, ...]


def slips(absent: Iterable[str], unused: Iterable[Any]) -> dict[str, Any]:
    """Return, for each `absent` name, the `unused` column that looks most like it, if any does."""
    columns = {column: _name(column) for column in unused}
    found = {}
    for name in absent if columns else ():
        wanted = _name(name)
        likeness = {column: _likeness(wanted, given) for column, given in columns.items()}
        if likeness[best := max(likeness, key=likeness.__getitem__)] >= _LEAST_LIKENESS:
            found[name] = best
    return found


def _name(name: object) -> _Name:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", f"{name!s:.200}")
    bare = (c for c in unicodedata.normalize("NFKD", spaced) if not unicodedata.combining(c))
    words = re.findall(r"[^\W\d_]+|\d+", "".join(bare).casefold())
    numbers = tuple(word.lstrip("0") for word in words if word.isdecimal())
    return _Name(frozenset(words), "".join(words), numbers)


def _likeness(wanted: _Name, given: _Name) -> float:
    if wanted.letters == given.letters:
        return 1
    if wanted.numbers and given.numbers and wanted.numbers != given.numbers:
        return 0  # Neighbours in a series, such as day_1 and day_2.
    if (wanted.words and wanted.words <= given.words) or _is_typo(wanted.letters, given.letters):
        return _LEAST_LIKENESS
    matcher = SequenceMatcher(None, wanted.letters, given.letters)
    return matcher.ratio() if matcher.quick_ratio() >= _LEAST_LIKENESS else 0


def _is_typo(wanted: str, given: str) -> bool:
    """One wrong letter, or letters out of order, are much of a short name."""
    if len(wanted) != len(given) or len(wanted) < _SHORTEST_WITH_TYPO:
        return False
    return sum(map(str.__ne__, wanted, given)) == 1 or sorted(wanted) == sorted(given)
