"""Models whose arguments a careless reader would mistake for something else."""

from pathlib import Path
from typing import Any

import tensorflow as tf

from . import model


@model()
def values_and_integers(path: Path) -> None:
    """A signature for each use of a list of inputs [None] and inputs_1 int64 [None] -> y."""
    uses = {
        "repeat": tf.repeat,
        "mask": lambda x, n: tf.boolean_mask(x, tf.equal(n, 0)),
        "segments": tf.math.segment_sum,
        "first": lambda x, n: x[: n[0]],
        "inner": lambda x, n: tf.function(tf.repeat)(x, tf.function(tf.identity)(n)),
    }

    def signature(use: Any) -> Any:
        pair = [tf.TensorSpec([None]), tf.TensorSpec([None], tf.int64)]
        return tf.function(lambda inputs: {"y": use(*inputs)}, input_signature=[pair])

    tf.saved_model.save(tf.Module(), str(path), {name: signature(uses[name]) for name in uses})


@model()
def ragged_uses(path: Path) -> None:
    """A signature for each use of x, a ragged [None, None] that is not recorded -> y [None]."""
    uses = {
        "sum": lambda x: tf.reduce_sum(x, 1),
        "padded": lambda x: tf.reduce_sum(x.to_tensor(), 1),
        "sparse": lambda x: tf.sparse.reduce_sum(x.to_sparse(), 1),
        "mapped": lambda x: tf.map_fn(tf.reduce_sum, x, fn_output_signature=tf.float32),
        "inner": lambda x: tf.reduce_sum(tf.function(lambda y: y + y)(x), 1) / 2,
    }

    def signature(use: Any) -> Any:
        rows = tf.RaggedTensorSpec([None, None])
        return tf.function(lambda x: {"y": use(x)}, input_signature=[rows])

    tf.saved_model.save(tf.Module(), str(path), {name: signature(uses[name]) for name in uses})


@model()
def odd_keywords(path: Path) -> None:
    """`any_names(**kwargs)` adds `_x`, `a/b` and `1st`; `declared(_x)` doubles."""
    root, one = tf.Module(), tf.constant(1.0)
    root.any_names = tf.function(lambda **kwargs: tf.add_n([*kwargs.values()]))
    root.any_names(**{"_x": one, "a/b": one, "1st": one})
    root.declared = tf.function(lambda _x: 2 * _x)
    root.declared(one)
    tf.saved_model.save(root, str(path))
