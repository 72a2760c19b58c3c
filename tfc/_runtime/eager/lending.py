"""Running an eager op on a large Tensor with no copy, where the op leaves its memory alone."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from tfc._capi import native
from tfc._capi.native import HandleBase
from tfc._formats.dtypes import DType
from tfc._runtime.graph.effects import changes_state, takes_memory
from tfc._runtime.ops.call import OpCall
from tfc._runtime.tensor import Tensor

_MOST_COPIED = 16_384
"""In elements. Fewer are copied more quickly than they are lent."""


class _Witness:
    """It lives for as long as TensorFlow holds any of the memory that was lent."""


def run_on_inputs(call: OpCall, execute: Callable[[tuple[HandleBase, ...]], Any]) -> Any:
    """Run the op on the inputs of `call`, so that nothing that it leaves shares a Tensor."""
    inputs = [item for items in call.inputs.values() for item in items]
    name = call.op.name
    if any(map(_is_large, inputs)) and not (
        call.functions or changes_state(name) or takes_memory(name)
    ):
        is_held, results = _run_on_loans(execute, inputs)
        if not is_held:
            return results
        # A result is its input, as in a reshape. The op has no effects, and so may run again.
    return execute(tuple(map(as_handle, inputs)))


def _run_on_loans(
    execute: Callable[[tuple[HandleBase, ...]], Any], inputs: Sequence[Any]
) -> tuple[bool, Any]:
    alive = weakref.ref(witness := _Witness())
    handles = [native.borrow_handle(x, witness) if _is_large(x) else as_handle(x) for x in inputs]
    results = execute(tuple(handles))
    del handles, witness
    native.settle_loans()
    return alive() is not None, results


def _is_large(value: object) -> bool:
    return isinstance(value, Tensor) and value.size > _MOST_COPIED


def as_handle(value: object, dtype: DType | None = None) -> HandleBase:
    return value if isinstance(value, HandleBase) else HandleBase(value, dtype)
