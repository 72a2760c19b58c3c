"""Opening ``--rows``, in any format."""

import argparse
import functools
import operator
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from tfc._cli.arguments import DEFAULT_BATCH_SIZE
from tfc._cli.row_formats import format_of
from tfc._data.columns import Part
from tfc._data.files.json_lines import Line, LineScorer, read_batches
from tfc._data.selection import Selection

if TYPE_CHECKING:
    from tfc._data.arrow.streams import Stream

_BATCHES_A_CHUNK = 8
"""Threads that take turns with the GIL after each small batch spend much of their time so."""


class Reader(NamedTuple):
    chunks: Iterable[Any]
    score: Callable[[Any], Iterator[Part]]
    kept_fields: list[Any] | None = None
    """Arrow's, if the format has types."""
    row_count: int | None = None


def open_reader(
    args: argparse.Namespace, selection: Selection, shared: Mapping[str, Any], stack: ExitStack
) -> Reader:
    """Read each of ``--rows`` in turn. Whatever must be closed afterwards goes on `stack`."""
    name, *later = args.rows
    for rows in args.rows:
        if (kind := _kind(rows, args)) != "tfrecord" and rows.lower().endswith(".gz"):
            raise ValueError(f"{rows} is gzipped; pipe it through zcat, with --rows-format {kind}")
    first = _open_one(name, args, selection, shared, stack)
    if not later:
        return first

    def jobs() -> Iterator[Callable[[], Iterator[Part]]]:
        yield from (functools.partial(first.score, chunk) for chunk in first.chunks)
        for rows in later:
            with ExitStack() as opened:
                reader = _open_one(rows, args, selection, shared, opened)
                yield from (functools.partial(reader.score, chunk) for chunk in reader.chunks)

    fields = first.kept_fields and [field.with_nullable(True) for field in first.kept_fields]
    return Reader(jobs(), operator.call, fields)


def _kind(rows: str, args: argparse.Namespace) -> str:
    return args.rows_format or format_of(rows)


def _open_one(
    rows: str,
    args: argparse.Namespace,
    selection: Selection,
    shared: Mapping[str, Any],
    stack: ExitStack,
) -> Reader:
    if _kind(rows, args) == "jsonl":
        return _open_lines(rows, args, selection, shared, stack)
    from tfc._data.arrow.scoring import StreamScorer

    try:
        stream = _open_table(rows, args, selection, shared, stack)
        scorer = StreamScorer(stream, selection, shared, args.batch_size)
    except (TypeError, ValueError) as error:
        if len(args.rows) == 1 or str(error).startswith(rows):
            raise
        raise ValueError(f"{rows}: {error}") from None
    return Reader(scorer.chunks(), scorer.score, scorer.kept_fields, stream.row_count)


def _open_lines(
    rows: str,
    args: argparse.Namespace,
    selection: Selection,
    shared: Mapping[str, Any],
    stack: ExitStack,
) -> Reader:
    size = args.batch_size or DEFAULT_BATCH_SIZE
    scorer = LineScorer(selection, shared, None if rows == "-" else rows)

    def score(lines: list[Line]) -> Iterator[Part]:
        for start in range(0, len(lines), size):
            yield from scorer.score(lines[start : start + size])

    return Reader(read_batches(_open(rows, stack).fileno(), size * _BATCHES_A_CHUNK), score)


def _open_table(
    rows: str,
    args: argparse.Namespace,
    selection: Selection,
    shared: Mapping[str, Any],
    stack: ExitStack,
) -> "Stream":
    from tfc._data.arrow import csv_files, parquet_files, tfrecord_files

    name = "standard input" if rows == "-" else rows
    match _kind(rows, args):
        case "parquet":
            return parquet_files.read_parquet(_seekable(rows, stack), name, selection.keep)
        case "arrow":
            return parquet_files.read_arrow(_open(rows, stack), name)
        case "tfrecord":
            return tfrecord_files.read_tfrecord(_seekable(rows, stack), name, selection, shared)
    file, likely = _open(rows, stack), selection.likely_names()
    return csv_files.read_csv(file, name, likely, args.decimal_comma, args.allow_totals)


def _open(rows: str, stack: ExitStack) -> IO[bytes]:
    """Closing a pipe would wait for the thread that reads it, so that is left to the exit."""
    if rows == "-":
        return open(sys.stdin.fileno(), "rb", closefd=False)
    file = Path(rows).open("rb")  # noqa: SIM115
    return stack.enter_context(file) if file.seekable() else file


def _seekable(rows: str, stack: ExitStack) -> Path:
    """Return the path of the rows, or of a copy if they come through a pipe."""
    if rows != "-" and (Path(rows).is_file() or Path(rows).is_dir()):
        return Path(rows)
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    with _open(rows, stack) as pipe:
        shutil.copyfileobj(pipe, copy)
    copy.flush()
    return Path(f"/dev/fd/{copy.fileno()}")
