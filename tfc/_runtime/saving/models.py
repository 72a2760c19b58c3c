"""Saving a loaded model. A SavedModel keeps its own files, and gets a new checkpoint."""

import contextlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from tfc import errors
from tfc._formats import protos
from tfc._formats.checkpoint import index, paths
from tfc._formats.description import Description, SignatureSpec, read
from tfc._formats.description.description import CHECKPOINT
from tfc._formats.dtypes import dtype_of_code
from tfc._formats.location import Fingerprint
from tfc._formats.model_files import StrPath
from tfc._formats.problems import restated
from tfc._formats.protos import Message
from tfc._formats.suggest import quoted
from tfc._runtime.graph import Graph
from tfc._runtime.saving.saver import default_saver, run_saver, run_writing
from tfc._runtime.saving.writer import (
    MODEL_PARTS,
    copy_contents,
    replacing,
    write_meta_graph,
    write_saved_model,
)
from tfc._runtime.session.core import SessionCore

# A fingerprint covers the checkpoint, and TensorFlow loads a model without one.
_UNCHANGED_PARTS = [part for part in MODEL_PARTS if part not in ("variables", "fingerprint.pb")]


def save_model(
    core: SessionCore,
    description: Description,
    fingerprint: Fingerprint,
    signatures: Iterable[SignatureSpec],
    folder: StrPath,
    overwrite: bool,
) -> Fingerprint:
    """Save a loaded model, and return the `fingerprint` of its own files as that leaves them."""
    core.check_open()
    if description.format != "saved_model":
        _require_whole_graph(core)
        write_saved_model(folder, core, signatures, overwrite=overwrite)
        return fingerprint
    source, target = description.path, Path(os.path.realpath(folder))
    if any(target.is_relative_to((source / part).resolve()) for part in MODEL_PARTS):
        raise ValueError(f"cannot save to {target}, which is part of the model itself")
    is_own = target == source.resolve()
    with core.ledger.holding_still() if is_own else contextlib.nullcontext():
        with replacing(folder, overwrite=overwrite) as draft:
            saver = _write_parts(core, description, fingerprint, draft)
            if is_own:
                written = read(draft, description.tags).description
                fingerprint = written.files.fingerprint()
        if is_own and saver:
            core.ledger.forget_saved(core.graph.operation(saver.save_tensor_name))
    return fingerprint


def _write_parts(
    core: SessionCore, description: Description, fingerprint: Fingerprint, draft: Path
) -> Message | None:
    """Fill `draft`, and return the saver that wrote its checkpoint."""
    source = description.path
    replaced = fingerprint.difference(description.files.fingerprint())
    if has_files := {"graph", "assets"}.isdisjoint(replaced):
        _copy_parts(source, draft)
    else:
        _write_graph_in_memory(core, description, draft)
    if saver := _saver_of(core, description):
        earlier = source / CHECKPOINT if has_files else None
        _write_checkpoint(core, saver, draft, earlier, is_replaced="weights" in replaced)
    elif has_files and (source / "variables").exists():
        copy_contents(source / "variables", draft / "variables")
    return saver


def _require_whole_graph(core: SessionCore) -> None:
    """Refuse a graph that has stand-ins for ops that the library lacks."""
    for error in core.obstacles.values():
        raise restated(error, "cannot save the whole graph: ", " model.session.save saves a part.")


def _copy_parts(source: Path, draft: Path) -> None:
    for part in _UNCHANGED_PARTS:
        if (source / part).exists():
            copy_contents(source / part, draft / part)


def _write_graph_in_memory(core: SessionCore, description: Description, draft: Path) -> None:
    if description.has_other_graphs:
        raise errors.FailedPreconditionError(
            f"cannot save the model's other graphs: {description.path} has been removed or "
            "replaced since the load. model.session.save saves the one that is loaded."
        )
    if description.assets:
        raise errors.FailedPreconditionError(
            f"cannot save the model's assets: {description.path} has been removed or replaced "
            "since the load. model.session.save needs only those that a signature reads."
        )
    _require_whole_graph(core)
    meta_graph = protos.parse("MetaGraphDef", protos.serialize(description.meta_graph))
    meta_graph.graph_def.ParseFromString(core.graph.to_graph_def())
    write_meta_graph(meta_graph, draft)


def _saver_of(core: SessionCore, description: Description) -> Message | None:
    if saver := description.saver:
        if not saver.save_tensor_name:
            raise ValueError("the model's saver can only restore; use model.session.save")
        return saver
    variables = description.variables()
    return default_saver(core.graph, variables) if variables else None


def _write_checkpoint(
    core: SessionCore, saver: Message, draft: Path, earlier: Path | None, *, is_replaced: bool
) -> None:
    """Write the checkpoint, with the variables of the model's other graphs from `earlier`."""
    prefix = draft / CHECKPOINT
    own = prefix.parent / "own" / prefix.name
    run_saver(core, saver, own)
    if not paths.with_suffix(own, ".index").exists():
        raise ValueError("the model's saver writes a format of its own; use model.session.save")
    written = index.read_index(own)
    stored = index.read_index(earlier) if earlier and paths.has_values(earlier) else {}
    if earlier and (rest := {key: stored[key] for key in stored if key not in written}):
        if is_replaced:
            raise errors.FailedPreconditionError(
                f"cannot save the variables {quoted(rest)} of the model's other graphs: "
                f"{earlier.parent} has been replaced since the load"
            )
        _merge(core, own, earlier, rest, prefix)
    else:
        for file in own.parent.iterdir():
            file.rename(prefix.with_name(file.name))
    shutil.rmtree(own.parent)


def _merge(
    core: SessionCore, own: Path, earlier: Path, rest: dict[str, index.Entry], prefix: Path
) -> None:
    """Join the checkpoint `own` and the `rest` of `earlier`, as `prefix`."""
    graph, keys, whole = Graph(), list(rest), [""] * len(rest)
    dtypes = [dtype_of_code(entry.dtype_code) for entry in rest.values()]
    parts = [os.fsencode(own), os.fsencode(own.with_name("rest"))]
    with paths.readable_prefix(earlier) as source:
        tensors = graph.ops.RestoreV2(source, keys, whole, dtypes)
        copy = graph.ops.SaveV2(parts[1], keys, whole, tensors)
        merge = graph.ops.MergeV2Checkpoints(
            parts, os.fsencode(prefix), delete_old_dirs=False, control_inputs=[copy]
        )
        run_writing(SessionCore(graph, core.config), merge)
