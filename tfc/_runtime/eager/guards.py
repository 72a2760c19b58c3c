"""Checks on the values of an eager call, for the kernels that would abort or invent a result."""

import re
from collections.abc import Callable
from typing import Any, TypeAlias

from tfc import errors
from tfc._capi.native import MAX_RANK
from tfc._runtime.ops.call import OpCall

Guard: TypeAlias = Callable[[tuple[Any, ...]], None]
"""Takes the flat inputs of a call, and raises if it must not run."""

_ADDS_AN_AXIS = ("ExpandDims", "OneHot", "Pack")
_REAL_FFT = re.compile(r"I?RFFT([23N]D)?")
_READS_A_VARIABLE = re.compile(
    r"(Read|AssignAdd|AssignSub)VariableOp|VariableShape"
    r"|Resource(Gather|Scatter|Apply|SparseApply|StridedSlice|CountUpTo).*"
)


def guard_of(call: OpCall, is_assigned: Callable[[Any], object]) -> Guard | None:
    """Return the check that calls like `call` need, if any."""
    op = call.op.name
    if op in _ADDS_AN_AXIS:
        return _rank_guard(op, 1)
    if op == "StridedSlice" and (new_axes := call.value_of("new_axis_mask")):
        return _rank_guard(op, (new_axes % 2**32).bit_count())
    if _REAL_FFT.fullmatch(op):
        return _length_guard(op)
    if _READS_A_VARIABLE.fullmatch(op):
        return _variable_guard(op, is_assigned)
    return None


def _rank_guard(op: str, new_axes: int) -> Guard:
    def check(inputs: tuple[Any, ...]) -> None:
        if len(inputs[0].shape) + new_axes > MAX_RANK:
            raise ValueError(f"{op}: the new axes would take the rank above {MAX_RANK}")

    return check


def _length_guard(op: str) -> Guard:
    def check(inputs: tuple[Any, ...]) -> None:
        if not inputs[1].tensor().numpy().all():
            raise ValueError(f"{op}: each size in fft_length is at least 1")

    return check


def _variable_guard(op: str, is_assigned: Callable[[Any], object]) -> Guard:
    """TensorFlow gives an unnamed variable an empty tensor until it is assigned."""

    def check(inputs: tuple[Any, ...]) -> None:
        if not is_assigned(inputs[0]):
            raise errors.FailedPreconditionError(
                f"{op}: the variable is not initialized; give it a value with AssignVariableOp"
            )

    return check
