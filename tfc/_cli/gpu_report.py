"""Why TensorFlow has no GPU, for ``tfc doctor``."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from tfc._formats import cache
from tfc._runtime.graph.kernels import kernels_of

_START = "import tfc; tfc.Session(tfc.Graph(), tfc.Config(gpu_memory_growth=True))"
# Recent builds name a library that they miss only in the verbose log.
_VERBOSE = {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "dso_loader=1"}
_LOG_LINE = re.compile(r"\b(?:dso_loader|dlopen_checker|cuda\w+|gpu_device)\.cc:\d+\] (.+)")
_DRIVER = "'libcuda.so.1'"


def reasons(library: Path) -> Iterator[tuple[str, object]]:
    """Yield what keeps the loaded `library` from a GPU, each under a label."""
    if not any(kernel.device_type == "GPU" for kernel in kernels_of("MatMul")):
        yield "build", "for the CPU only; on Linux x86-64, `tfc install --gpu` fetches one for CUDA"
        return
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        yield "hidden", f"by CUDA_VISIBLE_DEVICES={visible}"
    complaints = complaints_in(_log_of_a_start(library))
    if any(_DRIVER in complaint for complaint in complaints):
        yield "driver", "NVIDIA's driver is not installed, or a container was not given it"
    yield "CUDA from pip", _pip_packages(library.parent)
    yield from (("TensorFlow says", complaint) for complaint in complaints)


def complaints_in(log: str) -> list[str]:
    messages = dict.fromkeys(_LOG_LINE.findall(log))
    return [message for message in messages if not message.startswith("Successfully")]


def _log_of_a_start(library: Path) -> str:
    """The log's level is fixed as the library loads, so this takes another process."""
    env = {**os.environ, **_VERBOSE, "TFC_LIBRARY": str(library)}
    command = [sys.executable, "-P", "-c", _START]
    return subprocess.run(command, env=env, capture_output=True, errors="replace").stderr


def _pip_packages(folder: Path) -> str:
    packages = folder.parent / cache.CUDA
    if packages.is_dir():
        return f"in {packages.resolve()}"
    if (requirements := folder / cache.CUDA_REQUIREMENTS).exists():
        return f"none; run `pip install -r {requirements}`, then `tfc install --gpu` as before"
    return f"none in {packages}, where the library looks for it"
