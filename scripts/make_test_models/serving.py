"""Models for batching and the server. Signatures are `serving_default` unless named."""

from collections.abc import Callable
from pathlib import Path

import tensorflow.compat.v1 as tf

from . import model, weights, write_vocabulary
from ._builder import save, serve, signature, vector


@model()
def not_by_row(path: Path) -> None:
    """x [None] -> y, by `total` [], `distinct` [None] or `pair` [2]; `fixed` takes x [1]."""
    x, fixed = vector("x"), tf.placeholder(tf.float32, [1], "fixed")
    outputs = {"total": tf.reduce_sum(x), "distinct": tf.unique(x).y}
    outputs["pair"] = tf.stack([tf.reduce_min(x), tf.reduce_max(x)])
    signatures = {name: signature({"x": x}, {"y": y}) for name, y in outputs.items()}
    signatures["uneven"] = signature({"x": x}, {"x": 1 * x, "pair": outputs["pair"]})
    save(path, signatures | {"fixed": signature({"x": fixed}, {"y": 2 * fixed})})


@model()
def half_plus_two(path: Path) -> None:
    """x [None, 1] -> y = x / 2 + 2. `regress`, `classify` and `scores` take tf.Examples of x.

    `classify` gives the classes low and high with the scores x and y; `scores` has no classes.
    """
    examples = vector("examples", tf.string)
    x = tf.identity(
        tf.io.parse_example(examples, {"x": tf.io.FixedLenFeature([1], "float32")})["x"]
    )
    y = x / 2 + 2
    scores = {"scores": tf.concat([x, y], 1)}
    classes = {"classes": tf.tile([["low", "high"]], [tf.shape(x)[0], 1])}
    signatures = {
        "serving_default": signature({"x": x}, {"y": y}),
        "regress": signature({"inputs": examples}, {"outputs": y}, "regress"),
        "classify": signature({"inputs": examples}, scores | classes, "classify"),
        "scores": signature({"inputs": examples}, scores, "classify"),
    }
    save(path, signatures)


@model()
def echo_bytes(path: Path) -> None:
    """data string [None] -> text and data_bytes, both the same. `read` fails to open name []."""
    data, file = vector("data", tf.string), tf.placeholder(tf.string, [], "name")
    outputs = {"text": tf.identity(data), "data_bytes": tf.identity(data)}
    read = signature({"name": file}, {"contents": tf.io.read_file("/no/such/folder/" + file)})
    save(path, {"serving_default": signature({"data": data}, outputs), "read": read})


def _offset(path: Path, offset: float) -> None:
    x = vector("x")
    ballast = tf.Variable(weights(1 << 20), use_resource=True)
    nothing = 0 * tf.gather(ballast, tf.zeros_like(x, tf.int32))
    serve(path, {"x": x}, {"y": x + nothing + tf.Variable(offset, use_resource=True)})


@model()
def plus_quarter(path: Path) -> None:
    """x [None] -> y = x + 0.25, with 4 MiB of variables, so that a leaked load shows."""
    _offset(path, 0.25)


@model()
def plus_half(path: Path) -> None:
    """`plus_quarter`, but y = x + 0.5."""
    _offset(path, 0.5)


@model()
def repeats(path: Path) -> None:
    """x int32 [None] -> y [None], with each element as many times as its value."""
    x = vector("x", tf.int32)
    serve(path, {"x": x}, {"y": tf.repeat(x, x)})


@model()
def late_asset(path: Path) -> None:
    """x [None] -> y = x + 20, the size of an asset that each run reads, and no load does."""
    file = tf.constant(write_vocabulary(path))
    tf.add_to_collection(tf.GraphKeys.ASSET_FILEPATHS, file)
    name = tf.Variable("", collections=[tf.GraphKeys.LOCAL_VARIABLES], use_resource=True)
    x, size = vector("x"), tf.strings.length(tf.io.read_file(name))
    serve(path, {"x": x}, {"y": x + tf.cast(size, tf.float32)}, main_op=name.assign(file).op)


@model()
def unset_variable(path: Path) -> None:
    """x [None] -> y, by a variable that is neither saved nor initialised, so every run fails."""
    x, offset = vector("x"), tf.Variable(1.0, collections=[], use_resource=True)
    serve(path, {"x": x}, {"y": x + offset})


def _with_extra(path: Path, extra: Callable[[tf.Tensor], tf.Tensor]) -> None:
    x = vector("x")
    outputs = {"serving_default": x + 1, "extra": extra(x)}
    save(path, {name: signature({"x": x}, {"y": y}) for name, y in outputs.items()})


@model()
def sound_extra(path: Path) -> None:
    """x [None] -> y = x + 1, and y = -x by the signature `extra`."""
    _with_extra(path, tf.negative)


@model()
def callback_extra(path: Path) -> None:
    """`sound_extra`, where `extra` calls a function that calls back into Python."""
    _with_extra(path, tf.function(lambda x: tf.py_function(tf.negative, [x], tf.float32)))


@model()
def kernelless_extra(path: Path) -> None:
    """`sound_extra`, where `extra` calls a function with a dtype that no kernel takes."""
    _with_extra(path, tf.function(lambda x: tf.linalg.cholesky(tf.cast([[x[0]]], tf.half))))


@model()
def gated(path: Path) -> None:
    """x [None], gate string [None] -> y = 2 * x, batch int32 [None], the size of the run.

    The run goes on for as long as there is a file with the name of the first gate.
    """
    x, gate = vector("x"), vector("gate", tf.string)
    count = tf.while_loop(lambda n: n > 0, lambda _: tf.size(tf.io.matching_files(gate[0])), [1])
    y = 2 * x + tf.cast(count, tf.float32)
    rows = tf.shape(y)[0]
    serve(path, {"x": x, "gate": gate}, {"y": y, "batch": tf.fill([rows], rows)})
