"""The models that are timed: seeded Keras 3 exports, made on first use and kept under build/."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import onnx
import onnx.helper
import onnx.numpy_helper
import pytest

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build" / "benchmarks"


def _dense_net(*widths: int) -> Any:
    keras.utils.set_random_seed(0)
    x = y = keras.Input([widths[0]], name="x")
    for width in widths[1:-1]:
        y = keras.layers.Dense(width, "relu", bias_initializer="normal")(y)
    y = keras.layers.Dense(widths[-1], "softmax", bias_initializer="normal")(y)
    return keras.Model(x, {"y": y})


def _resnet() -> Any:
    keras.utils.set_random_seed(0)
    x = keras.Input([224, 224, 3], name="x")
    return keras.Model(x, {"y": keras.applications.ResNet50(weights=None)(x)})


def _pooling_net() -> Any:
    keras.utils.set_random_seed(0)
    x = keras.Input([224, 224, 3], name="x")
    y = keras.layers.Dense(10, "softmax")(keras.layers.GlobalAveragePooling2D()(x))
    return keras.Model(x, {"y": y})


def _exported(name: str, make: Callable[[], Any]) -> Path:
    folder = BUILD / name
    if not folder.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        make().export(str(folder.with_suffix(".partial")), verbose=False)
        folder.with_suffix(".partial").rename(folder)
    return folder


def small_net() -> Path:
    return _exported("small", lambda: _dense_net(32, 64, 64, 10))


def wide_net() -> Path:
    return _exported("wide", lambda: _dense_net(256, 512, 512, 10))


def large_net() -> Path:
    """Ten million weights."""
    return _exported("large", lambda: _dense_net(32, 2240, 2240, 2240, 10))


def image_net() -> Path:
    """Takes a whole image, and does little with it."""
    return _exported("image", _pooling_net)


def resnet50() -> Path:
    return _exported("resnet50", _resnet)


def basic_pitch() -> Path:
    folder = Path(os.environ.get("TFC_PUBLIC_MODELS", ROOT.parent / "shared" / "models"))
    if not folder.is_dir():
        pytest.skip("no public models; TFC_PUBLIC_MODELS names their folder")
    return folder / "basic_pitch" / "model"


def small_net_as_onnx() -> bytes:
    """Return `small_net`, layer by layer and with the same weights."""
    helper = onnx.helper
    layers = [layer for layer in _dense_net(32, 64, 64, 10).layers if layer.weights]
    nodes, weights, source = [], [], "x"
    for layer in layers:
        names = [f"{layer.name}/{part}" for part in ("kernel", "bias")]
        weights += map(onnx.numpy_helper.from_array, layer.get_weights(), names)
        activation, result = ("Softmax", "y") if layer is layers[-1] else ("Relu", layer.name)
        nodes.append(helper.make_node("Gemm", [source, *names], [f"{layer.name}/sum"]))
        nodes.append(helper.make_node(activation, [f"{layer.name}/sum"], [result]))
        source = result
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None, width])
        for name, width in (("x", 32), ("y", 10))
    )
    graph = helper.make_graph(nodes, "small", [x], [y], weights)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())
