"""Which of a graph's variables and tables go into its checkpoint."""

from collections.abc import Collection, Iterable

from tfc import errors
from tfc._capi.graph import name_of
from tfc._formats.description import SignatureSpec
from tfc._formats.graphs import VARIABLE_OPS
from tfc._formats.suggest import quoted
from tfc._runtime.graph import Graph, Operation
from tfc._runtime.graph.dependencies import upstream
from tfc._runtime.graph.operation import raw_ends
from tfc._runtime.saving.saver import add_once
from tfc._runtime.saving.tables import tables_among
from tfc._runtime.session.core import SessionCore, ends_of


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
