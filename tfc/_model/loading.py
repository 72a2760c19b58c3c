"""Turning a model's stored graph into a session that is ready to run.

That loader makes each variable and table once, in Python. A session uses the nodes of the graph.
"""

import contextlib
import errno
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tfc import errors
from tfc._capi.graph import unregistered
from tfc._formats import model_files, protos
from tfc._formats.checkpoint.index import FAULTS_OF_THE_FILES, blame, place_of, read_index
from tfc._formats.checkpoint.paths import has_values, readable_prefix
from tfc._formats.description import Description, Stored
from tfc._formats.graphs import (
    VARIABLE_OPS,
    functions_of,
    node_of,
    nodes_of,
    table_initializers,
    upstream_among,
)
from tfc._formats.protos import Message
from tfc._optimize import MARK
from tfc._runtime.graph import Graph, Operation
from tfc._runtime.graph.restores import Restored, restored_by
from tfc._runtime.session import Config
from tfc._runtime.session.config import warn_caller
from tfc._runtime.session.core import SessionCore
from tfc._runtime.tensor.shapes import fits


def restore_variables(core: SessionCore, description: Description, graph_def: Message) -> None:
    if (checkpoint := description.checkpoint) is None:
        return
    variables = {node.name: node for node in graph_def.node if node.op in VARIABLE_OPS}
    if description.object_graph and not description.saver:
        from tfc._model.objects.program import add_saver

        add_saver(core, description)
    saver = description.saver
    # Only ``tf.saved_model.load`` restores these, which a TF1 Hub module relies on.
    unsaved = [] if saver else description.variables()
    if not (saver or unsaved):
        return
    restored = restored_by(graph_def, saver.restore_op_name) if saver else _by_name(unsaved)
    if not has_values(checkpoint):
        if variables or any(restored):  # A table would just be empty.
            raise missing_values_error(description)
        return
    with readable_prefix(checkpoint) as prefix, _naming_the_files(checkpoint):
        if variables:
            _check_shapes(checkpoint, variables, restored)
        if saver:
            core.run([], {saver.filename_tensor_name: prefix}, saver.restore_op_name)
        else:
            core.run([_restorer(core.graph, prefix, variable) for variable in unsaved])


def missing_values_error(description: Description) -> FileNotFoundError:
    reason = "The model has variables, but their values are missing; copy its whole folder"
    return FileNotFoundError(errno.ENOENT, reason, f"{description.checkpoint}.index")


def _by_name(variables: Iterable[Message]) -> Iterator[Restored]:
    for variable in variables:
        name = node_of(variable.variable_name)
        yield Restored(name, name, variable.HasField("save_slice_info_def"))


def _check_shapes(
    checkpoint: Path, variables: Mapping[str, Message], restored: Iterable[Restored]
) -> None:
    """A resource variable would take on any shape. TensorFlow checks only those of partitions."""
    entries = read_index(checkpoint)
    for key, handle, is_partition in restored:
        if is_partition or key not in entries or handle not in variables:
            continue
        node, stored = variables[handle], entries[key].shape
        declared = protos.shape_of(node.attr["shape"].shape) if "shape" in node.attr else None
        is_unknown = declared == () and node.op != "VarHandleOp"  # As the oldest graphs say it.
        if not (is_unknown or fits(stored, declared)):
            name = node.attr["shared_name"].s.decode(errors="replace") or handle
            raise ValueError(
                f"the variable {name!r} has the shape {declared}, but its saved value {key!r} has "
                f"{stored}. The files in {checkpoint.parent} are another model's."
            )


@contextlib.contextmanager
def _naming_the_files(checkpoint: Path) -> Iterator[None]:
    """TensorFlow's words for a damaged checkpoint, such as "not an sstable", name no file."""
    try:
        yield
    except FAULTS_OF_THE_FILES as error:
        if not (isinstance(error, errors.DataLossError) or "Restore" in str(error)):
            raise
        causes = "\n".join(dict.fromkeys([str(error), blame(checkpoint)]))
        raise type(error)(
            f"{causes}\nA file in {checkpoint.parent} is missing, cut short, damaged or another "
            "model's. Copy the whole folder again, or run `git lfs pull` if it is in a clone."
        ) from None


def _restorer(graph: Graph, checkpoint: bytes, variable: Message) -> Operation:
    """Add what reads one variable, or one partition of it, as a default TF1 Saver would."""
    target = graph.output(variable.variable_name)
    key, extent = place_of(variable)
    dtype = target.operation.attrs["dtype"]
    (value,) = graph.ops.RestoreV2(
        checkpoint, [key], [extent], [dtype], name="tfc_restore/RestoreV2"
    )
    is_resource = target.operation.type == "VarHandleOp"
    assign = graph.ops.AssignVariableOp if is_resource else graph.ops.Assign
    return graph.operation(assign(target, value, name="tfc_restore/assign"))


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


_MANY_ENTRY_POINTS = 16


def open_session(stored: Stored, config: Config) -> SessionCore:
    """Import the graph, restore the variables and fill the tables. It may change the GraphDef."""
    description, graph_def = stored
    if description.object_graph:
        repair(graph_def)
    elif any(node.name == MARK for node in graph_def.node):
        from tfc._optimize.portable import hide_weights

        hide_weights(graph_def)
    functions, obstacles = functions_of(graph_def), {}
    if unknown := unregistered({n.op for n in nodes_of(graph_def)} - functions.keys()):
        from tfc._model.missing_ops import work_around_missing_ops

        obstacles = work_around_missing_ops(description, graph_def, unknown)
    graph = Graph.from_graph_def(protos.serialize(graph_def))
    core = SessionCore(graph, config, _settings(description, config))
    try:
        core.obstacles, core.assets = obstacles, description.assets
        if unplaceable := core.settle_placement(graph_def.node, functions):
            from tfc._model.missing_ops import refuse_removed_kernels

            refuse_removed_kernels(description, graph_def, unplaceable)
        restore_variables(core, description, graph_def)
        if description.checkpoint:
            core.unset_variables.clear()
        _initialize(core, description, graph_def)
        if description.format == "frozen_graph" and (fillers := table_initializers(graph_def)):
            _fill_tables(core, fillers)
    except BaseException:
        core.close()  # A traceback would keep the weights.
        raise
    return core


def _settings(description: Description, config: Config) -> Message:
    # A ConfigProto cannot tell "off" from "not set", so only the keyword turns this off.
    settings = protos.new("ConfigProto", allow_soft_placement=config.soft_placement is not False)
    if description.object_graph and _entry_points(description) > _MANY_ENTRY_POINTS:
        # It would go through them all at the first call of each. Without it, the function of
        # each is still optimised, when that is first called.
        settings.graph_options.rewrite_options.disable_meta_optimizer = True
    return settings


def _entry_points(description: Description) -> int:
    """Functions count only if there is no signature, whose every call they would make slower."""
    nodes = description.meta_graph.object_graph_def.nodes
    return len(description.signatures) or sum(node.HasField("function") for node in nodes)


def _initialize(core: SessionCore, description: Description, graph_def: Message) -> None:
    initializers = description.initializers
    if _do_nothing(initializers, graph_def):  # As is usual. A run would go over the whole graph.
        return
    feeds = {name: os.fsencode(path) for name, path in core.assets.items()}
    try:
        core.run([], feeds, initializers)
    except errors.Error as error:
        raise type(error)("\n".join([str(error), *_flaws_in(core.assets.values())])) from None


def _do_nothing(targets: list[str], graph_def: Message) -> bool:
    no_ops = {node.name: node for node in graph_def.node if node.op == "NoOp"}
    awaited = (name for found in upstream_among(no_ops, targets) for name in no_ops[found].input)
    return no_ops.keys() >= {*targets, *map(node_of, awaited)}


def _flaws_in(assets: Iterable[Path]) -> Iterator[str]:
    """TensorFlow's words for an asset that was not copied whole point elsewhere."""
    for path in sorted(set(assets)):
        if path.is_file() and (flaw := model_files.flaw_in(path)):
            yield f"The asset {path} {flaw}."


def _fill_tables(core: SessionCore, initializers: list[str]) -> None:
    """A frozen graph names its files by their old paths, so a failure leaves just that table empty.

    Its lookups then fail, unless the caller runs its initializer with another path.
    """
    try:
        core.run([], {}, initializers)
    except errors.Error as error:
        if not (middle := len(initializers) // 2):
            warn_caller(f"{initializers[0]!r} could not fill its table: {error}")
            return
        _fill_tables(core, initializers[:middle])
        _fill_tables(core, initializers[middle:])
