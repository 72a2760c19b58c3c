"""Python's protocols for sequences and numbers, which both kinds of tensor follow alike."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

from tfc._formats import dtypes
from tfc._formats.dtypes import DType, Kind, kind_of
from tfc._runtime.tensor.shapes import Shape


class ValueProtocols:
    __slots__ = ()

    if TYPE_CHECKING:  # What a subclass has.

        @property
        def dtype(self) -> DType: ...
        @property
        def shape(self) -> Shape: ...
        @property
        def size(self) -> int: ...
        def item(self) -> Any: ...
        def __getitem__(self, key: int) -> Self: ...

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar tensor has no length, and cannot be iterated")
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(f"the truth of shape {self.shape} is ambiguous; use .numpy().any()")
        return bool(self.item())

    def _number(self) -> Any:
        if self.size != 1 or self.dtype is dtypes.string:
            raise TypeError(f"this {self.dtype} tensor of shape {self.shape} is not one number")
        return self.item()

    def __int__(self) -> int:
        return int(self._number())

    def __float__(self) -> float:
        return float(self._number())

    def __complex__(self) -> complex:
        return complex(self._number())

    def __index__(self) -> int:
        if self.shape or kind_of(self.dtype) is not Kind.INTEGER:
            raise TypeError(f"this {self.dtype} tensor of shape {self.shape} is not an index")
        return int(self)

    def __format__(self, format_spec: str) -> str:
        if format_spec and not self.shape:
            return format(self.item(), format_spec)
        return super().__format__(format_spec)
