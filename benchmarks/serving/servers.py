"""Starting each server on loopback, and stopping it."""

import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import grpc

from tests.support import ROOT, environment
from tfc._formats import protos
from tfc._serving.protocols.messages import OPEN_INFERENCE

MLSERVER = ROOT / "build" / "serving" / "mlserver" / "bin" / "mlserver"
BATCH_SIZE, MAX_DELAY = 16, 0.002
_PATIENCE, _STOP_SECONDS = 240, 15


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in listeners]


def _channel(port: int) -> grpc.Channel:
    options = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 200)]
    return grpc.insecure_channel(f"127.0.0.1:{port}", options)


@contextmanager
def _running(
    command: list[object], ports: list[int], models: Mapping[str, object]
) -> Iterator[list[grpc.Channel]]:
    """Yield a channel to each port, once the `models` are ready."""
    with ExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile("w+"))
        words = list(map(str, command))
        process = subprocess.Popen(words, env=environment(), stdout=log, stderr=log)
        stack.callback(_stop, process)
        channels = [stack.enter_context(_channel(port)) for port in ports]
        deadline = time.monotonic() + _PATIENCE
        while not all(_is_ready(channels[0], name) for name in models):
            if process.poll() is not None or time.monotonic() > deadline:
                log.seek(0)
                raise RuntimeError(f"{words} did not get ready:\n{log.read()}")
            time.sleep(0.2)
        for channel in channels:
            grpc.channel_ready_future(channel).result(_PATIENCE)
        yield channels


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_STOP_SECONDS)
    process.kill()
    process.wait()


def _is_ready(channel: grpc.Channel, model: str) -> bool:
    ask = channel.unary_unary(f"/{OPEN_INFERENCE}.GRPCInferenceService/ModelReady")
    call = ask.future(
        protos.serialize(protos.new(f"{OPEN_INFERENCE}.ModelReadyRequest", name=model))
    )
    name = f"{OPEN_INFERENCE}.ModelReadyResponse"
    return call.exception() is None and protos.parse(name, call.result()).ready


@contextmanager
def empty() -> Iterator[dict[str, grpc.Channel]]:
    ports = _free_ports(2)
    command = [sys.executable, "-m", "benchmarks.serving.empty_server", *ports]
    with _running(command, ports, {}) as (threaded, on_asyncio):
        yield {"`grpc.server`": threaded, "`grpc.aio.server`": on_asyncio}


@contextmanager
def ours(models: Mapping[str, Path], *options: str) -> Iterator[grpc.Channel]:
    (port,) = _free_ports(1)
    command = [sys.executable, "-m", "tfc", "serve", *models.values(), *options]
    command += ["--port=0", f"--grpc-port={port}", *(f"--name={name}" for name in models)]
    with _running(command, [port], models) as (channel,):
        yield channel


@contextmanager
def mlserver(models: Mapping[str, Path], workers: int, batched: str) -> Iterator[grpc.Channel]:
    """Serve `models`, and the one named `batched` once more, with batching, as "batched"."""
    ports = dict(zip(("grpc_port", "http_port", "metrics_port"), _free_ports(3), strict=True))
    settings = {name: {"parameters": {"uri": str(path)}} for name, path in models.items()}
    limits = {"max_batch_size": BATCH_SIZE, "max_batch_time": MAX_DELAY}
    settings["batched"] = settings[batched] | limits
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        server = {"host": "127.0.0.1", "debug": False, "parallel_workers": workers, **ports}
        server |= {key: str(folder / key) for key in ("metrics_dir", "environments_dir")}
        (folder / "settings.json").write_text(json.dumps(server))
        for model, fields in settings.items():
            (folder / model).mkdir()
            runtime = "benchmarks.serving.mlserver_runtime.SavedModel"
            text = json.dumps({"name": model, "implementation": runtime, **fields})
            (folder / model / "model-settings.json").write_text(text)
        with _running([MLSERVER, "start", folder], [ports["grpc_port"]], settings) as (channel,):
            yield channel
