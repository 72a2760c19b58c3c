"""Whether a body may run one row at a time."""

from tfc._formats.description import TensorSpec
from tfc._optimize.ir import Body, Ref, UnsupportedError
from tfc._optimize.ir.writing import write_graph
from tfc._runtime.graph.operation import raw_graph
from tfc._runtime.graph.separate_rows import RowProof


def check_rows_are_separate(body: Body) -> None:
    """Raise UnsupportedError unless each row of results comes from that row of the arguments."""
    if any(node.op == "IdentityN" and len(node.inputs) > 1 for node in body.all_nodes()):
        raise UnsupportedError("its IdentityN waits for what may fail only on a whole batch")
    written = write_graph(body)
    inputs = [str(Ref(name)) for name in body.arguments]
    shapes = [written.graph.output(name).shape for name in inputs]
    if any(body.nodes[name].op != "Placeholder" for name in body.arguments) or not all(
        shape and shape[0] is None for shape in shapes
    ):
        raise UnsupportedError("one of its inputs may not have a row for each row of the others")
    outputs = {f"result {place}": _dense(name) for place, name in enumerate(written.results)}
    proof = RowProof(raw_graph(written.graph), [*map(_dense, inputs)], outputs)
    if obstacle := proof.obstacle(shapes, [True] * len(shapes)):
        raise UnsupportedError(obstacle.reason)


def _dense(name: str) -> TensorSpec:
    return TensorSpec(None, None, "dense", (name,))
