"""Computes once what depends on no input, such as the scale of a batch norm."""

from tfc._optimize.engine import evaluate
from tfc._optimize.ir import Body, Node, Ref
from tfc._optimize.ir.node import is_opaque

_SMALL = 4096
"""A constant may have this many elements, or as many as those that it is made from."""


def fold_constants(body: Body) -> None:
    budgets: dict[str, int] = {}
    weights: set[str] = set()
    for name, node in body.in_order():
        if node.is_weight or not weights.isdisjoint(node.sources):
            weights.add(name)
        if body.value(Ref(name)) is not None:
            budgets[name] = node.contents[0].size
        elif name not in body.arguments and _is_foldable(node, budgets):
            budgets[name] = sum(budgets[source] for source in node.sources)
    read = [ref for name, node in body.nodes.items() if name not in budgets for ref in node.inputs]
    wanted = [
        ref
        for ref in dict.fromkeys([*read, *body.results])
        if ref.node in budgets and body.nodes[ref.node].op != "Const"
    ]
    values = evaluate(Body(body.nodes, results=wanted)) if wanted else []
    body.redirect(
        {
            ref: body.add_constant(f"{ref.node}/folded", value, is_weight=ref.node in weights)
            for ref, value in zip(wanted, values, strict=True)
            if value.size <= max(budgets[ref.node], _SMALL)
        }
    )
    body.prune()


def _is_foldable(node: Node, constants: dict[str, int]) -> bool:
    return (
        bool(node.inputs)
        and all(source in constants for source in node.sources)
        and node.is_pure
        and not node.functions
        and not any(map(is_opaque, node.dtypes))
    )
