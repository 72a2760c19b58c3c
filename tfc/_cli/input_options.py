"""The ``--input`` options: finding each one's name, and reading its value."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from tfc import TensorSpec
from tfc._data import json_text, json_values
from tfc._data.files import is_table, npz
from tfc._formats.dtypes import string
from tfc._runtime.signature import Runner
from tfc._runtime.signature.inputs import add_inputs, remark_on

_JSON_STARTS = ("[", "{", '"')
_ARCHIVE = re.compile(r"(?P<path>.+?\.npz)(\[(?P<key>.+)\])?", re.IGNORECASE | re.DOTALL)


def read_inputs(options: Sequence[str], runner: Runner) -> dict[str, Any]:
    """Return a tensor for each input that the options give."""
    given: dict[str, Any] = {}
    pairs = [split(option, runner.spec.inputs) for option in options]
    # A value with no name goes to the input that the others leave.
    for name, text in sorted(pairs, key=lambda pair: pair[0] is None):
        if name is None:
            found = _read_unnamed(text, runner, given)
        else:
            runner.describe([name])  # A wrong name is refused before its file is read.
            with json_values.naming_input(name):
                found = {name: read_value(text, name)}
        add_inputs(given, found)

    inputs = runner.describe(given)
    for name, value in given.items():
        spec = inputs[name].spec
        with json_values.naming_input(name, remark_on(inputs[name])):
            shaped = as_only_string(value, spec) if isinstance(value, bytes) else value
            given[name] = json_values.encode(shaped, spec)
            if runner.parses_examples:
                _check_examples(value, spec, runner)
    return given


def _check_examples(value: object, spec: TensorSpec, runner: Runner) -> None:
    """Refuse a misspelt feature, in place of which the model would take a default."""
    from tfc._data.selection import Selection

    selection = Selection(runner, wording=lambda _, more: ", ".join(f'"{k}": []' for k in more))
    for features in dict.fromkeys(json_values.example_features(value)):
        selection.check_features(spec, features)


def split(option: str, names: Collection[str]) -> tuple[str | None, str]:
    """Return an option's name and value. Either may hold "=", so the model's `names` decide."""
    if matches := [name for name in names if option.startswith(f"{name}=")]:
        name = max(matches, key=len)
        return name, option[len(name) + 1 :]
    name, equals, text = option.partition("=")
    is_all_value = option.startswith((*_JSON_STARTS, "@")) or os.access(option, os.F_OK)
    return (name, text) if equals and not is_all_value else (None, option)


def _read_unnamed(text: str, runner: Runner, given: Collection[str]) -> dict[str, Any]:
    if (archive := _archive_in(text)) and not archive["key"]:
        names = npz.names_in_npz(path := _file(text))
        if len(names) != 1 or names[0] in runner.spec.inputs:
            return {name: npz.read_npz(path, name) for name in names}
    value = read_value(text, "")
    return value if json_values.holds_inputs(value, runner) else {runner.only_input(given): value}


def _archive_in(text: str) -> re.Match[str] | None:
    return None if text.startswith((*_JSON_STARTS, "@")) else _ARCHIVE.fullmatch(text)


def _file(text: str) -> Path:
    """Return a path with its "~" expanded, which a shell leaves alone after "@" or "NAME="."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 - Path's own raises for an unknown user.


def read_value(text: str, name: str) -> Any:
    if text.startswith("@"):
        return _file(text[1:]).read_bytes()
    if archive := _archive_in(text):
        path = _file(archive["path"])
        names = npz.names_in_npz(path)
        return npz.read_npz(path, archive["key"] or (names[0] if len(names) == 1 else name))
    if text.lower().endswith(".npy"):
        return npz.read_npy(_file(text))
    is_file = text.lower().endswith(".json")
    try:
        return json_text.parse(_file(text).read_bytes() if is_file else os.fsencode(text))
    except ValueError as error:
        if is_file:
            raise ValueError(f"{text}: {error}") from None
        if text.startswith(_JSON_STARTS) or not isinstance(error, json_text.NotJSONError):
            raise
        if is_table(text):
            raise ValueError(f"{text} is a table, so give it to --rows") from None
        raise ValueError(
            f"{text!r:.200} is not JSON, a .json, .npy or .npz file, or @FILE. "
            "A string needs quotes that the shell keeps, as in NAME='\"text\"'"
        ) from None


def as_only_string(data: bytes, spec: TensorSpec) -> object:
    """Wrap a file's bytes in the axes that the input has, as a file cannot spell them out."""
    if spec.dtype is not string:
        raise ValueError(f"@FILE gives one string of bytes, but the input is {spec.dtype}")
    value: object = data
    for _ in spec.shape or ():
        value = [value]
    return value
