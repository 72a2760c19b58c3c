"""Mends a graph that an earlier optimiser stored, whose weights Grappler could see.

Such a graph does not say which constants were variables. Hiding one leaves its arithmetic as it was
written, so all are hidden but those that bear the name which TensorFlow gives to a literal.
"""

import re
from collections.abc import Container

from tfc._formats import dtypes
from tfc._formats.protos import Message
from tfc._optimize.ir.writing import HIDDEN

HIDES_WEIGHTS = "tfc_hides_weights"
"""A node of each stored graph that needs no mending."""

_CONSTANT = re.compile(r"(.*/)?Const(_\d+)?")
_OPERAND = re.compile(r"(?P<reader>.+)/[xy](_\d+)?")
_INEXACT = dtypes.Kind.REAL, dtypes.Kind.COMPLEX


def hide_weights(graph_def: Message) -> None:
    """Put each constant that may be a weight behind a placeholder, as `write_graph` does."""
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
