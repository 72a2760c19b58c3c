"""Changes to the graph of a TF2 export that only ``tf.saved_model.load`` would run as it is.

That loader makes each variable and table once, in Python. A session uses the nodes of the graph.
"""

from collections.abc import Iterable

from tfc._formats.protos import Message

_NAMED_TABLES = {
    "AnonymousHashTable": "HashTableV2",
    "AnonymousMutableHashTable": "MutableHashTableV2",
    "AnonymousMutableHashTableOfTensors": "MutableHashTableOfTensorsV2",
    "AnonymousMutableDenseHashTable": "MutableDenseHashTableV2",
}
_CREATOR = "__inference__creator_"


def repair(graph_def: Message) -> None:
    _join_copied_variables(graph_def)
    _name_tables(graph_def.node, "")
    for function in graph_def.library.function:
        if function.signature.name.startswith(_CREATOR):
            _name_tables(function.node_def, function.signature.name)


def _join_copied_variables(graph_def: Message) -> None:
    """Keras 3 exports each variable twice: the signatures read one, and the saver fills a copy."""
    assignments = [node for node in graph_def.node if node.op == "AssignVariableOp"]
    nodes = {node.name: node for node in graph_def.node} if assignments else {}
    for assignment in assignments:
        match [nodes.get(name) for name in assignment.input[:2]]:
            case [copy, value] if copy and value and value.op == "ReadVariableOp":
                copy.attr["shared_name"].s = nodes[value.input[0]].attr["shared_name"].s


def _name_tables(nodes: Iterable[Message], scope: str) -> None:
    """An anonymous table would be a new, empty one in each run."""
    for node in nodes:
        if node.op in _NAMED_TABLES:
            node.op = _NAMED_TABLES[node.op]
            node.attr["shared_name"].s = f"tfc/{scope}/{node.name}".encode()
