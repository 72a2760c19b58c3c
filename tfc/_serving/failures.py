"""What a client is told of an error: a status, and a message with no traceback or server path."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tfc import errors

_BY_CODE = {
    1: ("CANCELLED", 499),
    2: ("UNKNOWN", 500),
    3: ("INVALID_ARGUMENT", 400),
    4: ("DEADLINE_EXCEEDED", 504),
    5: ("NOT_FOUND", 404),
    6: ("ALREADY_EXISTS", 409),
    7: ("PERMISSION_DENIED", 403),
    8: ("RESOURCE_EXHAUSTED", 429),
    9: ("FAILED_PRECONDITION", 400),
    10: ("ABORTED", 409),
    11: ("OUT_OF_RANGE", 400),
    12: ("UNIMPLEMENTED", 501),
    13: ("INTERNAL", 500),
    14: ("UNAVAILABLE", 503),
    15: ("DATA_LOSS", 500),
    16: ("UNAUTHENTICATED", 401),
}
"""For each of TensorFlow's codes, its name, and the status that TensorFlow Serving gives it."""

_COUNTERPARTS: dict[type[Exception], type[errors.Error]] = {
    ValueError: errors.InvalidArgumentError,
    TypeError: errors.InvalidArgumentError,
    OverflowError: errors.InvalidArgumentError,
    MemoryError: errors.ResourceExhaustedError,
    FileNotFoundError: errors.NotFoundError,
    PermissionError: errors.PermissionDeniedError,
    OSError: errors.UnavailableError,
}

_STACK_FRAME = re.compile(r'^\s*File "[^\n]*\n(?: {4,}[^\n]*\n)*', re.MULTILINE)
_IN_NAME = r"[^\s/'\"`;,()\[\]]"
# A folder's name may be a few words, which the slash after them gives away.
_ABSOLUTE_PATH = re.compile(
    rf"(?<![\w/>}}.-])(?:file:/+)?/(?!job:|device:)(?:{_IN_NAME}|/|(?: {_IN_NAME}+){{1,3}}/)+"
)
_LONGEST_MESSAGE = 1000


class Failure(NamedTuple):
    code: str
    status: int
    message: str


UNEXPECTED = Failure("INTERNAL", 500, "the server failed; its log has the cause")


def failure_of(error: Exception, folders: Iterable[Path]) -> Failure:
    """Return `UNEXPECTED` unless the error is of a kind whose text is meant for users."""
    if isinstance(error, errors.Error):
        code = error.error_code
    else:
        kinds = (ours for theirs, ours in _COUNTERPARTS.items() if isinstance(error, theirs))
        code = next(kinds, errors.BugError).error_code
    if code not in _BY_CODE:
        return UNEXPECTED
    return Failure(*_BY_CODE[code], _public(str(error) or type(error).__name__, folders))


def withheld(error: Exception, summary: str) -> Exception:
    """Return an error of the same code, with the text of `error` in a note for the log alone."""
    kind = type(error) if isinstance(error, errors.Error) else ValueError
    quiet = kind(f"{summary}; the server's log has the cause")
    quiet.add_note(str(error))
    return quiet


def _public(text: str, folders: Iterable[Path]) -> str:
    text = text[: 10 * _LONGEST_MESSAGE]
    # The pattern cannot tell where a path with a space in it ends, but these are known.
    for folder in sorted(map(str, folders), key=len, reverse=True):
        text = text.replace(folder, "<model>")
    text = _ABSOLUTE_PATH.sub("<path>", _STACK_FRAME.sub("", text))
    return text if len(text) <= _LONGEST_MESSAGE else f"{text[:_LONGEST_MESSAGE]}..."
