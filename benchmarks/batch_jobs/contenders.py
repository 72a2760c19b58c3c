"""What each timed process runs. It prints the seconds of its work, and then its status."""

import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

SIDE, BATCH_SIZE = 224, 32


def command(model: str, few_rows: str, rows: str, output: str, *options: str) -> float:
    """``tfc run``, once a few rows have done its imports, less the time to load the model."""
    import tfc
    from tfc._cli import main

    def seconds_of(source: str) -> float:
        start = time.perf_counter()
        assert main(["run", model, f"--rows={source}", f"--output={output}", *options]) == 0
        return time.perf_counter() - start

    seconds_of(few_rows)
    start = time.perf_counter()
    tfc.load(model).close()
    loading = time.perf_counter() - start
    return seconds_of(rows) - loading


def pipeline(model: str, few_rows: str, rows: str, output: str) -> float:
    """`tensorflow`, fed by `tf.data` with parallel decoding and prefetching."""
    import tensorflow as tf

    loaded = tf.saved_model.load(model)

    def decode(path):
        image = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
        return tf.image.resize(image, (SIDE, SIDE))

    def seconds_of(folder: str) -> float:
        start = time.perf_counter()
        paths = sorted(map(str, Path(folder).iterdir()))
        images = tf.data.Dataset.from_tensor_slices(paths).map(decode, tf.data.AUTOTUNE)
        batches = images.batch(BATCH_SIZE).prefetch(tf.data.AUTOTUNE)
        logits = np.concatenate([loaded.signatures["pixels"](pixels=x)["logits"] for x in batches])
        lists = pa.FixedSizeListArray.from_arrays(logits.ravel(), logits.shape[1])
        pq.write_table(pa.table({"path": paths, "logits": lists}), output)
        return time.perf_counter() - start

    seconds_of(few_rows)
    return seconds_of(rows)


if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    print({"tfc": command, "tf.data": pipeline}[name](*arguments))
    print(Path("/proc/self/status").read_text())
