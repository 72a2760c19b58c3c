"""Seven architectures as seeded Keras 3 exports, and the same nets converted to ONNX."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from benchmarks import nets
from benchmarks.optimized.converting import convert

FOLDER = nets.BUILD / "architectures"


def _dense(*, normalized: bool) -> tuple[Any, Any]:
    x = y = keras.Input([32], name="x")
    for _ in range(2):
        y = layers.Dense(64, bias_initializer="normal")(y)
        y = layers.ReLU()(layers.BatchNormalization()(y) if normalized else y)
    return x, layers.Dense(10, "softmax", bias_initializer="normal")(y)


def _lstm() -> tuple[Any, Any]:
    x = keras.Input([50, 32], name="x")
    return x, layers.Dense(10, "softmax")(layers.LSTM(64)(x))


def _transformer() -> tuple[Any, Any]:
    width, heads = 256, 4
    gelu = functools.partial(keras.activations.gelu, approximate=True)  # tf2onnx lacks the exact.
    x = y = keras.Input([64, width], name="x")
    for _ in range(4):
        y = layers.LayerNormalization()(y + layers.MultiHeadAttention(heads, width // heads)(y, y))
        hidden = layers.Dense(4 * width, gelu, bias_initializer="normal")(y)
        y = layers.LayerNormalization()(y + layers.Dense(width, bias_initializer="normal")(hidden))
    return x, layers.Dense(10, "softmax")(layers.GlobalAveragePooling1D()(y))


def _application(make: Callable[..., Any]) -> tuple[Any, Any]:
    x = keras.Input([224, 224, 3], name="x")
    return x, make(weights=None, input_tensor=x).output


ARCHITECTURES: dict[str, Callable[[], tuple[Any, Any]]] = {
    "dense": functools.partial(_dense, normalized=False),
    "dense_batch_norm": functools.partial(_dense, normalized=True),
    "lstm": _lstm,
    "transformer": _transformer,
    "mobilenet_v2": functools.partial(_application, keras.applications.MobileNetV2),
    "efficientnet_b0": functools.partial(_application, keras.applications.EfficientNetB0),
    "resnet50": functools.partial(_application, keras.applications.ResNet50),
}


def _built(name: str) -> Any:
    """One training pass sets the batch norm statistics, without which a deep net gives zeros."""
    keras.utils.set_random_seed(0)
    x, y = ARCHITECTURES[name]()
    net = keras.Model(x, {"y": y})
    for layer in net.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    net(np.random.default_rng(1).random((4, *x.shape[1:]), np.float32), training=True)
    return net


def make(name: str) -> tuple[Path, Path]:
    """Return the export and the ONNX file, which is written last and so marks a finished pair."""
    if (onnx_file := FOLDER / f"{name}.onnx").exists():
        return FOLDER / name, onnx_file
    FOLDER.mkdir(parents=True, exist_ok=True)
    net = _built(name)
    net.export(str(FOLDER / name), verbose=False)
    inputs = [tf.TensorSpec(net.input_shape, name="x")]
    convert(tf.function(lambda x: net(x), input_signature=inputs), inputs, onnx_file)
    return FOLDER / name, onnx_file
