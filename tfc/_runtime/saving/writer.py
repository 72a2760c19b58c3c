"""Writing a graph as a new SavedModel."""

import itertools
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from tfc._capi.library import library_info
from tfc._formats import protos
from tfc._formats.checkpoint.index import Place
from tfc._formats.description import SignatureSpec
from tfc._formats.description.description import CHECKPOINT, MAIN_OP
from tfc._formats.model_files import SAVED_MODEL_FILES, StrPath
from tfc._formats.protos import Message
from tfc._runtime.saving.folders import replacing
from tfc._runtime.saving.saver import run_saver, saver_for
from tfc._runtime.saving.signatures import signature_def
from tfc._runtime.saving.state import asset_setters, nodes_to_save
from tfc._runtime.session.core import SessionCore


def write_saved_model(
    folder: StrPath,
    core: SessionCore,
    signatures: Iterable[SignatureSpec],
    *,
    tags: Sequence[str] = ("serve",),
    init_ops: Sequence[str] = (),
    extra: Mapping[str, bytes] | None = None,
    overwrite: bool = False,
) -> None:
    """Write a session with its variables and tables, and the assets that its signatures read.

    A load runs `init_ops`, which must fill the read-only tables; with none, those are saved as
    they are. `extra` has the files for ``assets.extra``, by name.
    """
    graph, signatures = core.graph, list(signatures)
    meta_graph = protos.new(
        "MetaGraphDef",
        meta_info_def={"tags": tags, "tensorflow_version": library_info().version},
        signature_def={spec.name: signature_def(graph, spec) for spec in signatures},
    )
    init_ops = [graph.operation(name).name for name in init_ops]
    setters = asset_setters(core, signatures)

    with replacing(folder, overwrite=overwrite) as draft:
        names = nodes_to_save(core, signatures, has_init_op=bool(init_ops))
        if names:
            saver = saver_for(graph, {name: Place(name) for name in names})
            run_saver(core, saver.saver_def, draft / CHECKPOINT)
            meta_graph.saver_def.CopyFrom(saver.saver_def)
            variables = meta_graph.collection_def["variables"].bytes_list
            variables.value.extend(map(protos.serialize, saver.variable_defs))
        meta_graph.graph_def.ParseFromString(graph.to_graph_def())
        _add_init_op(meta_graph, [*init_ops, *setters])
        _add_assets(
            meta_graph, {name: core.assets[name] for name in setters.values()}, draft / "assets"
        )
        for name, data in (extra or {}).items():
            (draft / "assets.extra").mkdir(exist_ok=True)
            (draft / "assets.extra" / name).write_bytes(data)
        write_meta_graph(meta_graph, draft)


def write_meta_graph(meta_graph: Message, folder: Path) -> None:
    saved = protos.new("SavedModel", saved_model_schema_version=1, meta_graphs=[meta_graph])
    data = protos.serialize(saved)
    protos.check_size(len(data), "the graph")
    (folder / SAVED_MODEL_FILES[0]).write_bytes(data)


def _add_init_op(meta_graph: Message, init_ops: Sequence[str]) -> None:
    if init_ops:
        nodes = meta_graph.graph_def.node
        name = _unused("init", {node.name for node in nodes})
        nodes.add(name=name, op="NoOp", input=[f"^{op}" for op in init_ops])
        # As a signature, TensorFlow could not load it if an asset's tensor is a placeholder.
        meta_graph.collection_def[MAIN_OP].node_list.value.append(name)


def _add_assets(meta_graph: Message, files: Mapping[str, Path], folder: Path) -> None:
    copies: dict[Path, str] = {}
    for tensor, file in files.items():
        if file not in copies:
            copies[file] = _unused(file.name, copies.values())
            folder.mkdir(exist_ok=True)
            copy_contents(file, folder / copies[file])
        meta_graph.asset_file_def.add(tensor_info={"name": tensor}, filename=copies[file])


def copy_contents(source: Path, target: Path) -> None:
    """Copy a file or a folder, following links. A read-only copy could not be replaced later."""
    if source.is_dir():
        target.mkdir()
        for path in source.iterdir():
            copy_contents(path, target / path.name)
    else:
        shutil.copyfile(source, target)


def _unused(name: str, taken: Collection[str]) -> str:
    candidates = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(1)))
    return next(candidate for candidate in candidates if candidate not in taken)
