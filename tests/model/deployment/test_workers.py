"""Models in worker processes: a Dask cluster on loopback, and a process pool."""

import multiprocessing
import os
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client

import tfc
from examples.dask_scoring import local_cluster, score
from tests.model.deployment import tasks
from tests.support import ROOT, run

DIGITS = ROOT / "examples/digits"


@pytest.fixture(scope="module", autouse=True)
def _conda_runtime():
    """A worker imports pyarrow first, so a library from conda needs the manual's remedy."""
    folder = Path(tfc.library_info().path).parent
    with pytest.MonkeyPatch.context() as patch:
        if (folder / "libstdc++.so.6").exists():
            patch.setenv("LD_LIBRARY_PATH", str(folder))
        yield


@pytest.fixture(scope="module")
def model():
    with tfc.load(DIGITS / "model") as model:
        yield model


@pytest.fixture(scope="module")
def images():
    return np.random.default_rng(0).integers(17, size=(661, 8, 8))


@pytest.fixture(scope="module")
def source(tmp_path_factory, images):
    folder = tmp_path_factory.mktemp("source")
    table, start = pa.table({"id": range(len(images)), "pixels": images.tolist()}), 0
    for index, rows in enumerate([300, 0, 1, *[40] * 9]):
        (partition := folder / f"day={index % 3}").mkdir(exist_ok=True)
        pq.write_table(table.slice(start, rows), partition / f"part-{index}.parquet")
        start += rows
    return folder


@pytest.fixture(scope="module")
def check(model, images, source):
    """``check(target)`` requires each row once, in its partition, with the digit of one process."""
    expected = pq.read_table(source).sort_by("id").select(["id", "day"]).to_pydict()
    expected["digit"] = tasks.digits_of(model, images)

    def check(target):
        assert pq.read_table(target).sort_by("id").select(list(expected)).to_pydict() == expected
        assert sorted(os.listdir(target)) == ["_SUCCESS", "day=0", "day=1", "day=2"]  # noqa: PTH208

    return check


@pytest.fixture(scope="module")
def client():
    with local_cluster() as cluster, Client(cluster) as client:
        yield client


def test_a_cluster_gives_the_results_of_one_process(client, model, source, check, tmp_path):
    assert score(client, model, source, tmp_path / "scores", ["id"]) == 661
    check(tmp_path / "scores")
    with pytest.raises(FileExistsError):
        score(client, model, source, tmp_path / "scores")


def test_the_cluster_uses_loopback_only(client):
    processes = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
    sockets = [socket for process in processes for socket in process.net_connections()]
    assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}


def test_each_worker_loads_once(client, model):
    for worker in client.nthreads():
        loads = client.map(tasks.loads_so_far, [model] * 6, workers=worker, pure=False)
        assert client.gather(loads) == [1] * 6


def test_no_row_is_lost_or_doubled_when_a_worker_is_killed(client, model, source, check, tmp_path):
    victim, pid = next(iter(client.run(os.getpid).items()))
    started, target = tmp_path / "started", tmp_path / "scores"
    client.run(tasks.pause_while_writing, started, workers=[victim])
    with ThreadPoolExecutor(1) as thread:
        scoring = thread.submit(score, client, model, source, target, ["id"])
        while not (started.exists() or scoring.done()):
            time.sleep(0.02)
        was_writing = not scoring.done()
        os.kill(pid, signal.SIGKILL)
        assert scoring.result(120) == 661
    assert was_writing
    assert victim not in client.nthreads()
    check(target)


def test_the_example_runs_as_a_command(source, check, tmp_path):
    command = [ROOT / "examples/dask_scoring.py", DIGITS / "model", source, tmp_path / "scores"]
    assert run(sys.executable, *command, "id").stdout == "scored 661 rows\n"
    check(tmp_path / "scores")


def test_a_spawned_pool_loads_once_in_each_worker_and_keeps_the_state_of_tasks_apart(
    model, images, models
):
    counter = tfc.load(models("ref_counter"))
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        expected = tasks.digits_of(model, images)
        assert list(pool.map(tasks.digits_of, [model] * 4, [images] * 4)) == [expected] * 4
        assert list(pool.map(tasks.loads_so_far, [model] * 12)) == [1] * 12
        assert list(pool.map(tasks.count, [counter] * 12)) == [1] * 12
