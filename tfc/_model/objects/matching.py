"""Choosing the trace that fits a call, and taking the arguments apart into its tensors."""

import enum
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tfc._capi import native
from tfc._formats.description.nests import Constant, Leaf, Structure, replace
from tfc._formats.dtypes import DType, as_dtype, kind_of
from tfc._formats.problems import REFUSALS, restated
from tfc._model.objects.object_graph import FunctionTrace
from tfc._model.objects.variables import Variable
from tfc._runtime.signature.inputs import encode, tensors_of
from tfc._runtime.tensor import Tensor
from tfc._runtime.tensor.composites import as_composite
from tfc._runtime.tensor.refusals import feed_shape_error
from tfc._runtime.tensor.shapes import fits

SCALARS = frozenset({bool, int, float, str, bytes})
ARRAYS = frozenset({np.ndarray, Tensor})


class Leniency(enum.IntEnum):
    """How far an argument may be converted to fit a trace.

    Every trace is tried at one level before any at the next. TensorFlow has the first two.
    """

    EXACT = 0
    PYTHON_VALUES = 1
    SAME_KIND = 2
    """An array may change its width, and a list, tuple or dict may stand for a named tuple."""
    ANY_KIND = 3


class _TooStrictError(TypeError):
    """The value may fit at a later level."""


def choose(
    name: str,
    traces: Sequence[FunctionTrace],
    args: Sequence[object],
    keywords: Mapping[str, object],
) -> tuple[FunctionTrace, list[object]]:
    """Return the first trace that fits, and a value for each of its inputs."""
    if not traces:
        raise ValueError(f"{name} was never called before it was saved, so it has no trace to run")
    refusals: dict[int, Exception] = {}
    for leniency in Leniency if len(traces) > 1 else [Leniency.ANY_KIND]:
        for place, trace in enumerate(traces):
            if place not in refusals:
                try:
                    return trace, [*_inputs(trace, args, keywords, leniency)]
                except _TooStrictError:
                    pass
                except REFUSALS as error:
                    refusals[place] = error.with_traceback(None)
    lines = (f"\n  {name}{trace}\n    {refusals[place]}" for place, trace in enumerate(traces))
    kind = TypeError if all(isinstance(e, TypeError) for e in refusals.values()) else ValueError
    raise kind(f"the call fits no trace of {name}:{''.join(dict.fromkeys(lines))}")


def _inputs(
    trace: FunctionTrace, args: Sequence[object], keywords: Mapping[str, object], leniency: Leniency
) -> Iterator[object]:
    given = trace.parameters.bind(args, keywords, trace.arguments)
    defaults = trace.parameters.defaults
    for name, value in given.items():
        # Older exports leave out of a trace the parameters that an input signature lacks.
        if name not in trace.arguments and not (
            name in defaults and _equals(defaults[name], value)
        ):
            raise TypeError(f"there is no argument {name!r}")
    variables: dict[int, Variable] = {}
    for name, wanted in trace.arguments.items():
        if name in given:
            value = given[name]
        elif name in defaults:
            value = replace(defaults[name], _value_of_default)
        else:
            raise TypeError(f"the argument {name!r} is missing")
        for leaf, item, label in _flatten(wanted, value, f"argument {name!r}", leniency):
            tensors = _tensors(leaf, item, label, leniency)
            if leaf.alias is None or _is_first_use(leaf.alias, item, variables, label, leniency):
                yield from tensors


def _is_first_use(
    alias: int, variable: Variable, earlier: dict[int, Variable], label: str, leniency: Leniency
) -> bool:
    if alias not in earlier:
        if any(variable is other for other in earlier.values()):
            _require(leniency, Leniency.SAME_KIND)
        earlier[alias] = variable
        return True
    if variable is not earlier[alias]:
        raise ValueError(
            f"{label} must be the variable {earlier[alias].name!r} again, "
            "since the trace was made with one variable in both places"
        )
    return False


def _value_of_default(default: Leaf | Constant) -> object:
    return Tensor.from_proto(default.proto) if isinstance(default, Constant) else default


def _flatten(
    wanted: Structure, value: Any, label: str, leniency: Leniency
) -> Iterator[tuple[Leaf, Any, str]]:
    """Yield each leaf with its value and label, and compare the Python values in between."""
    if isinstance(wanted, Leaf):
        yield wanted, value, label
    elif isinstance(wanted, dict | list | tuple):
        for key, inner, item in _pairs(wanted, value, label, leniency):
            yield from _flatten(inner, item, f"{label}[{key!r}]", leniency)
    elif not _equals(wanted, value):
        raise ValueError(f"{label} is {reprlib.repr(value)}, not {wanted!r}")
    elif isinstance(value, np.generic):
        _require(leniency, Leniency.SAME_KIND)


def _pairs(
    wanted: Structure, value: Any, label: str, leniency: Leniency
) -> Iterator[tuple[object, Structure, object]]:
    """Yield each key or index of a container, with what is wanted there and what is given."""
    if _container_kind(wanted) != _container_kind(value):
        _require(leniency, Leniency.SAME_KIND)
    if isinstance(wanted, dict) or hasattr(wanted, "_fields"):
        fields = wanted if isinstance(wanted, dict) else wanted._asdict()
        given = value._asdict() if hasattr(value, "_fields") else value
        if isinstance(given, Mapping):
            if given.keys() != fields.keys():
                raise ValueError(f"{label} has the keys {[*given]}, not {[*fields]}")
            return ((key, fields[key], given[key]) for key in fields)
    if isinstance(wanted, dict) or not isinstance(value, list | tuple):
        raise TypeError(f"{label} must be a {type(wanted).__name__}, not {type(value).__name__}")
    if len(value) != len(wanted):
        raise ValueError(f"{label} has {len(value)} items, not {len(wanted)}")
    return zip(range(len(wanted)), wanted, value, strict=True)


def _container_kind(value: object) -> object:
    if isinstance(value, tuple):
        return getattr(value, "_fields", tuple)
    return dict if isinstance(value, Mapping) else type(value)


def _equals(wanted: object, value: object) -> bool:
    """Compare a Python argument. No array equals one, whatever it holds."""
    if isinstance(wanted, DType):
        return value is not None and wanted == value
    return (value is None or isinstance(value, int | float | str | np.generic)) and wanted == value


def _tensors(leaf: Leaf, value: Any, label: str, leniency: Leniency) -> Sequence[object]:
    match leaf.kind:
        case "dense":
            return [_dense(leaf, value, label, leniency)]
        case "variable":
            if not isinstance(value, Variable) or leaf.dtype not in (None, value.dtype):
                raise TypeError(f"{label} must be a {leaf!r}, not {reprlib.repr(value)}")
            _check_shape(leaf, value.shape, label)
            return [value]
        case "composite":
            if not isinstance(value, list | tuple) or len(value) != leaf.count:
                raise TypeError(f"{label} must be a tuple of the tensors of a {leaf!r}")
            return value
    return _parts(leaf, value, label, leniency)


def _parts(leaf: Leaf, value: object, label: str, leniency: Leniency) -> list[Any]:
    """Return the tensors of a sparse or ragged argument."""
    if (composite := as_composite(value)) is None:
        _require(leniency, Leniency.ANY_KIND)
    else:
        _check_dtype(leaf, composite.dtype, leniency)
    try:
        parts: list[Any] = [*tensors_of(encode(value, leaf.spec), leaf.spec)]
    except REFUSALS as error:
        raise restated(error, f"{label}: ") from None
    place = 1 if leaf.kind == "sparse" else 0
    parts[place] = native.prepare_feed(parts[place], leaf.dtype, f"{label}: values")
    if leaf.kind == "ragged" and leaf.shape:
        values, row_splits, *_ = parts
        shape = (len(row_splits) - 1, *leaf.shape[1 : leaf.count], *values.shape[1:])
        _check_shape(leaf, shape, label)
    return parts


def _dense(leaf: Leaf, value: Any, label: str, leniency: Leniency) -> object:
    """Return `value` itself if that is as quick to feed, so that a like call can skip all this."""
    if (dtype := _dtype_of(value)) is None:
        _require(leniency, Leniency.PYTHON_VALUES)
    else:
        _check_dtype(leaf, dtype, leniency)
    if type(value) in ARRAYS and dtype is leaf.dtype:
        _check_shape(leaf, value.shape, label)
        return value
    tensor = native.prepare_feed(value, leaf.dtype, f"{label}: value")
    _check_shape(leaf, tensor.shape, label)
    return value if type(value) in SCALARS else tensor


def _dtype_of(value: object) -> DType | None:
    try:
        return as_dtype(value.dtype) if hasattr(value, "dtype") else None
    except TypeError:
        return None


def _check_dtype(leaf: Leaf, dtype: DType, leniency: Leniency) -> None:
    if leaf.dtype and leaf.dtype is not dtype:
        is_same_kind = kind_of(leaf.dtype) is kind_of(dtype)
        _require(leniency, Leniency.SAME_KIND if is_same_kind else Leniency.ANY_KIND)


def _check_shape(leaf: Leaf, shape: Any, label: str) -> None:
    if shape is not None and not fits(shape, leaf.shape):
        raise feed_shape_error(f"{label}: value", shape, leaf.shape)


def _require(leniency: Leniency, needed: Leniency) -> None:
    if leniency < needed:
        raise _TooStrictError
