"""Functions, such as the branches of ``If``, and adding them to a graph or the eager context.

Models are exported apart, so two may well give one name to different functions. Where a name is
taken, the newcomers all get a suffix. It is a hash of them, so that they get the same one again.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping

from tfc._capi.fusion import safe_function_def
from tfc._formats import protos
from tfc._formats.dtypes import DType, dtype_of_code
from tfc._formats.graphs import callees, reach
from tfc._formats.protos import Message


class Function:
    """A piece of a graph that ops can call, in any graph or eagerly.

    It comes from `Graph.to_function` or `Graph.functions`, and does not keep that graph alive.
    """

    __module__ = "tfc"

    def __init__(self, _name: str, _library: Mapping[str, bytes]) -> None:
        # Stored pickles hold these two by name.
        self._name = _name
        self._library = _library

    @property
    def name(self) -> str:
        return self._name

    @property
    def input_dtypes(self) -> list[DType]:
        return [dtype_of_code(arg.type) for arg in self._parse(self._name).signature.input_arg]

    @property
    def output_dtypes(self) -> list[DType]:
        """What an op that calls it takes as ``Tout``."""
        return [dtype_of_code(arg.type) for arg in self._parse(self._name).signature.output_arg]

    def _parse(self, name: str) -> Message:
        return protos.parse("FunctionDef", self._library[name])

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, d)) for d in (self.input_dtypes, self.output_dtypes))
        return f"<tfc.Function {self._name!r} ({inputs}) -> ({outputs})>"


def _definitions_of(function: Function) -> Iterable[bytes]:
    """Return its own FunctionDef, and those of all the functions that it may call."""
    library = function._library

    def called_by(name: str) -> Iterator[str]:
        nodes = function._parse(name).node_def
        return (callee for node in nodes for callee in callees(node, library))

    return [library[name] for name in sorted(reach([function.name], called_by))]


def library_of(definitions: Iterable[bytes]) -> dict[str, bytes]:
    """Index serialized FunctionDefs by name, in a form that is the same for equal ones."""
    messages = (protos.parse("FunctionDef", data) for data in definitions)
    return {message.signature.name: protos.serialize(message) for message in messages}


def link(function: Function, known: dict[str, bytes], add: Callable[[bytes], None]) -> str:
    """Give `add` the FunctionDefs that `function` needs, and return the name to call it by.

    `known` is the `library_of` what has been added so far, and is kept up to date.
    """
    library = library_of(map(safe_function_def, _definitions_of(function)))
    names: Mapping[str, str] = {}
    # Unlike a test and then a write, setdefault lets only one thread have a name.
    if any(known.setdefault(name, data) != data for name, data in library.items()):
        names = _new_names(library)
        messages = (protos.parse("FunctionDef", data) for data in library.values())
        library = library_of(protos.serialize(_rename(message, names)) for message in messages)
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


def _rename(definition: Message, names: Mapping[str, str]) -> Message:
    definition.signature.name = names[definition.signature.name]
    _rename_calls(definition.node_def, names)
    return definition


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
