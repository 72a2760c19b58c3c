"""Models whose rows stay apart in ways that are hard to see, and models whose rows meet."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
import tf_keras

from . import TF2_VARIABLES, model, weights

MATRIX = tf.TensorSpec([None, None], name="x")
TEXT = tf.TensorSpec([None], tf.string, name="x")


def _save(path: Path, functions: dict[str, Callable[..., Any]], *specs: Any, **held: Any) -> None:
    module = tf.Module()
    module.held = held
    signatures = {
        name: tf.function(lambda *x, f=f: {"y": f(*x)}, autograph=False).get_concrete_function(
            *specs
        )
        for name, f in functions.items()
    }
    tf.saved_model.save(module, str(path), signatures)


def _running_total(x: Any) -> Any:
    return tf.scan(lambda total, row: total + row, x)


def _each_with_first(x: Any) -> Any:
    return tf.map_fn(lambda row: row - x[0], x)


def _checked(x: Any, check: Callable[[], Any]) -> Any:
    with tf.control_dependencies([check()]):
        return tf.identity(x)


@model()
def meeting_rows(path: Path) -> None:
    """x [None, None] -> y, by a signature for each way in which one row may affect another."""
    functions = {
        "repeated": lambda x: tf.repeat(x[:, 0], tf.cast(x[:, 1], tf.int32)),
        "centred": lambda x: x - tf.reduce_mean(x, 0),
        "scaled": lambda x: x / tf.reduce_max(x),
        "padded": lambda x: tf.ragged.boolean_mask(x, x > 1).to_tensor(),
        "masked": lambda x: tf.sequence_mask(x[:, 1]),
        "filtered": lambda x: tf.boolean_mask(x, x[:, 1] > 0),
        "numbered": lambda x: tf.unique(x[:, 0]).idx,
        "sorted": lambda x: tf.sort(x, 0),
        "indexed": lambda x: tf.range(tf.shape(x)[0]),
        "counted": lambda x: x * tf.cast(tf.shape(x)[0], tf.float32),
        "similar": lambda x: tf.reduce_sum(tf.matmul(x, x, transpose_b=True), 1),
        "chosen": lambda x: tf.cond(tf.reduce_all(x > 0), lambda: x, lambda: -x),
        "looped": lambda x: tf.while_loop(lambda y: tf.reduce_max(y) < 200, lambda y: [y + 7], [x])[
            0
        ],
        "scanned": _running_total,
        "mapped": _each_with_first,
        "asserted": lambda x: _checked(x, lambda: tf.Assert(tf.reduce_any(x[:, 1] > 0), ["none"])),
    }
    _save(path, functions, MATRIX)


@model()
def meeting_words(path: Path) -> None:
    """x string [None] -> y: its words, `padded` or `sparse`, or the `numbered` first ones."""
    functions = {
        "padded": lambda x: tf.strings.split(x).to_tensor(),
        "sparse": lambda x: tf.strings.split(x).to_sparse(),
        "numbered": lambda x: tf.strings.split(x).row_starts(),
    }
    _save(path, functions, TEXT)


@model()
def separate_words(path: Path) -> None:
    """x string [None] -> y, by a signature for each way to work on the words of a row."""
    vectors = tf.constant(weights(16, 3))

    def ids(x: Any) -> Any:
        return tf.strings.to_hash_bucket_fast(tf.strings.split(x), 16)

    functions = {
        "ragged": lambda x: tf.strings.split(tf.strings.lower(x)),
        "fixed": lambda x: ids(x).to_tensor(shape=[None, 4]),
        "counted": lambda x: tf.strings.split(x).row_lengths(),
        "embedded": lambda x: tf.reduce_mean(tf.gather(vectors, ids(x)), 1),
        "joined": lambda x: tf.strings.reduce_join(tf.strings.split(x), 1, separator="-"),
        "mapped": lambda x: tf.map_fn(lambda s: tf.size(tf.strings.split(s)), x, tf.int32),
        "bagged": lambda x: tf.nn.safe_embedding_lookup_sparse(vectors, ids(x).to_sparse()),
    }
    _save(path, functions, TEXT)


@model()
def row_counter(path: Path) -> None:
    """x [None, None], steps int64 [None] -> y = 2 * x.

    Each row counts to its `steps`, and a negative element of x fails the run.
    """

    def count(limit: Any) -> Any:
        return tf.while_loop(lambda i: i < limit, lambda i: [i + 1], [tf.constant(0, tf.int64)])[0]

    def serve(x: Any, steps: Any) -> Any:
        check = tf.debugging.assert_non_negative(x, summarize=100)
        with tf.control_dependencies([check, tf.map_fn(count, steps)]):
            return 2 * x

    _save(path, {"serving_default": serve}, MATRIX, tf.TensorSpec([None], tf.int64, name="steps"))


def _sequence_nets(library: Any) -> dict[str, Any]:
    library.utils.set_random_seed(0)
    layers = library.layers

    def attend(y: Any) -> Any:
        y = layers.LayerNormalization()(y + layers.MultiHeadAttention(2, 2)(y, y))
        return layers.GlobalAveragePooling1D()(y)

    def convolve(y: Any) -> Any:
        y = layers.Conv1D(3, 2, padding="causal", dilation_rate=2)(y)
        return layers.GlobalMaxPooling1D()(layers.BatchNormalization()(y))

    heads = {
        "lstm": layers.LSTM(3),
        "gru": layers.Bidirectional(layers.GRU(3, return_sequences=True)),
        "attention": attend,
        "convolution": convolve,
    }
    x = library.Input([None], dtype="int32")
    return {
        name: library.Model(x, head(layers.Embedding(9, 4, mask_zero=name != "convolution")(x)))
        for name, head in heads.items()
    }


@model(minimum=TF2_VARIABLES)
def sequence_nets(path: Path) -> None:
    """x int32 [None, None], ids below 9 -> y, by masked nets such as `lstm_2` for Keras 2."""
    nets = {
        f"{name}_{version}": net
        for version, library in ((2, tf_keras), (3, keras))
        for name, net in _sequence_nets(library).items()
    }
    held = [getattr(w, "_value", w) for net in nets.values() for w in net.variables]
    _save(path, nets, tf.TensorSpec([None, None], tf.int32, name="x"), variables=held)


@model()
def small_encoder(path: Path) -> None:
    """x int32 [None, None], ids below 9, with 0 for padding -> y [None, 8], as BERT computes it."""

    def dense(x: Any) -> Any:
        return tf.tensordot(x, weights(8, 8), [[2], [0]])

    def encode(x: Any) -> Any:
        rows, length = tf.shape(x)[0], tf.shape(x)[1]
        tf.debugging.assert_less(x, 9)
        mask = tf.cast(x > 0, tf.float32)
        places = tf.gather(weights(16, 8), tf.range(length)[None])
        y = (
            tf.gather(weights(9, 8), x)
            + places
            + tf.gather(weights(2, 8), tf.fill([rows, length], 0))
        )
        heads = tf.transpose(tf.reshape(dense(y), [rows, -1, 2, 4]), [0, 2, 1, 3])
        scores = tf.matmul(heads, heads, transpose_b=True)
        scores += (1 - tf.reshape(mask, [rows, 1, 1, length])) * -1e4
        mixed = tf.transpose(tf.matmul(tf.nn.softmax(scores), heads), [0, 2, 1, 3])
        y += dense(tf.reshape(mixed, [rows, -1, 8]))
        mean, variance = tf.nn.moments(y, [2], keepdims=True)
        y = tf.nn.batch_normalization(y, mean, variance, None, None, 1e-12)
        return tf.math.l2_normalize(tf.reduce_sum(y * mask[..., None], 1), 1)

    _save(path, {"serving_default": encode}, tf.TensorSpec([None, None], tf.int32, name="x"))


@model()
def doubled_rows(path: Path) -> None:
    """x [None, None] -> y = 2 * x."""
    _save(path, {"serving_default": lambda x: 2 * x}, MATRIX)


@model()
def sparse_means(path: Path) -> None:
    """x_0 sparse [None, None] -> y [None]: each row's `mean` over the whole width, or its `sum`."""
    functions = {
        "mean": lambda x: tf.reduce_mean(tf.sparse.to_dense(x), 1),
        "sum": lambda x: tf.sparse.reduce_sum(x, 1),
    }
    _save(path, functions, tf.SparseTensorSpec([None, None]))
