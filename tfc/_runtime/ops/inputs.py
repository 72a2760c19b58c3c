"""The values that a call gives as input tensors, and the choice of a dtype for plain ones."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tfc._capi import native
from tfc._formats.dtypes import DType, Kind, complex128, float32, float64, int32, int64, kind_of
from tfc._runtime.tensor import Tensor
from tfc._runtime.tensor.elements import common_dtype_of

# What a plain number becomes when the op does not take its usual dtype.
_FALLBACKS = (int32, int64, float32, float64, complex128)


@contextmanager
def blaming(label: str) -> Iterator[None]:
    """Start the message of a caller's mistake with `label`."""
    try:
        yield
    except (TypeError, ValueError, OverflowError) as error:
        kind = next(cls for cls in (TypeError, OverflowError, ValueError) if isinstance(error, cls))
        raise kind(f"{label}: {str(error).removeprefix(label).lstrip(': ')}") from None


class Input:
    """The value for one input tensor.

    An operand is the mode's own kind of tensor, whose dtype is never converted.
    """

    def __init__(self, value: Any, label: str, operand_class: type) -> None:
        self.value = value
        self.label = label
        self.is_operand = issubclass(type(value), operand_class)
        self._last_encoding: Tensor | None = None

    def converted(self, dtype: DType | None) -> Any:
        """Return the operand, or else a Tensor."""
        if self.is_operand:
            if dtype and (own := self.value.dtype) is not dtype:
                raise TypeError(f"{self.label} is {own}, but must be {dtype}; use Cast")
            return self.value
        if dtype and kind_of(dtype) is Kind.OPAQUE and not isinstance(self.value, Tensor):
            given = type(self.value).__name__
            raise TypeError(f"{self.label} takes a {dtype} that another op made, not {given}")
        tensor = self._last_encoding
        if tensor is None or (dtype and tensor.dtype is not dtype):
            tensor = self._last_encoding = native.prepare_feed(self.value, dtype, self.label)
        return tensor

    def converts_to(self, dtype: DType) -> bool:
        try:
            self.converted(dtype)
        except (TypeError, OverflowError):
            return False
        return True


def choose_dtype(inputs: Sequence[Input], default: DType | None, allowed: list[DType]) -> DType:
    """Return the one dtype for `inputs`. An op that takes any has none `allowed`.

    Operands decide, or else arrays, or else the widest Python value. The last two give way if the
    op needs another dtype.
    """
    if operand := next((item for item in inputs if item.is_operand), None):
        own: DType = operand.value.dtype
        return own
    if not inputs:
        return default or next(iter(allowed), float32)
    if arrays := [item for item in inputs if hasattr(item.value, "dtype")]:
        dtypes = list(dict.fromkeys(item.converted(None).dtype for item in arrays))
        with blaming(arrays[0].label):
            own = common_dtype_of(dtypes)
        candidates = [own, default, *_FALLBACKS] if allowed else [own]
    else:
        tensors = [item.converted(None) for item in inputs]
        dtypes = [tensor.dtype for tensor in tensors if tensor.size] or [tensors[0].dtype]
        own = max(dtypes, key=lambda dtype: (kind_of(dtype), dtype.as_numpy_dtype.itemsize))
        candidates = [own, default, *_FALLBACKS, *allowed] if allowed else [default, own]
    for dtype in filter(None, candidates):
        is_taken = not allowed or dtype in allowed
        if is_taken and (dtype is own or all(item.converts_to(dtype) for item in inputs)):
            return dtype
    return own
