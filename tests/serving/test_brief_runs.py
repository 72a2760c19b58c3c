"""A brief run moves to the event loop, and gives what it gave on TensorFlow's threads."""

import numpy as np

import tfc
from tests.serving.clients import client_of, tensor


def test_a_plain_model_treats_subnormals_alike_on_every_thread(tmp_path):
    graph = tfc.Graph()
    x = graph.ops.Placeholder(tfc.float32, shape=[None], name="x")
    graph.ops.Mul(x, 1e30, name="y")
    with tfc.Session(graph) as session:
        session.save(tmp_path / "m", {"serving_default": (["x"], ["y"])})
    values = np.float32([1e-40, 1e-30])
    expected = tfc.load(tmp_path / "m")(x=values)["y"].tolist()
    request = {"model_spec": {"name": "m"}, "inputs": {"x": tensor(tfc.Tensor(values))}}
    with client_of({"m": tmp_path / "m"}) as client:
        for _ in range(100):
            assert client("Predict", **request).outputs["y"].float_val == expected
