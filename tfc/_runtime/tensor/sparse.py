"""The public SparseTensor."""

from bisect import bisect_left
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tfc._formats import dtypes
from tfc._formats.dtypes import DType, DTypeLike
from tfc._formats.pickles import FORMAT, check_format
from tfc._runtime.tensor import Tensor
from tfc._runtime.tensor.composite_values import (
    Composite,
    Values,
    check_vector,
    encode_part,
    flatten,
    row_range,
)


class SparseTensor(Composite):
    """The elements of a tensor that are not zero or empty, with their places.

    `indices` has a row of coordinates for each of `values`. Both are put in row-major order, which
    TensorFlow's ops assume. A part that is a Tensor of the right dtype and order is shared, and any
    other is copied.

    Raises:
        ValueError: The parts disagree in length, or an index lies outside `dense_shape`.
    """

    __module__ = "tfc"

    def __init__(
        self, indices: object, values: object, dense_shape: object, dtype: DTypeLike | None = None
    ) -> None:
        self._indices = encode_part(indices, dtypes.int64, "indices")
        self._values = Values.of(values, dtype)
        self._dense_shape = encode_part(dense_shape, dtypes.int64, "dense_shape")
        check_vector(self.values, "values")
        check_vector(self._dense_shape, "dense_shape")
        wanted = (self.values.size, self._dense_shape.size)
        if self._indices.shape == (0,) and not self.values.size:
            self._indices = Tensor.zeros(wanted, dtypes.int64)
        if self._indices.shape != wanted:
            raise ValueError(f"indices must have shape {wanted}, not {self._indices.shape}")
        if min(self.shape, default=0) < 0:
            raise ValueError(f"dense_shape has a negative size: {self.shape}")
        self._check_bounds()
        if (order := _row_major_order(self._indices.numpy())) is not None:
            self._indices, self._values = _picked(order, self._indices, self._values)

    def _check_bounds(self) -> None:
        places = self._indices.numpy()
        outside = (places < 0) | (places >= self._dense_shape.numpy())
        if outside.any():
            row = outside.any(axis=1).argmax()
            raise ValueError(f"indices[{row}] is {places[row].tolist()}, outside {self.shape}")

    @classmethod
    def from_rows(
        cls, rows: object, dtype: DTypeLike | None = None, width: int | None = None
    ) -> Self:
        """Return a matrix with each list at the start of its row, as for a VarLenFeature.

        Its `width` is by default that of the longest row.
        """
        values, (splits,) = flatten(rows, 1)
        lengths = np.diff(splits)
        longest = int(lengths.max(initial=0))
        if width is not None and longest > width:
            raise ValueError(f"value[{lengths.argmax()}] has {longest} items, but {width} fit")
        row_numbers = np.repeat(np.arange(len(lengths)), lengths)
        columns = np.arange(len(values)) - np.array(splits)[row_numbers]
        shape = (len(lengths), longest if width is None else width)
        return cls(np.stack([row_numbers, columns], axis=1), values, shape, dtype)

    @property
    def indices(self) -> Tensor:
        return self._indices

    @property
    def values(self) -> Tensor:
        return self._values.tensor

    @property
    def dense_shape(self) -> Tensor:
        return self._dense_shape

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._dense_shape.tolist())

    def to_dense(self) -> NDArray[Any]:
        """Return an array, with zeros or empty strings where there is no value.

        Raises:
            ValueError: Two values have the same place.
        """
        self._check_bounds()  # NumPy would count a negative index from the end.
        places = self._indices.numpy()
        if (order := _row_major_order(places)) is not None:
            places = places[order]
        if (is_repeat := (places[1:] == places[:-1]).all(axis=1)).any():
            raise ValueError(f"there are several values at {places[is_repeat.argmax()].tolist()}")
        dense = Tensor.zeros(self.shape, self.dtype).numpy()
        dense[(*self._indices.numpy().T, ...)] = self.values.numpy()
        return dense

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no length")
        return self.shape[0]

    def __getitem__(self, rows: slice) -> "SparseTensor":
        """Return a copy of a slice of rows."""
        return sparse_cutter(self)(rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseTensor._restore, (FORMAT, self._indices, *self._values, self._dense_shape)

    @classmethod
    def _restore(cls, format_number: int, *fields: Any) -> "SparseTensor":
        check_format(cls, format_number)
        indices, values, doubles, dense_shape = fields
        return unchecked_sparse(indices, Values(values, doubles), dense_shape)

    def __repr__(self) -> str:
        return f"<tfc.SparseTensor {self.dtype} {self.shape}, {self.values.size} values>"


def _row_major_order(places: NDArray[Any]) -> NDArray[Any] | None:
    """Return the stable order that sorts `places`, or None if they are sorted."""
    if not places.size:
        return None
    steps = np.diff(places, axis=0)
    first_steps = np.take_along_axis(steps, (steps != 0).argmax(axis=1)[:, None], axis=1)
    return np.lexsort(places.T[::-1]) if (first_steps < 0).any() else None


def _picked(order: NDArray[Any], indices: Tensor, values: Values) -> tuple[Tensor, Values]:
    def pick(tensor: Tensor) -> Tensor:
        return Tensor(tensor.numpy()[order], tensor.dtype)

    return pick(indices), values.map(pick)


def unchecked_sparse(indices: Tensor, values: Values, dense_shape: Tensor) -> SparseTensor:
    sparse = SparseTensor.__new__(SparseTensor)
    sparse._indices, sparse._values, sparse._dense_shape = indices, values, dense_shape
    return sparse


def sparse_parts(sparse: SparseTensor, dtype: DType | None) -> tuple[Tensor, ...]:
    """Return what to feed an input of `dtype`."""
    return sparse.indices, sparse._values.for_dtype(dtype), sparse.dense_shape


def sparse_cutter(sparse: SparseTensor) -> Callable[[slice], SparseTensor]:
    """Return a function that copies rows, in a time that depends only on their own values."""
    count, inner_shape = len(sparse), sparse.shape[1:]
    places, values = sparse.indices.numpy(), sparse._values
    if (places[1:, 0] < places[:-1, 0]).any():
        indices, values = _picked(np.argsort(places[:, 0], kind="stable"), sparse.indices, values)
        places = indices.numpy()

    def cut(rows: slice) -> SparseTensor:
        start, stop = row_range(rows, count)
        kept = slice(*(bisect_left(places[:, 0], row) for row in (start, stop)))
        indices = Tensor(places[kept])
        indices.numpy()[:, 0] -= start
        shape = Tensor((stop - start, *inner_shape), dtypes.int64)
        return unchecked_sparse(indices, values.map(lambda part: part[kept].copy()), shape)

    return cut


def sparse_of_coo(matrix: Any) -> SparseTensor:
    """Convert what has SciPy's ``tocoo``, whose entries may repeat and come in any order."""
    coo = matrix.tocoo(copy=True)
    coo.sum_duplicates()
    coordinates = getattr(coo, "coords", None) or (coo.row, coo.col)
    return SparseTensor(np.stack(coordinates, axis=1), coo.data, coo.shape)
