"""Graphs: importing, inspecting and building them."""

from tfc._runtime.graph.graph import Graph
from tfc._runtime.graph.operation import Operation, Output

__all__ = ["Graph", "Operation", "Output"]
