"""The nodes that write a graph's variables and tables to a checkpoint, and read them back."""

import errno
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tfc import errors
from tfc._formats import protos
from tfc._formats.checkpoint.index import Place
from tfc._formats.dtypes import resource, string
from tfc._formats.graphs import VARIABLE_OPS
from tfc._formats.protos import Message
from tfc._runtime.graph import Graph, Operation, Output
from tfc._runtime.saving.tables import Table, tables_among
from tfc._runtime.session.core import SessionCore

_CHECKPOINT_V2 = 2


class Saver(NamedTuple):
    saver_def: Message
    variable_defs: list[Message]
    """With these, ``tf.saved_model.load`` gives each load its own variables."""


class _State(NamedTuple):
    """How to save one variable or table: its tensors, and what takes them back."""

    tensors: dict[Place, Output]
    restore: Callable[..., Output | Operation]


_added: weakref.WeakKeyDictionary[Graph, dict[object, Any]] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def add_once(graph: Graph, key: object, add: Callable[[], Any]) -> Any:
    """No node can be removed, so a graph that is saved again and again must not gain any.

    `add` must return only names: a node would keep the graph alive.
    """
    with _lock:
        known = _added.setdefault(graph, {})
        if key not in known:
            known[key] = add()
        return known[key]


def saver_for(graph: Graph, places: Mapping[str, Place]) -> Saver:
    """Return a saver of the variables and tables that `places` names."""
    saver: Saver = add_once(graph, tuple(places.items()), lambda: _add_saver(graph, places))
    return saver


def _state_of(node: Operation, place: Place, table: Table | None) -> _State:
    ops, handle, attrs = node.graph.ops, node.outputs[0], node.attrs
    if node.type == "VarHandleOp":
        return _State(
            {place: ops.ReadVariableOp(handle, attrs["dtype"], name="save/read")},
            lambda new: ops.AssignVariableOp(handle, new, name="save/assign"),
        )
    if table is None:
        return _State(
            {place: ops.Identity(handle, name="save/read")},
            lambda new: ops.Assign(handle, new, validate_shape=False, name="save/assign"),
        )
    is_resource = handle.dtype is resource  # The oldest tables have strings for handles.
    read = ops.LookupTableExportV2 if is_resource else ops.LookupTableExport
    fill = ops.LookupTableImportV2 if is_resource else ops.LookupTableImport
    keys, values = read(handle, table.key_dtype, table.value_dtype, name="save/export")
    return _State(
        {Place(f"{place.key}-keys"): keys, Place(f"{place.key}-values"): values},
        lambda *new: fill(handle, *new, name="save/import"),
    )


def _add_saver(graph: Graph, places: Mapping[str, Place]) -> Saver:
    ops, nodes = graph.ops, [graph.operation(name) for name in places]
    tables = tables_among(graph, nodes)
    states = [_state_of(node, places[node.name], tables.get(node.name)) for node in nodes]
    keys = [place.key for state in states for place in state.tensors]
    extents = [place.extent for state in states for place in state.tensors]
    tensors = [tensor for state in states for tensor in state.tensors.values()]

    default = ops.Const("model", string, name="save/default_prefix")
    prefix = ops.PlaceholderWithDefault(default, [], name="save/prefix")
    write = ops.SaveV2(prefix, keys, extents, tensors, name="save/SaveV2")
    written = ops.Identity(prefix, name="save/written", control_inputs=[write])

    dtypes = [tensor.dtype for tensor in tensors]
    stored = iter(ops.RestoreV2(prefix, keys, extents, dtypes, name="save/RestoreV2"))
    restores = [state.restore(*[next(stored) for _ in state.tensors]) for state in states]
    restore = ops.NoOp(name="save/restore_all", control_inputs=restores)

    saver_def = protos.new(
        "SaverDef",
        filename_tensor_name=prefix.name,
        save_tensor_name=written.name,
        restore_op_name=restore.name,
        version=_CHECKPOINT_V2,
    )
    variable_defs = [
        protos.new(
            "VariableDef",
            variable_name=node.outputs[0].name,
            initializer_name=graph.operation(assign).name,
            snapshot_name=state.tensors[places[node.name]].name,
            is_resource=node.type == "VarHandleOp",
            trainable=True,
        )
        for node, state, assign in zip(nodes, states, restores, strict=True)
        if node.type in VARIABLE_OPS
    ]
    return Saver(saver_def, variable_defs)


def run_saver(core: SessionCore, saver_def: Message, prefix: Path) -> None:
    prefix.parent.mkdir(parents=True, exist_ok=True)
    feeds = {saver_def.filename_tensor_name: os.fsencode(prefix)}
    with core.ledger.holding_still():  # Or the checkpoint could hold half of a training step.
        run_writing(core, core.graph.operation(saver_def.save_tensor_name), feeds)


def run_writing(
    core: SessionCore, target: Operation, feeds: Mapping[str, bytes] | None = None
) -> None:
    """A fault of the disk is an OSError, as it is for the model's other files."""
    try:
        core.run(target, feeds)
    except errors.Error as error:
        for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO):
            if os.strerror(code) in str(error):
                raise OSError(code, os.strerror(code)) from error
        raise
