"""Keeps TensorFlow from fusing a layer norm, for which oneDNN's kernel takes another epsilon.

Only a norm whose scale and offset are constants is fused, as in a graph that was frozen before tfc
read it. A Snapshot in its middle copies nothing. Other passes would drop it, so this comes last.
"""

from tfc._optimize.ir import Body, Node


def keep_norms_apart(body: Body) -> None:
    body.rewrite_functions(keep_norms_apart)
    for name, node in body.in_order():
        if node.op == "Rsqrt" and body.nodes[node.inputs[0].node].op != "Snapshot":
            apart = body.add(f"{name}/apart", Node.of("Snapshot", *node.inputs, T=node["T"]))
            body.nodes[name] = node.replace(inputs=(apart,))
