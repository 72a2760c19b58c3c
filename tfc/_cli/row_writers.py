"""Writing the results of ``--rows``, in any format."""

import abc
import argparse
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from tfc._cli.row_formats import format_of
from tfc._data import json_results
from tfc._data.columns import Part
from tfc._data.files.destination import open_destination, open_folder, path_of, write_lines
from tfc._data.selection import Selection

if TYPE_CHECKING:
    from tfc._data.arrow.layout import Layout
    from tfc._data.arrow.writing import GroupWriter

_PART_BYTES = 256 << 20


class Writer(abc.ABC):
    row_count = 0
    is_terminal = False

    def write(self, part: Part) -> None:
        try:
            self._write(part)
        except (NotImplementedError, RecursionError) as error:
            raise ValueError(f"this format cannot hold a kept column: {error}") from None

    @abc.abstractmethod
    def _write(self, part: Part) -> None:
        """Add each row that is written to `row_count`, also if a later one fails."""

    def finish(self) -> None:  # noqa: B027 - Lines need no ending.
        """Make what has been written a valid file."""

    def abandon(self) -> None:  # noqa: B027
        """Let go of the file, which is about to be closed."""


@contextmanager
def open_writer(
    args: argparse.Namespace,
    selection: Selection,
    kept: list[Any] | None,
    target: Callable[[Path], Path],
) -> Iterator[Writer]:
    """The results reach a folder, or the `target` of a file, only if the block succeeds."""
    path = path_of(args.output)
    kind = args.output_format or (format_of(args.output) if path else "jsonl")
    if path and (args.output.endswith("/") or path.is_dir()):
        if kind != "parquet":
            raise ValueError(f"{args.output} is a folder, and only Parquet is written as one")
        with open_folder(path, ".parquet") as open_next:
            layout = _layout(args, selection, kept)
            yield from _finishing(_Groups(open_next, layout, kind, _PART_BYTES))
        return
    with open_destination(path, target) as file:
        if kind == "jsonl":
            yield from _finishing(_JsonLines(file))
        elif kind in ("csv", "tsv"):
            layout = _layout(args, selection, kept)
            yield from _finishing(_Csv(file, layout, "," if kind == "csv" else "\t"))
        elif file.isatty():
            raise ValueError(f"{kind} is not text; give --output a file, or use a pipe")
        else:
            is_stream = kind == "arrow" and not (
                path and file.seekable() and path.suffix.lower() != ".arrows"
            )
            layout = _layout(args, selection, kept)
            yield from _finishing(_Groups(lambda: file, layout, "arrows" if is_stream else kind))


def _finishing(writer: Writer) -> Iterator[Writer]:
    try:
        yield writer
        writer.finish()
    finally:
        writer.abandon()


def _layout(args: argparse.Namespace, selection: Selection, kept: list[Any] | None) -> "Layout":
    from tfc._data.arrow.layout import Layout

    return Layout(selection.runner, list(selection.keep) if kept is None else kept, args.binary)


class _JsonLines(Writer):
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.is_terminal = file, file.isatty()

    def _write(self, part: Part) -> None:
        kept = {name: _texts(column) for name, column in part.kept.items()}
        count = len(part.place.numbers)
        write_lines(self._file, json_results.by_row(part.results, count, part.whole, kept))
        self.row_count += count


def _texts(column: Any) -> list[str]:
    if isinstance(column, list):
        return list(map(json_results.text_of, column))
    from tfc._data.arrow.writing import json_texts

    return json_texts(column)


class _Csv(Writer):
    def __init__(self, file: IO[bytes], layout: "Layout", separator: str) -> None:
        self._file, self._layout, self._separator = file, layout, separator
        self.is_terminal = file.isatty()

    def _write(self, part: Part) -> None:
        self._write_table(self._layout.loose_table(part))
        self.row_count += len(part.place.numbers)

    def finish(self) -> None:
        if not self.row_count:
            self._write_table(self._layout.schema.empty_table())

    def _write_table(self, table: Any) -> None:
        from tfc._data.arrow.writing import csv_text

        write_lines(self._file, [csv_text(table, self._separator, with_header=not self.row_count)])


class _Groups(Writer):
    """Parquet or Arrow. With `part_bytes`, it goes on to another file after about that many."""

    def __init__(
        self, open_next: Callable[[], IO[bytes]], layout: "Layout", kind: str, part_bytes: int = 0
    ) -> None:
        self._open_next, self._layout, self._kind = open_next, layout, kind
        self._part_bytes = part_bytes
        self._writer: GroupWriter | None = None

    def _write(self, part: Part) -> None:
        for table in self._layout.tables(part):
            self._current().write(table)
            self.row_count += len(table)
        if self._part_bytes and self._file.tell() >= self._part_bytes:
            self.finish()

    def _current(self) -> "GroupWriter":
        from tfc._data.arrow.writing import GroupWriter

        if self._writer is None:
            self._file = self._open_next()
            self._writer = GroupWriter(self._file, self._layout.schema, self._kind)
        return self._writer

    def finish(self) -> None:
        if self._writer or not self.row_count:
            writer, self._writer = self._current(), None
            writer.close()

    def abandon(self) -> None:
        if self._writer:
            with suppress(OSError, ValueError):
                self._writer.close()
