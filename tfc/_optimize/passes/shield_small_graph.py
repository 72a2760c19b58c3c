"""Keeps Grappler from changing a graph that was too small for it to look at.

A copy has a few more nodes than the original. Grappler would then drop a check that is only a
control input, or the NaN of ``x * 0``, where the original has them.
"""

from tfc._optimize.ir import Body, Ref

LEAST_NODES_FOR_GRAPPLER = 4


def shield_small_graph(body: Body) -> None:
    for name, node in body.in_order():
        if node.op == "Const" and node.contents:
            node = node.replace(is_weight=True)
        awaited = [Ref(control) for control in node.controls if body.nodes[control].outputs]
        if awaited:
            node = node.replace(controls=(*node.controls, body.add_reader(awaited)))
        body.nodes[name] = node
