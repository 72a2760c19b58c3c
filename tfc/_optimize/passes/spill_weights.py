"""Moves the weights of a body to a file, which takes memory only where a run reads it."""

import contextlib
import mmap
import tempfile

import numpy as np

from tfc._capi.native import ALIGNMENT
from tfc._formats.dtypes import Kind, kind_of
from tfc._optimize.ir import Body
from tfc._optimize.ir.writing import is_large_constant
from tfc._runtime.tensor import Tensor


def spill_weights(body: Body) -> None:
    """The file has no name, so it goes with its last tensor. With no room for it, nothing moves."""
    weights = {
        name: node.contents[0].numpy()
        for name, node in body.nodes.items()
        if is_large_constant(node) and kind_of(*node.dtypes) is Kind.REAL
    }
    if not weights:
        return
    with contextlib.suppress(OSError), tempfile.TemporaryFile() as file:
        offsets = {}
        for name, array in weights.items():
            offsets[name] = file.seek(file.tell() + -file.tell() % ALIGNMENT)
            file.write(array.view(np.uint8).data)
        file.flush()
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        for name, array in weights.items():
            view = np.ndarray(array.shape, array.dtype, mapped, offsets[name])
            body.nodes[name] = body.nodes[name].replace(contents=(Tensor.wrap(view),))
