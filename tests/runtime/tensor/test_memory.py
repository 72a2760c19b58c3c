"""Encoding costs the tensor and next to nothing else, even the first time."""

import json
import os
import re
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import tfc
from tests.support import run

ROWS, WIDTH = 1000, 5000


def rows_of(item):
    return [[item] * WIDTH] * ROWS


def grid(dtype):
    return np.ones((ROWS, WIDTH), dtype)


# Each makes a value, and gives a dtype and the bytes of heap that one element needs.
CASES = {
    "floats": lambda: (rows_of(0.5), None, 0),
    "floats to float16": lambda: (rows_of(0.5) * 2, "float16", 0),
    "ints that turn out to need int64": lambda: ([*rows_of(1), [2**40] * WIDTH], None, 0),
    "other sequences": lambda: ([range(250)] * 5 * ROWS, "int64", 0),
    "array": lambda: (grid("f4"), None, 0),
    "transposed": lambda: (grid("f4").T, None, 0),
    "big-endian": lambda: (grid(">f4"), None, 0),
    "narrowed": lambda: (grid("f8"), "float32", 0),
    "strided and narrowed": lambda: (grid("i8")[::-1].T, "int32", 0),
    "strided, swapped and widened": lambda: (grid(">c8").T, "complex128", 0),
    "list of arrays": lambda: (list(grid("f4")), None, 0),
    "buffer": lambda: (memoryview(grid("f4")), None, 0),
    "short strings": lambda: (rows_of("é")[:200], None, 0),
    "text array": lambda: (grid(">U1")[:200].T, None, 0),
    "one long string, last": lambda: ([*rows_of("a")[:200], ["a" * 23] * WIDTH], None, 0),
    "long strings": lambda: (["é" * 1000] * 10_000, None, 2000),
}


def status(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure(make):
    """Return the growth of the process as a multiple of the tensor, and that of Python's heap."""
    value, dtype, storage = make()
    # The first call also maps pages of code, which this count leaves out.
    mapped_files = status("RssFile")
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = status("VmRSS")
    tracemalloc.start()
    tensor = tfc.Tensor(value, dtype)
    heap = tracemalloc.get_traced_memory()[1]
    growth = status("VmHWM") - before - (status("RssFile") - mapped_files)
    return growth / (tensor.nbytes + tensor.size * storage), heap


@pytest.fixture(scope="module", params=[0, 1], ids=["plain", "oneDNN"])
def onednn(request):
    return request.param


@pytest.fixture(scope="module")
def measurements(onednn):
    # A fixed threshold stops malloc from serving the tensor out of memory that is already counted.
    env = {"MALLOC_MMAP_THRESHOLD_": 2**17, "TF_ENABLE_ONEDNN_OPTS": onednn}
    lines = run(
        sys.executable, "-m", "tests.runtime.tensor.test_memory", env=env
    ).stdout.splitlines()
    return dict(map(json.loads, lines))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("case", CASES)
def test_peak_memory_is_that_of_the_tensor(case, onednn, measurements):
    ratio, heap = measurements[case]
    # oneDNN's pool takes memory in powers of two, and a 32nd of that again for its records.
    assert 0.9 < ratio <= (1.1 if onednn else 1.05)
    assert heap < 64_000


def test_streams_and_views_copy_nothing(tmp_path):
    tensor = tfc.Tensor.zeros((ROWS, 1000))
    with (tmp_path / "raw").open("w+b") as file:
        tracemalloc.start()
        try:
            tensor.reshape(-1).bitcast("int32")[1:].write_to(file)
            file.seek(0)
            tfc.Tensor.wrap(tfc.Tensor.read_from(file, "int32", tensor.size - 1).numpy())
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 64_000


if __name__ == "__main__":
    tfc.library_info(), tfc.Tensor
    for name, make in CASES.items():
        # Each case is the first use of tensors in its process.
        if os.fork() == 0:
            print(json.dumps([name, measure(make)]), flush=True)
            os._exit(0)
        os.wait()
