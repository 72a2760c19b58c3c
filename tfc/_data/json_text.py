"""Parsing JSON, and refusing what Python's parser would silently change."""

import contextlib
import json
import math
import re
import reprlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import jiter

TOO_DEEP = "the value is nested too deeply"


class NotJSONError(ValueError):
    def __init__(self, error: json.JSONDecodeError) -> None:
        line = f"line {error.lineno}, " if "\n" in error.doc else ""
        rest = error.doc[error.pos : error.pos + 20]
        found = f"which starts {rest!r}" if rest else "where the text ends"
        reason = error.msg.removesuffix(" at")
        super().__init__(f"not JSON: {reason} at {line}column {error.colno}, {found}")


class OutOfRangeError(ValueError):
    """A number would become infinite."""


class Numeral(str):
    """A number that no int of Python's holds, as it was written."""

    __slots__ = ()


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {reprlib.repr(key)} appears twice in one object")
    return members


def _float(text: str) -> float:
    if math.isinf(number := float(text)):
        raise OutOfRangeError(f"the number {reprlib.repr(text)} is beyond the range of float64")
    return number


def _int(text: str) -> int:
    _float(text)
    return int(text)


def _exact_int(text: str) -> int | Numeral:
    return Numeral(text) if text == "-0" or len(text) > len(_LONG_NUMBER) else int(text)


_CAREFUL = json.JSONDecoder(object_pairs_hook=_object, parse_float=_float, parse_int=_int)
_EXACT = json.JSONDecoder(object_pairs_hook=_object, parse_float=Numeral, parse_int=_exact_int)
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789E", b"000000000e")
_LONG_NUMBER = b"0" * 192
_LONG_EXPONENT = re.compile(rb"e(?<=0e)\+?000")  # A pattern is quick if it starts with a rare byte.


def _may_overflow(data: bytes) -> bool:
    """jiter makes infinity of a number that is too large. That takes a long one, or exponent."""
    outline = data.translate(_DIGITS_TO_ZERO)
    return _LONG_NUMBER in outline or bool(_LONG_EXPONENT.search(outline))


def parse(data: bytes) -> Any:
    """Return the one value in `data`, or raise ValueError. NaN and Infinity count as numbers."""
    if not _may_overflow(data):
        with contextlib.suppress(ValueError):
            return jiter.from_json(data, catch_duplicate_keys=True, cache_mode="keys")
    return _parse_carefully(data)


def parse_each(texts: list[bytes], parse_odd: Callable[[bytes], Any] = parse) -> Iterator[Any]:
    """Do `parse` for each of many short texts, at less cost. `parse_odd` gets the doubtful ones."""
    if _may_overflow(b"\n".join(texts)):
        yield from map(parse_odd, texts)
        return
    for text in texts:
        try:
            yield jiter.from_json(text, catch_duplicate_keys=True, cache_mode="keys")
        except ValueError:
            yield parse_odd(text)


def parse_exactly(data: bytes) -> Any:
    """Do what `parse` does, but give a Numeral for each number that it would round."""
    return _parse_carefully(data, _EXACT)


def _parse_carefully(data: bytes, decoder: json.JSONDecoder = _CAREFUL) -> Any:
    """Take what jiter does not, such as a byte-order mark or deep nesting, or say why not."""
    try:
        return decoder.decode(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ValueError(f"not UTF-8 text, at byte {error.start + 1}; save it as UTF-8") from None
    except json.JSONDecodeError as error:
        raise NotJSONError(error) from None
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
