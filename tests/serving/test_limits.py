"""Limits, stopping, and the options of the server."""

import asyncio
import gzip
import json
import signal
import socket
import threading
from contextlib import ExitStack
from urllib.request import ProxyHandler, build_opener

import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount

import tfc
from tests.serving.server import PATIENCE, eventually, serving
from tests.support import run_python, run_tfc
from tfc.serving import app, run

MOST_BYTES = 1 << 20


@pytest.fixture(scope="module")
def server(models):
    paths = {name: models(name) for name in ("affine", "gated", "half_plus_two", "strings")}
    limits = f"--max-body-bytes={MOST_BYTES}", "--max-queue=6"
    with serving(paths, *limits) as server:
        yield server


def begin(connection, model, length):
    """Send the headers of a request, and no body."""
    connection.putrequest("POST", f"/v1/models/{model}:predict")
    connection.putheader("Content-Length", length)
    connection.endheaders()
    return connection


def test_a_large_body_is_refused_however_it_comes(server):
    fitting = b'{"instances": [2]}'.ljust(MOST_BYTES)
    assert server.post("affine:predict", fitting) == (200, {"predictions": [3]})
    refusal = 413, {"error": "the body is over the limit of 1,048,576 bytes"}
    assert server.post("affine:predict", iter([fitting, b" "])) == refusal
    zipped = gzip.compress(fitting * 20)
    assert server.post("affine:predict", zipped, {"Content-Encoding": "gzip"}) == refusal
    with server.connect() as connection:
        assert begin(connection, "affine", MOST_BYTES + 1).getresponse().status == 413


def test_a_large_request_is_answered_or_refused_as_a_small_one_is(server):
    rows = list(range(100_000))
    answer = 200, {"predictions": [row / 2 + 2 for row in rows]}
    assert server.post("affine:predict", {"instances": rows}) == answer
    zipped = gzip.compress(json.dumps({"instances": rows}).encode())
    assert server.post("affine:predict", zipped, {"Content-Encoding": "gzip"}) == answer
    status, answer = server.post("affine:predict", {"instances": [*rows, "a"]})
    assert status == 400
    assert "[100000]" in answer["error"]


def test_a_context_counts_once_for_each_example(server):
    body = {"signature_name": "regress", "context": {"a": "a" * 2000}, "examples": [{}] * 1000}
    assert server.post("half_plus_two:regress", body)[0] == 413


@pytest.mark.parametrize("model", ["affine", "strings"])
@pytest.mark.parametrize("depth", [300, 900, 400_000])
def test_deep_nesting_is_refused(server, model, depth):
    status, answer = server.post(f"{model}:predict", f'{{"inputs": {"[" * depth}{"]" * depth}}}')
    assert status == 400
    assert "deep" in answer["error"]


@pytest.mark.parametrize(("model", "item"), [("affine", 0), ("strings", "long" * 8)])
def test_a_long_first_row_takes_no_memory_for_rows_that_never_come(server, model, item):
    before = server.peak_memory
    status, answer = server.post(f"{model}:predict", {"instances": [[item] * 5000] + [item] * 5000})
    assert status == 400
    assert "value[1]" in answer["error"]
    assert server.peak_memory - before < 50 << 20


def test_a_slow_run_and_a_slow_client_time_out(models):
    with serving({"slow": models("slow")}, "--timeout=0.5") as server, server.connect() as client:
        begin(client, "slow", 100)
        answer = server.post("slow:predict", {"inputs": 2**62})
        assert answer == (504, {"error": "the request took over the limit of 0.5 s"})
        assert client.getresponse().status == 504
        eventually(lambda: server.post("slow:predict", {"inputs": 3}) == (200, {"outputs": 3}))


@pytest.mark.parametrize(("count", "size"), [(6, 0), (4, MOST_BYTES)], ids=["requests", "bytes"])
def test_a_full_queue_refuses_for_that_model_alone(server, tmp_path, count, size):
    (gate := tmp_path / "gate").touch()
    body = json.dumps({"instances": [{"x": 1, "gate": str(gate)}]}).ljust(size)
    with ExitStack() as stack:
        clients = [stack.enter_context(server.connect()) for _ in range(count)]
        for client in clients:
            client.request("POST", "/v1/models/gated:predict", body)
        eventually(lambda: server.under_way("gated") == count)
        assert server.post("gated:predict", body)[0] == 429
        assert server.get("/ready")[0] == server.get("/v1/models/gated")[0] == 200
        assert server.get("/v1/models/affine/metadata")[0] == 200
        gate.unlink()
        assert [client.getresponse().status for client in clients] == [200] * count
    assert server.post("gated:predict", body)[0] == 200


def test_sigterm_finishes_the_requests_under_way(models, tmp_path):
    def send(x):
        connection = stack.enter_context(server.connect())
        body = json.dumps({"instances": [{"x": x, "gate": str(gate)}]})
        connection.request("POST", "/v1/models/m:predict", body)
        return connection

    (gate := tmp_path / "gate").touch()
    with serving({"m": models("gated")}, "--batch-size=2") as server, ExitStack() as stack:
        clients = list(map(send, range(3)))
        eventually(lambda: server.under_way("m") == 3)
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: not server.is_listening)
        gate.unlink()
        rows = [json.load(item.getresponse())["predictions"][0] for item in clients]
        assert [row["y"] for row in rows] == [0, 2, 4]
        assert [row["batch"] for row in rows] == [1, 1, 1]
        assert "'serving_default' is not batched, since its StridedSlice" in server.log
        assert server.process.wait(PATIENCE) == 0
        assert "version 1 is unloaded" in server.log


def test_a_frozen_graph_is_served(tmp_path):
    graph = tfc.Graph()
    graph.ops.Square(graph.ops.Placeholder(tfc.float32, [None], name="x"), name="y")
    (file := tmp_path / "square.pb").write_bytes(graph.to_graph_def())
    with serving({"square": file}) as server:
        assert server.post("square:predict", {"instances": [3]}) == (200, {"predictions": [9]})
        signatures = server.get("/v1/models/square/metadata")[1]["metadata"]["signature_def"]
        assert signatures["signature_def"]["serving_default"]["inputs"]["x"]["dtype"] == "DT_FLOAT"


def test_the_application_works_mounted_in_another(models):
    inner = app({"a b": models("affine")}, config=tfc.Config(inline=True))
    config = uvicorn.Config(Starlette(routes=[Mount("/ml", inner)]), log_config=None)
    for _ in range(2):  # Each time it has a new event loop.
        with socket.create_server(("127.0.0.1", 0)) as listener:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/ml/v1/models/a%20b"
            server = uvicorn.Server(config)
            thread = threading.Thread(target=asyncio.run, args=[server.serve([listener])])
            thread.start()
            try:
                fetch = build_opener(ProxyHandler({})).open
                with fetch(url, None, PATIENCE) as response:  # This starts the loads.
                    assert json.load(response)["model_version_status"][0]["version"] == "1"
                with fetch(f"{url}:predict", b'{"instances": [2]}', PATIENCE) as response:
                    assert json.load(response) == {"predictions": [3]}
            finally:
                server.should_exit = True
                thread.join()


@pytest.mark.parametrize(
    ("paths", "options", "kind", "complaint"),
    [
        (".", {}, TypeError, "mapping"),
        ({}, {}, ValueError, "no model"),
        ({"a/b": "."}, {}, ValueError, "'a/b'"),
        ({"a": "no-such-folder"}, {}, FileNotFoundError, "no-such-folder"),
        ({"a": "."}, {"labels": {"b": {"stable": 1}}}, ValueError, "'b'"),
        ({"a": "."}, {"batch_size": 0}, ValueError, "batch_size"),
        ({"a": "."}, {"timeout": 0}, ValueError, "timeout"),
        ({"a": "."}, {"max_body_bytes": 0}, ValueError, "max_body_bytes"),
    ],
)
def test_a_bad_argument_is_refused_at_once(paths, options, kind, complaint):
    with pytest.raises(kind, match=complaint):
        app(paths, **options)


def test_an_empty_host_is_not_taken_for_every_address():
    with pytest.raises(ValueError, match="the host is empty"):
        run(app({"a": "."}), host="", port=-1)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ([], "Address already in use"),
        (["--name=a", "--name=b"], "once for each FOLDER"),
        (["."], "tell them apart"),
        (["--label=stable"], "LABEL=VERSION"),
    ],
)
def test_the_command_explains_a_mistake(server, tmp_path, options, complaint):
    result = run_tfc("serve", ".", *options, f"--port={server.port}", cwd=tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert complaint in result.stderr


def test_without_the_extra_the_error_names_it():
    code = """
        import sys
        from tfc._cli import main
        sys.modules["starlette"] = None
        sys.stderr = sys.stdout
        assert main(["serve", ".", "--port=0"]) == 1
    """
    assert "extra [serve]" in run_python(code)
