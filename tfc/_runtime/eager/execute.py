"""The eager form of an op.

Checking a call costs several times as much as running a small op. So each op remembers a plan
for the calls that it has checked, under a key that holds all that the checks depend on.
"""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any, TypeAlias

from tfc._capi import eager, native, registry
from tfc._capi.native import HandleBase
from tfc._capi.onednn import safe_attributes
from tfc._formats.dtypes import DType, resource
from tfc._runtime.eager.guards import guard_of
from tfc._runtime.eager.lending import as_handle, run_on_inputs
from tfc._runtime.ops.call import OpCall
from tfc._runtime.ops.definition import OpDefinition
from tfc._runtime.ops.function import Function
from tfc._runtime.ops.registry import definition_of

_MOST_PLANS = 256
_LONGEST_STRING = 128
_LONGEST_LIST = 16
_IMMUTABLE = frozenset((bool, int, DType, Function, type(None)))

# TensorFlow's mark for a variable of its own, which is freed with its last handle.
_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"

_Plan: TypeAlias = Callable[[tuple[Any, ...]], Any]

_functions: dict[str, bytes] = {}  # Those of the context, by name.


@functools.cache
def eager_op(name: str, device: str = "") -> Callable[..., Any]:
    """Return the function that runs the op `name`, or raise AttributeError."""
    op = definition_of(name)
    plans: dict[tuple[object, ...], _Plan] = {}
    eager_class = native.eager_class()

    def run(*args: Any, **keywords: Any) -> Any:
        values = (*args, *keywords.values()) if keywords else args
        parts: list[object] = [*keywords]
        for value in values:
            parts.append(value.dtype if type(value) is eager_class else _key_of(value))
        if plan := plans.get(key := tuple(parts)):
            return plan(values)

        call = _checked(op, args, keywords)
        if _makes_a_resource(call):  # A plan would give the same one again.
            return _new_resource(call, device)
        execute = _executor(call, device)
        names = [*op.parameters[: len(args)], *keywords]
        if None not in key and not _has_eager_attribute(op, names, values):
            if len(plans) >= _MOST_PLANS:
                plans.clear()
            plans[key] = _plan(call, execute, names)
        return run_on_inputs(call, execute)

    return op.present(run)


def _key_of(value: Any, *, is_item: bool = False) -> object:
    """Return what tells a small value from all others, or None for any other value."""
    cls = type(value)
    if cls in _IMMUTABLE or (cls in (str, bytes) and len(value) <= _LONGEST_STRING):
        return cls, value
    if cls is float:
        return cls, value.hex()  # 0.0 equals -0.0.
    if is_item:
        return value.dtype if cls is native.eager_class() else None
    if cls in (list, tuple) and len(value) <= _LONGEST_LIST:
        keys = [_key_of(item, is_item=True) for item in value]
        return None if any(key is None for key in keys) else (list, *keys)
    return None


def _has_eager_attribute(op: OpDefinition, names: list[str], values: Sequence[Any]) -> bool:
    """A key holds only the dtype of an eager tensor, which is too little for an attribute."""
    return any(
        isinstance(item, HandleBase)
        for name, value in zip(names, values, strict=True)
        if name in op.attr_parameters
        for item in (value if isinstance(value, list | tuple) else [value])
    )


def _checked(op: OpDefinition, args: tuple[Any, ...], keywords: dict[str, Any]) -> OpCall:
    if any(port.is_ref for port in (*op.inputs, *op.outputs)):
        raise TypeError(f"{op.name} uses a TF1 reference, which only a graph has; use graph.ops")
    if op.name == "Switch":  # It would give an empty tensor for the branch not taken.
        raise TypeError("Switch leaves an output dead, which only a graph can; use graph.ops or If")
    call = OpCall(op, HandleBase, args, keywords)
    call.name_variable(_ANONYMOUS)
    return call


def _makes_a_resource(call: OpCall) -> bool:
    """Tell whether the call opens a table, a queue or the like, and gives it no name to share."""
    has_no_name = "shared_name" in call.op.attrs and not call.value_of("shared_name")
    return has_no_name and [port.dtype for port in call.op.outputs] == [resource]


def _new_resource(call: OpCall, device: str) -> Any:
    """Run the op's anonymous form, whose result is freed with its last handle, if there is one."""
    anonymous = f"Anonymous{call.op.name.removesuffix('V2')}"
    if "Table" in anonymous and registry.op_def(anonymous):
        call.op = definition_of(anonymous)
        call.attributes = {k: v for k, v in call.attributes.items() if k in call.op.attrs}
    else:
        call.name_resource(os.urandom(16).hex())
    return run_on_inputs(call, _executor(call, device))


def _executor(call: OpCall, device: str) -> _Plan:
    """Return what checks a flat tuple of handles, and runs `call` on it."""
    execute = _unguarded(call, device)
    if not (guard := guard_of(call, eager_op("VarIsInitializedOp"))):
        return execute

    def guarded(inputs: tuple[Any, ...]) -> Any:
        guard(inputs)
        return execute(inputs)

    return guarded


def _unguarded(call: OpCall, device: str) -> _Plan:
    linked = safe_attributes(call.op.name, call.link(_functions, eager.add_function_def))
    op, counts = call.op, call.output_counts
    attrs = tuple(chain(*((name.encode(), value) for name, value in linked.items())))
    execute = functools.partial(
        native.execute_op, eager.context(), op.name.encode(), device.encode(), attrs
    )
    if counts == [None]:
        return lambda inputs: execute(inputs, 1)[0]
    total = sum(1 if count is None else count for count in counts)
    return lambda inputs: op.group(counts, execute(inputs, total))


def _plan(call: OpCall, execute: _Plan, names: list[str]) -> _Plan:
    """Return what repeats `call` on other values for the arguments `names`."""
    inputs = list(chain(*call.inputs.values()))
    places = [(names.index(port.name), port.is_list) for port in call.inputs]
    is_direct = places == [(place, False) for place in range(len(names))]
    if is_direct and all(isinstance(item, HandleBase) for item in inputs):
        return execute
    dtypes = [item.dtype for item in inputs]

    def gather(values: tuple[Any, ...]) -> Iterable[object]:
        for place, is_list in places:
            yield from values[place] if is_list else (values[place],)

    # Plain values are encoded afresh, since an op may keep its input, or write to it.
    return lambda values: execute(tuple(map(as_handle, gather(values), dtypes)))
