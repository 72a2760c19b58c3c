"""What a signature says of its inputs and outputs."""

import dataclasses
from collections.abc import Mapping
from types import MappingProxyType
from typing import Literal, NamedTuple, Self

from tfc._formats import dtypes, protos
from tfc._formats.dtypes import DType
from tfc._formats.graphs import find_ends
from tfc._formats.protos import Message, PartialShape
from tfc._formats.protos.schema import ENUMS

SPARSE_PARTS = ("indices", "values", "dense_shape")
RAGGED_CLASS = ENUMS["TypeSpecClass"]["RAGGED_TENSOR_SPEC"]
SPARSE_CLASS = ENUMS["TypeSpecClass"]["SPARSE_TENSOR_SPEC"]
_LAST_WITHOUT_SCALAR_SHAPES = 21
"""Up to this GraphDef version, a placeholder's empty shape meant any shape."""


@dataclasses.dataclass(frozen=True, repr=False)
class TensorSpec:
    """An input or output of a signature.

    Attributes:
        dtype: The type of the elements, or None if the model does not say.
        shape: With None for an unknown size, or None for an unknown rank.
        kind: A composite is any other structure, and travels as a tuple of its tensors. An
            operation is run for its effect, and gives no result.
        tensor_names: Its tensors in the graph. Sparse: indices, values and dense shape. Ragged:
            the values, then the row splits from the outermost.
    """

    __module__ = "tfc"

    dtype: DType | None
    shape: PartialShape
    kind: Literal["dense", "sparse", "ragged", "composite", "operation"]
    tensor_names: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<tfc.TensorSpec {summary_of(self)}>"


def summary_of(spec: TensorSpec) -> str:
    if spec.kind in ("composite", "operation"):
        return spec.kind
    return f"{spec.kind} {spec.dtype} {spec.shape}".removeprefix("dense ")


def _spec_of(info: Message) -> TensorSpec:
    dtype = dtypes.BY_CODE.get(info.dtype % dtypes.REFERENCE_OFFSET)
    shape = protos.shape_of(info.tensor_shape) if info.HasField("tensor_shape") else None
    match info.WhichOneof("kind"):
        case "coo_sparse":
            coo = info.coo_sparse
            names = coo.indices_tensor_name, coo.values_tensor_name, coo.dense_shape_tensor_name
            return TensorSpec(dtype, shape, "sparse", names)
        case "composite_tensor":
            return _composite_spec(info.composite_tensor)
        case _:
            return TensorSpec(dtype, shape, "dense", (info.name,))


def _output_spec(info: Message) -> TensorSpec:
    if info.name and ":" not in info.name and not info.dtype:
        return TensorSpec(None, None, "operation", (info.name,))
    return _spec_of(info)


def _composite_spec(composite: Message) -> TensorSpec:
    parts = [_spec_of(component) for component in composite.components]
    names = tuple(name for part in parts for name in part.tensor_names)
    spec_class = composite.type_spec.type_spec_class
    if spec_class == RAGGED_CLASS and len(parts) > 1:
        inner = parts[0].shape
        shape = None if inner is None else (None,) * len(parts) + inner[1:]
        return TensorSpec(parts[0].dtype, shape, "ragged", names)
    if spec_class == SPARSE_CLASS and len(parts) == 3:
        rank = parts[2].shape and parts[2].shape[0]
        shape = (None,) * rank if isinstance(rank, int) and rank <= protos.MAX_RANK else None
        return TensorSpec(parts[1].dtype, shape, "sparse", names)
    return TensorSpec(None, None, "composite", names)


class Group(NamedTuple):
    """Dense inputs that the exporter made from one argument."""

    members: tuple[str, ...]
    whole: TensorSpec | None = None
    """The sparse or ragged value that they make, or None if the export does not say."""
    data: frozenset[str] = frozenset()
    """The members that the graph computes with, and never as it would with row splits."""


class SignatureSpec(NamedTuple):
    """A signature's inputs and outputs, by name."""

    name: str
    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]
    defaults: Mapping[str, bytes] = MappingProxyType({})
    """A TensorProto for each input that has a value in the signature itself."""
    groups: tuple[Group, ...] = ()
    aliases: Mapping[str, str] = MappingProxyType({})
    """The input for each key of a dict of features, which the exporter has renamed."""

    @classmethod
    def of(cls, name: str, message: Message) -> Self:
        return cls(
            name,
            {key: _spec_of(message.inputs[key]) for key in sorted(message.inputs)},
            {key: _output_spec(message.outputs[key]) for key in sorted(message.outputs)},
            {key: protos.serialize(value) for key, value in message.defaults.items()},
        )


def likely_signature(name: str, graph_def: Message) -> SignatureSpec:
    """From a graph's placeholders to its likely outputs, whose dtypes only a library can tell."""
    placeholders, outputs = find_ends(graph_def)
    return SignatureSpec(
        name,
        {node.name: _placeholder_spec(node, graph_def.versions.producer) for node in placeholders},
        {node.name: TensorSpec(None, None, "dense", (node.name,)) for node in outputs},
    )


def _placeholder_spec(node: Message, producer: int) -> TensorSpec:
    dtype = dtypes.BY_CODE.get(node.attr["dtype"].type) if "dtype" in node.attr else None
    shape = protos.shape_of(node.attr["shape"].shape) if "shape" in node.attr else None
    if shape == () and node.op == "Placeholder" and producer <= _LAST_WITHOUT_SCALAR_SHAPES:
        shape = None
    return TensorSpec(dtype, shape, "dense", (f"{node.name}:0",))
