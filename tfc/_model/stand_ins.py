"""Placeholders for the nodes of missing ops, for one of which TensorFlow refuses a whole graph."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from tfc._capi import graph
from tfc._formats import protos
from tfc._formats.dtypes import REFERENCE_OFFSET, float32
from tfc._formats.graphs import functions_of, node_of, reach
from tfc._formats.protos import Message
from tfc._runtime.graph.graph import split_name

_MOST_OUTPUTS = 10_000


def insert_stand_ins(
    graph_def: Message, names: Collection[str], fetched: Iterable[str]
) -> dict[str, str]:
    """Replace the nodes `names` with placeholders, which give the dtypes that their readers take.

    Returns the node among `names` that each stand-in is there for.
    """
    functions, nodes = functions_of(graph_def), {node.name: node for node in graph_def.node}
    op_defs = {op: _op_def(op, functions) for op in {node.op for node in graph_def.node}}
    reads = [
        (split_name(source), node.name, dtype)
        for node in graph_def.node
        for source, dtype in _typed_inputs(node, op_defs[node.op])
    ]
    reads += [(split_name(name), "", None) for name in fetched]
    # No placeholder can stand for a reference, so the nodes that take one must go too.
    takers: dict[str, list[str]] = {}
    for (source, _), reader, dtype in reads:
        if dtype and dtype > REFERENCE_OFFSET:
            takers.setdefault(source, []).append(reader)
    causes = {found: name for name in names for found in reach([name], lambda n: takers.get(n, ()))}

    dtypes: dict[str, dict[int, int | None]] = {name: {0: None} for name in causes}
    for (source, index), _, dtype in reads:
        if source in dtypes and index < _MOST_OUTPUTS:
            dtypes[source][index] = dtypes[source].get(index) or dtype
    for name, known in dtypes.items():
        codes = [known.get(i) or float32.as_datatype_enum for i in range(max(known) + 1)]
        for part in _stand_in(graph_def, nodes[name], [c % REFERENCE_OFFSET for c in codes]):
            causes[part] = causes[name]
    return causes


def _stand_in(graph_def: Message, node: Message, dtypes: list[int]) -> list[str]:
    """Turn `node` into an IdentityN of new placeholders, and return their names."""
    parts = [f"{node.name}/tfc_missing_{index}" for index in range(len(dtypes))]
    # These keep the placeholders inside the TF1 loop that the node was in.
    controls = sorted({f"^{node_of(source)}" for source in node.input})
    for part, dtype in zip(parts, dtypes, strict=True):
        added = graph_def.node.add(name=part, op="Placeholder", input=controls)
        added.attr["dtype"].type = dtype
        added.attr["shape"].shape.unknown_rank = True
    node.CopyFrom(protos.new("NodeDef", name=node.name, op="IdentityN", input=parts))
    node.attr["T"].list.type.extend(dtypes)
    return parts


def _typed_inputs(node: Message, op: Message) -> Iterator[tuple[str, int | None]]:
    """Yield each data input with the code of the dtype that `node` takes there, if it is known."""
    values = {attr.name: attr.default_value for attr in op.attr} | dict(node.attr)
    dtypes = []
    for arg in op.input_arg:
        if arg.type_list_attr:
            codes = list(values[arg.type_list_attr].list.type)
        else:
            count = min(values[arg.number_attr].i, len(node.input)) if arg.number_attr else 1
            codes = [arg.type or values[arg.type_attr].type] * count
        dtypes += [code + REFERENCE_OFFSET * arg.is_ref for code in codes]
    for index, source in enumerate(name for name in node.input if not name.startswith("^")):
        yield source, dtypes[index] if index < len(dtypes) else None


def _op_def(op: str, functions: Mapping[str, Message]) -> Message:
    if op in functions:
        return functions[op].signature
    return protos.parse("OpDef", graph.op_def(op) or b"")
