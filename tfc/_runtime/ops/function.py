"""Functions, the values of attributes such as the branches of ``If``."""

from collections.abc import Iterable, Iterator, Mapping

from tfc._formats import protos
from tfc._formats.dtypes import DType, dtype_of_code
from tfc._formats.graph_walk import callees, reach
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


def definitions_of(function: Function) -> Iterable[bytes]:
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
