"""The public Variable."""

from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from tfc._capi import native
from tfc._formats.dtypes import DType
from tfc._formats.protos import PartialShape
from tfc._model.objects.bank import Bank
from tfc._runtime.graph import Output
from tfc._runtime.tensor.refusals import feed_shape_error
from tfc._runtime.tensor.shapes import fits


class VariableSpec(NamedTuple):
    name: str
    dtype: DType
    shape: PartialShape
    trainable: bool


class Variable:
    """A variable of a loaded model, which its signatures and functions all share.

    Threads may share one. Once the model is closed, reading or writing it is a ValueError.
    """

    __module__ = "tfc"

    def __init__(self, _spec: VariableSpec, _bank: Bank, _place: int) -> None:
        if not isinstance(_bank, Bank):
            raise TypeError("a Variable comes from model.named_variables() or a saved object")
        self._spec, self._bank, self._place = _spec, _bank, _place

    @property
    def name(self) -> str:
        """Its key in `Model.named_variables`."""
        return self._spec.name

    @property
    def dtype(self) -> DType:
        return self._spec.dtype

    @property
    def shape(self) -> PartialShape:
        """The shape, with None for whatever an assignment may change."""
        return self._spec.shape

    @property
    def trainable(self) -> bool:
        return self._spec.trainable

    def numpy(self) -> NDArray[Any]:
        """Return a copy of the present value."""
        return self._bank.read(self._place).numpy()

    def assign(self, value: object) -> Self:
        """Replace the value with a copy of `value`, which is anything that `Tensor` takes.

        Raises:
            TypeError, OverflowError: It does not convert to the variable's dtype.
            ValueError: It has another shape.
        """
        tensor = native.prepare_feed(value, self.dtype, f"variable {self.name!r}: value")
        if not fits(tensor.shape, self.shape):
            raise feed_shape_error(f"variable {self.name!r}: value", tensor.shape, self.shape)
        self._bank.write(self._place, tensor)
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("the value of a variable cannot be read without a copy")
        return np.asarray(self.numpy(), dtype)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a variable cannot be copied or pickled; numpy() gives its value")

    def __repr__(self) -> str:
        return f"<tfc.Variable {self.name!r} {self.dtype} {self.shape}>"


def handle_of(variable: Variable) -> Output:
    return variable._bank.handles[variable._place]
