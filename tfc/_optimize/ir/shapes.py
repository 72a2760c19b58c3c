"""The shapes that TensorFlow can infer for the tensors of a body."""

from collections.abc import Callable

from tfc._formats.protos import PartialShape
from tfc._optimize.ir.body import Body
from tfc._optimize.ir.node import Ref
from tfc._optimize.ir.writing import write_graph


def infer_shapes(body: Body) -> Callable[[Ref], PartialShape]:
    """Return a function that gives the shape of any tensor that `body` needs now."""
    revealed = body.copy()  # A shape may follow from the value of a weight.
    revealed.nodes |= {n: w.replace(is_weight=False) for n, w in body.nodes.items() if w.is_weight}
    graph = write_graph(revealed).graph
    return lambda ref: graph.output(str(ref)).shape


def is_static(shape: PartialShape) -> bool:
    return shape is not None and None not in shape


def has_pixels(images: PartialShape) -> bool:
    """Whether an NHWC batch is sure to have a height and a width above zero."""
    return images is not None and all(images[1:3])
