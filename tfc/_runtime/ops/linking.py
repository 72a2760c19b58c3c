"""Adding functions to a graph or to the eager context, where each name has one meaning.

Models are exported apart, so two may well give one name to different functions. Where a name is
taken, the newcomers all get a suffix. It is a hash of them, so that they get the same one again.
"""

from collections.abc import Callable, Iterable, Mapping

from tfc._capi.onednn import safe_function_def
from tfc._formats import protos
from tfc._formats.protos import Message
from tfc._runtime.ops.function import Function, definitions_of, library_of


def link(function: Function, known: dict[str, bytes], add: Callable[[bytes], None]) -> str:
    """Give `add` the FunctionDefs that `function` needs, and return the name to call it by.

    `known` is the `library_of` what has been added so far, and is kept up to date.
    """
    library = library_of(map(safe_function_def, definitions_of(function)))
    names: Mapping[str, str] = {}
    # Unlike a test and then a write, setdefault lets only one thread have a name.
    if any(known.setdefault(name, data) != data for name, data in library.items()):
        names = _new_names(library)
        library = {names[name]: _renamed(data, names) for name, data in library.items()}
        known.update(library)
    for definition in library.values():
        add(definition)
    return names.get(function.name, function.name)


def without_clashes(graph_def: bytes, function_defs: Iterable[bytes]) -> bytes:
    """Return `graph_def` in a form that a graph which holds `function_defs` can import."""
    if not (known := library_of(function_defs)):
        return graph_def
    try:
        graph = protos.parse("GraphDef", graph_def)
    except ValueError:
        return graph_def  # For the importer to refuse, as it does in any graph.
    library = library_of(map(protos.serialize, graph.library.function))
    if all(known.get(name, data) == data for name, data in library.items()):
        return graph_def
    names = _new_names(library)
    _rename_calls(graph.node, names)
    for definition in graph.library.function:
        _rename(definition, names)
    for pair in graph.library.gradient:
        pair.function_name = names.get(pair.function_name, pair.function_name)
    for pair in (*graph.library.gradient, *graph.library.registered_gradients):
        pair.gradient_func = names.get(pair.gradient_func, pair.gradient_func)
    return protos.serialize(graph)


def _new_names(library: Mapping[str, bytes]) -> dict[str, str]:
    import hashlib  # It loads OpenSSL, which most programs can do without.

    digest = hashlib.sha256(b"".join(sorted(library.values()))).hexdigest()[:16]
    return {name: f"{name}_{digest}" for name in library}


def _renamed(data: bytes, names: Mapping[str, str]) -> bytes:
    definition = protos.parse("FunctionDef", data)
    _rename(definition, names)
    return protos.serialize(definition)


def _rename(definition: Message, names: Mapping[str, str]) -> None:
    definition.signature.name = names[definition.signature.name]
    _rename_calls(definition.node_def, names)


def _rename_calls(nodes: Iterable[Message], names: Mapping[str, str]) -> None:
    for node in nodes:
        node.op = names.get(node.op, node.op)
        _rename_attributes(node, names)


def _rename_attributes(holder: Message, names: Mapping[str, str]) -> None:
    for value in holder.attr.values():
        for function in (value.func, *value.list.func):
            if function.name in names:
                function.name = names[function.name]
            _rename_attributes(function, names)
