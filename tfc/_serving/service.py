"""The inference service, which answers requests and knows no protocol.

A request comes in two parts. Its `Target` is admitted before the rest has arrived, so that the
limits bound what is read. Its `Request` is made once a version is chosen, whose dtypes it needs.
"""

import asyncio
import contextlib
import functools
import math
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from tfc import RaggedTensor, SparseTensor, errors
from tfc._formats.problems import Wordings
from tfc._runtime.signature import Results
from tfc._serving.failures import UNEXPECTED, Failure, TooLargeError, failure_of, log
from tfc._serving.repository import Repository, ServedModel, Status
from tfc._serving.settings import ModelConfig, Settings
from tfc._serving.version import Version

_Result = TypeVar("_Result")

_LARGEST_BODIES = 4  # The bodies under way may add up to this many of the largest.
_MOST_BYTES_ON_LOOP = 256 << 10  # Milliseconds of work, beside which a change of thread is cheap.
_BYTES_PER_ELEMENT = 16  # About what a number takes as text.
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Target(NamedTuple):
    """The model that a request is for. With no `version` or `label`, the newest answers."""

    model: str
    version: int | None = None
    label: str | None = None
    timeout: float = math.inf
    """The seconds until the client's deadline. The server's own limit applies as well."""


class Request(NamedTuple):
    """What to run. It holds tensors, and none of a parsed message, which is many times larger."""

    signature: str
    """Empty for the default one."""
    values: Mapping[str, Any]
    outputs: Sequence[str] = ()
    """Those of the signature's outputs that are wanted, or empty for all."""


class Service:
    """Answers for a set of models. Its methods raise exceptions, which `failure` describes."""

    def __init__(self, configs: Iterable[ModelConfig], settings: Settings) -> None:
        self.repository, self._settings = Repository(configs, settings), settings
        self._loads = {name: _Load() for name in self.repository.models}
        self.metrics = Metrics(self.repository.models, self._loads)

    def unready_models(self) -> list[str]:
        return [name for name, model in self.repository.models.items() if model.newest is None]

    async def statuses(self, target: Target) -> list[Status]:
        """Return the status of the target's version, or of every version if it names none."""
        model, number = self._find(target)
        async with asyncio.timeout(self._timeout(target)):
            await model.until_listed()
        if found := [status for status in model.statuses() if number in (None, status.number)]:
            return found
        which = "versions" if number is None else f"version {number}"
        raise errors.NotFoundError(f"the model {model.name!r} has no {which}")

    @contextlib.asynccontextmanager
    async def admit(self, target: Target) -> AsyncIterator["Admission"]:
        """Give a request a place in its model's queue, and end the block at its deadline."""
        model, number = self._find(target)
        admission = Admission(model, number, self._loads[model.name], self._settings)
        try:
            async with asyncio.timeout(self._timeout(target)):
                await model.has_looked.wait()
                yield admission
        finally:
            admission.release()

    def failure(self, error: Exception, target: Target, hints: Wordings) -> Failure:
        """Return what to tell the client whose request raised `error`."""
        if isinstance(error, TimeoutError | errors.DeadlineExceededError):
            limit = f"{self._timeout(target):g} s"
            error = errors.DeadlineExceededError(f"the request took over the limit of {limit}")
        model = self.repository.models.get(target.model)
        if (failure := failure_of(error, model.folders if model else (), hints)) is UNEXPECTED:
            log.error("a request failed", exc_info=error)
        return failure

    def _timeout(self, target: Target) -> float:
        return min(target.timeout, self._settings.timeout)

    def _find(self, target: Target) -> tuple[ServedModel, int | None]:
        if not (model := self.repository.models.get(target.model)):
            raise errors.NotFoundError(f"there is no model {target.model!r}")
        if target.label is None:
            return model, target.version
        if target.label not in model.labels:
            raise ValueError(f"the model {model.name!r} has no label {target.label!r}")
        return model, model.labels[target.label]


class _Load:
    """What one model's requests under way add up to."""

    def __init__(self) -> None:
        self.requests = self.body_bytes = 0
        # With one thread, only one large message at a time is in memory in its parsed form.
        self.translator = ThreadPoolExecutor(1, "tfc-translator")


class Admission:
    """One request's share of its model's limits, and its hold on the version that answers it."""

    def __init__(self, model: ServedModel, number: int | None, load: _Load, settings: Settings):
        if load.requests >= (most := settings.max_queue):
            raise errors.ResourceExhaustedError(f"the queue is full: {most} requests are under way")
        load.requests += 1
        self._model, self._number, self._load = model, number, load
        self.most_bytes, self._body_bytes = settings.max_body_bytes, 0
        self._version: Version | None = None

    def reserve(self, byte_count: int) -> None:
        """Count the request's body as at least `byte_count` bytes, or refuse it."""
        if byte_count <= self._body_bytes:
            return
        if byte_count > self.most_bytes:
            raise TooLargeError(f"the body is over the limit of {self.most_bytes:,} bytes")
        total = self._load.body_bytes - self._body_bytes + byte_count
        if total > (most := _LARGEST_BODIES * self.most_bytes):
            raise errors.ResourceExhaustedError(
                f"the queue is full: its bodies pass {most:,} bytes"
            )
        self._load.body_bytes, self._body_bytes = total, byte_count

    def version(self) -> Version:
        """Return the version that answers. The first call chooses it, and keeps it loaded."""
        if self._version is None:
            self._version = self._model.version(self._number)
            self._version.requests += 1
        return self._version

    async def translate(self, size: int, work: Callable[..., _Result], *args: Any) -> _Result:
        """Decode or encode a message of about `size` bytes, off the event loop if it is large."""
        if size <= _MOST_BYTES_ON_LOOP:
            return work(*args)
        return await asyncio.wrap_future(self._load.translator.submit(work, *args))

    async def infer(self, request: Request) -> Results:
        """Run the request, and return the outputs that it wants."""
        version = self.version()
        endpoint = version.endpoint(request.signature)
        with version.with_own_assets(endpoint):
            results = await endpoint.call_async(request.values)
        return {name: results[name] for name in request.outputs} or results

    def release(self) -> None:
        self._load.requests -= 1
        self._load.body_bytes -= self._body_bytes
        if self._version:
            self._version.requests -= 1


def encoded_size(result: Any) -> int:
    """Estimate how many bytes an output takes in an answer."""
    if isinstance(result, tuple):
        return sum(map(encoded_size, result))
    if isinstance(result, SparseTensor | RaggedTensor):
        return encoded_size(result.values)
    return int(result.size) * _BYTES_PER_ELEMENT


class Metrics:
    """The Prometheus metrics. No client chooses a label's value, so their number is bounded."""

    def __init__(self, models: Mapping[str, ServedModel], loads: Mapping[str, _Load]) -> None:
        self._models = models
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        requests = Counter(
            "tfc_requests", "Requests answered.", ["model", "method", "status"], registry=registry
        )
        seconds = Histogram(
            "tfc_request_seconds",
            "Time from a request's headers to its answer.",
            ["model", "method"],
            registry=registry,
            buckets=_SECONDS,
        )
        self._requests = functools.cache(requests.labels)
        self._seconds = functools.cache(seconds.labels)

        def gauge(name: str, meaning: str, read: Callable[[str], float]) -> None:
            family = Gauge(name, meaning, ["model"], registry=registry)
            for model in models:
                family.labels(model).set_function(functools.partial(read, model))

        gauge("tfc_requests_under_way", "Requests not yet answered.", lambda m: loads[m].requests)
        gauge(
            "tfc_model_version",
            "The newest version that is available, or -1.",
            lambda m: -1 if (number := models[m].newest) is None else number,
        )
        gauge(
            "tfc_failed_versions",
            "Versions that are on disk and failed to load.",
            lambda m: sum(status.failure is not None for status in models[m].statuses()),
        )

    def record(self, model: str, method: str, status: int, seconds: float) -> None:
        """Count an answer, whose `status` is in its protocol's terms."""
        model = model if model in self._models else ""
        self._requests(model, method, status).inc()
        self._seconds(model, method).observe(seconds)
