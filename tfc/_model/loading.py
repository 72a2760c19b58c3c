"""Turning a model's stored graph into a session that is ready to run."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from tfc import errors
from tfc._capi.graph import unregistered
from tfc._formats import model_files, protos
from tfc._formats.description import Description, Stored
from tfc._formats.graphs import functions_of, node_of, nodes_of, table_initializers, upstream_among
from tfc._formats.protos import Message
from tfc._model.objects.repairs import repair
from tfc._model.restoring import restore_variables
from tfc._optimize import MARK
from tfc._runtime.graph import Graph
from tfc._runtime.session import Config
from tfc._runtime.session.config import warn_caller
from tfc._runtime.session.core import SessionCore

_MANY_ENTRY_POINTS = 16


def open_session(stored: Stored, config: Config) -> SessionCore:
    """Import the graph, restore the variables and fill the tables. It may change the GraphDef."""
    description, graph_def = stored
    if description.object_graph:
        repair(graph_def)
    elif any(node.name == MARK for node in graph_def.node):
        from tfc._optimize.migrating import hide_weights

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
