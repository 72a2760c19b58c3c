"""Trained models from the model hub, exported on first use and kept under build/.

Each script names the packages that it needs, and uv gives it an environment of its own. So
importing this does not import `tensorflow`.
"""

import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

ROOT = Path(__file__).resolve().parents[1]
FOLDER = ROOT / "build" / "benchmarks" / "trained"
_EXPORT_MINILM = ROOT / "examples" / "embed_text" / "export.py"
_EXPORT_RESNET = ROOT / "benchmarks" / "optimized" / "export_resnet.py"


def minilm() -> Path:
    """all-MiniLM-L6-v2, from int32 `input_ids` and `attention_mask` to `embedding`."""
    return _exported("minilm", _EXPORT_MINILM, "--without-tokenizer")


def minilm_text() -> Path:
    """The same from `text`. Its tokeniser needs the ops of tensorflow-text."""
    return _exported("minilm_text", _EXPORT_MINILM)


def resnet50_jpeg() -> Path:
    """ResNet-50, from `jpeg` to `logits`. The signature `pixels` leaves out the decoding."""
    return _exported("resnet50_jpeg", _EXPORT_RESNET)


def _exported(name: str, script: Path, *options: str) -> Path:
    folder, partial = FOLDER / name, FOLDER / f"{name}.partial"
    with FileLock(FOLDER / f"{name}.lock"):
        if not folder.exists():
            shutil.rmtree(partial, ignore_errors=True)
            uv = [sys.executable, "-m", "uv", "run", "--quiet", "--script"]
            subprocess.run([*uv, script, partial, *options], check=True)
            partial.rename(folder)
    return folder
