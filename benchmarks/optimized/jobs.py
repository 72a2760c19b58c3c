"""What is timed: each job is a model, with the inputs of the calls that make its rows."""

import io
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from matplotlib.cbook import get_sample_data
from PIL import Image
from tokenizers import Tokenizer

from benchmarks import nets, trained
from benchmarks.optimized import architectures
from benchmarks.optimized.converting import onnx_of_signature

Inputs = dict[str, Any]

SEVEN = {
    "dense": "Dense 32-64-64-10",
    "dense_batch_norm": "Dense with batch norm",
    "lstm": "LSTM, 50 steps",
    "transformer": "Transformer, 4 layers",
    "mobilenet_v2": "MobileNetV2",
    "efficientnet_b0": "EfficientNetB0",
    "resnet50": "ResNet50",
}
LARGE_BATCH = 32
_TOKENS = 21, 78, 135
_WORDS = "the quick brown fox runs over the hill and down to the old stone bridge".split()  # noqa: SIM905
"""Each is one token."""


class Job(NamedTuple):
    name: str
    calls: dict[str, Inputs]
    """By the title of its row. The model is optimised on the first alone."""
    path: Path
    onnx_file: Path | None
    outputs: list[str]
    """For a frozen graph, these and the keys of the inputs are the names of tensors."""
    for_onnx: Callable[[Inputs], Inputs] | None = None
    """What onnxruntime's user does first, where the export does it in the graph."""
    precision: str = "float32"


def _architecture(name: str, batch_size: int) -> Job:
    path, onnx_file = architectures.make(name)
    _, *axes = onnx.load(onnx_file).graph.input[0].type.tensor_type.shape.dim
    x = np.random.default_rng(0).random((batch_size, *(a.dim_value for a in axes)), np.float32)
    return Job(name, {SEVEN[name]: {"x": x}}, path, onnx_file, ["y"])


def _text_of(tokens: int) -> Inputs:
    """The tokeniser adds one token at each end."""
    return {"text": [" ".join(_WORDS[place % len(_WORDS)] for place in range(tokens - 2))]}


def _tokenizer() -> Callable[[Inputs], Inputs]:
    tokenizer = Tokenizer.from_file(str(trained.minilm() / "assets.extra" / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()

    def tokenize(inputs: Inputs) -> Inputs:
        ids = np.int32([tokenizer.encode(text).ids for text in inputs["text"]])
        return {"input_ids": ids, "attention_mask": np.ones_like(ids)}

    return tokenize


def _minilm() -> Job:
    path, tokenize = trained.minilm(), _tokenizer()
    calls = {f"MiniLM, {count} tokens": tokenize(_text_of(count)) for count in _TOKENS}
    return Job("minilm", calls, path, onnx_of_signature(path), ["embedding"])


def _minilm_text() -> Job:
    calls = {f"MiniLM from text, {count} tokens": _text_of(count) for count in _TOKENS}
    onnx_file = onnx_of_signature(trained.minilm())
    return Job("minilm_text", calls, trained.minilm_text(), onnx_file, ["embedding"], _tokenizer())


def _decoded(inputs: Inputs) -> Inputs:
    """Do with Pillow what `export_resnet.py` does in the graph."""
    (image,) = (Image.open(io.BytesIO(jpeg)) for jpeg in inputs["jpeg"])
    width, height = (side * 256 // min(image.size) for side in image.size)
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC), np.float32)
    top, left = (height - 224) // 2, (width - 224) // 2
    return {"pixels": pixels[None, top : top + 224, left : left + 224]}


def _resnet50_jpeg() -> Job:
    photo = Path(get_sample_data("grace_hopper.jpg", asfileobj=False)).read_bytes()
    path, calls = trained.resnet50_jpeg(), {"ResNet-50 from a JPEG": {"jpeg": [photo]}}
    onnx_file = onnx_of_signature(path, "pixels")
    return Job("resnet50_jpeg", calls, path, onnx_file, ["logits"], _decoded)


def _public(name: str) -> Job | None:
    folder = Path(os.environ.get("TFC_PUBLIC_MODELS", nets.ROOT.parent / "shared" / "models"), name)
    if not folder.is_dir():
        return None
    case = json.loads((folder / "case.json").read_text())
    with np.load(folder / "case.npz") as arrays:
        inputs = {key: arrays[name] for key, name in case["inputs"].items()}
    path, outputs = folder / case["path"], sorted(case["outputs"])
    # tf2onnx fails on both frozen graphs.
    onnx_file = architectures.FOLDER / f"{name}.onnx" if path.is_dir() else None
    if onnx_file and not onnx_file.exists():
        options = ["--saved-model", path, "--output", onnx_file, "--opset", "17"]
        subprocess.run([sys.executable, "-m", "tf2onnx.convert", *options], check=True)
    return Job(name, {name: inputs}, path, onnx_file, outputs)


GROUPS: dict[str, dict[str, Callable[[], Job | None]]] = {
    "architectures": {name: partial(_architecture, name, 1) for name in SEVEN},
    "trained": {"minilm": _minilm, "minilm_text": _minilm_text, "resnet50_jpeg": _resnet50_jpeg},
    "public": {name: partial(_public, name) for name in ("basic_pitch", "fsrcnn_x2", "mtcnn")},
    "batches": {name: partial(_architecture, name, LARGE_BATCH) for name in [*SEVEN][3:]},
    "bfloat16": {
        "minilm": lambda: _minilm()._replace(precision="bfloat16"),
        "resnet50_jpeg": lambda: _resnet50_jpeg()._replace(precision="bfloat16"),
    },
}
MODELS = [*dict.fromkeys(name for makers in GROUPS.values() for name in makers)]


def jobs(group: str, names: list[str]) -> Iterator[Job]:
    """Export and convert what build/ lacks, on the way."""
    return filter(None, (make() for name, make in GROUPS[group].items() if name in names))
