"""Converts a model to ONNX, for the peer."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tf2onnx
from onnx.helper import make_node
from onnx.numpy_helper import from_array


def convert(function: Any, inputs: list[tf.TensorSpec], file: Path) -> None:
    """Write a `tf.function` as `file`, whole or not at all."""
    model, _ = tf2onnx.convert.from_function(function, inputs, opset=17)
    # tf2onnx leaves as inputs the tensors that a layer holds outside its variables.
    captures = function.get_concrete_function().graph.captures
    values = {inner.name: outer for outer, inner in captures}
    for extra in model.graph.input[len(inputs) :]:
        model.graph.initializer.append(from_array(values[extra.name].numpy(), extra.name))
    del model.graph.input[len(inputs) :]
    _spell_erfc(model.graph)
    partial = file.with_suffix(".partial")
    partial.write_bytes(model.SerializeToString())
    partial.rename(file)


def _spell_erfc(graph: Any) -> None:
    """tf2onnx passes this op on, but ONNX has only Erf."""
    for place, node in reversed([*enumerate(graph.node)]):
        if node.op_type == "Erfc":
            one, erf = f"{node.name}/one", f"{node.name}/erf"
            graph.initializer.append(from_array(np.array(1, np.float32), one))
            graph.node.insert(place + 1, make_node("Sub", [one, erf], node.output))
            node.op_type, node.output[0] = "Erf", erf


def onnx_of_signature(folder: Path, name: str = "serving_default") -> Path:
    """Return the file for a signature of an export, which is made on first use."""
    if not (file := folder.with_suffix(".onnx")).exists():
        model = tf.saved_model.load(str(folder))
        specs = model.signatures[name].structured_input_signature[1]

        def call(*values: Any) -> Any:
            return model.signatures[name](**dict(zip(specs, values, strict=True)))

        convert(tf.function(call, [*specs.values()]), [*specs.values()], file)
    return file
