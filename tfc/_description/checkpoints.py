"""A TF1 checkpoint as a model: the MetaGraphDef in its ``.meta`` file, and its variables."""

import os
import re
from pathlib import Path, PureWindowsPath

from tfc import _formats
from tfc._checkpoint_files import paths
from tfc._protos import Message


def find_meta_file(path: Path) -> tuple[Path, Path] | None:
    """Return the prefix and the ``.meta`` file, if `path` means a checkpoint that has a graph."""
    if _formats.saved_model_file(path.parent if path.name in _formats.SAVED_MODEL_FILES else path):
        return None
    if not any((path if path.is_dir() else path.parent).glob("*.meta")):
        return None
    if not (prefix := paths.find_prefix(path)):
        return None
    if (own := paths.with_suffix(prefix, ".meta")).is_file():
        return prefix, own
    # Training often writes the graph once, and then only the variables.
    others = [
        file for file in prefix.parent.glob("*.meta") if _run_of(file.stem) == _run_of(prefix.name)
    ]
    return (prefix, others[0]) if len(others) == 1 else None


def _run_of(name: str) -> str:
    """Return the name of a checkpoint less its step, which all those of one run share."""
    return re.sub(r"-\d+$", "", name)


def read_meta_file(file: Path) -> Message:
    meta_graph = _formats.read_binary_or_text(
        "MetaGraphDef", file, "a checkpoint's graph", lambda message: message.graph_def.node
    )
    _find_moved_assets(meta_graph, file.parent)
    return meta_graph


def _find_moved_assets(meta_graph: Message, folder: Path) -> None:
    """The graph names a vocabulary by its path in training, which may be another machine's."""
    if "asset_filepaths" not in meta_graph.collection_def:
        return
    assets = set(meta_graph.collection_def["asset_filepaths"].node_list.value)
    for node in meta_graph.graph_def.node:
        if node.op == "Const" and f"{node.name}:0" in assets:
            names = node.attr["value"].tensor.string_val
            for place, recorded in enumerate(map(os.fsdecode, names)):
                beside = folder / PureWindowsPath(recorded).name
                if beside.is_file() and not os.path.exists(recorded):  # noqa: PTH110
                    names[place] = os.fsencode(beside)
