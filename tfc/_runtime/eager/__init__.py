"""Running single ops at once."""

from tfc._capi.calls import check_hooks
from tfc._runtime.eager.execute import eager_op
from tfc._runtime.eager.tensor import EagerTensor

__all__ = ["EagerTensor", "eager_op"]

check_hooks()
