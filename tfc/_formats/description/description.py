"""One description for every kind of model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from tfc._formats import protos
from tfc._formats.checkpoint import paths
from tfc._formats.description.specs import SignatureSpec
from tfc._formats.location import ModelFiles, Stamp
from tfc._formats.protos import Message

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
        weights = paths.index_files(self.checkpoint) if self.checkpoint else []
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
