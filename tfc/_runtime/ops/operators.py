"""Python's operators as ops, for eager tensors and for the outputs of a graph."""

import operator
from collections.abc import Callable
from typing import Any, Self, SupportsIndex, TypeVar

from tfc._capi.native import MAX_RANK
from tfc._formats import dtypes
from tfc._formats.dtypes import DType, Kind, kind_of
from tfc._formats.protos import PartialShape

_Operand = TypeVar("_Operand", bound="Operators")
SLICE_MASKS = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
_INT64_MAX = 2**63 - 1
_MOST_INDEX_PARTS = 31  # Each takes a bit of StridedSlice's masks, which are int32.


def _binary(op: str, **by_dtype: str) -> tuple[Callable[[_Operand, object], _Operand], ...]:
    """Return an operator and its reflection. `by_dtype` names other ops for some dtypes."""

    def forward(self: _Operand, other: object) -> _Operand:
        return self._apply(by_dtype.get(self.dtype.name, op) if by_dtype else op, self, other)

    def reflected(self: _Operand, other: object) -> _Operand:
        return self._apply(by_dtype.get(self.dtype.name, op) if by_dtype else op, other, self)

    return forward, reflected


class Operators:
    """A mixin that gives operators to whatever can `_apply` an op."""

    __slots__ = ()
    __array_priority__ = 100  # So that `array + tensor` is an op too.

    @property
    def dtype(self) -> DType:
        raise NotImplementedError

    @property
    def shape(self) -> PartialShape:
        raise NotImplementedError

    def _apply(self, op: str, *inputs: object, **attrs: object) -> Self:
        raise NotImplementedError

    __add__, __radd__ = _binary("AddV2", string="Add")
    __sub__, __rsub__ = _binary("Sub")
    __mul__, __rmul__ = _binary("Mul")
    __floordiv__, __rfloordiv__ = _binary("FloorDiv")
    __mod__, __rmod__ = _binary("FloorMod")
    __pow__, __rpow__ = _binary("Pow")
    __and__, __rand__ = _binary("BitwiseAnd", bool="LogicalAnd")
    __or__, __ror__ = _binary("BitwiseOr", bool="LogicalOr")
    __xor__, __rxor__ = _binary("BitwiseXor", bool="NotEqual")
    __lt__, __gt__ = _binary("Less")
    __le__, __ge__ = _binary("LessEqual")

    def __matmul__(self, other: object) -> Self:
        return self._apply(_matmul_op(self, other), self, other)

    def __rmatmul__(self, other: object) -> Self:
        return self._apply(_matmul_op(other, self), other, self)

    def __truediv__(self, other: object) -> Self:
        return self._apply("RealDiv", *self._as_floats(self, other))

    def __rtruediv__(self, other: object) -> Self:
        return self._apply("RealDiv", *self._as_floats(other, self))

    def _as_floats(self, *values: object) -> list[object]:
        """Cast integer tensors, since RealDiv would round their quotient."""
        is_mixed = any(isinstance(v, Operators) and v.dtype is not self.dtype for v in values)
        if is_mixed or kind_of(self.dtype) is not Kind.INTEGER:
            return list(values)
        wide = dtypes.float64 if self.dtype.as_numpy_dtype.itemsize > 2 else dtypes.float32
        return [
            self._apply("Cast", value, DstT=wide) if isinstance(value, Operators) else value
            for value in values
        ]

    def __neg__(self) -> Self:
        return self._apply("Neg", self)

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> Self:
        if kind_of(self.dtype) is Kind.COMPLEX:
            real = dtypes.float32 if self.dtype is dtypes.complex64 else dtypes.float64
            return self._apply("ComplexAbs", self, Tout=real)
        return self if self.dtype.name.startswith("uint") else self._apply("Abs", self)

    def __invert__(self) -> Self:
        return self._apply("LogicalNot" if self.dtype is dtypes.bool_ else "Invert", self)

    def __getitem__(self, key: Any) -> Self:
        """Take integers, slices, None and ``...``, as in NumPy's basic indexing."""
        bounds: list[tuple[int, ...]] = []
        masks = dict.fromkeys(SLICE_MASKS, 0)
        parts = key if isinstance(key, tuple) else (key,)
        for place, part in enumerate(parts):
            if isinstance(part, slice):
                masks["begin"] |= (part.start is None) << place
                masks["end"] |= (part.stop is None) << place
                bounds.append(_slice_bounds(part))
            elif part is None or part is Ellipsis:
                masks["new_axis" if part is None else "ellipsis"] |= 1 << place
                bounds.append((0, 0, 1))
            else:
                masks["shrink_axis"] |= 1 << place
                bounds.append((_bound(part), _bound(_bound(part) + 1), 1))
        _check_indices(parts, self.shape)
        if not bounds:
            return self
        attrs = {f"{name}_mask": mask for name, mask in masks.items()}
        return self._apply("StridedSlice", self, *zip(*bounds, strict=True), **attrs)


def _matmul_op(*values: object) -> str:
    """Prefer the op for plain matrices, which has a gradient in every library."""
    is_plain = all(len(getattr(value, "shape", None) or ()) == 2 for value in values)
    return "MatMul" if is_plain else "BatchMatMulV2"


def _check_indices(parts: tuple[Any, ...], shape: PartialShape) -> None:
    """Raise IndexError where NumPy would, as far as `shape` is known."""
    gaps = sum(part is Ellipsis for part in parts)
    count = sum(part is not None for part in parts) - gaps
    if gaps > 1:
        raise IndexError("an index can have only one ...")
    if len(parts) > _MOST_INDEX_PARTS:
        raise IndexError(f"an index has at most {_MOST_INDEX_PARTS} parts, not {len(parts)}")
    if shape is None:
        return
    if count > len(shape):
        raise IndexError(f"{count} indices are too many for the shape {shape}")
    if len(shape) + sum(part is None for part in parts) > MAX_RANK:  # TensorFlow would abort.
        raise IndexError(f"the new axes would take the rank above {MAX_RANK}")
    axis = 0
    for part in parts:
        if part is Ellipsis:
            axis += len(shape) - count
        elif part is not None:
            size = shape[axis]
            if not (isinstance(part, slice) or size is None or -size <= _bound(part) < size):
                raise IndexError(f"index {part} is outside axis {axis}, which has size {size}")
            axis += 1


def _slice_bounds(part: slice) -> tuple[int, int, int]:
    start, stop = (0 if end is None else _bound(end) for end in (part.start, part.stop))
    if not (step := 1 if part.step is None else _bound(part.step)):
        raise ValueError("the step of a slice cannot be zero")
    return start, stop, step


def _bound(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, SupportsIndex):
        raise TypeError("an index is an integer, a slice, None or ...; see GatherV2 for more")
    return max(-_INT64_MAX, min(operator.index(value), _INT64_MAX))
