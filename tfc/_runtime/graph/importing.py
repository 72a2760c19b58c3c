"""Reading a GraphDef to import, and the checks that TensorFlow's importer leaves out."""

import os
import re
from collections.abc import Iterable
from typing import Any, TypeAlias

from tfc._capi.graph import RawGraph
from tfc._formats import model_files, protos
from tfc._formats.suggest import choices
from tfc.errors import InvalidArgumentError

GraphDefLike: TypeAlias = bytes | bytearray | memoryview | str | os.PathLike[str]


def split_name(name: str) -> tuple[str, int]:
    """Return the node and the index in a tensor's name."""
    if not isinstance(name, str):
        raise TypeError(f"expected an Output or the name of one, not {type(name).__name__}")
    if not (parts := re.fullmatch(r"([^:]*)(?::([0-9]{1,9}))?", name)):
        raise ValueError(f"{name!r} is not a tensor name, such as 'x:0'")
    return parts[1], int(parts[2] or 0)


def binary_graph_def(data: Any) -> bytes:
    if isinstance(data, os.PathLike):
        return protos.serialize(model_files.read_graph_def(data))
    if isinstance(data, str):
        if re.fullmatch(r"[^\n#{}<>]+\.pb(txt)?", data):
            raise ValueError(f"a str is the text of a GraphDef; for a file, pass Path({data!r})")
        return protos.serialize(protos.parse_text("GraphDef", data.removeprefix("\ufeff")))
    if hasattr(data, "SerializeToString"):
        return protos.serialize(data)
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(f"a GraphDef is bytes, text or a Path, not {type(data).__name__}")
    protos.check_size(memoryview(data).nbytes, "the GraphDef")
    return bytes(data)


def check_read(tensors: Iterable[tuple[str, int]], graph_def: bytes) -> None:
    """TensorFlow would ignore a misspelt key of an input map."""
    nodes = protos.parse("GraphDef", graph_def).node
    read = {split_name(name) for node in nodes for name in node.input if not name.startswith("^")}
    for node, index in tensors:
        if (node, index) not in read:
            names = sorted(f"{name}:{i}" for name, i in read)
            known = choices(node, names, "tensors that it reads")
            raise ValueError(f"nothing in the GraphDef reads '{node}:{index}'; {known}")


def check_names_free(graph: RawGraph, prefix: str, graph_def: bytes) -> None:
    """With a prefix, TensorFlow would give two nodes one name."""
    if not any(graph.operations()):
        return
    for node in protos.parse("GraphDef", graph_def).node:
        if graph.find(name := f"{prefix.removesuffix('/')}/{node.name}"):
            raise InvalidArgumentError(f"the graph already has a node {name!r}; use another prefix")
