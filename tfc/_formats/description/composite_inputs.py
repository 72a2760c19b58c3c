"""Which inputs of a signature are the parts of one sparse or ragged value.

This is the only place that guesses them, and only where the export does not say.

The exporter wraps the user's function in one that takes only dense tensors. The object graph has
the arguments of the user's function if that is an attribute of a saved object. Otherwise its
FunctionDef still says which tensors came from one argument, though not what that argument was.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import count, groupby, islice, takewhile
from typing import NamedTuple

from tfc._formats.description.specs import Group, SignatureSpec, TensorSpec
from tfc._formats.dtypes import int32, int64
from tfc._formats.graphs import callees, functions_of, node_of
from tfc._formats.protos import MAX_RANK, Message, PartialShape


class Input(NamedTuple):
    """What one value of a call fills."""

    spec: TensorSpec
    members: tuple[str, ...]
    """The inputs of the signature: one, or one for each part."""
    is_guess: bool = False


def whole_inputs(signature: SignatureSpec, given: Collection[str] = ()) -> dict[str, Input]:
    """Return the inputs with each group as one, unless a later part of it is `given`.

    A key is the name in `given` if there is one, and else that of the first member.
    """
    spelled = {signature.aliases.get(name, name): name for name in given}
    wholes = {
        whole.members[0]: whole
        for group in signature.groups
        for whole in _wholes(signature, group, spelled)
    }
    later = {name for whole in wholes.values() for name in whole.members[1:]}
    return {
        spelled.get(name, name): wholes.get(name) or Input(spec, (name,))
        for name, spec in signature.inputs.items()
        if name not in later
    }


def _wholes(signature: SignatureSpec, group: Group, given: Collection[str]) -> Iterator[Input]:
    if group.whole:
        if not any(name in given for name in group.members[1:]):
            yield Input(group.whole, group.members)
        return
    # Splits are rarely int32 and ids often are, so that guess needs a second sign.
    has_ragged_output = any(item.kind == "ragged" for item in signature.outputs.values())
    rest = group.members
    while rest:
        free = (rest[0], *takewhile(lambda name: name not in given, rest[1:]))
        parts = [signature.inputs[name] for name in free]
        candidates = len(list(takewhile(lambda name: name not in group.data, free[1:])))
        allows_int32 = has_ragged_output or rest[0] in given
        whole = _guess_sparse(parts) or _guess_ragged(parts[: 1 + candidates], allows_int32)
        size = len(whole.tensor_names) if whole else 1
        if whole:
            yield Input(whole, rest[:size], is_guess=True)
        rest = rest[size:]


def _groups_by_name(inputs: Mapping[str, TensorSpec]) -> tuple[Group, ...]:
    """Return the runs of dense inputs with names such as ``x``, ``x_1``, ``x_2``."""
    free = {name for name, spec in inputs.items() if spec.kind == "dense"}
    groups = []
    for name in sorted(free):
        later = list(takewhile(free.__contains__, (f"{name}_{n}" for n in count(1))))
        if later and name in free:
            groups.append(Group((name, *later)))
            free.difference_update(later)
    return tuple(groups)


def _joined(kind: str, parts: Sequence[TensorSpec], shape: PartialShape) -> TensorSpec:
    """Return the sparse or ragged value that the dense `parts` make."""
    names = tuple(part.tensor_names[0] for part in parts)
    if kind == "sparse":
        return TensorSpec(parts[1].dtype, shape, "sparse", names)
    return TensorSpec(parts[0].dtype, shape, "ragged", names)


def _guess_sparse(parts: list[TensorSpec]) -> TensorSpec | None:
    match [(part.dtype is int64, part.shape) for part in parts[:3]]:
        case [(True, (None, rank)), (_, (None,)), (True, (size,))] if rank == size:
            if rank is None:
                return _joined("sparse", parts[:3], None)
            return _joined("sparse", parts[:3], (None,) * rank) if rank <= MAX_RANK else None
    return None


def _guess_ragged(parts: list[TensorSpec], allows_int32: bool) -> TensorSpec | None:
    def is_splits(part: TensorSpec) -> bool:
        is_wide_enough = part.dtype is int64 or (allows_int32 and part.dtype is int32)
        return is_wide_enough and len(part.shape or ()) == 1

    values, splits = parts[0], list(takewhile(is_splits, parts[1:]))
    if not splits or values.shape == () or (values.shape and values.shape[0] is not None):
        return None
    shape = values.shape and (None,) * len(splits) + values.shape
    return _joined("ragged", [values, *splits], shape)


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


class _SplitsFinder:
    """Tells row splits from data, by following a tensor through a graph and its functions.

    The two look alike in a signature, but ops on ragged values leave marks that ops on ids or
    lengths lack. Each function is indexed on first use.
    """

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
    """Tell a slice such as either in ``splits[1:] - splits[:-1]``, which gives row lengths."""
    if node.op != "StridedSlice":
        return False
    masks = (node.attr[name].i if name in node.attr else 0 for name in ("begin_mask", "end_mask"))
    return sorted(masks) == [0, 1]


_WRAPPER = "__inference_signature_wrapper"
_ARGUMENT_NAME = "_user_specified_name"


def find_groups(
    specs: Iterable[SignatureSpec], objects: Message, graph_def: Message
) -> Iterator[SignatureSpec]:
    """Yield each signature with its groups. `objects` is empty for a TF1 export."""
    wrappers, functions = _wrappers(objects), functions_of(graph_def)
    finder = _SplitsFinder(graph_def.node, functions)
    for spec in specs:
        call = _inner_call(wrappers.get(spec.name), functions)
        if call and sorted(call[1]) == sorted(spec.inputs):
            function, keys = call
            recorded = None
            if (name := function.signature.name) in objects.concrete_functions:
                arguments = objects.concrete_functions[name].canonicalized_input_signature
                recorded = _by_structure(spec, keys, arguments)
            spec = recorded or _by_argument(spec, keys, function)
        else:
            spec = spec._replace(groups=_groups_by_name(spec.inputs))
        yield spec._replace(groups=tuple(_with_data(g, spec, finder) for g in spec.groups))


def _with_data(group: Group, spec: SignatureSpec, finder: _SplitsFinder) -> Group:
    """Mark the members of a guessed group that cannot be row splits."""
    later = () if group.whole else ((name, spec.inputs[name]) for name in group.members[1:])
    integers = ((name, item) for name, item in later if item.dtype in (int32, int64))
    return group._replace(
        data=frozenset(name for name, item in integers if finder.is_data(item.tensor_names[0]))
    )


def _wrappers(objects: Message) -> dict[str, Message]:
    """Return the SavedBareConcreteFunction of each signature."""
    nodes, numbers = objects.nodes, range(len(objects.nodes))
    return {
        entry.local_name: nodes[entry.node_id].bare_concrete_function
        for child in (nodes[0].children if nodes else ())
        if child.local_name == "signatures" and child.node_id in numbers
        for entry in nodes[child.node_id].children
        if entry.node_id in numbers
    }


def _inner_call(
    wrapper: Message | None, functions: Mapping[str, Message]
) -> tuple[Message, list[str]] | None:
    """Return the user's function, and the input of the signature for each of its arguments."""
    if wrapper is None or wrapper.concrete_function_name not in functions:
        return None
    function, keys = functions[wrapper.concrete_function_name], list(wrapper.argument_keywords)
    seen = set()
    # A model that was loaded and saved again has a wrapper for each time.
    while (name := function.signature.name).startswith(_WRAPPER):
        calls = [node for node in function.node_def if callees(node, functions)]
        if len(calls) != 1 or name in seen:
            return None
        seen.add(name)
        key_of = {
            arg.name: key for arg, key in zip(function.signature.input_arg, keys, strict=False)
        }
        keys = [key_of[source] for source in calls[0].input if source in key_of]
        function = functions[callees(calls[0], functions)[0]]
    return function, keys


def _by_structure(
    spec: SignatureSpec, keys: Sequence[str], arguments: Message
) -> SignatureSpec | None:
    from tfc._formats.description.nests import decode, keyed_leaves

    leaves = list(keyed_leaves(decode(arguments)))
    if sum(leaf.count for _, leaf in leaves) != len(keys):
        return None
    groups, aliases, unclaimed = [], {}, iter(keys)
    uses = Counter(key for key, _ in leaves)
    for key, leaf in leaves:
        members = tuple(islice(unclaimed, leaf.count))
        if leaf.kind in ("ragged", "sparse"):
            parts = [spec.inputs[name] for name in members]
            groups.append(Group(members, _joined(leaf.kind, parts, leaf.shape)))
        elif leaf.count > 1:
            continue
        if key and uses[key] == 1 and key not in spec.inputs:
            aliases[key] = members[0]
    return spec._replace(groups=tuple(groups), aliases=aliases)


def _by_argument(spec: SignatureSpec, keys: Sequence[str], function: Message) -> SignatureSpec:
    attrs = function.arg_attr
    if not all(i in attrs and _ARGUMENT_NAME in attrs[i].attr for i in range(len(keys))):
        return spec._replace(groups=_groups_by_name(spec.inputs))
    runs = groupby(range(len(keys)), lambda index: attrs[index].attr[_ARGUMENT_NAME].s)
    members = [tuple(keys[index] for index in run) for _, run in runs]
    return spec._replace(groups=tuple(Group(names) for names in members if len(names) > 1))
