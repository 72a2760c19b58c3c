"""Times one client beside a gRPC method that does nothing, and a crowd beside MLServer."""

import argparse
import itertools
import os
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import grpc
import numpy as np

import tfc
from benchmarks import nets, trained
from benchmarks.report import DOCS, machine, rounded
from benchmarks.serving import servers
from benchmarks.serving.empty_server import REQUEST, RESPONSE
from tfc._formats import protos
from tfc._serving.protocols.messages import OPEN_INFERENCE, TF_SERVING

CLIENTS, ROUNDS = 16, 20
LENGTHS = range(8, 129)
MOST_LATENCY = 1.5
HEADER = "| Work | tfc | Peer | Peer's figure | Ratio | Target |\n|---|--:|---|--:|--:|---|"

Arrays = Mapping[str, np.ndarray]


def _row(title: str, ours: str, peer: str, theirs: str, ratio: float, *target: Any) -> str:
    verdict = f"{target[0]}: {'met' if target[1] else '**missed**'}" if target else ""
    return f"| {title} | {ours} | {peer} | {theirs} | {ratio:.2f}x | {verdict} |"


def _medians(calls: Mapping[str, Callable[[], object]], seconds: float) -> dict[str, float]:
    """Return each call's median time. They take turns, so that they share any noise."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _, (name, call) in itertools.product(range(ROUNDS), calls.items()):
        end = time.perf_counter() + seconds / ROUNDS
        while (began := time.perf_counter()) < end:
            call()
            times[name].append(time.perf_counter() - began)
    return {name: statistics.median(each) for name, each in times.items()}


def one_client(seconds: float, fast_tiny: Path) -> Iterator[str]:
    """Yield the rows for latency. The client serialises each request, and parses its answer."""
    models = {"fast": fast_tiny, "tiny": nets.small_net(), "image": nets.image_net()}
    titles = {"fast": "a tiny model, optimised", "tiny": "a tiny model, as exported"}
    titles["image"] = "a 224x224x3 image, less the model's time"
    path = f"/{TF_SERVING}.PredictionService/Predict"
    with servers.empty() as peers, servers.ours(models) as ours:
        for name, folder in models.items():
            signature = tfc.load(folder).default_signature
            x = tfc.Tensor(_random((1, *signature.inputs["x"].shape[1:])))
            inputs = {"x": protos.parse("TensorProto", x.to_proto())}
            request, calls = REQUEST(model_spec={"name": name}, inputs=inputs), {}
            for peer, channel in {"tfc": ours, **peers}.items():
                stub = channel.unary_unary(path, REQUEST.SerializeToString, RESPONSE.FromString)
                calls[peer] = partial(stub, request)
            calls["model"] = partial(signature, x=x)
            expected = calls["model"]()["y"].numpy().ravel()
            np.testing.assert_allclose(calls["tfc"]().outputs["y"].float_val, expected, 1e-5)
            times = _medians(calls, seconds)
            own = times["tfc"] - (times["model"] if name == "image" else 0)
            for peer in peers:
                ratio = own / times[peer]
                figures = _micros(own), f"An empty method of {peer}", _micros(times[peer])
                target = f"at most {MOST_LATENCY}x", ratio <= MOST_LATENCY
                yield _row(f"One client, {titles[name]}", *figures, ratio, *target)


def _micros(seconds: float) -> str:
    return f"{rounded(seconds * 1e6)} µs"


def _random(shape: Sequence[int]) -> np.ndarray:
    return np.random.default_rng(0).random(shape, np.float32)


class Pace(NamedTuple):
    """What a crowd of clients got."""

    per_second: float
    slowest_percent: float
    """The 99th percentile, in seconds."""

    def __str__(self) -> str:
        return f"{rounded(self.per_second)}/s, p99 {rounded(self.slowest_percent * 1e3)} ms"


class Work(NamedTuple):
    """The requests of a crowd, and the one output that they ask for."""

    inputs: Sequence[Arrays]
    output: str
    expected: np.ndarray
    """For the first of them."""

    def request(self, model: str, arrays: Arrays) -> bytes:
        datatypes = {"float32": "FP32", "int32": "INT32"}
        request = protos.new(f"{OPEN_INFERENCE}.ModelInferRequest", model_name=model)
        request.outputs.add(name=self.output)
        for name, array in arrays.items():
            request.inputs.add(name=name, datatype=datatypes[array.dtype.name], shape=array.shape)
            request.raw_input_contents.append(array.tobytes())
        return protos.serialize(request)

    def pace(self, channel: grpc.Channel, model: str, seconds: float) -> Pace:
        """Check an answer, warm the server up, and then measure it."""
        infer = channel.unary_unary(f"/{OPEN_INFERENCE}.GRPCInferenceService/ModelInfer")
        requests = [self.request(model, arrays) for arrays in self.inputs]
        response = protos.parse(f"{OPEN_INFERENCE}.ModelInferResponse", infer(requests[0]))
        found = np.frombuffer(response.raw_output_contents[0], np.float32)
        np.testing.assert_allclose(found, self.expected.ravel(), atol=1e-4)
        _crowd(infer, requests, seconds / 2)
        return _crowd(infer, requests, seconds)


def _crowd(infer: Any, requests: Sequence[bytes], seconds: float) -> Pace:
    """Each client sends its next request as soon as it has an answer. They share one thread."""
    turns, left = itertools.cycle(requests), threading.Semaphore(0)
    times, failures, began = [], [], time.perf_counter()

    def send() -> None:
        infer.future(next(turns)).add_done_callback(partial(receive, time.perf_counter()))

    def receive(sent: float, call: grpc.Future) -> None:
        times.append((now := time.perf_counter()) - sent)
        failures.extend(filter(None, [call.exception()]))
        if failures or now > began + seconds:
            left.release()
        else:
            send()

    for _ in range(CLIENTS):
        send()
    for _ in range(CLIENTS):
        left.acquire()
    if failures:
        raise failures[0]
    return Pace(len(times) / (time.perf_counter() - began), float(np.percentile(times, 99)))


def _sentence(length: int) -> Arrays:
    ids = np.random.default_rng(length).integers(1000, 30_000, (1, length), np.int32)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def _work(folder: Path, inputs: Sequence[Arrays], output: str) -> Work:
    with tfc.load(folder) as model:
        return Work(inputs, output, model(inputs[0])[output].numpy())


def _optimized(folder: Path, sample: Arrays, reuse: bool) -> Path:
    saved = nets.BUILD / f"served-{folder.name}"
    if not (reuse and saved.exists()):
        with tfc.load(folder) as model:
            model.default_signature.optimize(sample).save(saved, overwrite=True)
    return saved


def many_clients(seconds: float, fast_tiny: Path, reuse: bool) -> Iterator[str]:
    """Yield the rows for throughput. MLServer counts with the fastest of its settings."""
    models = {"tiny": nets.small_net(), "minilm": (minilm := trained.minilm())}
    sentences = list(map(_sentence, np.random.default_rng(0).permutation(LENGTHS)))
    works = {
        "tiny": _work(models["tiny"], [{"x": _random((1, 32))}], "y"),
        "minilm": _work(minilm, sentences, "embedding"),
    }
    theirs: dict[str, dict[str, Pace]] = {name: {} for name in works}
    for workers in (0, len(os.sched_getaffinity(0))):
        with servers.mlserver(models, workers, batched="tiny") as channel:
            peer = f"MLServer, {workers} workers"
            for name, work in works.items():
                theirs[name][peer] = work.pace(channel, name, seconds)
            theirs["tiny"][f"{peer}, batching"] = works["tiny"].pace(channel, "batched", seconds)
    fast_minilm = _optimized(minilm, _sentence(64), reuse)
    batching = f"--batch-size={servers.BATCH_SIZE}", f"--max-delay={servers.MAX_DELAY}"
    for name, title, folder, options, goal in [
        ("minilm", "optimised MiniLM, 8 to 128 tokens", fast_minilm, (), 2),
        ("tiny", "a tiny model, optimised", fast_tiny, (), 3),
        ("tiny", "a tiny model, as exported", models["tiny"], (), 3),
        ("tiny", "a tiny model, as exported, batching", models["tiny"], batching, 3),
    ]:
        with servers.ours({name: folder}, *options) as channel:
            ours = works[name].pace(channel, name, seconds)
        peer, best = max(theirs[name].items(), key=lambda item: item[1].per_second)
        ratio = ours.per_second / best.per_second
        is_met = ratio >= goal and ours.slowest_percent < best.slowest_percent
        target = f"{goal}x, and a lower p99", is_met
        yield _row(f"{CLIENTS} clients, {title}", str(ours), peer, str(best), ratio, *target)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serving")
    add = parser.add_argument
    add("--seconds", type=float, default=3, help="for each figure")
    add("--only", choices=["one", "many"], help="how many clients")
    add("--reuse", action="store_true", help="take the optimised models of the last run")
    add("--write-docs", action="store_true", help="rewrite the table in docs/performance.md")
    args = parser.parse_args()
    fast_tiny = _optimized(nets.small_net(), {"x": _random((1, 32))}, args.reuse)
    rows = [] if args.only == "many" else list(one_client(args.seconds / 2, fast_tiny))
    if args.only != "one":
        rows += many_clients(args.seconds, fast_tiny, args.reuse)
    print(table := "\n".join([HEADER, *rows]))
    if args.write_docs:
        page, start, end = DOCS / "performance.md", "<!-- serving -->\n", "<!-- end of serving -->"
        before, _, rest = page.read_text().partition(start)
        setting = f"{machine()} grpcio is {version('grpcio')}."
        page.write_text(f"{before}{start}{setting}\n\n{table}\n{rest[rest.index(end) :]}")


main()
