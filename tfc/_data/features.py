"""The features that a graph parses from an input of tf.Examples."""

from collections.abc import Iterator, Mapping, Sequence

from tfc._formats import dtypes, protos
from tfc._formats.dtypes import DType
from tfc._formats.graphs import callees, downstream, functions_of, node_of
from tfc._formats.protos import Message
from tfc._runtime.tensor import Tensor

_PARSERS = ("ParseExample", "ParseExampleV2", "ParseSingleExample")


def features_parsed_from(graph_def: Message, tensor: str) -> dict[str, DType]:
    """Return the dtype of each feature by name. There are none if `tensor` is never parsed."""
    return dict(_features(graph_def.node, [node_of(tensor)], functions_of(graph_def)))


def _features(
    nodes: Sequence[Message], starts: list[str], functions: Mapping[str, Message]
) -> Iterator[tuple[str, DType]]:
    reached, by_name = downstream(nodes, starts), {node.name: node for node in nodes}
    for node in (node for node in nodes if node.name in reached):
        fed = [
            i for i, name in enumerate(node.input) if name[0] != "^" and node_of(name) in reached
        ]
        if node.op in _PARSERS and 0 in fed:
            yield from _declared(node, by_name)
        for name in callees(node, functions):
            arguments = functions[name].signature.input_arg
            skipped = int(node.op.endswith(("If", "Case")))  # Their first input picks the branch.
            inner = [arguments[i - skipped].name for i in fed if 0 <= i - skipped < len(arguments)]
            others = {key: item for key, item in functions.items() if key != name}  # It may recur.
            yield from _features(functions[name].node_def, inner, others)


def _declared(parser: Message, nodes: Mapping[str, Message]) -> Iterator[tuple[str, DType]]:
    def listed(name: str) -> Message:
        return parser.attr[name].list

    codes = [*listed("sparse_types").type, *listed("Tdense").type]
    if parser.op == "ParseSingleExample":
        keys = [*listed("sparse_keys").s, *listed("dense_keys").s]
    else:
        codes += listed("ragged_value_types").type
        count = len(codes) if parser.op == "ParseExample" else 3
        keys = [key for name in parser.input[2 : 2 + count] for key in _constant(name, nodes)]
    if len(keys) == len(codes):  # Or else some keys are only known when it runs.
        for key, code in zip(keys, codes, strict=True):
            yield key.decode(errors="replace"), dtypes.BY_CODE[code]


def _constant(reference: str, nodes: Mapping[str, Message]) -> list[bytes]:
    if (node := nodes.get(node_of(reference))) is None or node.op != "Const":
        return []
    return list(Tensor.from_proto(protos.serialize(node.attr["value"].tensor)).numpy().flat)
