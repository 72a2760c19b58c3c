"""Finding and naming all the variables of a model."""

from collections import Counter
from collections.abc import Iterator, Mapping

from tfc._formats import protos
from tfc._formats.description import Description
from tfc._formats.dtypes import dtype_of_code
from tfc._formats.graphs import VARIABLE_OPS, node_of
from tfc._model.objects.bank import Bank
from tfc._model.objects.object_graph import ObjectGraph
from tfc._model.objects.variable import Variable, VariableSpec
from tfc._runtime.graph import Graph, Output
from tfc._runtime.session.core import SessionCore


def make_variables(
    core: SessionCore, found: Mapping[int, tuple[Output, VariableSpec]]
) -> dict[int, Variable]:
    made: dict[int, Variable] = {}
    for dtype in dict.fromkeys(spec.dtype for _, spec in found.values()):
        numbers = [number for number, (_, spec) in found.items() if spec.dtype is dtype]
        bank = Bank(core, dtype, [found[number][0] for number in numbers])
        made |= {n: Variable(found[n][1], bank, place) for place, n in enumerate(numbers)}
    return {number: made[number] for number in found}


def saved_variables(objects: ObjectGraph) -> dict[int, VariableSpec]:
    """Describe those of a TF2 model. One whose name is not unique goes by its path instead."""
    saved = {number: objects.nodes[number].variable for number in objects.of_kind("variable")}
    uses = Counter(variable.name for variable in saved.values())
    paths = {objects.paths[number] for number in saved}
    return {
        number: VariableSpec(
            v.name
            if v.name and uses[v.name] == 1 and v.name not in paths
            else objects.paths[number],
            dtype_of_code(v.dtype),
            protos.shape_of(v.shape),
            v.trainable,
        )
        for number, v in saved.items()
    }


def graph_variables(
    description: Description, graph: Graph
) -> Iterator[tuple[Output, VariableSpec]]:
    """Yield the handle and the description of each variable of a TF1 model."""
    trainable = {entry.variable_name for entry in description.variables("trainable_variables")}
    order = {node_of(v.variable_name): place for place, v in enumerate(description.variables())}
    operations = [operation for operation in graph.operations if operation.type in VARIABLE_OPS]
    seen = set()
    for operation in sorted(operations, key=lambda found: order.get(found.name, len(order))):
        attrs, (handle,) = operation.attrs, operation.outputs
        storage = operation.type, attrs["container"], attrs["shared_name"] or operation.name
        if storage not in seen:
            seen.add(storage)
            shape = attrs["shape"] if operation.type == "VarHandleOp" else handle.shape
            is_trainable = handle.name in trainable
            yield handle, VariableSpec(operation.name, attrs["dtype"], shape, is_trainable)
