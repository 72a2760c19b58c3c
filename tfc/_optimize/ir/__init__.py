"""The form in which graphs are rewritten: no GraphDef, and no copy of the weights."""

from tfc._optimize.ir.body import Body, rewritten
from tfc._optimize.ir.node import Node, Ref, UnsupportedError

__all__ = ["Body", "Node", "Ref", "UnsupportedError", "rewritten"]
