"""Loading a model that has ops which the library lacks, or has no kernel for."""

from collections.abc import Collection, Iterable
from pathlib import Path

from tfc import errors
from tfc._capi import graph
from tfc._capi.library import library_info
from tfc._formats import cache
from tfc._formats.description import Description, SignatureSpec
from tfc._formats.graphs import downstream, functions_of, node_of, with_bodies
from tfc._formats.problems import with_fields
from tfc._formats.protos import Message
from tfc._formats.suggest import quoted
from tfc._model.stand_ins import insert_stand_ins
from tfc._runtime.graph.kernels import PYTHON_CALLBACKS, kernels_of
from tfc._runtime.ops.registry import load_installed_text_ops


def work_around_missing_ops(
    description: Description, graph_def: Message, ops: Iterable[str]
) -> dict[str, errors.Error]:
    """Return the obstacles of the session, or refuse a model that has no use without the ops."""
    if not (missing := _find_missing_ops(graph_def, ops)):
        return {}
    specs = description.signatures.values()
    # Any other model's signature is only a guess, so each of its outputs counts as one.
    needs = any if description.format == "saved_model" else all
    if specs and all(needs(_blocked(graph_def, spec, missing) or [False]) for spec in specs):
        raise _missing_ops_error("the model", set().union(*missing.values()))
    items = [item for spec in specs for item in (*spec.inputs.values(), *spec.outputs.values())]
    causes = insert_stand_ins(graph_def, missing, (n for item in items for n in item.tensor_names))
    return {
        name: _missing_ops_error(f"the node {cause!r}", missing[cause])
        for name, cause in causes.items()
    }


def refuse_removed_kernels(
    description: Description, graph_def: Message, unplaceable: Collection[str]
) -> None:
    """Refuse a SavedModel if ops with no kernel at all block every output of every signature."""
    removed = {op for op in unplaceable if op not in PYTHON_CALLBACKS and not kernels_of(op)}
    nodes = [node.name for node in graph_def.node if node.op in removed]
    specs = description.signatures.values() if description.format == "saved_model" else ()
    if nodes and specs and all(all(_blocked(graph_def, spec, nodes)) for spec in specs):
        error = errors.InvalidArgumentError(
            f"the model needs {quoted(sorted(removed))}, for which libtensorflow "
            f"{library_info().version} has no kernel"
        )
        raise with_fields(error, hint="missing_op")


def _blocked(graph_def: Message, spec: SignatureSpec, nodes: Iterable[str]) -> list[bool]:
    """Tell, for each output, whether it needs any of `nodes` once the inputs are fed."""
    fed = {node_of(name) for item in spec.inputs.values() for name in item.tensor_names}
    computed = (node for node in graph_def.node if node.name not in fed)
    affected = downstream(computed, set(nodes) - fed)
    return [not affected.isdisjoint(map(node_of, o.tensor_names)) for o in spec.outputs.values()]


def _find_missing_ops(graph_def: Message, ops: Iterable[str]) -> dict[str, set[str]]:
    """Return the missing `ops` of each node that has any, itself or in the functions that it calls.

    The ops of ``tfc install --text`` are loaded first, since they may help.
    """
    load_installed_text_ops()
    if not (missing := graph.unregistered(ops)):
        return {}
    functions = functions_of(graph_def)
    used = {n.name: {inner.op for inner in with_bodies([n], functions)} for n in graph_def.node}
    return {name: own & missing for name, own in used.items() if own & missing}


def _missing_ops_error(subject: str, ops: Iterable[str]) -> errors.Error:
    library = library_info()
    text = f"{subject} uses ops that libtensorflow {library.version} lacks: {quoted(sorted(ops))}."
    # Those of another library are not loaded unasked, since another build's may crash.
    folder = cache.selected_text_ops(library.version)
    if folder and not cache.text_ops_folder(Path(library.path)):
        text += (
            f" The library in use is not the cache's, so the text ops in {folder} "
            "are loaded only if you give that folder as an op library."
        )
    return with_fields(errors.NotFoundError(text), hint="missing_op")
