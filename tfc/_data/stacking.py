"""Joining rows into a batch, and batches into one, and cutting a result apart again.

A column is a sequence with a value for each row. Where its rows cannot share a run, these
functions raise one of `REFUSALS`; for a column of one row, the message describes that row.
"""

import dataclasses
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from decimal import Decimal
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tfc._capi.native import MAX_RANK
from tfc._data.json_text import LongList
from tfc._formats.description import TensorSpec
from tfc._formats.dtypes import DType, Kind, kind_of
from tfc._formats.problems import REFUSALS, restated
from tfc._runtime.signature.inputs import encode
from tfc._runtime.tensor import Tensor
from tfc._runtime.tensor.composites import (
    RaggedTensor,
    SparseTensor,
    as_composite,
    is_row,
    items_of,
    nest,
    nesting,
    ragged_parts,
    sparse_cutter,
    sparse_parts,
)
from tfc._runtime.tensor.shapes import Shape, fits
from tfc._runtime.tensor.tensor import row_views

Value = Tensor | SparseTensor | RaggedTensor
_Encoded = TypeVar("_Encoded")

_HARMLESS_ELEMENTS = 1 << 20


def allowing_whole_floats(
    encode: Callable[[Any], _Encoded], value: Any, dtype: DType | None
) -> _Encoded:
    """Return ``encode(value)``. Only a value that is refused is searched for such floats."""
    try:
        return encode(value)
    except TypeError:
        if dtype is None or kind_of(dtype) is not Kind.INTEGER or as_composite(value) is not None:
            raise
    return encode(_replaced(value, dtype, ()))


def as_integers(
    floats: NDArray[Any], dtype: DType, position: tuple[int, ...] = ()
) -> NDArray[np.int64]:
    """Return `floats` as integers, or raise for the first whose value that might change."""
    # From here on a float stands for several integers, so digits may be lost already.
    limit = np.float64(2 ** (min(np.finfo(floats.dtype).nmant, 62) + 1))
    is_exact = (np.abs(floats) < limit) & (np.trunc(floats) == floats)
    if is_exact.all():
        return floats.astype(np.int64)
    inner = np.unravel_index(is_exact.argmin(), floats.shape)
    name, number = _name((*position, *inner)), floats[inner]
    if np.isnan(number):
        raise ValueError(f"{name} is missing (NaN), where an integer is needed")
    if np.isfinite(number) and abs(number) >= limit:
        raise TypeError(f"{name} is {number!s}, a float too large to stand for one integer")
    raise _not_whole(name, number, dtype)


def _replaced(value: Any, dtype: DType, position: tuple[int, ...]) -> Any:
    if type(value) is float and value.is_integer() and abs(value) < 2**53:
        return int(value)
    if isinstance(value, Decimal) and value.is_finite() and abs(value) < 2**64:
        if value != int(value):
            raise _not_whole(_name(position), repr(value), dtype)
        return int(value)
    if isinstance(value, float) or getattr(getattr(value, "dtype", None), "kind", "") == "f":
        return as_integers(np.asarray(value), dtype, position)
    if not is_row(value):
        return value
    if len(position) > MAX_RANK:
        raise ValueError(f"value is nested over {MAX_RANK} deep, or contains itself")
    return [
        _replaced(item, dtype, (*position, index)) for index, item in enumerate(items_of(value))
    ]


def _name(position: tuple[Any, ...]) -> str:
    return "value" + "".join(f"[{index}]" for index in position)


def _not_whole(name: str, number: object, dtype: DType) -> TypeError:
    return TypeError(
        f"{name} is {number!s}, which does not convert to {dtype}; round it to an integer first"
    )


def batch_size_of(spec: TensorSpec) -> int | None:
    """Return the size of the first axis: 0 if there is none, and None if it is open or unknown."""
    if spec.kind == "composite" or spec.shape == ():
        return 0
    return spec.shape[0] if spec.shape else None


def fixed_batch_size(specs: Iterable[TensorSpec]) -> int | None:
    """Return the number of rows that some inputs insist on, if they do."""
    return min(filter(None, map(batch_size_of, specs)), default=None)


def takes_any_batch(spec: TensorSpec) -> bool:
    return batch_size_of(spec) is None


def is_stacked(column: Any, spec: TensorSpec) -> bool:
    """Tell whether each row is an item along the first axis, and not the input's whole value.

    With a first size that is fixed above 1, it may be either, and its rank says which.
    """
    if (size := batch_size_of(spec)) in (None, 1) or as_composite(column) is not None:
        return True
    if not size:
        return False
    first = as_composite(next(iter(items_of(column))))
    rank = nesting(column)[0] if first is None else 1 + len(first.shape)
    return rank <= len(spec.shape or ())


def stack(column: Any, spec: TensorSpec) -> Any:
    """Return one tensor whose first axis counts the rows. No dense value is padded."""
    if spec.kind == "sparse" and type(column) is list and set(map(type, column)) == {SparseTensor}:
        column = _stack_sparse(column)
    if spec.kind == "dense" and may_be_oversized(column):
        raise ValueError("the rows differ in shape")
    try:
        batch = encode_numbers(column, spec)
    except REFUSALS as error:
        # Only the refusal of a lone row is shown, and its index in its batch would mislead.
        refusal = restated(error)
        refusal.args = (str(refusal).replace("value[0]", "value", 1),)
        raise refusal from None
    if spec.kind == "dense" and spec.shape:
        if batch.ndim == 1 and set(spec.shape[1:]) == {1}:  # A plain column, for shape (None, 1).
            batch = batch.reshape((len(batch), *spec.shape[1:]))
        _check_shape(batch.shape, spec.shape)
    return batch


def stack_filled(column: Any, spec: TensorSpec, count: int) -> Any:
    """Stack fewer than `count` rows, and repeat them to make up that number."""
    if spec.shape and spec.shape[0] == count:
        spec = dataclasses.replace(spec, shape=(None, *spec.shape[1:]))
    batch = stack(column, spec)
    return first_rows(join([batch] * -(-count // batch.shape[0]), spec.dtype), count)


def first_rows(batch: Any, count: int) -> Value:
    return split(batch, [count, batch.shape[0] - count])[0]


def common_value(column: Any, spec: TensorSpec) -> Any:
    """Return the value of an input that is not stacked, which all the rows must agree on."""
    first, *others = items_of(column)
    # Unlike ==, this tells 1 from 1.0. Only Python's own values print in full.
    if others and not (_is_plain(first) and set(map(repr, others)) == {repr(first)}):
        raise ValueError("the rows differ in an input that has no batch axis")
    return encode_numbers(first, spec)


def encode_numbers(value: Any, spec: TensorSpec) -> Any:
    """Encode data from a file or a table, in which 9.0 may stand for an integer."""
    return allowing_whole_floats(lambda numbers: encode(numbers, spec), value, spec.dtype)


def for_each_row(value: object, spec: TensorSpec, count: int) -> Any:
    """Return a value that all rows share, repeated if it lacks its input's batch axis."""
    is_one_row = isinstance(value, Tensor) and value.ndim + 1 == len(spec.shape or ())
    return (
        stack([value] * count, spec) if is_one_row and batch_size_of(spec) in (None, 1) else value
    )


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | complex | str | bytes | np.generic)


def may_be_oversized(column: Any) -> bool:
    """Tell unlike rows whose first is large. The encoder would allocate for as many like it."""
    if type(column) is not list:
        return False
    if len(column) * math.prod(_apparent_shape(column[0])) < _HARMLESS_ELEMENTS:
        return False
    return len(set(map(_apparent_shape, column))) > 1


def _apparent_shape(value: Any) -> Shape:
    shape: Shape = ()
    while type(value) in (list, LongList) and value and len(shape) <= MAX_RANK:
        shape += (len(value),)
        value = value[0]
    return shape


def _check_shape(batch: Shape, declared: tuple[int | None, ...]) -> None:
    row, wanted = batch[1:], declared[1:]
    if not fits(row, wanted):
        axes = [i for i in range(len(row) + 1) if fits((*row[:i], 1, *row[i:]), wanted)]
        remedy = "; a row has no batch axis" if fits(row, declared) else ""
        if axes:
            listing = "put it in a list, or " if axes[0] == 0 else ""
            remedy = f". Add an axis: {listing}use np.expand_dims(column, {axes[-1] + 1})"
        raise ValueError(f"value has shape {row}, but must have shape {wanted}{remedy}")
    if declared[0] not in (None, batch[0]):
        raise ValueError(
            f"the input takes exactly {declared[0]} rows at a time, so the batch size and the "
            "number of rows must be multiples of that"
        )


def _stack_sparse(rows: list[SparseTensor]) -> SparseTensor:
    if len({row.shape for row in rows}) > 1:
        raise ValueError("the rows differ in dense_shape")
    numbers = np.repeat(np.arange(len(rows)), [row.values.size for row in rows])
    indices = np.column_stack([numbers, np.concatenate([row.indices.numpy() for row in rows])])
    values = _concatenated([row.values for row in rows], rows[0].dtype)
    return SparseTensor(indices, values, (len(rows), *rows[0].shape))


def row_form(batch: Value) -> Hashable:
    """Return what batches must have in common to be joined."""
    elements = batch.flat_values if isinstance(batch, RaggedTensor) else batch
    return elements.dtype, elements.shape[1:]


def join(batches: Sequence[Any], dtype: DType | None) -> Value:
    """Return the rows of all `batches`, which are of one kind and have one `row_form`."""
    if isinstance(batches[0], Tensor):
        return _concatenated(batches, dtype)
    if isinstance(batches[0], SparseTensor):
        indices, values, _ = zip(*(sparse_parts(batch, dtype) for batch in batches), strict=True)
        starts = [0, *accumulate(map(len, batches))]
        joined = np.concatenate([part.numpy() for part in indices])
        joined[:, 0] += np.repeat(starts[:-1], list(map(len, indices)))
        shape = (starts[-1], *batches[0].shape[1:])
        return SparseTensor(joined, _concatenated(values, dtype), shape)
    values, *levels = zip(*(ragged_parts(batch, dtype) for batch in batches), strict=True)
    lengths = [np.concatenate([np.diff(splits.numpy()) for splits in level]) for level in levels]
    return nest(_concatenated(values, dtype), [np.append(0, level.cumsum()) for level in lengths])


def _concatenated(tensors: Sequence[Tensor], dtype: DType | None) -> Tensor:
    return Tensor(np.concatenate([tensor.numpy() for tensor in tensors]), dtype)


def split(result: Value, counts: Sequence[int]) -> Sequence[Value]:
    """Return `result` as batches of `counts` rows, or raise ValueError if it has another number."""
    bounds = [0, *accumulate(counts)]
    if result.shape[:1] != (bounds[-1],):
        raise ValueError(f"a result of shape {result.shape} does not have {bounds[-1]} rows")
    if isinstance(result, Tensor):
        return row_views(result, pairwise(bounds))
    cut = sparse_cutter(result) if isinstance(result, SparseTensor) else result.__getitem__
    return [cut(slice(start, stop)) for start, stop in pairwise(bounds)]


def sparse_by_row(batch: SparseTensor) -> dict[str, Tensor | RaggedTensor]:
    """Return the parts that each row would have by itself, as columns."""
    order = np.argsort(batch.indices.numpy()[:, 0], kind="stable")
    indices, values = batch.indices.numpy()[order], batch.values.numpy()[order]
    bounds = np.searchsorted(indices[:, 0], np.arange(len(batch) + 1))
    return {
        "indices": RaggedTensor(Tensor(indices[:, 1:]), bounds),
        "values": RaggedTensor(Tensor(values, batch.dtype), bounds),
        "dense_shape": Tensor(np.tile(np.array(batch.shape[1:], np.int64), (len(batch), 1))),
    }
