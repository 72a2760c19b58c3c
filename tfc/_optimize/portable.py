"""Makes a stored graph give the original's answers, whichever TensorFlow runs it and however.

tfc turns fusion off wherever oneDNN is on, but TensorFlow and TensorFlow Serving do not. A Snapshot
in the middle of a pattern keeps them from fusing it, and copies nothing.
"""

import re
from collections.abc import Container

from tfc._formats import dtypes
from tfc._formats.protos import Message
from tfc._optimize.ir import Body, Node
from tfc._optimize.ir.writing import HIDDEN
from tfc._runtime.graph.kernels import fusable_sums

HIDES_WEIGHTS = "tfc_hides_weights"
"""A node of each stored graph that needs no mending."""

_CONSTANT = re.compile(r"(.*/)?Const(_\d+)?")
_OPERAND = re.compile(r"(?P<reader>.+)/[xy](_\d+)?")
_INEXACT = dtypes.Kind.REAL, dtypes.Kind.COMPLEX


def prevent_faulty_fusions(body: Body) -> None:
    """Keep apart what oneDNN would get wrong. Other passes would undo this, so it comes last.

    That is a sum after a convolution, and a layer norm, for which its kernel takes another epsilon
    once the scale and the offset are constants.
    """
    body.rewrite_functions(prevent_faulty_fusions)
    nodes = {name: (node.op, [ref.node for ref in node.inputs]) for name, node in body.in_order()}
    roots = [
        (name, 0)
        for name, (op, sources) in nodes.items()
        if op == "Rsqrt" and body.nodes[sources[0]].op != "Snapshot"
    ]
    for name, place in [*fusable_sums(nodes), *roots]:
        node = body.nodes[name]
        inputs = [*node.inputs]
        inputs[place] = body.add(f"{name}/apart", Node.of("Snapshot", inputs[place], T=node["T"]))
        body.nodes[name] = node.replace(inputs=tuple(inputs))


def hide_weights(graph_def: Message) -> None:
    """Mend a graph that an earlier optimiser stored, by hiding its weights as `write_graph` does.

    It does not say which constants were variables. Hiding one leaves its arithmetic as it was
    written, so all are hidden but those that bear the name which TensorFlow gives to a literal.
    """
    nodes = {node.name: node for node in graph_def.node}
    if HIDES_WEIGHTS in nodes:
        return
    graph_def.node.add(name=HIDES_WEIGHTS, op="NoOp")
    for name, node in nodes.items():
        if node.op == "Const" and _is_inexact(node) and not _is_literal(name, nodes):
            node.name = name + HIDDEN
            attrs = graph_def.node.add(
                name=name, op="PlaceholderWithDefault", input=[node.name]
            ).attr
            attrs["dtype"].type = node.attr["dtype"].type
            attrs["shape"].shape.CopyFrom(node.attr["value"].tensor.tensor_shape)
            attrs["_XlaCompile"].b = False


def _is_inexact(constant: Message) -> bool:
    return dtypes.kind_of(dtypes.dtype_of_code(constant.attr["dtype"].type)) in _INEXACT


def _is_literal(name: str, nodes: Container[str]) -> bool:
    operand = _OPERAND.fullmatch(name)
    return operand["reader"] in nodes if operand else bool(_CONSTANT.fullmatch(name))
