"""A real server under sustained load: version swaps, memory, and overload."""

import json
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import takewhile

import pytest

from benchmarks.load import post_all
from tests.serving.server import eventually, publish, serving

SWAPS, REQUESTS, CLIENTS = 20, 100_000, 64
MB = 1 << 20


def bodies(count):
    return (b'{"instances": [%d, 0]}' % index for index in range(count))


@pytest.mark.parametrize(
    ("options", "requests"),
    [(["--batch-size=64"], REQUESTS), ([], REQUESTS // 10)],
    ids=["batched", "plain"],
)
def test_swaps_under_load_lose_no_request_and_no_memory(models, tmp_path, options, requests):
    editions = [models("plus_quarter"), models("plus_half")]
    offsets, wrong, memory = Counter(), [], []

    def check(index, status, body, seconds):
        first, offset = json.loads(body).get("predictions", [None, None])
        offsets[offset] += 1
        if offset not in (0.25, 0.5) or first != index + offset:
            wrong.append((index, status, body))

    def swap_all():
        for number in range(1, SWAPS + 1):
            offset, share = (0.5, 0.25)[number % 2], (number + 1) // 2 / SWAPS
            eventually(lambda: offsets[offset] >= requests / 2 * share)  # noqa: B023
            publish(editions[number % 2], tmp_path / str(number))
            wanted = [(number, "AVAILABLE"), (number - 1, "END")]
            eventually(lambda: server.states("m")[:2] == wanted)  # noqa: B023
            shutil.rmtree(tmp_path / str(number - 1))
            memory.append(server.memory)

    publish(editions[0], tmp_path / "0")
    with serving({"m": tmp_path}, *options) as server, ThreadPoolExecutor(1) as threads:
        post = partial(post_all, server.port, "/v1/models/m:predict", clients=CLIENTS, timeout=280)
        swaps = threads.submit(swap_all)
        post(takewhile(lambda _: not swaps.done(), bodies(1_000_000)), check)
        swaps.result()
        after_swaps = server.memory
        post(bodies(requests // 2), check)
        growth = server.memory - after_swaps

    assert wrong == []
    assert offsets.total() >= requests
    assert min(offsets[0.25], offsets[0.5]) >= requests / 4
    # Each of glibc's arenas may keep a freed load or two. Leaking every one would take 56 MB.
    assert min(memory[-4:]) - min(memory[2:6]) < 20 * MB
    assert growth < 3 * MB


@pytest.mark.parametrize("options", [["--batch-size=4"], []], ids=["batched", "plain"])
def test_overload_gives_refusals_and_no_growth(models, options):
    body = json.dumps({"instances": [{"x": [1] * 2000, "steps": 5000}]}).encode()
    statuses, memory = Counter(), []

    def check(index, status, body, seconds):
        statuses[status] += 1

    with serving({"m": models("row_counter")}, "--max-queue=8", *options) as server:
        for count in (1000, 5000):
            post_all(
                server.port, "/v1/models/m:predict", [body] * count, check, clients=200, timeout=200
            )
            memory.append(server.memory)
        assert server.post("m:predict", body)[0] == 200
    assert statuses.keys() == {200, 429}
    assert memory[1] - memory[0] < 10 * MB  # To keep them all would take 40.
