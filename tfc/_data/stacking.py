"""Joining the values that several rows give for one input.

A column is a sequence with a value for each row. Where its rows cannot share a run, these
functions raise one of `REFUSALS`; for a column of one row, the message describes that row.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from tfc._capi.native import MAX_RANK
from tfc._data.long_lists import LongList
from tfc._data.whole_numbers import allowing_whole_floats
from tfc._formats.description import TensorSpec
from tfc._runtime.signature.inputs import REFUSALS, encode, relabelled
from tfc._runtime.tensor import Tensor
from tfc._runtime.tensor.composites import SparseTensor, as_composite, items_of, nesting
from tfc._runtime.tensor.shapes import Shape, fits

_HARMLESS_ELEMENTS = 1 << 20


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
    if (
        spec.kind == "sparse"
        and type(column) is list
        and all(isinstance(row, SparseTensor) for row in column)
    ):
        column = _stack_sparse(column)
    if spec.kind == "dense" and may_be_oversized(column):
        raise ValueError("the rows differ in shape")
    try:
        batch = encode_numbers(column, spec)
    except REFUSALS as error:
        # The index of a lone row in its batch would mislead.
        raise relabelled(error, str(error).replace("value[0]", "value", 1)) from None
    if spec.kind == "dense" and spec.shape:
        if batch.ndim == 1 and set(spec.shape[1:]) == {1}:  # A plain column, for shape (None, 1).
            batch = batch.reshape((len(batch), *spec.shape[1:]))
        _check_shape(batch.shape, spec.shape)
    return batch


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
    if (
        isinstance(value, Tensor)
        and batch_size_of(spec) in (None, 1)
        and value.ndim + 1 == len(spec.shape or ())
    ):
        return stack([value] * count, spec)
    return value


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | complex | str | bytes | np.generic)


def may_be_oversized(column: Any) -> bool:
    """The encoder would allocate for as many rows like the first, however large that is."""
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
    shapes = {row.shape for row in rows}
    if len(shapes) > 1:
        raise ValueError("the rows differ in dense_shape")
    numbers = np.repeat(np.arange(len(rows)), [row.values.size for row in rows])
    indices = np.column_stack([numbers, np.concatenate([row.indices.numpy() for row in rows])])
    elements = np.concatenate([row.values.numpy() for row in rows])
    return SparseTensor(indices, elements, (len(rows), *shapes.pop()), rows[0].dtype)
