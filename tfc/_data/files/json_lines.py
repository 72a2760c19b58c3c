"""Reading lines in batches, in bounded memory, without waiting on a slow writer."""

import functools
import os
import select
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from tfc._data import json_results, json_text, json_values
from tfc._data.batching import Batcher, RowError
from tfc._data.columns import Columns, Part, Place
from tfc._data.json_text import LONG_BYTES, parse
from tfc._data.selection import Selection, Sources
from tfc._data.splitting import RowsNotRerunError, score_rows
from tfc._formats.description import TensorSpec
from tfc._runtime.signature.inputs import REFUSALS

Line: TypeAlias = tuple[int, bytes]
"""Its number, from 1, and its text."""

MAX_LINE_BYTES = 64 << 20
_FULL_BATCH_BYTES = 16 << 20
_CHUNK_BYTES = 1 << 18
_PATIENCE = 0.01
"""The seconds of silence after which a batch runs before it is full."""


class LineError(ValueError):
    """Ends a run of rows, whose earlier results stand."""

    def __init__(self, first: int, last: int, reason: object) -> None:
        place = f"line {first}" if first == last else f"lines {first} to {last}"
        super().__init__(f"{place}: {reason}")


def read_batches(descriptor: int, size: int) -> Iterator[list[Line]]:
    """Yield the lines that are not blank, up to `size` at a time."""
    waiting: list[Line] = []
    unfinished = bytearray()
    number = waiting_bytes = 0
    while chunk := os.read(descriptor, _CHUNK_BYTES):
        *texts, rest = chunk.split(b"\n")
        if len(unfinished) + len(texts[0] if texts else rest) > MAX_LINE_BYTES:
            if waiting:
                yield waiting
            limit = f"the row is longer than the limit of {MAX_LINE_BYTES >> 20} MiB"
            raise LineError(number + 1, number + 1, limit)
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
        if waiting and (waiting_bytes >= _FULL_BATCH_BYTES or not _has_more(descriptor)):
            yield waiting
            waiting, waiting_bytes = [], 0
    if waiting := waiting + _numbered([bytes(unfinished)], number + 1):
        yield waiting


def _numbered(texts: list[bytes], first: int) -> list[Line]:
    if all(texts) and not any(map(bytes.isspace, texts)) and max(texts, default=b"") < BOM_UTF8:
        return list(enumerate(texts, first))  # This is quicker, where nothing can be blank.
    return [line for line in enumerate(texts, first) if line[1].removeprefix(BOM_UTF8).strip()]


def _has_more(descriptor: int) -> bool:
    return bool(select.select([descriptor], [], [], _PATIENCE)[0])


Row: TypeAlias = dict[str, Any]

_ONE_A_LINE = ". Each row is one whole JSON value, and ends with a line feed."
_KEEP = ". To carry a key through to the results, name it with --keep."


class _Rows(Columns):
    def __init__(self, rows: list[Row], place: Place, exact_row: Callable[[int], Row]) -> None:
        super().__init__(place)
        self._rows, self._exact_row = rows, functools.cache(exact_row)

    def keys(self, part: range) -> tuple[str, ...]:
        first, *others = map(tuple, self._rows[part.start : part.stop])
        if any(set(keys) != set(first) for keys in set(others)):
            raise ValueError("the rows differ in their keys")
        return first

    def feature_names(self, column: str, part: range) -> set[tuple[str, ...]]:
        """Return the features of each value that is written as a whole tf.Example."""
        found = set()
        for row in self._rows[part.start : part.stop]:
            match row[column]:
                case {"example": dict(features)}:
                    found.add(tuple(features))
        return found

    def values(self, column: str, rows: range, spec: TensorSpec) -> Any:
        values = [row[column] for row in self._rows[rows.start : rows.stop]]
        try:
            return json_values.decode_rows(values, spec)
        except RecursionError:
            raise ValueError(json_text.TOO_DEEP) from None

    def kept(self, column: str, rows: range) -> list[Any]:
        """A row is parsed again if its value may hold -0, or a number that float64 would round."""
        return [
            value
            if isinstance(value := self._rows[index][column], str | None)
            or (isinstance(value, int) and value)
            else self._exact_row(index)[column]
            for index in rows
        ]


class LineScorer:
    """Runs the lines of `file`. The `shared` inputs go with every row."""

    def __init__(self, selection: Selection, shared: Mapping[str, Any], file: str | None) -> None:
        self._selection, self._runner, self._shared = selection, selection.runner, shared
        self._batcher, self._file = Batcher(self._runner, shared), file
        self._sources = functools.lru_cache(maxsize=64)(self._find_sources)
        self._check_features = functools.lru_cache(maxsize=64)(selection.check_features)

    def score(self, lines: list[Line]) -> Iterator[Part]:
        """Yield the results in order, up to the first bad row, and then raise LineError."""
        rows: list[Row] = []
        numbers, texts = [number for number, _ in lines], [text for _, text in lines]
        failure = None
        is_long = max(map(len, texts)) > LONG_BYTES
        try:
            for value in (
                map(self._parse, texts) if is_long else json_text.parse_each(texts, self._parse)
            ):
                rows.append(self._row(value))
        except REFUSALS as error:
            rule = _ONE_A_LINE if isinstance(error, json_text.NotJSONError) else ""
            failure = self._error(numbers[len(rows) :][:1], f"{error}{rule}")
        if rows:
            place = Place(numbers[: len(rows)], self._file, "line")
            yield from self._score(_Rows(rows, place, lambda index: self._exact_row(texts[index])))
        if failure:
            raise failure

    def _row(self, value: Any) -> Row:
        return value if json_values.holds_inputs(value, self._runner) else {self._only_input: value}

    def _exact_row(self, text: bytes) -> Row:
        return self._row(parse(text, json_text.parse_exactly))

    def _parse(self, text: bytes) -> Any:
        """A number may be beyond the range of float64 in a key that feeds no input."""
        try:
            return parse(text)
        except json_text.OutOfRangeError:
            row = self._exact_row(text)
        fed = {key for source in self._sources(tuple(row)).values() for key in source.columns}
        try:
            return row | {k: parse(json_results.text_of(row[k]).encode()) for k in fed}
        except RecursionError:
            raise ValueError(json_text.TOO_DEEP) from None

    @functools.cached_property
    def _only_input(self) -> str:
        return self._runner.only_input(self._shared)

    def _score(self, rows: _Rows) -> Iterator[Part]:
        def cut(part: range) -> dict[str, Any]:
            sources = self._sources(rows.keys(part))
            for source in sources.values():
                if not source.features and self._selection.features(source.spec):
                    for names in rows.feature_names(source.columns[0], part):
                        self._check_features(source.spec, names)
            return rows.cut(sources, part)

        try:
            for part, results, whole in score_rows(
                self._batcher, cut, range(len(rows.place.numbers))
            ):
                kept = {name: rows.kept(name, part) for name in self._selection.keep}
                yield Part(rows.place.of(part), kept, results, whole)
        except RowError as error:
            noun = "input" if error.column in self._runner.spec.inputs else "key"
            reason = str(error) if error.column is None else f"{noun} {error.column!r}: {error}"
            if isinstance(error, RowsNotRerunError):
                reason += " --batch-size 1 runs each alone."
            raise self._error(list(rows.place.of(error.rows).numbers), reason) from None

    def _find_sources(self, keys: tuple[str, ...]) -> Sources:
        """A key that nothing uses is a slip, unless the caller has said which keys matter."""
        selection = self._selection
        sources = selection.sources(keys, self._shared)
        used = selection.needed(sources)
        unused = [key for key in keys if key not in used]
        if selection.keep or selection.chosen:
            unused = [key for key in unused if key in self._shared]
        try:  # This refuses any name but that of a tensor in an open graph.
            self._batcher.describe(unused)
        except TypeError as error:
            if not (remedy := selection.remedy(sources, keys, self._shared, _may_be_number)):
                selection.check_spelling(sources, keys, self._shared)
            raise TypeError(f"{error}{_KEEP}{remedy.removeprefix('.')}") from None
        sources |= selection.own_sources(unused, [*sources, *self._shared])
        if sources or self._runner.required(self._shared):
            selection.check(sources, keys, self._shared, _may_be_number)
        else:
            selection.check_spelling(sources, keys, self._shared)
        return sources

    def _error(self, numbers: list[int], reason: str) -> LineError:
        if not self._file:
            return LineError(numbers[0], numbers[-1], reason)
        first, newline, rest = reason.partition("\n")  # A later line may end with text to paste.
        return LineError(numbers[0], numbers[-1], f"{first} (in {self._file}){newline}{rest}")


def _may_be_number(key: str) -> bool:
    """The keys alone decide what feeds what."""
    return True
