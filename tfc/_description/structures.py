"""Which inputs of a TF2 signature are the parts of one sparse or ragged value.

The exporter wraps the user's function in one that takes only dense tensors. The object graph has
the arguments of the user's function if that is an attribute of a saved object. Otherwise its
FunctionDef still says which tensors came from one argument, though not what that argument was.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice

from tfc._analysis.walk import callees, functions_of
from tfc._description.groups import groups_by_name, ragged_of, sparse_of
from tfc._description.specs import Group, SignatureSpec
from tfc._description.splits import Readers
from tfc._dtypes import int32, int64
from tfc._protos import Message

_WRAPPER = "__inference_signature_wrapper"
_ARGUMENT_NAME = "_user_specified_name"


def find_groups(
    specs: Iterable[SignatureSpec], objects: Message, graph_def: Message
) -> Iterator[SignatureSpec]:
    """Yield each signature with its groups. `objects` is empty for a TF1 export."""
    wrappers, functions = _wrappers(objects), functions_of(graph_def)
    readers = Readers(graph_def.node, functions)
    for spec in specs:
        call = _inner_call(wrappers.get(spec.name), functions)
        if call and sorted(call[1]) == sorted(spec.inputs):
            function, keys = call
            if (name := function.signature.name) in objects.concrete_functions:
                arguments = objects.concrete_functions[name].canonicalized_input_signature
                recorded = _by_structure(spec, keys, arguments)
            else:
                recorded = None
            spec = recorded or _by_argument(spec, keys, function)
        else:
            spec = spec._replace(groups=groups_by_name(spec.inputs))
        yield spec._replace(groups=tuple(_with_data(g, spec, readers) for g in spec.groups))


def _with_data(group: Group, spec: SignatureSpec, readers: Readers) -> Group:
    """Mark the members of a guessed group that cannot be row splits."""
    later = () if group.whole else ((name, spec.inputs[name]) for name in group.members[1:])
    integers = ((name, item) for name, item in later if item.dtype in (int32, int64))
    return group._replace(
        data=frozenset(name for name, item in integers if readers.is_data(item.tensor_names[0]))
    )


def _wrappers(objects: Message) -> dict[str, Message]:
    """Return the SavedBareConcreteFunction of each signature."""
    children = objects.nodes[0].children if objects.nodes else ()
    nodes = dict(enumerate(objects.nodes)) if children else {}
    return {
        entry.local_name: nodes[entry.node_id].bare_concrete_function
        for child in children
        if child.local_name == "signatures" and child.node_id in nodes
        for entry in nodes[child.node_id].children
        if entry.node_id in nodes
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
    from tfc._description.nests import decode, keyed_leaves

    leaves = list(keyed_leaves(decode(arguments)))
    if sum(leaf.count for _, leaf in leaves) != len(keys):
        return None
    groups, aliases, unclaimed = [], {}, iter(keys)
    uses = Counter(key for key, _ in leaves)
    for key, leaf in leaves:
        members = tuple(islice(unclaimed, leaf.count))
        if join := {"ragged": ragged_of, "sparse": sparse_of}.get(leaf.kind):
            groups.append(Group(members, join([spec.inputs[name] for name in members], leaf.shape)))
        elif leaf.count > 1:
            continue
        if key and uses[key] == 1 and key not in spec.inputs:
            aliases[key] = members[0]
    return spec._replace(groups=tuple(groups), aliases=aliases)


def _by_argument(spec: SignatureSpec, keys: Sequence[str], function: Message) -> SignatureSpec:
    attrs = function.arg_attr
    if not all(i in attrs and _ARGUMENT_NAME in attrs[i].attr for i in range(len(keys))):
        return spec._replace(groups=groups_by_name(spec.inputs))
    runs = groupby(range(len(keys)), lambda index: attrs[index].attr[_ARGUMENT_NAME].s)
    members = [tuple(keys[index] for index in run) for _, run in runs]
    return spec._replace(groups=tuple(Group(names) for names in members if len(names) > 1))
