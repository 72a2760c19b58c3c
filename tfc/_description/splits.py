"""Telling a vector of integers from the row splits of a ragged value, by what a graph does with it.

The two look alike in a signature. Ops on ragged values leave marks that ops on ids or lengths lack.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tfc._analysis.walk import callees, node_of
from tfc._dtypes import int32, int64
from tfc._protos import Message

_TAKE_SPLITS = ("Ragged", "TFText>", "Sentencepiece", "StringNGrams", "UnicodeEncode")
_IGNORE_VALUES = ("Shape", "Size", "Rank", "Assert")
_PASS_ON = ("Identity", "EnsureShape", "StopGradient")
_INDEX_TYPES = (int32.as_datatype_enum, int64.as_datatype_enum)

_Tensor = tuple[str, int]


class _Uses(NamedTuple):
    as_splits: bool = False
    as_data: bool = False
    returned: frozenset[int] = frozenset()
    """The outputs of a function that are the tensor itself."""


class Readers:
    """Follows tensors through a graph and its functions, each of which is indexed on first use."""

    def __init__(self, nodes: Iterable[Message], functions: Mapping[str, Message]) -> None:
        self._nodes, self._functions = nodes, functions
        self._readers: dict[str, dict[_Tensor, list[tuple[Message, int]]]] = {}
        self._known: dict[tuple[str, _Tensor], _Uses] = {}

    def is_data(self, tensor: str) -> bool:
        """Tell whether the graph computes with `tensor`, and never as it would with row splits."""
        uses = self._uses("", _tensor_of(tensor))
        return uses.as_data and not uses.as_splits

    def _uses(self, function: str, start: _Tensor) -> _Uses:
        if (function, start) in self._known:
            return self._known[function, start]
        self._known[function, start] = _Uses()  # A function may call itself.
        as_splits = as_data = False
        same, pending = {start}, [start]
        while pending:
            for node, place in self._readers_in(function).get(pending.pop(), ()):
                uses = self._uses_by(node, place)
                as_splits, as_data = as_splits or uses.as_splits, as_data or uses.as_data
                pending += (new := {(node.name, index) for index in uses.returned} - same)
                same |= new
        body = self._functions.get(function)
        results = [body.ret[arg.name] for arg in body.signature.output_arg] if body else []
        returned = frozenset(i for i, name in enumerate(results) if _tensor_of(name) in same)
        uses = self._known[function, start] = _Uses(as_splits, as_data, returned)
        return uses

    def _uses_by(self, node: Message, place: int) -> _Uses:
        if called := callees(node, self._functions):
            return self._uses_in_call(node, place, called)
        if node.op in _PASS_ON or (node.op == "Cast" and node.attr["DstT"].type in _INDEX_TYPES):
            return _Uses(returned=frozenset([0]))
        if node.op == "IdentityN":
            return _Uses(returned=frozenset([place]))
        if node.op.startswith(_TAKE_SPLITS) or (place == 0 and _drops_one_end(node)):
            return _Uses(as_splits=True)
        # Arithmetic on two ragged values asserts that their splits are equal.
        is_check = node.op == "Equal" and "assert_equal" in node.name
        return _Uses(as_data=not (is_check or node.op in _IGNORE_VALUES))

    def _uses_in_call(self, node: Message, place: int, called: Iterable[str]) -> _Uses:
        count, found = sum(not name.startswith("^") for name in node.input), []
        for name in called:
            # A branch does not get the node's first input, which chooses it.
            arguments = self._functions[name].signature.input_arg
            if (index := place - count + len(arguments)) >= 0:
                found.append(self._uses(name, (arguments[index].name, 0)))
        return _Uses(
            any(uses.as_splits for uses in found),
            any(uses.as_data for uses in found) or not found,
            frozenset(index for uses in found for index in uses.returned),
        )

    def _readers_in(self, function: str) -> dict[_Tensor, list[tuple[Message, int]]]:
        if function not in self._readers:
            readers = self._readers[function] = defaultdict(list)
            for node in self._functions[function].node_def if function else self._nodes:
                for place, name in enumerate(node.input):
                    if not name.startswith("^"):
                        readers[_tensor_of(name)].append((node, place))
        return self._readers[function]


def _tensor_of(reference: str) -> _Tensor:
    """Read ``node``, ``node:1``, or a function's ``node:output:1``."""
    _, colon, index = reference.rpartition(":")
    return node_of(reference), int(index) if colon and index.isdecimal() else 0


def _drops_one_end(node: Message) -> bool:
    """Row lengths are ``splits[1:] - splits[:-1]``."""
    if node.op != "StridedSlice":
        return False
    masks = (node.attr[name].i if name in node.attr else 0 for name in ("begin_mask", "end_mask"))
    return sorted(masks) == [0, 1]
