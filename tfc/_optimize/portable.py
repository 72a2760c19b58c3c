"""Makes a stored graph give the original's answers, whichever TensorFlow runs it and however.

tfc turns fusion off wherever oneDNN is on, but TensorFlow and TensorFlow Serving do not. A Snapshot
in the middle of a pattern keeps them from fusing it, and copies nothing.
"""

import re
from collections.abc import Container, Iterator

from tfc._formats import dtypes
from tfc._formats.protos import Message
from tfc._optimize.ir import Body, Node
from tfc._optimize.ir.writing import HIDDEN

HIDES_WEIGHTS = "tfc_hides_weights"
"""A node of each stored graph that needs no mending."""

_SUMS = frozenset({"Add", "AddV2", "AddN"})
_READS = frozenset({"ReadVariableOp", "Variable", "VariableV2"})
_CONSTANT = re.compile(r"(.*/)?Const(_\d+)?")
_OPERAND = re.compile(r"(?P<reader>.+)/[xy](_\d+)?")
_INEXACT = dtypes.Kind.REAL, dtypes.Kind.COMPLEX


def prevent_faulty_fusions(body: Body) -> None:
    """Keep apart what oneDNN would get wrong. Other passes would undo this, so it comes last."""
    body.rewrite_functions(prevent_faulty_fusions)
    body.prune()
    for name, place in [*_residual_sums(body), *_roots_of_norms(body)]:
        node = body.nodes[name]
        inputs = [*node.inputs]
        inputs[place] = body.add(f"{name}/apart", Node.of("Snapshot", inputs[place], T=node["T"]))
        body.nodes[name] = node.replace(inputs=tuple(inputs))


def _residual_sums(body: Body) -> Iterator[tuple[str, int]]:
    """Yield each sum that follows a convolution and its bias, with the place of that input.

    Their kernel corrupts memory when two threads run it at once, and ignores the slope of a
    LeakyRelu that follows it.
    """
    # TensorFlow drops a copy, and moves a constant factor into constant weights.
    is_frozen = not any(node.op in _READS for node in body.nodes.values())
    vanishing = {"Identity", "Mul"} if is_frozen else {"Identity"}
    products: set[str] = set()
    biased: set[str] = set()
    for name, node in body.in_order():
        sources = [ref.node for ref in node.inputs]
        if node.op in _SUMS:
            yield from ((name, place) for place, source in enumerate(sources) if source in biased)
        if node.op in ("Conv2D", "Conv3D"):
            products.add(name)
        elif node.op in _SUMS | {"BiasAdd"} and not products.isdisjoint(sources):
            biased.add(name)
        elif node.op in vanishing:
            for found in (products, biased):
                if not found.isdisjoint(sources):
                    found.add(name)


def _roots_of_norms(body: Body) -> Iterator[tuple[str, int]]:
    """Yield each root that may be a layer norm's, whose kernel takes another epsilon.

    Only a norm whose scale and offset are constants is fused, as in a graph that came frozen.
    """
    for name, node in body.nodes.items():
        if node.op == "Rsqrt" and body.nodes[node.inputs[0].node].op != "Snapshot":
            yield name, 0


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
