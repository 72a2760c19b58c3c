"""Makes XLA compute what TensorFlow's kernels do, also on NaN, infinities and tiny values.

Some ops are spelt out for it. And its algebra is that of real numbers: it would turn
``log(exp(x))`` into ``x``, and ``(1 - p) + 1e-9`` into ``1 - p``. So each step is hidden from the
next behind a choice that changes nothing.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfc._formats.dtypes import float32, float64
from tfc._optimize.ir import Body, Node, Ref

_SIMPLIFIED = frozenset(
    """
    Abs Add AddN AddV2 BiasAdd DivNoNan Exp Expm1 Mean Mul Pow RealDiv Reciprocal Rsqrt Sigmoid
    Softmax Sqrt Square SquaredDifference Sub
    """.split()  # noqa: SIM905
)
"""XLA may merge one of these with an op that reads it."""
_MERGING_NOTHING = frozenset(
    {"Conv2D", "DepthwiseConv2dNative", "L2Loss", "MatMul", "Relu", "Relu6", "Sigmoid", "Tanh"}
)
_SHIFTS, _SCALES = frozenset({"Add", "AddV2", "Sub"}), frozenset({"Mul", "RealDiv"})
_USUAL = 1000
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def can_match(body: Body, node: Node) -> bool:
    """Tell apart the uses of the ops on which XLA agrees only sometimes."""
    constants = [body.value(ref) for ref in node.inputs[1:]]
    match node.op, constants:
        case "Pow", [exponent]:
            return exponent is not None and bool(np.isin(exponent, (2, 3)).all())
        case "ClipByValue", [low, high]:
            return low is not None and high is not None and bool((low <= high).all())
        case "Erf", _:
            return bool(node["T"] == float32)
        case _:
            return True


def left_to_grappler(body: Body) -> set[str]:
    """Return the nodes that TensorFlow itself rewrites to other values, as it did in the original.

    It drops the NaN of ``x * 0``, computes ``log(1 + x)`` and ``exp(x) - 1`` more exactly, and
    moves a constant along a sum or a product. It does none of that in what is compiled.
    """

    def literals(node: Node) -> list[NDArray[Any]]:
        values = (body.value(ref) for ref in node.inputs if not body.nodes[ref.node].is_weight)
        return [np.abs(v) for v in values if v is not None and v.size and v.dtype.kind == "f"]

    found = set()
    for name, node in body.nodes.items():
        if node.op not in _SHIFTS | _SCALES | {"Log"}:
            continue
        if node.op in _SCALES and any(not value.any() for value in literals(node)):
            found.add(name)
        for source in node.sources:
            ops = node.op, body.nodes[source].op
            if _is_rewritten(*ops, [*literals(node), *literals(body.nodes[source])]):
                found |= {name, source}
    return found


def _is_rewritten(op: str, inner: str, magnitudes: list[NDArray[Any]]) -> bool:
    if (op, inner) in (("Log", "Add"), ("Log", "AddV2"), ("Sub", "Exp")):
        return any((value == 1).all() for value in magnitudes)
    if {op, inner} <= _SHIFTS or {op, inner} <= _SCALES:
        # Moving a constant of a usual size changes only the rounding.
        return any(value.max() > _USUAL or value.min() < 1 / _USUAL for value in magnitudes)
    return False


def match_kernels(body: Body) -> None:
    body.rewrite_functions(match_kernels)
    merging = [node for node in body.nodes.values() if node.op not in _MERGING_NOTHING]
    exposed = {ref.node for node in merging for ref in node.inputs}
    for name, node in body.in_order():
        is_hidden = node.op in _SIMPLIFIED and name in exposed
        if (is_hidden or node.op in _SPELLINGS) and node["T"] in (float32, float64):
            speller = _Speller(body, name)
            result = _SPELLINGS.get(node.op, _Speller.add)(speller, node)
            if is_hidden:
                result = speller.op("SelectV2", speller.is_nan(result), np.nan, result)
            body.nodes[name] = Node.of("Identity", result, T=node["T"])


class _Speller:
    """Adds the nodes that take the place of one."""

    def __init__(self, body: Body, name: str) -> None:
        self.body, self._name, self.dtype = body, name, body.dtype(Ref(name))

    def add(self, node: Node) -> Ref:
        return self.body.add(f"{self._name}/{node.op}", node)

    def op(self, op: str, *inputs: Ref | float) -> Ref:
        refs = [each if isinstance(each, Ref) else self._constant(each) for each in inputs]
        return self.add(Node.of(op, *refs, T=self.dtype))

    def is_nan(self, ref: Ref) -> Ref:
        return self.op("NotEqual", ref, ref)

    def _constant(self, value: float) -> Ref:
        return self.add(Node.constant(np.array(value, self.dtype.as_numpy_dtype)))


def _quotient(speller: _Speller, node: Node) -> Ref:
    """XLA multiplies by the inverse of a divisor that is broadcast, which may be zero or infinite.

    TensorFlow does that only for a constant.
    """
    dividend, divisor = node.inputs
    if speller.body.value(divisor) is None:
        divisor = speller.op("SelectV2", speller.is_nan(dividend), np.nan, divisor)
    return speller.add(node.replace(inputs=(dividend, divisor)))


def _quotient_or_zero(speller: _Speller, node: Node) -> Ref:
    quotient = _quotient(speller, Node.of("RealDiv", *node.inputs, T=speller.dtype))
    return speller.op("SelectV2", speller.op("Equal", node.inputs[1], 0), 0, quotient)


def _extreme_of_pairs(speller: _Speller, node: Node) -> Ref:
    """TensorFlow passes a NaN on."""
    result = speller.add(node)
    for operand in node.inputs:
        if (value := speller.body.value(operand)) is None or np.isnan(value).any():
            result = speller.op("SelectV2", speller.is_nan(operand), np.nan, result)
    return result


def _extreme_of_axes(speller: _Speller, node: Node) -> Ref:
    values, axes = node.inputs
    attrs = {attr: node[attr] for attr in ("keep_dims", "Tidx")}
    has_nan = speller.add(Node.of("Any", speller.is_nan(values), axes, **attrs))
    return speller.op("SelectV2", has_nan, np.nan, speller.add(node))


def _max_pool(speller: _Speller, node: Node) -> Ref:
    """TensorFlow starts from the lowest finite number, and takes only what is greater."""
    (images,), lowest = node.inputs, float(np.finfo(speller.dtype.as_numpy_dtype).min)
    raised = speller.op("SelectV2", speller.op("Greater", images, lowest), images, lowest)
    return speller.add(node.replace(inputs=(raised,)))


def _exponential_unit(speller: _Speller, node: Node) -> Ref:
    """TensorFlow subtracts one from the exponential, which makes a tiny value zero."""
    (x,) = node.inputs
    below, above = speller.op("Sub", speller.op("Exp", x), 1), x
    if node.op == "Selu":
        below = speller.op("Mul", below, _SELU_SCALE * _SELU_ALPHA)
        above = speller.op("Mul", above, _SELU_SCALE)
    return speller.op("SelectV2", speller.op("Less", x, 0), below, above)


_SPELLINGS: dict[str, Callable[[_Speller, Node], Ref]] = {
    "ClipByValue": _extreme_of_pairs,
    "DivNoNan": _quotient_or_zero,
    "Elu": _exponential_unit,
    "Max": _extreme_of_axes,
    "MaxPool": _max_pool,
    "Maximum": _extreme_of_pairs,
    "Min": _extreme_of_axes,
    "Minimum": _extreme_of_pairs,
    "RealDiv": _quotient,
    "Selu": _exponential_unit,
}
