"""One search, in a process of its own so that its memory can be measured.

Importing this must not import `tensorflow`.
"""

import time
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, NamedTuple

import psutil

import tfc

SECONDS = 25
ROUGH_TOLERANCE = 0.05


class Found(NamedTuple):
    routes: list[str]
    seconds: float
    plain_bytes: int
    """Resident memory after a load and a call."""
    optimized_bytes: int
    """And after the search and a call, with the original closed."""


def signature_of(model: tfc.Model, inputs: dict[str, Any], outputs: list[str]) -> tfc.Signature:
    return model.default_signature if model.path.is_dir() else model.prune([*inputs], outputs)


def load_text_ops() -> None:
    tfc.load_op_library(distribution("tensorflow-text").locate_file("tensorflow_text/python/ops"))


def search(
    path: Path,
    inputs: dict[str, Any],
    outputs: list[str],
    precision: str,
    threads: int,
    folder: Path,
) -> Found:
    """Save the optimised signature in `folder`."""
    if "text" in inputs:
        load_text_ops()
    tolerance = None if precision == "float32" else ROUGH_TOLERANCE
    with tfc.load(path, config=tfc.Config(intra_op_threads=threads)) as model:
        signature = signature_of(model, inputs, outputs)
        signature(inputs)
        plain, start = _resident_bytes(), time.monotonic()
        fast = signature.optimize(inputs, seconds=SECONDS, precision=precision, tolerance=tolerance)
        seconds = time.monotonic() - start
    del model, signature
    fast(inputs)
    optimized = _resident_bytes()
    fast.save(folder, overwrite=True)
    print(fast.report, end="\n\n", flush=True)
    return Found([trial.route for trial in fast.report if trial.chosen], seconds, plain, optimized)


def _resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)
