"""Lines of JSON as rows. Each has keys of its own, where a table has one header."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from tfc._data import json_results, json_text, json_values, long_lists
from tfc._data.batching import Batcher, RowError
from tfc._data.columns import Columns, Part, Place
from tfc._data.lines import Line, LineError
from tfc._data.sources import Selection, Sources
from tfc._data.splitting import RowsNotRerunError, score_rows
from tfc._formats.description import TensorSpec
from tfc._runtime.signature.inputs import REFUSALS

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
        is_long = max(map(len, texts)) > long_lists.LONG_BYTES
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
        return self._row(long_lists.parse(text, json_text.parse_exactly))

    def _parse(self, text: bytes) -> Any:
        """A number may be beyond the range of float64 in a key that feeds no input."""
        try:
            return long_lists.parse(text)
        except json_text.OutOfRangeError:
            row = self._exact_row(text)
        fed = {key for source in self._sources(tuple(row)).values() for key in source.columns}
        try:
            return row | {k: long_lists.parse(json_results.text_of(row[k]).encode()) for k in fed}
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
