"""From Arrow's arrays to the tensors that a model takes, and from its results back."""

import reprlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfc._capi import native
from tfc._data.arrow import arrays
from tfc._data.arrow.arrays import Splits
from tfc._data.stacking import as_integers
from tfc._formats import dtypes
from tfc._formats.description import TensorSpec
from tfc._formats.dtypes import DType, Kind, float32, float64, kind_of, uint64
from tfc._formats.problems import with_fields
from tfc._runtime.tensor import Tensor
from tfc._runtime.tensor.composites import RaggedTensor, SparseTensor


def read_numbers(cells: pa.Array, dtype: DType, *, decimal_comma: bool = False) -> pa.Array:
    """Return `cells` as bools, integers or doubles, for the encoder to narrow."""
    cells = spelled = pc.utf8_trim_whitespace(cells)
    if decimal_comma:
        if pc.any(pc.match_substring(cells, ".")).as_py():
            raise ValueError(f"{_show(cells)} has a point, but the decimal mark is a comma")
        spelled = pc.replace_substring(cells, ",", ".")
    try:
        match kind_of(dtype):
            case Kind.BOOL:
                return spelled.cast(pa.bool_())
            case Kind.INTEGER:
                return _integers(spelled, pa.uint64() if dtype is uint64 else pa.int64())
            case _:
                return _doubles(spelled)
    except pa.ArrowInvalid:
        raise _complaint(cells, dtype, decimal_comma) from None


def _integers(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    if not pc.any(pc.match_substring(cells, "x", ignore_case=True)).as_py():  # Hex would wrap.
        try:
            return cells.cast(kind)
        except pa.ArrowInvalid:
            cells = pc.replace_substring_regex(cells, r"^\+?(-?\d+)(\.0*)?$", r"\1")
            if pc.all(pc.match_substring_regex(cells, r"^-?\d+$")).as_py():
                return cells.cast(kind)
    return _doubles(cells)


def _doubles(cells: pa.Array) -> pa.Array:
    numbers = cells.cast(pa.float64())
    if pc.any(is_infinite := pc.is_inf(numbers)).as_py():
        written = cells.filter(is_infinite)
        if not pc.all(pc.match_substring(written, "inf", ignore_case=True)).as_py():
            raise OverflowError(f"{_show(written)} is beyond the range of float64")
    return numbers


def _complaint(cells: pa.Array, dtype: DType, decimal_comma: bool) -> ValueError:
    if not (cell := cells[0].as_py()):
        return ValueError("the cell is empty; fill it or drop the row")
    error = ValueError(f"{_show(cells)} is not a value of {dtype}")
    return with_fields(error, hint="decimal_comma" if "," in cell and not decimal_comma else None)


def _show(cells: pa.Array) -> str:
    """A batch that fails is halved, so only the message for a single row is ever shown."""
    return reprlib.repr(cells[0].as_py())


def dense(column: pa.Array, dtype: DType) -> Tensor:
    """Return a tensor with a row for each of `column`. Nothing is padded."""
    leaves, nested_splits = arrays.unnest(column)
    return elements(leaves, dtype, (len(column), *map(_only_length, nested_splits)))


def ragged(column: pa.Array, spec: TensorSpec, dtype: DType) -> RaggedTensor:
    """Return the lists of a ragged or a sparse input. For the second, a plain value is a list."""
    leaves, nested_splits = arrays.unnest(column)
    rank = len(spec.tensor_names) - 1
    if spec.kind == "sparse":
        rank, nested_splits = 1, nested_splits or [np.arange(len(column) + 1)]
    if len(nested_splits) < rank:
        raise TypeError(f"value must be {'a list' if rank == 1 else f'lists nested {rank} deep'}")
    shape = (int(nested_splits[rank - 1][-1]), *map(_only_length, nested_splits[rank:]))
    if not shape[0] and spec.shape:  # Empty lists cannot show the inner axes.
        shape = (0, *(size or 0 for size in spec.shape[rank + 1 :]))
    value: Any = elements(leaves, dtype, shape)
    for splits in reversed(nested_splits[:rank]):
        value = RaggedTensor(value, splits)
    result: RaggedTensor = value
    return result


def elements(leaves: pa.Array, dtype: DType, shape: tuple[int, ...]) -> Tensor:
    """Return `leaves`, which has no lists and no nulls, as a tensor."""
    if not len(leaves):
        return Tensor.zeros(shape, dtype)
    if dtype is dtypes.string and arrays.is_string(leaves.type):
        return arrays.strings_to_tensor(leaves).reshape(shape)
    if dtype is dtypes.string or not arrays.is_number(leaves.type):
        raise TypeError(f"value is of type {leaves.type}, which does not convert to {dtype}")
    if pa.types.is_decimal(leaves.type):  # Arrow's own cast does not give the nearest double.
        leaves = read_numbers(leaves.cast(pa.string()), dtype)
    # A lone row is encoded without its axis, so that an error describes what its cell holds.
    numbers = leaves.to_numpy(zero_copy_only=False).reshape(shape[1:] if shape[0] == 1 else shape)
    if numbers.dtype.kind == "f" and kind_of(dtype) is Kind.INTEGER:
        numbers = as_integers(numbers, dtype)
    tensor: Tensor = native.prepare_feed(numbers, dtype, "value")
    return tensor.reshape(shape) if shape[0] == 1 else tensor


def _only_length(splits: Splits) -> int:
    lengths = splits[1:] - splits[:-1]
    if not lengths.size:
        return 0
    if (other := lengths[lengths != lengths[0]]).size:
        raise ValueError(
            f"value has lists of {lengths[0]} and of {other[0]} items; a tensor cannot be ragged"
        )
    return int(lengths[0])


def to_arrow(value: Tensor | RaggedTensor | SparseTensor) -> pa.Array:
    """Each axis after the first becomes a level of lists. Strings are binary."""
    if isinstance(value, SparseTensor):
        return _sparse_rows(value)
    if isinstance(value, RaggedTensor):
        nested_splits = [splits.numpy() for splits in value.nested_row_splits]
        return arrays.nest(to_arrow(value.flat_values), nested_splits)
    return arrays.nest(_elements(value), arrays.even_splits(value.shape))


def declared_type(spec: TensorSpec) -> pa.DataType:
    """Return the type that `to_arrow` will give. An unknown rank is taken to be the least."""
    dtype, rank = spec.dtype or float32, len(spec.shape or (None,))
    if spec.kind == "sparse":
        return to_arrow(SparseTensor([], [], [0, 0], dtype)).type
    if spec.kind == "ragged":
        rank = max(rank, len(spec.tensor_names))
    return to_arrow(Tensor.zeros((0,) * rank, dtype)).type


def as_text(kind: pa.DataType) -> pa.DataType:
    """Return `kind` with text in place of bytes."""
    if pa.types.is_list(kind):
        return pa.list_(as_text(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(as_text(field.type)) for field in kind])
    return pa.string() if kind == pa.binary() else kind


def _elements(tensor: Tensor) -> pa.Array:
    if kind_of(tensor.dtype) is Kind.STRING:
        return arrays.tensor_to_strings(tensor)
    flat = tensor.reshape((tensor.size,)).numpy()
    if kind_of(tensor.dtype) is Kind.COMPLEX:
        return pa.StructArray.from_arrays([flat.real, flat.imag], ["real", "imag"])
    return pa.array(flat.astype(_storage(tensor.dtype), copy=False))


def _storage(dtype: DType) -> Any:
    """Widen the types that Arrow or its readers lack. No value changes."""
    if kind_of(dtype) is Kind.REAL:
        return np.float64 if dtype is float64 else np.float32
    return dtype.as_numpy_dtype if dtype.as_numpy_dtype.kind in "biu" else np.int8


def _sparse_rows(value: SparseTensor) -> pa.Array:
    indices = value.indices.numpy()
    order = np.argsort(indices[:, 0], kind="stable")
    bounds = [np.searchsorted(indices[order, 0], np.arange(len(value) + 1))]
    shapes = np.tile(np.array(value.shape[1:], np.int64), (len(value), 1))
    parts = {
        "indices": arrays.nest(to_arrow(Tensor(indices[order, 1:])), bounds),
        "values": arrays.nest(to_arrow(value.values).take(order), bounds),
        "dense_shape": to_arrow(Tensor(shapes)),
    }
    return pa.StructArray.from_arrays(list(parts.values()), list(parts))
