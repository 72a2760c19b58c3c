"""Narrows a body to the shapes of one call, which makes its arithmetic on shapes constant."""

import math
from collections.abc import Mapping

from tfc._optimize.ir import Body, Node, Ref
from tfc._optimize.ir.shapes import infer_shapes
from tfc._optimize.passes.drop_identities import drop_identities
from tfc._optimize.passes.fold_constants import fold_constants
from tfc._runtime.tensor import Tensor


def fix_shapes(body: Body, shapes: Mapping[int, tuple[int, ...]]) -> None:
    """`shapes` has the shape of each argument that the call gives, by its place."""
    for place, shape in shapes.items():
        dtype = body.nodes[name := body.arguments[place]]["dtype"]
        body.nodes[name] = Node.of("Placeholder", dtype=dtype, shape=shape)
    shape_of = infer_shapes(body)
    unconditional: set[str] = set()
    measured: dict[Ref, None] = {}
    for name, node in body.in_order():
        if node.is_pure and unconditional.issuperset(node.sources):
            unconditional.add(name)
        if node.op in ("Shape", "Size") and (found := shape_of(*node.inputs)) is not None:
            sizes = [size for size in found if size is not None]
            if len(sizes) == len(found):
                value = Tensor(sizes if node.op == "Shape" else math.prod(sizes), *node.dtypes)
                # It still waits for a tensor that may lie in a TF1 branch or follow an Assert.
                waits = () if name in unconditional else tuple(node.sources)
                body.nodes[name] = Node.constant(value).replace(controls=waits)
                measured |= dict.fromkeys(node.inputs if name in unconditional else ())
    # A tensor that was only measured is still computed, since that may fail.
    needed = {name for name, _ in body.in_order()}
    if unread := [ref for ref in measured if ref.node not in needed]:
        body.effects.append(body.add_reader(unread))
    drop_identities(body)
    fold_constants(body)
