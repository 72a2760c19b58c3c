"""JSON Lines, read and written without pyarrow. Each row has keys of its own, not one header.

Lines are read in batches, in bounded memory, without waiting on a slow writer.
"""

import contextlib
import functools
import io
import itertools
import select
from codecs import BOM_UTF8
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any, TypeAlias, cast

from tfc._data import json_results, json_text, json_values
from tfc._data.columns import FULL_BATCH_BYTES, MAX_LINE_BYTES, BadRows, Chunk, Place, failing_last
from tfc._data.files.destination import Writer, write_lines
from tfc._data.files.sources import Source
from tfc._data.parts import Part, cause_of
from tfc._data.scoring import FEW_ROWS, Scorer, in_whole_runs
from tfc._data.selection import ERROR_COLUMN, Selection
from tfc._data.totals import REPORT_ROWS, WATCHED_COLUMNS, may_end_in_totals, refusing_totals
from tfc._formats.description import TensorSpec
from tfc._formats.problems import REFUSALS, restated

_Line: TypeAlias = tuple[int, bytes]
"""Its number, from 1, and its text."""
_Row: TypeAlias = dict[str, Any]

_CHUNK_BYTES = 1 << 18
_PATIENCE = 0.01
"""The seconds of silence after which a batch runs before it is full."""
_BATCHES_A_BLOCK = 8
"""Threads that take turns with the GIL after each small batch spend much of their time so."""
_FOOTER_LINES = 8
_ONE_A_LINE = ". Each row is one whole JSON value, and ends with a line feed."


class LineReader:
    """Parses the lines of a file, and binds each run of rows with the same keys."""

    def __init__(
        self, selection: Selection, source: Source, batch_size: int | None, bad_rows: BadRows
    ) -> None:
        self._selection, self._batch_size, self._bad_rows = selection, batch_size, bad_rows
        self._source = source
        self._name = None if source.where is None else source.name
        self._size = in_whole_runs(batch_size or FEW_ROWS, selection.open_inputs().values())
        self._bindings = functools.lru_cache(maxsize=64)(selection.bind_keys)
        self._scorer = functools.lru_cache(maxsize=64)(self._new_scorer)
        likely = selection.likely_names() if source.partitions else ()
        self._partitions = {key: text for key, text in source.partitions if key in likely}

    def blocks(self, file: IO[bytes], checks_totals: bool) -> Iterator[Iterator[Part]]:
        """Read some lines at each step. They are parsed as they run, since objects are larger."""
        size = self._size * _BATCHES_A_BLOCK
        batches = read_batches(self._source.unpacked(file), size, self._name, self._bad_rows)
        return map(
            self._parts, self._refusing_totals(batches, file, size) if checks_totals else batches
        )

    def _refusing_totals(
        self, batches: Iterator[list[_Line]], file: IO[bytes], size: int
    ) -> Iterator[list[_Line]]:
        """Yield `batches`. If a line at an end has a label, read the file again to add it up."""
        first = last = None
        with failing_last(batches) as readable:
            for batch in readable:
                if last:
                    yield last
                first, last = first or batch[0], batch
            if not (first and last):
                return
            if keys := _suspect_keys(first, last):
                file.seek(0)
                again = read_batches(self._source.unpacked(file), size, bad_rows=BadRows(True))
                tables = ((_columns(some, keys), _place(some, self._name)) for some in again)
                deque(refusing_totals(tables, self._bad_rows), 0)
            yield last

    def _parts(self, lines: list[_Line]) -> Iterator[Part]:
        for start in range(0, len(lines), self._size):
            for keys, chunk in self._chunks(lines[start : start + self._size]):
                try:
                    scorer = None if keys is None else self._scorer(keys)
                except REFUSALS as error:
                    for row in chunk.rows:
                        self._bad_rows.refuse(chunk.place.of(range(row, row + 1)), error)
                    scorer = None
                yield from scorer.parts(chunk) if scorer else [self._all_bad(chunk)]

    def _all_bad(self, chunk: Chunk) -> Part:
        causes = self._bad_rows.take(chunk.place)
        kept = {name: chunk.kept(name, chunk.rows) for name in self._selection.keep}
        return Part(chunk.place, kept, {}, faults={k: cause_of(v) for k, v in causes.items()})

    def _new_scorer(self, keys: tuple[str, ...]) -> Scorer:
        bindings = self._bindings(keys)
        return Scorer(self._selection, bindings, self._batch_size, FEW_ROWS, self._bad_rows)

    def _chunks(self, lines: list[_Line]) -> Iterator[tuple[tuple[str, ...] | None, Chunk]]:
        """Yield each run of rows with its keys. A line that is no row has None, or raises."""
        while lines:
            place = _place(lines, self._name)
            texts, rows, failure = [text for _, text in lines], [], None
            is_long = max(map(len, texts)) > json_text.LONG_BYTES
            parse = self._parse
            try:
                for value in map(parse, texts) if is_long else json_text.parse_each(texts, parse):
                    rows.append(self._row(value))
            except REFUSALS as error:
                rule = _ONE_A_LINE if isinstance(error, json_text.NotJSONError) else ""
                failure = restated(error, after=rule)
            stop = 0
            for keys, group in itertools.groupby(rows, dict.keys):
                alike = list(group)
                start, stop = stop, stop + len(alike)
                part = place.of(range(start, stop))
                yield tuple(keys), _LineChunk(part, alike, texts[start:stop], self._exact_row)
            if failure:
                self._bad_rows.refuse(part := place.of(range(stop, stop + 1)), failure)
                yield None, _LineChunk(part, [{}], [b""], self._exact_row)
            lines = lines[stop + 1 :]

    def _row(self, value: Any) -> _Row:
        is_named = json_values.holds_inputs(value, self._selection.runner)
        row = value if is_named else {self._only_input: value}
        return self._partitions | row if self._partitions else row

    @functools.cached_property
    def _only_input(self) -> str:
        return self._selection.runner.only_input(self._selection.shared)

    def _exact_row(self, text: bytes) -> _Row:
        return self._row(json_text.parse_long(text, json_text.parse_exactly))

    def _parse(self, text: bytes) -> Any:
        """Parse a line, in which a key that feeds no input may be beyond the range of float64."""
        try:
            return json_text.parse_long(text)
        except json_text.OutOfRangeError:
            row = self._exact_row(text)
        fed = {key for binding in self._bindings(tuple(row)).values() for key in binding.columns}
        try:
            return row | {
                k: json_text.parse_long(json_results.text_of(row[k]).encode()) for k in fed
            }
        except RecursionError:
            raise ValueError(json_text.TOO_DEEP) from None


class _LineChunk(Chunk):
    def __init__(
        self, place: Place, rows: list[_Row], texts: list[bytes], exact_row: Callable[[bytes], _Row]
    ) -> None:
        super().__init__(place)
        self._parsed, self._texts, self._exact_row = rows, texts, exact_row
        self._exact: dict[int, _Row] = {}

    def cells(self, name: str, rows: range, spec: TensorSpec) -> list[Any]:
        return [row[name] for row in self._parsed[rows.start : rows.stop]]

    def kept(self, name: str, rows: range) -> list[Any]:
        """Parse a row again if its value may hold -0, or a number that float64 would round."""
        values = []
        for index in rows:
            value = self._parsed[index].get(name)
            if not (isinstance(value, str | None) or (isinstance(value, int) and value)):
                if index not in self._exact:
                    self._exact[index] = self._exact_row(self._texts[index])
                value = self._exact[index][name]
            values.append(value)
        return values


def read_batches(
    file: IO[bytes], size: int, name: str | None = None, bad_rows: BadRows | None = None
) -> Iterator[list[_Line]]:
    """Yield the lines that are not blank, up to `size` at a time."""
    bad_rows = bad_rows or BadRows()
    waiting: list[_Line] = []
    unfinished = bytearray()
    number = waiting_bytes = 0
    is_skipping = False
    while chunk := cast(io.BufferedIOBase, file).read1(_CHUNK_BYTES):
        *texts, rest = chunk.split(b"\n")
        if len(unfinished) + len(texts[0] if texts else rest) > MAX_LINE_BYTES:
            if waiting:
                yield waiting
            waiting, waiting_bytes, is_skipping = [], 0, True
            limit = f"the row is longer than the limit of {MAX_LINE_BYTES >> 20} MiB"
            bad_rows.refuse(Place([number + 1], name, "line"), ValueError(limit))
            unfinished[:] = b"?"  # This stands in for it, and is no JSON.
        if is_skipping and not texts:
            continue
        if is_skipping:
            texts[0], is_skipping = b"", False
        if texts:
            texts[0] = bytes(unfinished) + texts[0]
            unfinished.clear()
        unfinished += rest
        waiting += _numbered(texts, number + 1)
        number += len(texts)
        waiting_bytes += len(chunk)

        if ready := len(waiting) - len(waiting) % size:
            yield from (waiting[start : start + size] for start in range(0, ready, size))
            waiting = waiting[ready:]
            waiting_bytes = sum(len(text) for _, text in waiting)
        if waiting and (waiting_bytes >= FULL_BATCH_BYTES or not _has_more(file)):
            yield waiting
            waiting, waiting_bytes = [], 0
    if waiting := waiting + _numbered([bytes(unfinished)], number + 1):
        yield waiting


def _numbered(texts: list[bytes], first: int) -> list[_Line]:
    if all(texts) and not any(map(bytes.isspace, texts)) and max(texts, default=b"") < BOM_UTF8:
        return list(enumerate(texts, first))  # This is quicker, where nothing can be blank.
    return [line for line in enumerate(texts, first) if line[1].removeprefix(BOM_UTF8).strip()]


def _has_more(file: IO[bytes]) -> bool:
    """Only a pipe may pause. What is unpacked or downloaded has no descriptor to ask."""
    try:
        return bool(select.select([file], [], [], _PATIENCE)[0])
    except io.UnsupportedOperation:
        return True


def columns_in(text: bytes, name: str) -> tuple[dict[str, list[Any]], Place]:
    """Return the first keys of a whole file as a table, to look for totals in."""
    lines = _numbered(text.split(b"\n"), 1)
    is_plain = len(lines) > REPORT_ROWS and not _suspect_keys(lines[0], lines)
    return {} if is_plain else _columns(lines), _place(lines, name)


def _suspect_keys(first: _Line, last: list[_Line]) -> list[str]:
    """Return the keys to add up, if the `first` line or the end of the `last` has a label."""
    ends = [first, *last[-_FOOTER_LINES:]]
    table = _columns([line for line in ends if len(line[1]) < json_text.LONG_BYTES])
    return [*table] if may_end_in_totals(table) else []


def _columns(lines: list[_Line], keys: Sequence[str] = ()) -> dict[str, list[Any]]:
    """Return `keys`, or those of the first row. A line that is no object has no values."""
    texts = [text for _, text in lines]
    try:
        values = list(json_text.parse_each(texts))
    except ValueError:
        values = list(map(_if_json, texts))
    rows = [value if type(value) is dict else {} for value in values]
    keys = keys or [*next(filter(None, rows), ())][: 2 * WATCHED_COLUMNS]
    return {key: [row.get(key) for row in rows] for key in keys}


def _if_json(text: bytes) -> Any:
    with contextlib.suppress(ValueError):
        return json_text.parse(text)
    return None


def _place(lines: list[_Line], name: str | None) -> Place:
    return Place([number for number, _ in lines], name, "line")


class LineWriter(Writer):
    def __init__(self, file: IO[bytes], selection: Selection) -> None:
        self._file, self.is_terminal = file, file.isatty()
        self._outputs, self._keeps_bad_rows = selection.runner.outputs, selection.keeps_bad_rows

    def write(self, part: Part) -> None:
        kept = {name: _texts(column) for name, column in part.kept.items()}
        count = part.row_count
        if part.faults:
            lines: Iterable[bytes] = [json_results.lines(kept | self._with_faults(part), count)]
        else:
            last = {ERROR_COLUMN: ["null"] * count} if self._keeps_bad_rows else {}
            lines = json_results.by_row(part.results, count, part.whole, kept, last)
        write_lines(self._file, lines)
        self.count(count, part.faults.values())

    def _with_faults(self, part: Part) -> dict[str, list[str]]:
        """Return the texts of the outputs, with null for each bad row, and of the causes."""
        rows, columns = range(part.row_count), {}
        for name in self._outputs:
            texts = iter(json_results.row_texts(part.results[name]) if part.results else ())
            columns[name] = ["null" if row in part.faults else next(texts) for row in rows]
        causes = {row: json_results.text_of(cause) for row, cause in part.faults.items()}
        return columns | {ERROR_COLUMN: [causes.get(row, "null") for row in rows]}


def _texts(column: Any) -> list[str]:
    if isinstance(column, list):
        are_integers = set(map(type, column)) == {int}  # JSON's encoder is slow to start.
        return list(map(str if are_integers else json_results.text_of, column))
    from tfc._data.arrow.writing import json_texts

    return json_texts(column)
