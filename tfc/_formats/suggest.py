"""Helping a user who gave a name that does not exist."""

from collections.abc import Iterable

_MOST_LISTED = 20


def nearest(name: object, names: Iterable[str], cutoff: float = 0.6) -> list[str]:
    """Return the few names that look most like `name`, whatever their case."""
    import difflib

    folded = {known.casefold(): known for known in names}
    matches = difflib.get_close_matches(f"{name!s:.200}".casefold(), folded, cutoff=cutoff)
    return [folded[match] for match in matches]


def quoted(names: Iterable[object]) -> str:
    return ", ".join(map(repr, names))


def choices(name: object, names: Iterable[str], plural: str) -> str:
    """Return a clause that lists all of `names` if they are few, and else the nearest."""
    known = list(names)
    if len(known) <= _MOST_LISTED:
        return f"the {plural} are {quoted(known)}" if known else f"there are no {plural}"
    if close := nearest(name, known):
        return f"the nearest of the {len(known)} {plural} are {quoted(close)}"
    return f"the {len(known)} {plural} include {quoted(known[:_MOST_LISTED])}"
