"""What a model's files say of it, in one form for every kind of model. No library is needed."""

import errno
import os
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Literal, NamedTuple, TypeAlias

from tfc._formats import checkpoint, model_files, protos
from tfc._formats.checkpoint import index_files
from tfc._formats.description.composite_inputs import find_groups
from tfc._formats.description.specs import SignatureSpec as SignatureSpec
from tfc._formats.description.specs import TensorSpec as TensorSpec
from tfc._formats.description.specs import likely_signature
from tfc._formats.graphs import node_of
from tfc._formats.location import Location, ModelFiles, Stamp, stamp_of
from tfc._formats.model_files import SAVED_MODEL_FILES, StrPath
from tfc._formats.problems import with_fields
from tfc._formats.protos import Message
from tfc._formats.suggest import quoted

DEFAULT_SIGNATURE = "serving_default"
_INIT_SIGNATURE = "__saved_model_init_op"
MAIN_OP = "saved_model_main_op"
CHECKPOINT = "variables/variables"
ADD_SIGNATURES = (
    "To call a saved tf.function, use model.root or tfc run --function, "
    "or export again with tf.saved_model.save(..., signatures=function)."
)
_INIT_COLLECTIONS = (MAIN_OP, "legacy_init_op")


class Description(NamedTuple):
    """All of a model but its graph and the values of its variables.

    Attributes:
        path: The absolute path that loads it: a SavedModel's folder, or else a file.
        meta_graph: Its MetaGraphDef, less the graph. That of a frozen graph is empty.
        checkpoint: The prefix of the files of its variables, which need not exist.
        graph_file: The file that holds the graph.
        stamp: That of the `graph_file`, from just before it was read.
        named_files: Those that constants name for filling tables, which no asset stands for.
    """

    format: Literal["saved_model", "frozen_graph", "checkpoint"]
    path: Path
    meta_graph: Message
    signatures: Mapping[str, SignatureSpec]
    checkpoint: Path | None
    graph_file: Path
    stamp: Stamp
    named_files: Sequence[Path]
    has_other_graphs: bool = False

    @property
    def files(self) -> ModelFiles:
        weights = index_files(self.checkpoint) if self.checkpoint else []
        assets = [file for _, file in sorted(self.assets.items())]
        return ModelFiles([self.graph_file], weights, [*dict.fromkeys(assets), *self.named_files])

    @property
    def tags(self) -> tuple[str, ...]:
        return tuple(self.meta_graph.meta_info_def.tags)

    @property
    def tensorflow_version(self) -> str:
        return str(self.meta_graph.meta_info_def.tensorflow_version)

    @property
    def default_signature(self) -> str | None:
        if DEFAULT_SIGNATURE in self.signatures:
            return DEFAULT_SIGNATURE
        return next(iter(self.signatures)) if len(self.signatures) == 1 else None

    @property
    def object_graph(self) -> Message | None:
        """The SavedObjectGraph of a TF2 export."""
        objects = self.meta_graph.object_graph_def
        return objects if objects.nodes else None

    @property
    def saver(self) -> Message | None:
        """The SaverDef, whose nodes save and restore the variables."""
        saver = self.meta_graph.saver_def
        return saver if saver.restore_op_name else None

    @property
    def assets(self) -> dict[str, Path]:
        """The file that each asset's tensor is fed while the model is set up."""
        packed = self.collection("saved_model_assets").any_list.value
        assets = self.meta_graph.asset_file_def or [
            protos.parse("AssetFileDef", item.value) for item in packed
        ]
        folder = (self.path if self.format == "saved_model" else self.path.parent) / "assets"
        return {asset.tensor_info.name: folder / asset.filename.lstrip("/") for asset in assets}

    @property
    def initializers(self) -> list[str]:
        """The nodes that ``tf.saved_model.load`` runs once the variables are restored."""
        if _INIT_SIGNATURE in self.meta_graph.signature_def:
            outputs = self.meta_graph.signature_def[_INIT_SIGNATURE].outputs
            return [output.name for output in outputs.values()]
        for name in _INIT_COLLECTIONS:
            if nodes := self.collection(name).node_list.value:
                return list(nodes)
        names = [variable.initializer_name for variable in self.variables("local_variables")]
        return [*filter(None, names), *self.collection("table_initializer").node_list.value]

    def collection(self, name: str) -> Message:
        collections = self.meta_graph.collection_def
        return collections[name] if name in collections else protos.new("CollectionDef")

    def variables(self, collection: str = "variables") -> list[Message]:
        """Return the VariableDefs in one of TF1's collections."""
        stored = self.collection(collection).bytes_list.value
        return [protos.parse("VariableDef", data) for data in stored]


_PARTS = ("variables", "assets", "fingerprint.pb", "keras_metadata.pb")
"""What a SavedModel holds beside its graph."""
_UNFINISHED = r"temp-(b')?\d+'?"
"""Where an Estimator writes an export, until that is whole."""


def find_model_file(path: StrPath) -> Path:
    """Return the ``saved_model.pb`` or the frozen graph that `path` means."""
    path = Path(path)
    folder = path.parent if path.name in SAVED_MODEL_FILES else path
    if file := model_files.saved_model_file(folder):
        return file
    if not (folder.is_dir() and (remark := _what_is_there(folder))):
        model_files.refuse_other_formats(path)
        if not path.is_dir():
            return path
        remark = ""
    raise FileNotFoundError(errno.ENOENT, f"No saved_model.pb in the folder{remark}", str(folder))


def _what_is_there(folder: Path) -> str:
    """Return a clause about a folder that is not a model, if it is near one or part of one."""
    if folder.name in _PARTS and model_files.saved_model_file(folder.parent):
        return f", which is part of a model; load {folder.parent}"
    # The second is where an Estimator exports, beside its checkpoints.
    files = [*folder.glob("*/saved_model.pb*"), *folder.glob("export/*/*/saved_model.pb*")]
    inner = {file.parent for file in files if not re.fullmatch(_UNFINISHED, file.parent.name)}
    if inner:
        names = sorted((str(model.relative_to(folder)) for model in inner), key=_numerically)
        newest = folder / names[-1]
        return f", but its subfolders {quoted(names)} are models; load one, such as {newest}"
    drafts = [*folder.glob("temp-*/"), *folder.glob("export/*/temp-*/")]
    if names := [str(d.relative_to(folder)) for d in drafts if re.fullmatch(_UNFINISHED, d.name)]:
        return f", only {quoted(sorted(names))}, from an export that failed or has not finished"
    if graphs := sorted(file.name for file in folder.glob("*.pb") if file.name not in _PARTS):
        return f"; to load a frozen graph, as {quoted(graphs)} may be, give its own file"
    if parts := [name for name in _PARTS if (folder / name).exists()]:
        return f", which has only a model's {quoted(parts)}; its export or copy did not finish"
    return ""


def _numerically(name: str) -> tuple[int, str]:
    return len(name), name


def find_meta_file(path: Path) -> tuple[Path, Path] | None:
    """Return the prefix and the ``.meta`` file, if `path` means a checkpoint that has a graph."""
    if model_files.saved_model_file(
        path.parent if path.name in model_files.SAVED_MODEL_FILES else path
    ):
        return None
    if not any((path if path.is_dir() else path.parent).glob("*.meta")):
        return None
    if not (prefix := checkpoint.find_prefix(path)):
        return None
    if (own := checkpoint.with_suffix(prefix, ".meta")).is_file():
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
    meta_graph = model_files.read_binary_or_text(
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


Tags: TypeAlias = str | Iterable[str] | None

NOT_SIGNATURES = "__saved_model_"


class Stored(NamedTuple):
    description: Description
    graph_def: Message
    """It may hold all the weights, so keep only the description."""


def read(where: StrPath | Location, tags: Tags = None) -> Stored:
    return choose(read_all(where), tags)


def read_all(where: StrPath | Location) -> list[Stored]:
    """Read each graph of a SavedModel, or the one of a frozen graph or a TF1 checkpoint."""
    path = Location.of(where).local()
    if found := find_meta_file(path):
        return [_of_checkpoint(*found)]
    file = find_model_file(path)
    stamp = stamp_of([file.absolute()])
    if file.name in model_files.SAVED_MODEL_FILES:
        graphs = _meta_graphs(file)
        return [_of_meta_graph(file.absolute(), stamp, each, len(graphs) > 1) for each in graphs]
    graph_def, file = model_files.read_graph_def(file), file.absolute()
    empty, signatures = protos.new("MetaGraphDef"), _guessed_signatures(graph_def)
    named = _named_files(graph_def)
    description = Description("frozen_graph", file, empty, signatures, None, file, stamp, named)
    return [Stored(description, graph_def)]


def _meta_graphs(file: Path) -> Sequence[Message]:
    data = model_files.read_proto(file)
    try:
        if file.suffix == ".pb":
            saved = protos.parse("SavedModel", data)
        else:
            saved = protos.parse_text("SavedModel", data.decode("utf-8-sig"), skip_unknown=True)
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
    meta_graph = protos.parse("MetaGraphDef", protos.serialize(message))
    model_files.unpin(graph_def)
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
    error = ValueError(f"the model has no graph with the tags {wanted}; its tag sets are {known}")
    raise with_fields(error, hint="tags")
