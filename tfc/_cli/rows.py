"""``tfc run --rows``. One thread reads, one runs the model, and the main one writes.

Only the main thread can act on a signal, and writing is what must not be cut short.
"""

import argparse
import csv
import io
import itertools
import os
import shlex
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tfc import errors
from tfc._cli.overlap import ahead
from tfc._cli.row_readers import Reader, open_reader
from tfc._cli.row_writers import Writer, open_writer
from tfc._data.columns import Part
from tfc._data.files.destination import path_of
from tfc._data.selection import Chosen, Selection
from tfc._formats import interrupts
from tfc._runtime.signature import Runner
from tfc._runtime.signature.inputs import REFUSALS

_READ_AHEAD = 2
_HAND_OVER_SECONDS = 0.02


def run_rows(runner: Runner, shared: Mapping[str, Any], args: argparse.Namespace) -> None:
    output = path_of(args.output)
    for rows in args.rows:
        _check_rows(rows, output)
    keep = [name for names in args.keep for name in _names(names)]
    selection = Selection(runner, keep, _chosen(args.column, runner), _as_options)
    partial = None
    with ExitStack() as stack:
        reader = open_reader(args, selection, shared, stack)
        with open_writer(
            args, selection, reader.kept_fields, lambda path: partial or path
        ) as writer:
            try:
                _stream(reader, writer)
                return
            except (*REFUSALS, errors.Error) as error:
                if not writer.row_count:
                    raise
                # Leaving the block without an error keeps the results so far, in a valid file.
                partial = output and _for_partial_results(output)
                kept = f"\nThe results of the earlier rows are in {partial}." if partial else ""
                failure = ValueError(f"{error}{kept}")
    raise failure


def _for_partial_results(output: Path) -> Path:
    """A job that failed must not replace the results of one that did not."""
    if not (output.is_file() and output.stat().st_size):
        return output
    marks = itertools.chain(["partial"], (f"partial-{n}" for n in itertools.count(2)))
    paths = (output.with_stem(f"{output.stem}.{mark}") for mark in marks)
    return next(path for path in paths if not os.path.lexists(path))


def _names(text: str) -> list[str]:
    """Split a list of columns, in which one with a comma is quoted as in CSV."""
    try:
        return next(csv.reader([text], strict=True))
    except csv.Error as error:
        raise ValueError(f"{text!r} is not a list of columns: {error}") from None


def _chosen(options: list[str], runner: Runner) -> dict[str, list[str]]:
    chosen = {}
    for option in options:
        name, equals, columns = option.partition("=")
        if not equals:
            name, columns = runner.only_input(), option
        if name in chosen:
            raise ValueError(f"--column names {name!r} twice; put commas between its columns")
        chosen[name] = _names(columns)
    return chosen


def _as_options(chosen: Chosen, more: Chosen) -> str:
    """Options add up, so those that were `chosen` need not be given again."""
    words = []
    for name, columns in more.items():
        csv.writer(text := io.StringIO()).writerow(columns)
        words += ["--column", f"{name}={text.getvalue().removesuffix(csv.excel.lineterminator)}"]
    return shlex.join(words)


def _check_rows(rows: str, output: Path | None) -> None:
    """Refuse at once a file that does not exist, or that the results would replace."""
    if rows == "-" and output is None:
        return
    source = os.fstat(sys.stdin.fileno()) if rows == "-" else Path(rows).stat()
    if output is None:
        return
    if output.is_file() and os.path.samestat(output.stat(), source):
        raise ValueError(f"{output} holds the rows, which the results would replace")
    if (
        rows != "-"
        and output.resolve().is_relative_to(Path(rows).resolve())
        and Path(rows).is_dir()
    ):
        raise ValueError(
            f"{output} is in the folder of the rows, and would be read as more of them"
        )


def _stream(reader: Reader, writer: Writer) -> None:
    from tqdm import tqdm  # A single run should not wait for this import.

    interrupts.prepare_progress_bars()
    with (
        tqdm(total=reader.row_count, unit=" rows", leave=False, disable=None) as progress,
        ahead(reader.chunks, _READ_AHEAD) as chunks,
        ahead(
            (parts for chunk in chunks for parts in _scored(reader, chunk)), _READ_AHEAD
        ) as scored,
    ):
        for parts in scored:
            if writer.is_terminal:
                progress.clear()
            for part in parts:
                writer.write(part)
                progress.update(len(part.place.numbers))


def _scored(reader: Reader, chunk: Any) -> Iterator[list[Part]]:
    """Hand results over a few at a time, since waking a thread costs as much as a small run."""
    parts: list[Part] = []
    due = time.monotonic() + _HAND_OVER_SECONDS
    try:
        for part in reader.score(chunk):
            parts.append(part)
            if time.monotonic() > due:
                yield parts
                parts, due = [], time.monotonic() + _HAND_OVER_SECONDS
    except Exception:
        yield parts
        raise
    yield parts
