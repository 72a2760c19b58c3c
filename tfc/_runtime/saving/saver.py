"""The nodes that write a graph's variables and tables to a checkpoint, and read them back."""

import errno
import os
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tfc import errors
from tfc._capi.graph import name_of
from tfc._formats import dtypes, protos
from tfc._formats.checkpoint.index import Place
from tfc._formats.description import SignatureSpec
from tfc._formats.dtypes import DType, resource, string
from tfc._formats.graphs import VARIABLE_OPS, with_bodies
from tfc._formats.protos import Message
from tfc._formats.suggest import quoted
from tfc._runtime.graph import Graph, Operation, Output
from tfc._runtime.graph.dependencies import function_defs, node_defs, upstream
from tfc._runtime.graph.operation import raw_ends, raw_graph, raw_operation
from tfc._runtime.session.core import SessionCore, ends_of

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


def nodes_to_save(
    core: SessionCore, signatures: Iterable[SignatureSpec], *, has_init_op: bool
) -> list[str]:
    """Return all that have a value, or raise if a signature needs one that has none.

    A read-only table is saved only if a signature needs it, and no init op is there to fill it.
    """
    graph = core.graph
    needed, operations = _needed_by(graph, signatures), graph.operations
    variables = [node for node in operations if node.type in VARIABLE_OPS]
    tables = tables_among(graph, operations)
    mutable = [name for name, table in tables.items() if table.is_mutable]
    static = [name for name, table in tables.items() if not table.is_mutable and name in needed]
    static = [] if has_init_op else static
    changed = set(map(name_of, core.ledger.changed_beyond_saving()))
    if lost := (changed & needed).difference(tables, (node.name for node in variables)):
        raise errors.FailedPreconditionError(
            f"cannot save the state of {quoted(sorted(lost))}, which a signature needs: a "
            "checkpoint holds only variables and tables. Make what it gives an input instead."
        )
    unset = _without_values(core, variables)
    if lacking := unset & needed:
        raise errors.FailedPreconditionError(
            f"cannot save the variables {quoted(sorted(lacking))}, which a signature needs, "
            "before they are given values"
        )
    return [node.name for node in variables if node.name not in unset] + mutable + static


def asset_setters(core: SessionCore, signatures: Iterable[SignatureSpec]) -> dict[str, str]:
    """Return the nodes that put the path of an asset where a signature reads it, with its tensor.

    TF2 keeps each path in a variable, whose saved value would name the original model's file.
    """
    if not core.assets:
        return {}
    graph, needed = core.graph, _needed_by(core.graph, signatures)
    assignments = ((n, n.inputs) for n in graph.operations if n.type == "AssignVariableOp")
    return {
        node.name: value.name
        for node, (handle, value) in assignments
        if value.name in core.assets and handle.operation.name in needed
    }


def _needed_by(graph: Graph, signatures: Iterable[SignatureSpec]) -> set[str]:
    needed: set[str] = set()
    for spec in signatures:
        fed = ends_of(graph, spec.inputs.values())
        ends = ends_of(graph, spec.outputs.values())
        needed.update(map(name_of, upstream(raw_ends(ends), raw_ends(fed)).operations))
    return needed


def _without_values(core: SessionCore, variables: Collection[Operation]) -> set[str]:
    """A training graph often has some, such as an optimizer's that its checkpoint left out."""
    has_value = core.run({node.name: _probe(node) for node in variables}) if variables else {}
    return {name for name in has_value if not has_value[name]}


def _probe(node: Operation) -> str:
    ops = node.graph.ops
    ask = ops.VarIsInitializedOp if node.type == "VarHandleOp" else ops.IsVariableInitialized
    return str(add_once(node.graph, node.name, lambda: ask(node.outputs[0], name="save/set").name))
