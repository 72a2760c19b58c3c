"""What a Graph holds, for the modules that add to it or run it."""

import re
import threading
from typing import Self

from tfc._capi.graph import RawGraph


class GraphBase:
    _raw: RawGraph
    _lock: threading.RLock
    _last_suffixes: dict[str, int]

    # A second call of an __init__ would free the nodes that operations point to.
    def __new__(cls) -> Self:
        graph = super().__new__(cls)
        graph._raw, graph._lock, graph._last_suffixes = RawGraph(), threading.RLock(), {}
        return graph


def raw_graph(graph: GraphBase) -> RawGraph:
    return graph._raw


def naming_lock(graph: GraphBase) -> threading.RLock:
    """Return what keeps a name free between its choice and its use."""
    return graph._lock


def checked_name(name: object) -> str:
    """TensorFlow accepts a bad name for a node, and then fails every later run of the graph."""
    if not isinstance(name, str):
        raise TypeError(f"a name is a str, not {type(name).__name__}")
    if not re.fullmatch(r"[A-Za-z0-9.][\w./-]*", name, re.ASCII):
        raise ValueError(
            f"{name!r} is not a valid name: use ASCII letters, digits and '.', "
            "and after the first character also '_', '-' and '/'"
        )
    return name


def unused_name(graph: GraphBase, wanted: str) -> str:
    name = wanted
    while graph._raw.find(name):
        graph._last_suffixes[wanted] = suffix = graph._last_suffixes.get(wanted, 0) + 1
        name = f"{wanted}_{suffix}"
    return name
