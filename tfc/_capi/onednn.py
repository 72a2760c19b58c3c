"""Hiding ops from oneDNN's rewrite, where it is on and the user has not asked for it.

tfc starts the library with the rewrite off, but a `tensorflow` that was imported first has turned
it on for a recent processor. Its kernels give an empty convolution the shape of its input, ignore a
Pad of the batch axis before one, and do not spread a NaN through a Softmax.

No setting, device or attribute exempts a session or a node, and turning the rewrite off would break
what `tensorflow` has already fused for it. But it does not look inside a function that is called by
its name and not inlined. So TensorFlow is given such a call in place of each of those ops.
"""

import functools
import os
import re
import threading
from collections.abc import Iterable, Mapping

from tfc._capi.graph import RawGraph, RawOperation, RawOutput, name_of
from tfc._capi.library import ONEDNN_VARIABLE, onednn_is_on
from tfc._formats import protos
from tfc._formats.graphs import functions_of, node_of, nodes_of
from tfc._formats.protos import Message

# The number of each op's inputs, and the name of its output. All have the dtype T.
HIDDEN_OPS = {
    "Conv2D": (2, "output"),
    "Conv3D": (2, "output"),
    "DepthwiseConv2dNative": (2, "output"),
    "Softmax": (1, "softmax"),
}
_CONTROL = -1


@functools.cache
def hides_ops() -> bool:
    """Tell whether the rewrite is on, though the user has not asked for it."""
    return onednn_is_on() and not os.environ.get(ONEDNN_VARIABLE)


def function_for(node: Message) -> Message:
    """Return a FunctionDef that does what `node` does, and has a name that only equal ones have."""
    import hashlib  # It loads OpenSSL, which most programs can do without.

    count, output = HIDDEN_OPS[node.op]
    dtype, inputs = node.attr["T"].type, [f"hidden_input_{place}" for place in range(count)]
    attributes = {key: value for key, value in node.attr.items() if key != "_class"}
    name = node.name  # For errors and traces.
    function = protos.new(
        "FunctionDef",
        signature={
            "input_arg": [{"name": key, "type": dtype} for key in inputs],
            "output_arg": [{"name": output, "type": dtype}],
        },
        node_def=[protos.new("NodeDef", name=name, op=node.op, input=inputs, attr=attributes)],
        ret={output: f"{name}:{output}:0"},
    )
    function.signature.name = f"{node.op}_{hashlib.sha256(protos.serialize(function)).hexdigest()}"
    return function


def is_hiding_call(op: str) -> bool:
    """Tell whether `op` is the name of a function that `function_for` made."""
    return op.partition("_")[0] in HIDDEN_OPS and bool(re.fullmatch(r"\w+_[0-9a-f]{64}", op))


def hide(nodes: Iterable[Message]) -> dict[str, Message]:
    """Turn the `HIDDEN_OPS` among `nodes` into calls, and return the FunctionDefs of those."""
    functions = {}
    for node in nodes:
        if node.op in HIDDEN_OPS and not any(value.placeholder for value in node.attr.values()):
            function = function_for(node)
            function.attr["_noinline"].b = True
            functions[function.signature.name] = function
            node.op = function.signature.name
            for key in [key for key in node.attr if not key.startswith("_")]:
                del node.attr[key]
    return functions


class HiddenCopy:
    """The copy of a graph that a session runs, so that users see and save only their own.

    It catches up with the original whenever it is asked for a node that it lacks.
    """

    def __init__(self, original: RawGraph) -> None:
        self.graph, self._original = RawGraph(), original
        self._lock = threading.Lock()

    def operation(self, original: RawOperation) -> RawOperation:
        """Return the copy of a node."""
        with self._lock:
            if not self.graph.find(name := name_of(original)):
                self._catch_up()
            return self.graph.find(name)

    def _catch_up(self) -> None:
        graph_def = protos.parse("GraphDef", self._original.to_graph_def())
        old = {name_of(operation): operation for operation in self.graph.operations()}
        if old:
            new = [node for node in graph_def.node if node.name not in old]
            graph_def = protos.new(
                "GraphDef", node=new, library=graph_def.library, versions=graph_def.versions
            )
            for node in graph_def.node:
                node.attr.pop("_class", None)  # An import cannot colocate with an earlier node.
        known, hidden = functions_of(graph_def), hide(nodes_of(graph_def))
        graph_def.library.function.extend(hidden[name] for name in hidden.keys() - known)
        links = _links(graph_def.node, old)
        self.graph.import_graph_def(protos.serialize(graph_def), "", links)


def _links(
    nodes: Iterable[Message], old: Mapping[str, RawOperation]
) -> dict[tuple[str, int], RawOutput]:
    """Return the input map that joins `nodes` to the `old` ones that they read or wait for."""
    links = {}
    for reference in (reference for node in nodes for reference in node.input):
        if (name := node_of(reference)) in old:
            index = _CONTROL if reference[0] == "^" else int(reference.partition(":")[2] or 0)
            links[name, index] = old[name], index
    return links
