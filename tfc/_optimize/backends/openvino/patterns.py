"""Finds the runs of small ops in which exports spell a dense layer, a layer norm or a GELU."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from tfc._optimize.backends.openvino.arithmetic import add, axes_of, gelu, multiply
from tfc._optimize.backends.openvino.layers import normalized
from tfc._optimize.backends.openvino.network import Network, Value
from tfc._optimize.backends.regions import ShapeOf
from tfc._optimize.ir import Body, Node, Ref
from tfc._optimize.ir.writing import infer_shapes

_Size: TypeAlias = Counter[int | tuple[Ref, int]]
"""A product of numbers and of the sizes of tensors' axes, with the power of each."""
_SMALL = 16
_NEGLIGIBLE = 1e-7


def simplify(body: Body) -> None:
    """Take out of the graph what only hides a layer, and would be run for each call."""
    if not body.tf1_flow():
        _free_constants(body)
    shape_of = infer_shapes(body)
    _merge_duplicates(body, shape_of)
    for name, node in body.in_order():
        if node.op == "Reshape" and (product := _tensordot(body, node, shape_of)):
            body.nodes[name] = product.replace(controls=node.controls)
        elif node.op == "Softmax" and (logits := _unshifted(body, *node.inputs)):
            body.nodes[name] = node.replace(inputs=(logits,))
    body.prune()


def _free_constants(body: Body) -> None:
    """Have the readers of a constant wait for what that did, so that its value can be used."""
    waiting = {name: n for name, n in body.nodes.items() if n.op == "Const" and n.controls}
    ends = {*body.effects, *(ref.node for ref in body.results)}
    for name, node in body.in_order():
        handed = (
            c for source in node.sources if source in waiting for c in waiting[source].controls
        )
        if name in waiting and name not in ends:
            waiting[name] = node.replace(controls=(*node.controls, *handed))
            body.nodes[name] = node.replace(controls=())
        elif more := [c for c in dict.fromkeys(handed) if c not in node.sources]:
            body.nodes[name] = node.replace(controls=(*node.controls, *more))


def _merge_duplicates(body: Body, shape_of: ShapeOf) -> None:
    """Also drop each Transpose that moves nothing."""
    first: dict[object, str] = {}
    same: dict[Ref, Ref] = {}
    for name, node in body.in_order():
        if name in body.arguments or node.controls or node.functions or not node.is_pure:
            continue
        inputs, value = tuple(same.get(ref, ref) for ref in node.inputs), body.value(Ref(name))
        order = body.value(inputs[1]) if node.op == "Transpose" else None
        if order is not None and order.tolist() == [*range(len(shape_of(inputs[0]) or ()))] != []:
            same[Ref(name)] = inputs[0]
            continue
        if value is not None and value.size <= _SMALL and value.dtype.kind in "fi":
            key: object = value.dtype, value.shape, value.tobytes(), node.is_weight
        elif inputs:
            key = node.op, inputs, frozenset(node.attrs.items())
        else:
            continue
        if (original := first.setdefault(key, name)) != name:
            same |= {Ref(name, port): Ref(original, port) for port in range(len(node.outputs))}
    body.redirect(same)


def _unshifted(body: Body, logits: Ref) -> Ref | None:
    """Transformers adds a tiny number before each Softmax, which that cannot show."""
    node = body.nodes[logits.node]
    if node.op in ("Add", "AddV2") and not node.controls:
        shift = body.value(node.inputs[1])
        if shift is not None and shift.shape == () and abs(shift) <= _NEGLIGIBLE:
            return node.inputs[0]
    return None


def _tensordot(body: Body, end: Node, shape_of: ShapeOf) -> Node | None:
    """Return one product for rows that are flattened, multiplied, and given their axes back."""
    product = body.nodes[end.inputs[0].node]
    if product.op != "MatMul" or product["transpose_a"] or product.controls:
        return None
    flat, weights = body.nodes[product.inputs[0].node], body.value(product.inputs[1])
    if flat.op != "Reshape" or flat.controls or weights is None:
        return None
    if len(shape_of(x := flat.inputs[0]) or ()) < 2:
        return None
    *leading, depth = _sizes_of_axes(x, shape_of)
    width = Counter[int | tuple[Ref, int]]([weights.shape[0 if product["transpose_b"] else 1]])
    rows = [[sum(leading, _Size()), depth], [Counter([-1]), depth]]
    if _sizes_in(body, flat.inputs[1], shape_of) not in rows:
        return None
    if _sizes_in(body, end.inputs[1], shape_of) != [*leading, width]:
        return None
    flip = product["transpose_b"]
    return Node.of("BatchMatMulV2", x, product.inputs[1], T=product["T"], adj_y=flip)


def _sizes_of_axes(x: Ref, shape_of: ShapeOf) -> list[_Size]:
    return [Counter([size or (x, axis)]) for axis, size in enumerate(shape_of(x) or ())]


def _sizes_in(body: Body, ref: Ref, shape_of: ShapeOf) -> list[_Size] | None:
    """Return the elements of a number or a vector that is made of sizes, if they can be told."""
    node = body.nodes[ref.node]
    if (value := body.value(ref)) is not None:
        return [Counter([size]) for size in value.ravel().tolist()] if value.ndim <= 1 else None
    if node.controls or len(shape_of(ref) or ()) > 1:
        return None
    if node.op == "Shape":
        return _sizes_of_axes(node.inputs[0], shape_of) or None
    if node.op not in ("ConcatV2", "GatherV2", "Pack", "Prod"):
        return None
    count = {"ConcatV2": -1, "Pack": None}.get(node.op, 1)
    parts = [_sizes_in(body, each, shape_of) for each in node.inputs[:count]]
    if not all(parts):
        return None
    sizes = [size for part in parts for size in part or ()]
    if node.op == "Prod":
        return [sum(sizes, _Size())] if shape_of(ref) == () else None
    if node.op != "GatherV2":
        return sizes
    places = body.value(node.inputs[1])
    if places is None or not all(0 <= place < len(sizes) for place in places.flat):
        return None
    return [sizes[place] for place in places.flat]


_Pattern: TypeAlias = "str | float | tuple[_Pattern, ...] | list[_Pattern]"
"""A name for any tensor, a scalar constant, an op with its operands, or a list of choices."""
_Found: TypeAlias = dict[str, Ref]


def _matches(body: Body, pattern: _Pattern, ref: Ref, found: _Found) -> Iterator[_Found]:
    if isinstance(pattern, list):
        for choice in pattern:
            yield from _matches(body, choice, ref, found)
    elif isinstance(pattern, str):
        if found.get(pattern, ref) == ref:
            yield found | {pattern: ref}
    elif not isinstance(pattern, tuple):
        value = body.value(ref)
        if value is not None and value.shape == () and math.isclose(value, pattern, rel_tol=1e-6):
            yield found
    elif (node := body.nodes[ref.node]).op.replace("AddV2", "Add") == pattern[0]:
        if node.op == "Mean" and not node["keep_dims"]:
            return
        for inputs in [node.inputs, node.inputs[::-1]][: 1 + (pattern[0] in _COMMUTING)]:
            ways = [found]
            for inner, operand in zip(pattern[1:], inputs, strict=True):
                ways = [each for way in ways for each in _matches(body, inner, operand, way)]
            yield from ways


_COMMUTING = ("Add", "Mul", "SquaredDifference")


def _product(a: _Pattern, b: _Pattern, c: _Pattern) -> _Pattern:
    return [("Mul", ("Mul", a, b), c), ("Mul", ("Mul", a, c), b), ("Mul", ("Mul", b, c), a)]


def _scaled(x: _Pattern, factor: float) -> _Pattern:
    return [("Mul", x, factor), ("RealDiv", x, 1 / factor)]


_HALF_ROOT = math.sqrt(0.5)
_NEGATED: _Pattern = [
    _scaled(("Neg", "x"), _HALF_ROOT),
    _scaled("x", -_HALF_ROOT),
    ("Neg", _scaled("x", _HALF_ROOT)),
]
_CUBE: _Pattern = [("Pow", "x", 3), ("Mul", "x", [("Mul", "x", "x"), ("Square", "x")])]
_INNER: _Pattern = ("Mul", math.sqrt(2 / math.pi), ("Add", "x", ("Mul", 0.044715, _CUBE)))
_GELUS = {
    "ERF": _product(0.5, "x", [("Erfc", _NEGATED), ("Add", 1, ("Erf", _scaled("x", _HALF_ROOT)))]),
    "TANH": _product(0.5, "x", ("Add", 1, ("Tanh", _INNER))),
}

_MEAN: _Pattern = ("Mean", "x", "axes")
_CENTRED: _Pattern = ("Sub", "x", _MEAN)
_MEAN_SQUARE: _Pattern = (
    "Mean",
    [("SquaredDifference", "x", _MEAN), ("Square", _CENTRED), ("Pow", _CENTRED, 2)],
    "axes",
)
_CORRECTED: _Pattern = ("Sub", _MEAN_SQUARE, ("Square", ("Mean", _CENTRED, "axes")))
_VARIANCE: _Pattern = ("Add", [_MEAN_SQUARE, ("Maximum", _CORRECTED, 0)], "epsilon")
_FACTOR: _Pattern = [("Mul", ("Rsqrt", _VARIANCE), "scale"), ("Rsqrt", _VARIANCE)]
_SHIFT: _Pattern = [
    ("Sub", "offset", ("Mul", _MEAN, "factor")),
    ("Add", "offset", ("Mul", ("Neg", _MEAN), "factor")),
    ("Mul", ("Neg", _MEAN), "factor"),
]
_NORMS: _Pattern = [
    ("Add", ("Mul", "x", "factor"), _SHIFT),
    ("Mul", _CENTRED, "factor"),
    ("RealDiv", _CENTRED, ("Sqrt", _VARIANCE)),
]


class Fusion(NamedTuple):
    """Computes a node from `inputs`, which lie further up than its own."""

    inputs: tuple[Ref, ...]
    lower: Callable[..., Value]


def fusion_at(body: Body, name: str) -> Fusion | None:
    """Return the one layer that can stand for the nodes which end in this one."""
    for mode, pattern in _GELUS.items():
        for found in _matches(body, pattern, Ref(name), {}):
            return Fusion((found["x"],), lambda net, x: gelu(net, x, mode))  # noqa: B023
    for start in _matches(body, _NORMS, Ref(name), {}):
        ways = _matches(body, _FACTOR, start["factor"], start) if "factor" in start else [start]
        for found in ways:
            epsilon = body.value(found["epsilon"])
            if epsilon is not None and epsilon.shape == () and 1e-20 <= epsilon <= 1:
                return _layer_norm(found)
    return None


def _layer_norm(found: _Found) -> Fusion:
    steps = {key: step for key, step in (("scale", multiply), ("offset", add)) if key in found}

    def lower(net: Network, x: Value, axes: Value, epsilon: Value, *operands: Value) -> Value:
        result = normalized(net, x, axes_of(x, axes), epsilon.array.item())
        for step, operand in zip(steps.values(), operands, strict=True):
            result = step(net, result, operand)
        return result

    return Fusion(tuple(found[key] for key in ("x", "axes", "epsilon", *steps)), lower)
