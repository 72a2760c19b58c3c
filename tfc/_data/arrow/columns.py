"""Rows that Arrow holds, as the columns of a model's inputs."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfc._data import json_text, json_values
from tfc._data.arrow import arrays, examples, tensors
from tfc._data.arrow.streams import Dialect
from tfc._data.arrow.tensors import read_numbers, to_arrow
from tfc._data.columns import Columns, Place, in_declared_shape, naming_column
from tfc._data.selection import Feature
from tfc._formats import dtypes
from tfc._formats.description import TensorSpec
from tfc._formats.dtypes import DType
from tfc._runtime.signature.inputs import REFUSALS
from tfc._runtime.tensor import Tensor


class ArrowColumns(Columns):
    def __init__(self, table: pa.Table, place: Place, dialect: Dialect) -> None:
        super().__init__(place)
        self._columns = dict(zip(table.column_names, table.columns, strict=True))
        self._dialect = dialect

    def kept(self, column: str, rows: range) -> pa.ChunkedArray:
        return self._columns[column].slice(rows.start, len(rows))

    def values(self, column: str, rows: range, spec: TensorSpec) -> Any:
        array, dtype = self._array(column, rows), spec.dtype or dtypes.float32
        if column in self._dialect.text:
            if _holds_json(array, spec):
                cells = [json_text.parse(cell.encode()) for cell in array.to_pylist()]
                return json_values.decode_rows(cells, spec)
            array = self._typed(array, dtype)
        if _holds_structs(array.type) or spec.kind == "composite":
            # Complex numbers, and the parts of a sparse value, are spelled as in JSON.
            return json_values.decode_rows(array.to_pylist(), spec)
        if spec.kind == "sparse":
            return tensors.sparse(array, spec, dtype, self.may_pad)
        if spec.kind == "ragged":
            return tensors.ragged(array, spec, dtype)
        tensor = tensors.dense(array, dtype)
        return in_declared_shape(tensor, spec) if self._dialect.is_flat else tensor

    def side_by_side(self, columns: Sequence[str], rows: range, spec: TensorSpec) -> Tensor:
        """Convert columns of one plain type together. One by one, they also tell which is bad."""
        parts = [self._array(column, rows) for column in columns]
        is_text = self._dialect.text.issuperset(columns)
        is_alike = len({part.type for part in parts}) == 1
        if spec.dtype and is_alike and (is_text or arrays.is_number(parts[0].type)):
            with contextlib.suppress(*REFUSALS):
                joined = pa.concat_arrays(parts)
                flat = tensors.dense(
                    self._typed(joined, spec.dtype) if is_text else joined, spec.dtype
                )
                if spec.dtype is not dtypes.string:
                    return Tensor(flat.numpy().reshape(len(parts), -1).T, spec.dtype)
        return super().side_by_side(columns, rows, spec)

    def examples(self, features: Mapping[str, Feature], rows: range) -> Tensor:
        encoded = {}
        for name, (columns, dtype) in features.items():
            with naming_column(columns[0], rows):
                encoded[name] = examples.feature_of(self._feature(columns, rows, dtype), dtype)
        return examples.examples_of(encoded, len(rows))

    def _feature(self, columns: Sequence[str], rows: range, dtype: DType) -> pa.Array:
        spec = TensorSpec(dtype, None, "dense", ())
        if len(columns) > 1:
            return to_arrow(self.side_by_side(columns, rows, spec))
        array = self._array(columns[0], rows)
        if columns[0] not in self._dialect.text:
            return array
        is_empty = pc.equal(array, "").fill_null(True).to_numpy(zero_copy_only=False)
        array = array.take(pa.array(np.arange(len(array)), mask=is_empty))  # It is no feature.
        if _holds_json(array, spec) and not array.null_count:
            return to_arrow(json_values.encode(self.values(columns[0], rows, spec), spec))
        return self._typed(array, dtype)

    def _array(self, column: str, rows: range) -> pa.Array:
        chunks = [arrays.plain(chunk) for chunk in self.kept(column, rows).chunks if len(chunk)]
        return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)

    def _typed(self, cells: pa.Array, dtype: DType) -> pa.Array:
        if dtype is dtypes.string:
            return cells
        return read_numbers(cells, dtype, decimal_comma=self._dialect.decimal_comma)


def _holds_structs(kind: pa.DataType) -> bool:
    return _holds_structs(kind.value_type) if arrays.is_list(kind) else pa.types.is_struct(kind)


def _holds_json(cells: pa.Array, spec: TensorSpec) -> bool:
    """Tell whether cells of text are lists in JSON. For an input of one string a row, none is."""
    takes_one = spec.kind == "dense" and set((spec.shape or ())[1:]) <= {1, None}
    if cells.null_count or (spec.dtype is dtypes.string and takes_one):
        return False
    return bool(pc.all(pc.match_substring_regex(cells, r"^\s*[\[{]")).as_py())
