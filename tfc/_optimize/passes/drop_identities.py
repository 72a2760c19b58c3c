"""Removes the nodes and control edges that do nothing, which hide patterns from other passes."""

from tfc._formats.dtypes import float32, float64
from tfc._formats.graphs import reach
from tfc._optimize.ir import Body, Node, Ref

_COPIES = frozenset({"Identity", "IdentityN", "StopGradient", "PreventGradient", "Snapshot"})
_NEVER_FAILING = _COPIES | {"Const", "NoOp", "Placeholder"}
"""Any other op may be waited for because of what it checks, as an EnsureShape is."""


def drop_identities(body: Body) -> None:
    body.rewrite_functions(drop_identities)
    sources: dict[Ref, Ref] = {}
    idle: set[str] = set()  # Waiting for one of these neither runs an effect nor marks a branch.

    def sources_of(name: str) -> list[str]:
        return body.nodes[name].sources

    for name, node in body.in_order():
        controls = tuple(dict.fromkeys(c for c in node.controls if c not in idle))
        node = body.nodes[name] = node.replace(controls=controls)
        if node.op in _NEVER_FAILING and idle.issuperset(node.sources):
            idle.add(name)
        if controls or _reads_reference(body, node):
            continue
        copied = [sources.get(ref, ref) for ref in _copied(body, node)]
        awaited = {ref.node for ref in copied} - idle
        for port, ref in enumerate(copied):
            # Each output of an IdentityN also waits for the other inputs.
            if awaited <= {ref.node} or awaited <= {*reach([ref.node], sources_of)}:
                sources[Ref(name, port)] = ref
    body.redirect(sources)
    body.effects = [effect for effect in body.effects if effect not in idle]
    body.prune()


def _copied(body: Body, node: Node) -> tuple[Ref, ...]:
    """Return the input that each output equals, if the node changes nothing."""
    if node.op == "Mul" and node["T"] in (float32, float64):
        for factor, other in (node.inputs, node.inputs[::-1]):
            value = None if body.nodes[factor.node].is_weight else body.value(factor)
            if value is not None and value.shape == () and value == 1:
                return (other,)
    return node.inputs if node.op in _COPIES else ()


def _reads_reference(body: Body, node: Node) -> bool:
    return any(body.nodes[ref.node].op.startswith(("Variable", "Ref")) for ref in node.inputs)
