"""Keeps TensorFlow from fusing a sum into a convolution; `_analysis/residuals.py` says why.

A Snapshot between the two copies nothing. The other passes would drop it, so this one comes last.
"""

from tfc._optimize.ir import Body, Node
from tfc._runtime.graph.kernels import fusable_sums


def keep_sums_apart(body: Body) -> None:
    body.rewrite_functions(keep_sums_apart)
    nodes = {name: (node.op, [ref.node for ref in node.inputs]) for name, node in body.in_order()}
    for name, place in fusable_sums(nodes):
        node = body.nodes[name]
        inputs = [*node.inputs]
        inputs[place] = body.add(f"{name}/apart", Node.of("Snapshot", inputs[place], T=node["T"]))
        body.nodes[name] = node.replace(inputs=tuple(inputs))
