"""The options of ``tfc run --rows``. The parser needs this, so it imports nothing slow."""

import argparse
import csv
import io
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfc._data.files import SUFFIXES, WRITTEN, FileOptions, format_of, is_table

if TYPE_CHECKING:
    from tfc._data.selection import Chosen
    from tfc._runtime.signature import Runner

OPTIONS = ("keep", "column", *FileOptions._fields)

_JSON_SUFFIXES = ("", ".json", ".jsonl", ".ndjson", ".txt")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip", ".lz4")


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
    add("--rows-format", choices=(*WRITTEN, "tfrecord"), help="read this, whatever the suffix")
    add("--output-format", choices=WRITTEN, help="write this, whatever the suffix")
    add("--decimal-comma", action="store_true", help="read 1,5 in a CSV file as one and a half")
    add("--allow-totals", action="store_true", help="score rows that look like totals, as data")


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

    for rows in args.rows:
        kind = args.rows_format or format_of(rows)
        if kind != "tfrecord" and rows.lower().endswith(".gz"):
            raise ValueError(f"{rows} is gzipped; pipe it through zcat, with --rows-format {kind}")
    keep = [name for names in args.keep for name in _names(names)]
    selection = Selection(runner, keep, _chosen(args.column, runner), shared, _as_options)
    options = FileOptions._make(getattr(args, name) for name in FileOptions._fields)
    score_files(selection, args.rows, args.output, options)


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
