"""The table of results: the kept columns, and then a column for each output."""

import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import pyarrow as pa

from tfc._data import json_results
from tfc._data.arrow import arrays, tensors
from tfc._data.arrow.kept import as_type, from_json
from tfc._data.scoring import Part
from tfc._formats.problems import restated, with_fields
from tfc._formats.suggest import choices
from tfc._runtime.signature import Runner
from tfc._runtime.tensor import Tensor
from tfc._runtime.tensor.composites import RaggedTensor, SparseTensor


class Layout:
    """Makes record batches of results. The first settles what the model leaves open."""

    def __init__(self, runner: Runner, kept: Iterable[Any], binary: Collection[str] = ()) -> None:
        """`kept` has Arrow's fields. One from JSON is only a name, until values show its type."""
        for name in binary:
            if name not in runner.outputs:
                raise ValueError(f"no output {name!r}; {choices(name, runner.outputs, 'outputs')}")
        for name, spec in runner.outputs.items():
            if spec.kind == "composite":
                raise TypeError(f"the output {name!r} is a composite, which no column can hold")
        self._binary, self._is_settled = binary, False
        self._single = {name for name, s in runner.outputs.items() if (s.shape or ())[1:] == (1,)}
        declared = {name: tensors.declared_type(spec) for name, spec in runner.outputs.items()}
        outputs = [
            pa.field(name, kind if name in binary else tensors.as_text(kind))
            for name, kind in declared.items()
        ]
        fields = [pa.field(item, pa.string()) if isinstance(item, str) else item for item in kept]
        self.schema = pa.schema([*fields, *outputs])

    def reader(self, parts: Iterable[Part]) -> pa.RecordBatchReader:
        """Run the first batch, which settles the schema. Any error waits until it is read."""
        rest = itertools.chain.from_iterable(map(self.tables, parts))
        try:
            first = list(itertools.islice(rest, 1))
        except Exception as error:
            return pa.RecordBatchReader.from_batches(self.schema, _raising(error))
        batches = (batch for table in itertools.chain(first, rest) for batch in table.to_batches())
        return pa.RecordBatchReader.from_batches(self.schema, batches)

    def tables(self, part: Part) -> Iterator[pa.Table]:
        """Yield the rows of `part` up to the first that does not fit the columns, and raise."""
        try:
            table = self._table(part)
        except ValueError:
            if (count := part.row_count) == 1:
                raise
        else:
            yield table
            return
        for half in (range(count // 2), range(count // 2, count)):
            yield from self.tables(part.of(half))

    def _table(self, part: Part) -> pa.Table:
        columns = {name: self._kept(name, part) for name in part.kept}
        for name, value in part.results.items():
            columns[name] = self._output(name, _column(value, name in part.whole), part)
        if not self._is_settled:
            fields = [field.with_type(columns[field.name].type) for field in self.schema]
            self.schema, self._is_settled = pa.schema(fields), True
        if not columns:
            return pa.table([pa.nulls(part.row_count)], ["rows"]).select([])
        return pa.Table.from_arrays(list(columns.values()), schema=self.schema)

    def loose_table(self, part: Part) -> pa.Table:
        """Return a table for a format with no types, where one part need not be like another."""
        kept = {
            name: pa.array(map(_cell, values), pa.string()) if isinstance(values, list) else values
            for name, values in part.kept.items()
        }
        outputs = {name: _column(item, name in part.whole) for name, item in part.results.items()}
        for name in self._single - part.whole:  # A spreadsheet has no use for a list of one.
            if isinstance(value := part.results[name], Tensor) and value.shape[1:] == (1,):
                outputs[name] = outputs[name].flatten()
        return pa.table(kept | outputs)

    def _kept(self, name: str, part: Part) -> Any:
        values = part.kept[name]
        kind = self.schema.field(name).type if self._is_settled else None
        try:
            if isinstance(values, list):
                return from_json(values, kind)
            return values if kind is None else as_type(values, kind)
        except ValueError as error:
            advised = restated(error, after="; write JSON Lines, or make them strings")
            raise part.place.refusal(advised, f"column {name!r}") from None

    def _output(self, name: str, array: pa.Array, part: Part) -> pa.Array:
        kind = self.schema.field(name).type
        if not self._is_settled:
            kind = array.type if name in self._binary else tensors.as_text(array.type)
        if array.type == kind:
            return array
        if tensors.as_text(array.type) != tensors.as_text(kind):
            error = ValueError(f"its type is {array.type}, but earlier rows have {kind}")
            raise part.place.refusal(error, f"output {name!r}")
        try:
            return array.cast(kind)
        except pa.ArrowInvalid:
            if not self._is_settled:
                return array
            error = with_fields(
                ValueError("it is not UTF-8 text, as earlier rows are"), hint="binary"
            )
            raise part.place.refusal(error, f"output {name!r}") from None


def _cell(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json_results.text_of(value)


def _column(value: Tensor | RaggedTensor | SparseTensor, is_whole: bool) -> pa.Array:
    if is_whole and isinstance(value, Tensor):
        return tensors.to_arrow(value.reshape((1, *value.shape)))
    array = tensors.to_arrow(value)
    return arrays.nest(array, [[0, len(array)]]) if is_whole else array


def _raising(error: Exception) -> Iterator[pa.RecordBatch]:
    yield from ()
    raise error
