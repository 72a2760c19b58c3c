"""Which tensor of the graph is the handle of each saved variable and table.

Names cannot tell, since they repeat. What the export passes to its own functions does.
"""

from tfc._formats.protos import Message
from tfc._model.objects.object_graph import KEY_INFIX, ObjectGraph
from tfc._runtime.graph.restores import restored_by

_HAVE_HANDLES = ("variable", "resource")


def find_handles(objects: ObjectGraph, graph_def: Message, restore_op: str) -> dict[int, str]:
    """Return the name of a tensor for each object that the saver, or a call in the graph, uses."""
    restored = {
        entry.key.partition(KEY_INFIX)[0]: entry.handle
        for entry in restored_by(graph_def, restore_op)
    }
    handles = {number: restored[path] for number, path in objects.paths.items() if path in restored}
    for node in graph_def.node:
        if "f" in node.attr and (called := node.attr["f"].func.name) in objects.concrete_functions:
            captured = objects.concrete_functions[called].bound_inputs
            inputs = [name for name in node.input if not name.startswith("^")]
            handles |= zip(reversed(captured), reversed(inputs), strict=False)
    return {n: name for n, name in handles.items() if objects.kind(n) in _HAVE_HANDLES}
