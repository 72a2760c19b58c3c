"""Finding the nodes of a graph that give the handles of lookup tables."""

from collections.abc import Iterable
from typing import NamedTuple

from tfc._formats import dtypes
from tfc._formats.dtypes import DType
from tfc._formats.graphs import with_bodies
from tfc._runtime.graph import Graph, Operation
from tfc._runtime.graph.dependencies import function_defs, node_defs
from tfc._runtime.graph.operation import raw_graph, raw_operation

_STATIC = "HashTable"
_KINDS = (_STATIC, "MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable")
_TABLE_OPS = {f"{kind}{version}" for kind in _KINDS for version in ("", "V2")}


class Table(NamedTuple):
    is_mutable: bool
    key_dtype: DType
    value_dtype: DType


def tables_among(graph: Graph, operations: Iterable[Operation]) -> dict[str, Table]:
    """A model that was loaded and exported again, as a Hub layer is, makes each in a function."""
    makers = [node for node in operations if node.type in _TABLE_OPS or _calls_for_handle(node)]
    functions = function_defs(raw_graph(graph)) if any(map(_calls_for_handle, makers)) else {}
    tables = {}
    for maker in node_defs(map(raw_operation, makers)):
        match [node for node in with_bodies([maker], functions) if node.op in _TABLE_OPS]:
            case [node]:
                codes = node.attr["key_dtype"].type, node.attr["value_dtype"].type
                is_mutable = not node.op.startswith(_STATIC)
                tables[maker.name] = Table(is_mutable, *map(dtypes.dtype_of_code, codes))
    return tables


def _calls_for_handle(node: Operation) -> bool:
    return (
        node.type.endswith("PartitionedCall")
        and not node.inputs
        and [output.dtype for output in node.outputs] == [dtypes.resource]
    )
