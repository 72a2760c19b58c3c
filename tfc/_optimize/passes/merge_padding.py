"""Lets a convolution pad its own input, which saves a copy of it."""

from collections.abc import Sequence

import numpy as np

from tfc._formats.protos import PartialShape
from tfc._optimize.ir import Body, Node
from tfc._optimize.ir.shapes import has_pixels, infer_shapes


def merge_padding(body: Body) -> None:
    """The image must be sure to have pixels: a kernel that pads an empty one divides by zero."""
    if not any(node.op == "Pad" for node in body.nodes.values()):
        return
    shape_of = infer_shapes(body)
    for name, node in body.in_order():
        if node.op not in ("Conv2D", "DepthwiseConv2dNative"):
            continue
        pad = body.nodes[node.inputs[0].node]
        is_plain = (node["padding"], node["data_format"]) == (b"VALID", b"NHWC")
        if not is_plain or pad.op != "Pad" or pad.controls:
            continue
        sizes, shape = body.value(pad.inputs[1]), shape_of(pad.inputs[0])
        if sizes is None or sizes[[0, 3]].any() or not shape or not has_pixels(shape):
            continue
        weights = body.value(node.inputs[1])
        if weights is None or not np.isfinite(weights).all():  # A kernel may skip its own zeros.
            continue
        merged = node.replace(inputs=(pad.inputs[0], node.inputs[1]))
        if node.op == "Conv2D":
            pads = sizes.ravel().tolist()
            body.nodes[name] = merged.with_attrs(padding="EXPLICIT", explicit_paddings=pads)
        # Where oneDNN is on, TensorFlow aborts on a depthwise one with a bias and explicit padding.
        elif sizes[1:3].tolist() == _same_pads(node, shape, shape_of(node.inputs[1])):
            body.nodes[name] = merged.with_attrs(padding="SAME")
    body.prune()


def _same_pads(
    node: Node, images: Sequence[int | None], weights: PartialShape
) -> list[list[int]] | None:
    """Return what ``SAME`` puts before and after each axis of an image, if that is known."""
    pads = []
    for axis in (1, 2):
        size, window, stride = images[axis], weights and weights[axis - 1], node["strides"][axis]
        if not size or not window:
            return None
        reach = (window - 1) * node["dilations"][axis] + 1
        total = max((size - 1) // stride * stride + reach - size, 0)
        pads.append([total // 2, total - total // 2])
    return pads
