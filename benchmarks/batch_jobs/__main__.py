"""Times batch jobs. Each contender has a process of its own. The best of its turns counts."""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import tfc
from benchmarks import trained
from benchmarks.batch_jobs.contenders import BATCH_SIZE, SIDE
from benchmarks.memory import peak_in
from tests.support.models import find_model
from tests.support.stores import running_s3

PAGE = Path(__file__).resolve().parents[2] / "docs" / "performance.md"
START, END = "<!-- jobs -->\n", "<!-- end of jobs -->"
HEADER = "| Work | Time | Beside | Time | Ratio | Target |\n|---|--:|---|--:|--:|---|"
SHARDS, SHARD_ROWS, WIDTH, PHOTOS, WORDS = 1000, 1000, 32, 192, 10_000
RANDOM = np.random.default_rng(0)


class Timing(NamedTuple):
    seconds: float
    peak: int


class Bench(NamedTuple):
    folder: Path
    scale: float
    turns: int

    def scaled(self, count: int) -> int:
        return max(round(count * self.scale), 2)

    def write(self, name: str, table: pa.Table) -> Path:
        (path := self.folder / name).parent.mkdir(exist_ok=True)
        pq.write_table(table, path, row_group_size=100_000, use_dictionary=False)
        return path

    def shards(self, name: str, count: int) -> Path:
        for at in range(count):
            self.write(f"{name}/part-{at:05}.parquet", numbers(SHARD_ROWS, at * SHARD_ROWS))
        return self.folder / name

    def race(self, *jobs: Sequence[object]) -> list[Timing]:
        """A job is a contender, a model, a few rows to warm it, the rows, and any options."""
        rounds = [list(itertools.starmap(self._time, enumerate(jobs))) for _ in range(self.turns)]
        return [Timing(*map(min, zip(*own, strict=True))) for own in zip(*rounds, strict=True)]

    def results(self, number: int) -> pa.Table:
        return pq.read_table(self.folder / f"results-{number}.parquet")

    def _time(self, number: int, job: Sequence[object]) -> Timing:
        arguments = [*job[:4], self.folder / f"results-{number}.parquet", *job[4:]]
        command = [sys.executable, "-m", "benchmarks.batch_jobs.contenders", *map(str, arguments)]
        env = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3"}
        env.pop("TF_ENABLE_ONEDNN_OPTS", None)  # Each library has its own default.
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return Timing(float(done.stdout.split()[0]), peak_in(done.stdout))


def numbers(count: int, first: int = 0) -> pa.Table:
    return with_ids(RANDOM.random((count, WIDTH), np.float32), first)


def with_ids(matrix: np.ndarray, first: int = 0) -> pa.Table:
    lists = pa.ListArray.from_arrays(np.arange(0, matrix.size + 1, matrix.shape[1]), matrix.ravel())
    return pa.table({"id": np.arange(first, first + len(matrix)), "x": lists})


def line(
    work: str, ours: str, peer: str, theirs: str, ratio: float, target: str, is_met: bool
) -> str:
    verdict = "met" if is_met else "**missed**"
    return f"| {work} | {ours} | {peer} | {theirs} | {ratio:.2f}x | {target}: {verdict} |"


def speed(work: str, peer: str, timings: Sequence[Timing], least: float) -> str:
    ours, theirs = (f"{timing.seconds:.2f} s" for timing in timings)
    ratio = timings[1].seconds / timings[0].seconds
    return line(work, ours, peer, theirs, ratio, f"{least}x the speed", ratio >= least)


def growth(what: str, timings: Sequence[Timing], is_flat: bool) -> Iterator[str]:
    (large, small), work = timings, f"Ten times the {what}"
    times, ratio = [f"{each.seconds:.2f} s" for each in timings], large.seconds / small.seconds
    yield line(work, times[0], "A tenth", times[1], ratio, "at most 12x the time", ratio <= 12)
    if is_flat:
        peaks, ratio = [f"{each.peak / 1e6:.0f} MB" for each in timings], large.peak / small.peak
        yield line(
            f"{work}, memory", peaks[0], "A tenth", peaks[1], ratio, "within a tenth", ratio <= 1.1
        )


def store(bench: Bench) -> Iterator[str]:
    local, model = bench.shards("shards", count := bench.scaled(SHARDS)), find_model("dense")
    with running_s3(Path(tempfile.mkdtemp(dir=bench.folder))) as s3:
        os.environ.update(s3.variables)
        bucket = s3.bucket()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda file: bucket.upload(file, f"in/{file.name}"), local.iterdir()))
        places = bucket.uri("in"), local
        timings = bench.race(*(["tfc", model, f"{at}/*00000.*", at, "--keep=id"] for at in places))
    assert bench.results(0) == bench.results(1)
    work = f"{count:,} Parquet shards of {SHARD_ROWS:,} rows, from S3"
    yield speed(work, "The same on disk", timings, 0.7)


def photos(bench: Bench) -> Iterator[str]:
    """The photos are smooth, with some grain, and of about the size of ImageNet's."""
    few, many, count = bench.folder / "few", bench.folder / "photos", bench.scaled(PHOTOS)
    for folder, size in ((few, min(count, BATCH_SIZE)), (many, count)):
        folder.mkdir()
        for at in range(size):
            smooth = tfc.ops.ResizeBilinear(RANDOM.random((1, 12, 16, 3), np.float32), [375, 500])
            image = 230 * smooth.numpy()[0] + 25 * RANDOM.random((375, 500, 3))
            data = tfc.ops.EncodeJpeg(tfc.Tensor(image.astype(np.uint8)), quality=90).item()
            (folder / f"{at:05}.jpg").write_bytes(data)
    model, fast = trained.resnet50_jpeg(), bench.folder / "fast"
    np.save(
        sample := bench.folder / "sample.npy",
        255 * RANDOM.random((BATCH_SIZE, SIDE, SIDE, 3), np.float32),
    )
    options = ["--signature=pixels", f"--input=pixels={sample}", f"--output={fast}"]
    optimize = [sys.executable, "-m", "tfc", "optimize", model, "--seconds=120", *options]
    subprocess.run(optimize, check=True)
    files = "--rows-format=files", "--keep=path", "--pixel-range=0,255"
    timings = bench.race(["tfc", fast, few, many, *files], ["tf.data", model, few, many])
    ours, theirs = (bench.results(number).to_pydict() for number in range(2))
    assert ours["path"] == theirs["path"]
    np.testing.assert_allclose(ours["logits"], theirs["logits"], atol=1e-3)
    yield speed(f"{count} JPEGs through ResNet-50, optimised", "`tf.data`", timings, 1.5)


def embedding_net(path: Path) -> Path:
    """Save a net that looks up ids, and so itself refuses one that is out of range."""
    ops = (graph := tfc.Graph()).ops
    ids = ops.Placeholder(dtype=tfc.int32, shape=[None, 8], name="x")
    x = ops.Reshape(ops.GatherV2(RANDOM.random((WORDS, 32), np.float32), ids, 0), [-1, 256])
    for shape in ((256, 256), (256, 256)):
        x = ops.Relu(ops.MatMul(x, RANDOM.normal(0, 0.1, shape).astype(np.float32)))
    ops.MatMul(x, RANDOM.random((256, 1), np.float32), name="y")
    path.write_bytes(graph.to_graph_def())
    return path


def bad_rows(bench: Bench) -> Iterator[str]:
    count = bench.scaled(1000) * 1000
    is_bad = RANDOM.permutation(count) < count // 1000
    clean, ids = numbers(count), RANDOM.integers(0, WORDS, (count, 8), np.int32)
    nulls = clean.set_column(1, "x", clean["x"].take(pa.array(np.arange(count), mask=is_bad)))
    unknown = with_ids(np.where(is_bad[:, None], np.int32(WORDS), ids))
    for cause, model, tables in [
        ("a null", find_model("dense"), (nulls, clean)),
        ("refused by the model", embedding_net(bench.folder / "net.pb"), (unknown, with_ids(ids))),
    ]:
        few = bench.write("few.parquet", tables[1][:2])
        files = [bench.write(f"{at}.parquet", table) for at, table in enumerate(tables)]
        options = "--keep=id", "--on-error=keep"
        timings = bench.race(*(["tfc", model, few, file, *options] for file in files))
        assert np.array_equal(bench.results(0)["error"].is_valid(), is_bad)
        yield speed(f"One bad row in 1,000, kept: {cause}", "No bad rows", timings, 0.7)


def sizes(bench: Bench) -> Iterator[str]:
    model, few = find_model("dense"), bench.write("few.parquet", numbers(2))
    counts = [10 * bench.scaled(300), bench.scaled(300)]
    folders = [bench.shards(f"files-{count}", count) for count in counts]
    timings = bench.race(*(["tfc", model, few, rows, "--keep=id"] for rows in folders))
    yield from growth(f"files: {counts[0]:,}", timings, is_flat=True)

    counts = [10 * bench.scaled(500_000), bench.scaled(500_000)]
    files = [bench.write(f"{count}.parquet", numbers(count)) for count in counts]
    timings = bench.race(*(["tfc", model, few, rows, "--keep=id"] for rows in files))
    yield from growth(f"rows: {counts[0]:,}", timings, is_flat=True)

    graph, summing, jobs = tfc.Graph(), bench.folder / "sum.pb", []
    graph.ops.Sum(graph.ops.Placeholder(dtype=tfc.float32, shape=[None, None], name="x"), 1)
    summing.write_bytes(graph.to_graph_def())
    for count in (counts := [10 * bench.scaled(1000), bench.scaled(1000)]):
        names = [f"c{at}" for at in range(count)]
        rows = bench.write(f"wide-{count}.parquet", pa.table([*RANDOM.random((count, 10))], names))
        jobs.append(["tfc", summing, rows, rows, f"--column=x={','.join(names)}"])
    yield from growth(f"columns: {counts[0]:,}", bench.race(*jobs), is_flat=False)


def main() -> None:
    parts = {part.__name__: part for part in (store, photos, bad_rows, sizes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--scale", type=float, default=1, help="a share of the usual sizes")
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--write-docs", action="store_true", help="replace the rows that were run")
    args = parser.parse_args()
    print(HEADER)
    for name in [args.only] if args.only else parts:
        with tempfile.TemporaryDirectory() as folder:
            rows = list(parts[name](Bench(Path(folder), args.scale, args.turns)))
        print("\n".join(rows), flush=True)
        if args.write_docs:
            write_docs(rows)


def write_docs(rows: Sequence[str]) -> None:
    """Put `rows` in the table. Each replaces any that is about the same work."""
    before, _, rest = PAGE.read_text().partition(START)
    old, _, after = rest.partition(END)
    table = {row.split("|")[1]: row for row in [*old.splitlines()[2:], *rows]}
    PAGE.write_text(before + START + "\n".join([HEADER, *table.values(), END]) + after)


main()
