"""Some rows of a table, whatever holds them, and their way through a model."""

import abc
import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tfc import errors
from tfc._data.batching import Batcher, RowError
from tfc._data.selection import Feature, Source, Sources
from tfc._data.splitting import RowsNotRerunError, score_rows
from tfc._data.stacking import allowing_whole_floats, stack, takes_any_batch
from tfc._formats import dtypes
from tfc._formats.description import TensorSpec
from tfc._formats.suggest import quoted
from tfc._runtime.eager import eager_op
from tfc._runtime.signature import Results
from tfc._runtime.signature.inputs import REFUSALS, relabelled
from tfc._runtime.tensor import Tensor
from tfc._runtime.tensor.composites import encode_part, items_of
from tfc._runtime.tensor.proto import example


class Place(NamedTuple):
    """Where some rows are, in the terms of whoever made them."""

    numbers: Sequence[int]
    file: str | None = None
    noun: str = "row"

    def of(self, rows: range) -> "Place":
        return self._replace(numbers=self.numbers[rows.start : rows.stop])

    def name(self, column: str | None = None) -> str:
        """`column` is a phrase, such as "column 'x'"."""
        first, last = self.numbers[0], self.numbers[-1]
        rows = f"{self.noun} {first}" if first == last else f"{self.noun}s {first} to {last}"
        return ", ".join(filter(None, [self.file, rows, column] if self.file else [column, rows]))


class Part(NamedTuple):
    """The results of some rows, and their kept columns."""

    place: Place
    kept: dict[str, Any]
    results: Results
    whole: frozenset[str]
    """The outputs with no batch axis. If there are any, there is one row, which gets them whole."""

    def of(self, rows: range) -> "Part":
        def cut(columns: Mapping[str, Any]) -> Any:
            return {name: column[rows.start : rows.stop] for name, column in columns.items()}

        return Part(self.place.of(rows), cut(self.kept), cut(self.results), self.whole)


class Columns(abc.ABC):
    """A subclass gives the values of a column. Those of Python can use the rest as it is."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self.may_pad = True
        """Whether lists of different lengths may share a sparse value as wide as the longest."""

    @abc.abstractmethod
    def values(self, column: str, rows: range, spec: TensorSpec) -> Any:
        """Return a sequence with a value for each row, in a form that `stack` takes."""

    @abc.abstractmethod
    def kept(self, column: str, rows: range) -> Any: ...

    def score(
        self, batcher: Batcher, sources: Sources, keep: Sequence[str], rows: range
    ) -> Iterator[Part]:
        """Yield the results in order, and raise at the first row that has none."""
        self.limit_padding(batcher, sources)
        try:
            cut = functools.partial(self.cut, sources)
            for part, results, whole in score_rows(batcher, cut, rows):
                kept = {name: self.kept(name, part) for name in keep}
                yield Part(self.place.of(part), kept, results, whole)
        except RowError as error:
            raise self.located(error, sources) from None

    def limit_padding(self, batcher: Batcher, sources: Sources) -> None:
        """Keep lists of different lengths apart, if the longest might affect the others."""
        if any(source.spec.kind == "sparse" for source in sources.values()):
            joined = [name for name, source in sources.items() if takes_any_batch(source.spec)]
            self.may_pad = batcher.mixing(sources, joined).may_pad

    def cut(self, sources: Sources, rows: range) -> dict[str, Any]:
        return {name: self._input(source, rows) for name, source in sources.items()}

    def located(self, error: RowError, sources: Sources) -> Exception:
        """Return the cause of `error`, with the place of its rows and their column."""
        column = None
        if error.column is not None:
            is_input = error.column in sources and not isinstance(error, CellError)
            names = sources[error.column].columns if is_input else (error.column,)
            column = f"column{'s' * (len(names) > 1)} {quoted(names):.200}"
        remedy = " A batch size of 1 runs each alone." * isinstance(error, RowsNotRerunError)
        message = f"{self.place.of(error.rows).name(column)}: {error}{remedy}"
        if isinstance(error.cause, errors.Error):
            return type(error.cause)(message)
        return relabelled(error.cause, message)

    def _input(self, source: Source, rows: range) -> Any:
        if source.features:
            return self.examples(source.features, rows)
        if len(source.columns) == 1:
            try:  # As `naming_column` does, which is too slow for each batch.
                return self.values(source.columns[0], rows, source.spec)
            except REFUSALS as error:
                raise CellError(rows, error, source.columns[0], source.remark) from None
        matrix = self.side_by_side(source.columns, rows, source.spec)
        return in_declared_shape(matrix, source.spec)

    def side_by_side(self, columns: Sequence[str], rows: range, spec: TensorSpec) -> Tensor:
        """Return a matrix with the elements of each row's values end to end."""
        loose, parts = dataclasses.replace(spec, kind="dense", shape=None), []
        for column in columns:
            with naming_column(column, rows):
                part = stack(self.values(column, rows, loose), loose)
            parts.append(part.reshape((len(rows), part.size // len(rows))))
        if spec.dtype is dtypes.string:  # NumPy would make an object of each.
            joined: Tensor = eager_op("ConcatV2")(parts, 1).tensor()
            return joined
        return Tensor(np.concatenate([part.numpy() for part in parts], axis=1), spec.dtype)

    def examples(self, features: Mapping[str, Feature], rows: range) -> Any:
        """Return a serialized tf.Example for each row. It lacks the features that are None."""
        found: list[dict[str, object]] = [{} for _ in rows]
        for name, (columns, dtype) in features.items():
            spec = TensorSpec(dtype, None, "dense", ())
            encode = functools.partial(encode_part, dtype=dtype, label="value")
            with naming_column(columns[0], rows):
                values = (
                    self.side_by_side(columns, rows, spec)
                    if len(columns) > 1
                    else self.values(columns[0], rows, spec)
                )
                for row, value in zip(found, items_of(values), strict=True):
                    if value is not None:
                        row[name] = allowing_whole_floats(encode, value, dtype)
        return list(map(example, found))


class CellError(RowError):
    """Its `column` is one of the table, and not the name of an input."""


@contextmanager
def naming_column(column: str, rows: range) -> Iterator[None]:
    try:
        yield
    except REFUSALS as error:
        raise CellError(rows, error, column) from None


def in_declared_shape(matrix: Tensor, spec: TensorSpec) -> Tensor:
    """Give flat rows the shape of their input, if it is known and holds as many elements."""
    if spec.kind != "dense" or not spec.shape or None in spec.shape[1:]:
        return matrix
    shape = (len(matrix), *(size or 0 for size in spec.shape[1:]))
    return matrix.reshape(shape) if math.prod(shape) == matrix.size else matrix
