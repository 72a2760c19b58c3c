"""The public EagerTensor, on its compiled base."""

import math
from typing import Any, Self

from numpy.typing import NDArray

from tfc._capi import eager, native
from tfc._capi.calls import native_hook
from tfc._runtime.eager.execute import eager_op
from tfc._runtime.ops.devices import device_name
from tfc._runtime.ops.operators import Operators
from tfc._runtime.tensor import Tensor, summary
from tfc._runtime.tensor.protocols import ValueProtocols


@native_hook
class EagerTensor(native.HandleBase, Operators, ValueProtocols):
    """EagerTensor(value, dtype=None)

    A value that ops take and give, which may be on any device.

    `value` is anything that `Tensor` takes, and is copied. Operators run ops, and never convert
    the dtype of an EagerTensor.
    """

    __module__ = "tfc"
    __slots__ = ("__weakref__",)

    def tensor(self) -> Tensor:
        """Copy the value into a Tensor, in host memory."""
        tensor: Tensor = super().tensor()
        return tensor

    def numpy(self) -> NDArray[Any]:
        """Copy the value into an array. A view might be the storage of a variable."""
        return self.tensor().numpy()

    def tolist(self) -> Any:
        """Copy the values into nested lists. A scalar gives its bare value."""
        return self.tensor().tolist()

    def item(self) -> Any:
        """Return the only element as a Python value."""
        return self.tensor().item()

    def to(self, device: str) -> Self:
        """Return the value on `device`, such as ``"CPU:0"`` or ``"GPU:0"``."""
        return native.copy_to_device(self, eager.context(), device_name(device))

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def _apply(self, op: str, *inputs: object, **attrs: object) -> Self:
        result: Self = eager_op(op)(*inputs, **attrs)
        return result

    def __eq__(self, other: object) -> Any:
        return NotImplemented if other is None else self._apply("Equal", self, other)

    def __ne__(self, other: object) -> Any:
        return NotImplemented if other is None else self._apply("NotEqual", self, other)

    def __contains__(self, value: object) -> bool:
        return value in self.tensor()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("an EagerTensor cannot become an array without a copy")
        return self.tensor().__array__(dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return EagerTensor, (self.tensor(),)

    def __repr__(self) -> str:
        return f"<tfc.EagerTensor {summary.describe(self.tensor())}>"
