"""Models that show what a cluster does with them."""

from pathlib import Path

import tensorflow.compat.v1 as tf

from . import model
from ._builder import serve, vector


@model()
def run_counter(path: Path) -> None:
    """x [None] -> runs int64 [None]: how many runs this load has made, with this one."""
    x, runs = vector("x"), tf.Variable(0, dtype=tf.int64, use_resource=True)
    serve(path, {"x": x}, {"runs": tf.fill(tf.shape(x), runs.assign_add(1))})


@model()
def many_ranks(path: Path) -> None:
    """x [None, 4] -> square [None, 2, 2] of x, and with no batch axis, total [] and pair [2]."""
    x = tf.placeholder(tf.float32, [None, 4], "x")
    total = tf.reduce_sum(x)
    outputs = {"square": tf.reshape(x, [-1, 2, 2]), "total": total, "pair": tf.stack([total] * 2)}
    serve(path, {"x": x}, outputs)


@model()
def brightness(path: Path) -> None:
    """image [None, 4, 4, 3] -> mean [None] of its pixels."""
    image = tf.placeholder(tf.float32, [None, 4, 4, 3], "image")
    serve(path, {"image": image}, {"mean": tf.reduce_mean(image, [1, 2, 3])})
