"""Reading a model's files, once."""

import os
from collections.abc import Container, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from tfc import _formats, _protos
from tfc._analysis.walk import node_of
from tfc._description.checkpoints import find_meta_file, read_meta_file
from tfc._description.description import CHECKPOINT, DEFAULT_SIGNATURE, Description
from tfc._description.finding import find_model_file
from tfc._description.specs import SignatureSpec, likely_signature
from tfc._description.structures import find_groups
from tfc._fingerprint import Stamp, stamp_of
from tfc._formats import StrPath
from tfc._protos import Message
from tfc._suggest import quoted

Tags: TypeAlias = str | Iterable[str] | None

NOT_SIGNATURES = "__saved_model_"


class Stored(NamedTuple):
    description: Description
    graph_def: Message
    """It may hold all the weights, so keep only the description."""


def read(path: StrPath, tags: Tags = None) -> Stored:
    return choose(read_all(path), tags)


def read_all(path: StrPath) -> list[Stored]:
    """Read each graph of a SavedModel, or the one of a frozen graph or a TF1 checkpoint."""
    if found := find_meta_file(Path(path)):
        return [_of_checkpoint(*found)]
    file = find_model_file(path)
    stamp = stamp_of([file.absolute()])
    if file.name in _formats.SAVED_MODEL_FILES:
        graphs = _meta_graphs(file)
        return [_of_meta_graph(file.absolute(), stamp, each, len(graphs) > 1) for each in graphs]
    graph_def, file = _formats.read_graph_def(file), file.absolute()
    empty, signatures = _protos.new("MetaGraphDef"), _guessed_signatures(graph_def)
    named = _named_files(graph_def)
    description = Description("frozen_graph", file, empty, signatures, None, file, stamp, named)
    return [Stored(description, graph_def)]


def _meta_graphs(file: Path) -> Sequence[Message]:
    data = _formats.read_proto(file)
    try:
        if file.suffix == ".pb":
            saved = _protos.parse("SavedModel", data)
        else:
            saved = _protos.parse_text("SavedModel", data.decode("utf-8-sig"), skip_unknown=True)
    except ValueError as error:
        raise ValueError(f"cannot read {file}: {error}") from None
    # The empty function library of a frozen graph reads as one empty MetaGraph.
    if any(message.ListFields() for message in saved.meta_graphs):
        return list(saved.meta_graphs)
    raise ValueError(
        f"{file} holds no MetaGraph. If it is a frozen graph, rename it and load that file."
    )


def _split(message: Message) -> tuple[Message, Message]:
    """Return a MetaGraphDef less its graph, and the graph."""
    graph_def = message.graph_def
    message.ClearField("graph_def")
    # A part of a message would keep the memory of the whole.
    meta_graph = _protos.parse("MetaGraphDef", _protos.serialize(message))
    _formats.unpin(graph_def)
    return meta_graph, graph_def


def _guessed_signatures(graph_def: Message) -> dict[str, SignatureSpec]:
    spec = likely_signature(DEFAULT_SIGNATURE, graph_def)
    return {spec.name: spec} if spec.outputs else {}


def _of_checkpoint(prefix: Path, file: Path) -> Stored:
    stamp = stamp_of([file])
    meta_graph, graph_def = _split(read_meta_file(file))
    signatures = _guessed_signatures(graph_def)
    # The graph of another step would load with that step's variables.
    path = file if file == Path(f"{prefix}.meta") else prefix
    files = prefix, file, stamp, _named_files(graph_def)
    return Stored(Description("checkpoint", path, meta_graph, signatures, *files), graph_def)


def _of_meta_graph(file: Path, stamp: Stamp, message: Message, has_others: bool) -> Stored:
    meta_graph, graph_def = _split(message)
    specs = [
        SignatureSpec.of(name, meta_graph.signature_def[name])
        for name in sorted(meta_graph.signature_def)
        if not name.startswith(NOT_SIGNATURES)
    ]
    grouped = find_groups(specs, meta_graph.object_graph_def, graph_def)
    signatures = {spec.name: spec for spec in grouped}
    files = file.parent / CHECKPOINT, file, stamp, (), has_others
    description = Description("saved_model", file.parent, meta_graph, signatures, *files)
    return Stored(
        description._replace(named_files=_named_files(graph_def, description.assets)), graph_def
    )


def _named_files(graph_def: Message, assets: Container[str] = ()) -> list[Path]:
    nodes = graph_def.node
    fillers = (node for node in nodes if node.op.startswith("InitializeTableFromTextFile"))
    if not (sources := {node_of(name) for node in fillers for name in node.input[1:2]}):
        return []
    return [
        Path(os.fsdecode(name)).absolute()
        for node in nodes
        if node.name in sources and node.op == "Const" and f"{node.name}:0" not in assets
        for name in node.attr["value"].tensor.string_val
        if name and b"\0" not in name
    ]


def as_tags(tags: str | Iterable[str]) -> list[str]:
    listed = [tags] if isinstance(tags, str) else list(tags)
    if not all(isinstance(tag, str) for tag in listed):
        raise TypeError(f"tags are strings, not {listed!r}")
    return listed


def choose(graphs: Sequence[Stored], tags: Tags) -> Stored:
    """Return the one with exactly `tags`. None means the only one, or else ``serve``."""
    first = graphs[0].description
    if tags is None and len(graphs) == 1:
        return graphs[0]
    if tags is None:
        is_hub_module = (first.path / "tfhub_module.pb").exists()
        tags = [] if is_hub_module else ["serve"]  # Those serve from their graph without tags.
    wanted = as_tags(tags)
    for graph in graphs:
        if set(graph.description.tags) == set(wanted):
            return graph
    if first.format != "saved_model":
        raise ValueError(f"{first.path} is a {first.format.replace('_', ' ')}, which has no tags")
    known = quoted(list(graph.description.tags) for graph in graphs)
    raise ValueError(f"the model has no graph with the tags {wanted}; its tag sets are {known}")
