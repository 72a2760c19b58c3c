"""Tensors: encoding, views, serialization and summaries."""

from tfc._capi.calls import check_hooks

# The extension needs the hooks that these two register.
from tfc._runtime.tensor import encoding, refusals  # noqa: F401
from tfc._runtime.tensor.tensor import Tensor

__all__ = ["Tensor"]

check_hooks(still_to_come=("EagerTensor", "fork_error"))
