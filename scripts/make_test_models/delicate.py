"""Models whose answers change if a compiler learns the values of their variables."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from . import TF2_VARIABLES, model, weights, write_vocabulary

TOKENS = tf.TensorSpec([None, None, 8])


def _traced(function: Callable[..., Any], *specs: Any) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def _save(path: Path, traced: Any) -> None:
    module = tf.Module()
    module.held = list(traced.variables)
    tf.saved_model.save(module, str(path), traced)


def _layer_norm() -> Callable[[Any], Any]:
    gamma, beta = tf.Variable(weights(8) + 1), tf.Variable(weights(1, 8)[0])

    def normalize(x: Any) -> Any:
        mean, variance = tf.nn.moments(x, [2], keepdims=True)
        return {"y": tf.nn.batch_normalization(x, mean, variance, beta, gamma, 1e-12)}

    return normalize


@model(minimum=TF2_VARIABLES)
def layer_norm(path: Path) -> None:
    """x [None, None, 8] -> y, normalised along the last axis with an epsilon of 1e-12."""
    normalize = _layer_norm()
    _save(path, _traced(normalize, TOKENS))


@model(suffix=".pb")
def frozen_layer_norm(path: Path) -> None:
    """`layer_norm` as a frozen graph, from the tensor x to the tensor Identity."""
    normalize = _layer_norm()
    frozen = convert_variables_to_constants_v2(_traced(normalize, TOKENS))
    path.write_bytes(frozen.graph.as_graph_def().SerializeToString())


@model(minimum=TF2_VARIABLES)
def delicate_sums(path: Path) -> None:
    """x [None] -> results that are finite at x = 1 only in the order in which they are written."""
    eps, one, huge = (tf.Variable(np.float32(value)) for value in (1e-9, 1, 1e30))

    def serve(x: Any) -> dict[str, Any]:
        def add_eps(turn: Any, _: Any) -> Any:
            return turn + 1, (1 - tf.abs(x)) + eps

        # Each has a difference of its own: TensorFlow does not reorder one that is shared.
        return {
            "loss": -tf.math.log((1 - x) + eps),
            "scaled": -tf.math.log((1 - tf.square(x)) * one + 1e-9),
            "derived": -tf.math.log((1 - tf.nn.relu(x)) + tf.square(tf.sqrt(eps))),
            "looped": -tf.math.log(tf.while_loop(lambda turn, _: turn < 2, add_eps, (0, x))[1]),
            "product": tf.math.log(tf.exp(-70 * x) * huge * huge),
        }

    _save(path, _traced(serve, tf.TensorSpec([None])))


@model(minimum=TF2_VARIABLES)
def residual_block(path: Path) -> None:
    """x [None, 6, 6, 8] -> y, by a convolution, a scale, a bias, a residual and a Relu."""
    kernel, scale, bias = map(tf.Variable, (weights(3, 3, 8, 8), weights(8), weights(1, 8)[0]))

    def serve(x: Any) -> dict[str, Any]:
        return {"y": tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME") * scale + bias + x)}

    _save(path, _traced(serve, tf.TensorSpec([None, 6, 6, 8])))


@model(minimum=TF2_VARIABLES)
def many_losses(path: Path) -> None:
    """x [None] -> loss, as in `delicate_sums` but with a captured constant, in 17 signatures."""
    eps = tf.constant(1e-9)
    traced = _traced(lambda x: {"loss": -tf.math.log((1 - x) + eps)}, tf.TensorSpec([None]))
    tf.saved_model.save(tf.Module(), str(path), {f"loss_{i}": traced for i in range(17)})


@model(minimum=TF2_VARIABLES)
def asset_path(path: Path) -> None:
    """x [None] -> x, and the length of the path of an asset, which each run needs."""
    module = tf.Module()
    module.asset = tf.saved_model.Asset(write_vocabulary(path))
    traced = _traced(lambda x: (x, tf.strings.length(module.asset)), tf.TensorSpec([None]))
    tf.saved_model.save(module, str(path), traced)
