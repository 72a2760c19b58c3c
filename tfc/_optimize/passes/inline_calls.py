"""Puts the nodes of a function in the place of each call, where other passes can see them."""

from tfc._optimize.ir import Body, Node, Ref
from tfc._optimize.ir.node import CALLS


def inline_calls(body: Body) -> None:
    body.rewrite_functions(inline_calls)
    # In a TF1 branch or loop, a node with no inputs would land outside it.
    if any(node.op in ("Switch", "RefSwitch") for node in body.nodes.values()):
        return
    results: dict[Ref, Ref] = {}
    for name, node in body.in_order():
        if node.op in CALLS and not _is_compiled(node):
            results |= _inline(body, name, node)
    body.redirect(results)
    body.prune()


def _is_compiled(call: Node) -> bool:
    """What the model itself gives to XLA has XLA's results, such as an index that is clamped."""
    (function,) = call.bodies
    is_marked = "_XlaMustCompile" in call.attrs and call["_XlaMustCompile"]
    return is_marked or any(node.op.startswith("Xla") for node in function.nodes.values())


def _inline(body: Body, name: str, call: Node) -> dict[Ref, Ref]:
    """Each argument and each result becomes an Identity, which keeps the order of effects.

    Return what stands for each output of the call.
    """
    (function,) = call.bodies
    names = {
        inner: body.add(f"{name}/{inner}", node).node for inner, node in function.nodes.items()
    }
    for inner, node in function.nodes.items():
        body.nodes[names[inner]] = node.replace(
            inputs=tuple(Ref(names[ref.node], ref.port) for ref in node.inputs),
            controls=tuple(names[control] for control in node.controls),
        )
    for argument, source in zip(function.arguments, call.inputs, strict=True):
        passing = Node.of("Identity", source, T=function.dtype(Ref(argument)))
        body.nodes[names[argument]] = passing.replace(controls=call.controls)
    effects = (names[effect] for effect in function.effects)
    body.nodes[name] = Node.of("NoOp").replace(controls=(*call.controls, *effects))
    results = {}
    for port, ref in enumerate(function.results):
        result = Node.of("Identity", Ref(names[ref.node], ref.port), T=function.dtype(ref))
        results[Ref(name, port)] = body.add(f"{name}/result", result.replace(controls=(name,)))
    return results
