"""Times MiniLM on Spark, beside `predict_batch_udf` on `tensorflow`: ``scripts/benchmark-spark``.

Each contender has a Spark of its own, with two executors of one core each. Both take the same
cached token ids, in batches of the same size, with one thread a task. A first job loads the model,
and each then gets the best of its later jobs.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from benchmarks import trained
from benchmarks.report import DOCS, machine, rounded
from tests.support.spark import running_spark

TOKENS, BATCH_SIZE, PARTITIONS = 64, 32, 2
TARGET = 1.5
START, END = "<!-- spark -->\n", "<!-- end of spark -->"


class Timing(NamedTuple):
    first_job: float
    rows_a_second: float
    embeddings: np.ndarray


def inputs_of(count: int) -> dict[str, np.ndarray]:
    ids = np.random.default_rng(0).integers(1000, 30000, (count, TOKENS), np.int32)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def with_tfc(args: argparse.Namespace):
    import tfc

    model = tfc.load(trained.minilm(), config=tfc.Config(intra_op_threads=1))
    signature = model.default_signature.optimize(inputs_of(BATCH_SIZE), seconds=args.seconds)
    print(signature.report, flush=True)
    return lambda frame: tfc.spark.score(signature, frame, keep="id", batch_size=BATCH_SIZE)


def with_tensorflow(args: argparse.Namespace):
    from pyspark.ml.functions import predict_batch_udf
    from pyspark.sql.types import ArrayType, FloatType

    folder = str(trained.minilm())

    def load():
        import tensorflow as tf

        tf.config.threading.set_intra_op_parallelism_threads(1)
        tf.config.threading.set_inter_op_parallelism_threads(1)
        model = tf.saved_model.load(folder)

        def predict(ids, mask):
            serve = model.signatures["serving_default"]
            return serve(input_ids=ids, attention_mask=mask)["embedding"].numpy()

        return predict

    embed = predict_batch_udf(
        load,
        return_type=ArrayType(FloatType()),
        batch_size=BATCH_SIZE,
        input_tensor_shapes=[[TOKENS], [TOKENS]],
    )
    return lambda frame: frame.select("id", embed("input_ids", "attention_mask").alias("embedding"))


def timed(contender, args: argparse.Namespace) -> Timing:
    score = contender(args)
    columns = {name: list(rows) for name, rows in inputs_of(args.rows).items()}
    table = pa.table({"id": np.arange(args.rows), **columns})
    with tempfile.TemporaryDirectory() as folder, running_spark(Path(folder), quick=False) as spark:
        # Whole batches in each partition, so that both executors have the same work.
        spark.conf.set("spark.sql.execution.arrow.localRelationThreshold", 0)
        spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", args.rows // PARTITIONS)
        frame = spark.createDataFrame(table).cache()
        assert (frame.count(), frame.rdd.getNumPartitions()) == (args.rows, PARTITIONS)
        start, times = time.perf_counter(), []
        scores = score(frame)
        for _ in range(1 + args.turns):
            # A new plan each time, so that no result is used again.
            found = scores.select("id", "embedding").toArrow()
            times.append(time.perf_counter() - start)
            start = time.perf_counter()
    embeddings = np.stack(found.sort_by("id")["embedding"].to_numpy())
    return Timing(times[0], args.rows / min(times[1:]), embeddings)


def table_of(ours: Timing, theirs: Timing) -> str:
    ratio = ours.rows_a_second / theirs.rows_a_second
    rows = {"`tfc.spark.score`, optimised": ours, "`predict_batch_udf` on `tensorflow`": theirs}
    return "\n".join(
        [
            f"| MiniLM, {TOKENS} tokens a row | Rows a second | First job, with the load |",
            "|---|---|---|",
            *(
                f"| {name} | {rounded(each.rows_a_second)} | {rounded(each.first_job)} s |"
                for name, each in rows.items()
            ),
            f"\nThat is {ratio:.2f}x, so the target of {TARGET}x is "
            f"{'met' if ratio >= TARGET else 'missed'}.\n",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=512)
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=45, help="for the search")
    parser.add_argument("--write-docs", action="store_true")
    args = parser.parse_args()
    timings = []
    for contender in (with_tfc, with_tensorflow):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            timings.append(child.submit(timed, contender, args).result())
    np.testing.assert_allclose(*(each.embeddings for each in timings), atol=1e-4)
    print(text := f"{machine()}\n{table_of(*timings)}")
    if args.write_docs:
        page = DOCS / "performance.md"
        before, rest = page.read_text().split(START)
        page.write_text(before + START + text + rest[rest.index(END) :])


if __name__ == "__main__":
    main()
