"""Scoring files into a file. One thread reads, one runs the model, and the main one writes.

Only the main thread can act on a signal, and writing is what must not be cut short.
"""

import functools
import itertools
import os
import queue
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple, TypeVar

from tqdm import tqdm

from tfc import errors
from tfc._data.columns import BadRows, Place, failing_last
from tfc._data.files import FileOptions, format_of, json_lines, path_of
from tfc._data.files.destination import Writer, open_destination, open_folder
from tfc._data.scoring import Part
from tfc._data.selection import Selection
from tfc._data.totals import check_table
from tfc._formats import interrupts
from tfc._formats.problems import REFUSALS, restated

if TYPE_CHECKING:
    from tfc._data.arrow.streams import Stream

_Item = TypeVar("_Item")

_READ_AHEAD = 2
_HAND_OVER_SECONDS = 0.02
_PATIENCE = 1
"""The seconds to wait for a thread to stop. It may be reading a pipe that never ends."""
_PART_BYTES = 256 << 20
_REPORT_BYTES = 1 << 20
"""A file up to this size may be a report that was saved in a format for programs."""


class _Reader(NamedTuple):
    blocks: Iterable[Iterator[Part]]
    """Each step reads some rows. They run when their own iterator is stepped."""
    kept_fields: list[Any] | None = None
    """Arrow's, if the format has types."""
    row_count: int | None = None


def score_files(
    selection: Selection, files: Sequence[str], output: str | None, options: FileOptions
) -> None:
    """Score `files` in order into one `output`. Either may be "-", for the standard streams.

    A bad row ends the job. The results before it are kept, but never replace an earlier file.
    """
    path, partial, failure = path_of(output), None, None
    for file in files:
        _check_rows(file, path)
    with ExitStack() as stack:
        reader = _open_reader(files, selection, options, stack)
        writer = _open_writer(output, selection, options, reader, stack, lambda p: partial or p)
        stack.callback(writer.abandon)
        try:
            _pump(reader, writer)
        except (*REFUSALS, errors.Error) as error:
            if not writer.row_count:
                raise
            # Leaving the block without an error keeps the results so far, in a valid file.
            partial = path and _for_partial_results(path)
            kept = f"\nThe results of the earlier rows are in {partial}." if partial else ""
            failure = restated(error, after=kept)
        writer.finish()
    if failure:
        raise failure


def _for_partial_results(output: Path) -> Path:
    """Return a free name, since a job that failed must not replace one that did not."""
    if not (output.is_file() and output.stat().st_size):
        return output
    marks = itertools.chain(["partial"], (f"partial-{n}" for n in itertools.count(2)))
    paths = (output.with_stem(f"{output.stem}.{mark}") for mark in marks)
    return next(path for path in paths if not os.path.lexists(path))


def _check_rows(rows: str, output: Path | None) -> None:
    """Refuse at once a file that does not exist, or that the results would replace."""
    if rows == "-" and output is None:
        return
    source = os.fstat(sys.stdin.fileno()) if rows == "-" else Path(rows).stat()
    if output is None:
        return
    if output.is_file() and os.path.samestat(output.stat(), source):
        raise ValueError(f"{output} holds the rows, which the results would replace")
    is_folder = rows != "-" and Path(rows).is_dir()
    if is_folder and output.resolve().is_relative_to(Path(rows).resolve()):
        raise ValueError(
            f"{output} is in the folder of the rows, and would be read as more of them"
        )


def _pump(reader: _Reader, writer: Writer) -> None:
    interrupts.prepare_progress_bars()
    with (
        tqdm(total=reader.row_count, unit=" rows", leave=False, disable=None) as progress,
        _ahead(reader.blocks) as blocks,
        _ahead(itertools.chain.from_iterable(map(_in_handfuls, blocks))) as scored,
    ):
        for parts in scored:
            if writer.is_terminal:
                progress.clear()
            for part in parts:
                try:
                    writer.write(part)
                except (NotImplementedError, RecursionError) as error:
                    raise ValueError(f"this format cannot hold a kept column: {error}") from None
                progress.update(part.row_count)


def _in_handfuls(block: Iterator[Part]) -> Iterator[list[Part]]:
    """Hand results over a few at a time, since waking a thread costs as much as a small run."""
    parts: list[Part] = []
    due = time.monotonic() + _HAND_OVER_SECONDS
    with failing_last(block) as good:
        for part in good:
            parts.append(part)
            if time.monotonic() > due:
                yield parts
                parts, due = [], time.monotonic() + _HAND_OVER_SECONDS
        yield parts


@contextmanager
def _ahead(items: Iterable[_Item]) -> Iterator[Iterator[_Item]]:
    """Yield `items`, of which a thread makes a few before they are asked for."""
    ready: queue.Queue[tuple[_Item] | BaseException | None] = queue.Queue(_READ_AHEAD)
    stop = threading.Event()

    def make() -> None:
        try:
            for item in items:
                ready.put((item,))
                if stop.is_set():
                    return
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    def take() -> Iterator[_Item]:
        while (found := ready.get()) is not None:
            if isinstance(found, BaseException):
                raise found
            yield found[0]

    thread = threading.Thread(target=make, daemon=True)
    thread.start()
    try:
        yield take()
    finally:
        stop.set()
        with suppress(queue.Empty):
            while True:
                ready.get_nowait()
        thread.join(_PATIENCE)


def _open_reader(
    files: Sequence[str], selection: Selection, options: FileOptions, stack: ExitStack
) -> _Reader:
    """Open the first of `files` now, and each of the others when its turn comes."""
    open_one = functools.partial(_open_one, selection, options, len(files) > 1)
    first = open_one(files[0], stack)
    if len(files) == 1:
        return first

    def later_blocks() -> Iterator[Iterator[Part]]:
        for file in files[1:]:
            with ExitStack() as opened:
                yield from open_one(file, opened).blocks

    fields = first.kept_fields and [field.with_nullable(True) for field in first.kept_fields]
    return _Reader(itertools.chain(first.blocks, later_blocks()), fields)


def _open_one(
    selection: Selection, options: FileOptions, is_one_of_many: bool, file: str, stack: ExitStack
) -> _Reader:
    kind = options.rows_format or format_of(file)
    is_small = file != "-" and Path(file).is_file() and Path(file).stat().st_size <= _REPORT_BYTES
    if is_small and kind in ("jsonl", "parquet", "arrow") and not options.allow_totals:
        _check_report(file, kind, selection, options)
    if kind == "jsonl":
        lines = json_lines.LineReader(selection, None if file == "-" else file, options.batch_size)
        return _Reader(lines.blocks(_open(file, stack)))
    stream = _open_stream(file, kind, selection, options, stack)
    try:
        scorer, chunks = stream.bound(selection, options.batch_size, BadRows())
    except REFUSALS as error:
        raise restated(error, f"{file}: " if is_one_of_many else "") from None
    return _Reader(map(scorer.parts, chunks), stream.fields(selection.keep), stream.row_count)


def _check_report(file: str, kind: str, selection: Selection, options: FileOptions) -> None:
    """Refuse a small file with a row of totals, as the same table would be refused in memory."""
    place: Place | None
    with ExitStack() as stack:
        try:
            if kind == "jsonl":
                table, place = json_lines.columns_in(Path(file).read_bytes(), file)
            else:
                table, place = _open_stream(file, kind, selection, options, stack).first_columns()
        except ValueError:  # What cannot be read is reported when its turn comes.
            return
    check_table(table, BadRows(), place)


def _open_stream(
    file: str, kind: str, selection: Selection, options: FileOptions, stack: ExitStack
) -> "Stream":
    from tfc._data.arrow import csv_files, parquet_files, tfrecord_files

    name = "standard input" if file == "-" else file
    match kind:
        case "parquet":
            return parquet_files.read_parquet(_seekable(file, stack), name, selection.keep)
        case "arrow":
            return parquet_files.read_arrow(_open(file, stack), name)
        case "tfrecord":
            return tfrecord_files.read_tfrecord(_seekable(file, stack), name, selection)
    return csv_files.read_csv(_open(file, stack), name, selection.likely_names(), options)


def _open(rows: str, stack: ExitStack) -> IO[bytes]:
    """Open a file. A pipe stays open, since closing it would wait for the thread that reads it."""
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


def _open_writer(
    output: str | None,
    selection: Selection,
    options: FileOptions,
    reader: _Reader,
    stack: ExitStack,
    target: Callable[[Path], Path],
) -> Writer:
    """Open the output. Results reach a folder, or a file's `target`, if `stack` closes cleanly."""
    path, name = path_of(output), output or "-"
    kind = options.output_format or (format_of(name) if path else "jsonl")
    is_folder = path and (name.endswith("/") or path.is_dir())
    if is_folder and kind != "parquet":
        raise ValueError(f"{output} is a folder, and only Parquet is written as one")
    if kind == "jsonl":
        return json_lines.LineWriter(stack.enter_context(open_destination(path, target)))
    from tfc._data.arrow.writing import CsvWriter, GroupWriter, Layout

    layout = Layout(selection, reader.kept_fields or selection.keep, options.binary)
    if path and is_folder:
        open_next = stack.enter_context(open_folder(path, ".parquet"))
        return GroupWriter(open_next, layout, kind, _PART_BYTES)
    file = stack.enter_context(open_destination(path, target))
    if kind in ("csv", "tsv"):
        return CsvWriter(file, layout, "," if kind == "csv" else "\t")
    if file.isatty():
        raise ValueError(f"{kind} is not text; write it to a file, or to a pipe")
    has_index = path and file.seekable() and path.suffix.lower() != ".arrows"
    kind = "arrows" if kind == "arrow" and not has_index else kind
    return GroupWriter(lambda: file, layout, kind)
