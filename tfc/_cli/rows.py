"""The options of ``tfc run --rows``. The parser needs this, so it imports nothing slow."""

import argparse
import csv
import io
import json
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfc._data.files import CODECS, JSON_SUFFIXES, READ, SUFFIXES, WRITTEN, FileOptions, is_table

if TYPE_CHECKING:
    from tfc._data.selection import Chosen
    from tfc._runtime.signature import Runner

OPTIONS = ("keep", "column", "on_error", "pixel_range", *FileOptions._fields)

_JSON_SUFFIXES = ("", ".txt", *JSON_SUFFIXES)
_COMPRESSED = (".zip", *CODECS)


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("with --rows").add_argument
    for option, metavar, summary in [
        ("--keep", "COLUMN,...", "columns to copy into the results"),
        (
            "--column",
            "INPUT=COLUMN,...",
            "the column for an input, several to lay side by side, or none for its default",
        ),
        ("--binary", "OUTPUT", "a string output that is not text"),
    ]:
        add(option, metavar=metavar, help=f"{summary}; repeatable", action="append", default=[])
    add(
        "--rows-format",
        choices=READ,
        help="read this, whatever the suffix; files has a row for each file",
    )
    add("--output-format", choices=WRITTEN, help="write this, whatever the suffix")
    add("--decimal-comma", action="store_true", help="read 1,5 in a CSV file as one and a half")
    add("--allow-totals", action="store_true", help="score rows that look like totals, as data")
    add(
        "--on-error",
        choices=("stop", "keep"),
        help="stop at a bad row (the default), or keep it, with null outputs and a column `error`",
    )
    add(
        "--pixel-range",
        type=_pair,
        metavar="LOW,HIGH",
        help="the values of black and white, for encoded images that feed an input of floats",
    )


def with_ranges_attached(words: Sequence[str]) -> list[str]:
    """Join ``--pixel-range`` to its value, since argparse would take -1,1 for an option."""
    joined: list[str] = []
    for word in words:
        if joined[-1:] == ["--pixel-range"] and "," in word:
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _pair(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected two numbers such as 0,1, not {text!r}"
        ) from None
    return low, high


def wrong_output(args: argparse.Namespace) -> str | None:
    """Return the complaint, if the name of the ``--output`` promises what tfc would not write."""
    path = Path(args.output)
    suffix = path.suffix.lower()
    if args.output.endswith("/") and not args.rows:
        return f"--output expected a file, such as {args.output}out.npz, not a folder"
    if args.output.endswith("/") or suffix in _JSON_SUFFIXES or path.is_dir():
        return None
    if not args.rows:
        if is_table(args.output):
            return f"--output writes {suffix} only with --rows"
        return None if suffix == ".npz" else f"--output writes .npz or JSON (.json), not {suffix}"
    if suffix not in _COMPRESSED and (args.output_format or SUFFIXES.get(suffix) in WRITTEN):
        return None
    return (
        f"--rows writes JSON Lines, Parquet, CSV or Arrow, not {suffix}. End the name with "
        ".jsonl, .parquet, .csv, .tsv or .arrow"
        + ("" if suffix in _COMPRESSED else ", or give --output-format")
    )


def run_rows(runner: "Runner", shared: Mapping[str, Any], args: argparse.Namespace) -> None:
    from tfc._data.files.job import score_files
    from tfc._data.selection import Selection

    keep = [name for names in args.keep for name in _names(names)]
    selection = Selection(
        runner,
        keep,
        _chosen(args.column, runner),
        shared,
        _as_options,
        on_error=args.on_error or "stop",
        pixel_range=args.pixel_range,
    )
    options = FileOptions._make(getattr(args, name) for name in FileOptions._fields)
    rows, bad, cause = score_files(selection, args.rows, args.output, options)
    if selection.keeps_bad_rows:
        first = (
            f" The first: {json.dumps(cause.splitlines()[0], ensure_ascii=False)}" if bad else ""
        )
        print(f"Bad rows: {bad} of {rows}.{first}", file=sys.stderr)


def _names(text: str) -> list[str]:
    """Split a list of columns, in which one with a comma is quoted as in CSV."""
    try:
        return next(csv.reader([text], strict=True))
    except csv.Error as error:
        raise ValueError(f"{text!r} is not a list of columns: {error}") from None


def _chosen(options: list[str], runner: "Runner") -> dict[str, list[str]]:
    chosen = {}
    for option in options:
        name, equals, columns = option.partition("=")
        if not equals:
            name, columns = runner.only_input(), option
        if name in chosen:
            raise ValueError(f"--column names {name!r} twice; put commas between its columns")
        chosen[name] = _names(columns)
    return chosen


def _as_options(chosen: "Chosen", more: "Chosen") -> str:
    """Spell `more` as options. They add up, so those that were `chosen` are left out."""
    words = []
    for name, columns in more.items():
        csv.writer(text := io.StringIO()).writerow(columns)
        words += ["--column", f"{name}={text.getvalue().removesuffix(csv.excel.lineterminator)}"]
    return shlex.join(words)
