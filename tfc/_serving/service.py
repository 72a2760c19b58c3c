"""The inference service, which answers requests and knows no protocol.

A request comes in two parts. Its `Target` is admitted before the rest has arrived, so that the
limits bound what is read. Its `Request` is made once a version is chosen, whose dtypes it needs.
"""

import asyncio
import math
import time
import weakref
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from tfc import RaggedTensor, SparseTensor, errors
from tfc._formats.problems import Wordings
from tfc._formats.protos import Message
from tfc._runtime.signature import Results
from tfc._serving.endpoint import Endpoint
from tfc._serving.failures import UNEXPECTED, Failure, TooLargeError, failure_of, log
from tfc._serving.repository import Repository
from tfc._serving.served_model import ServedModel, Status
from tfc._serving.version import Version, check_unchanged

_Result = TypeVar("_Result")

METHOD_PREFIX = "tensorflow/serving/"
"""What comes before "predict", "classify" or "regress" in a signature's ``method_name``."""

_LARGEST_BODIES = 4  # The bodies under way may add up to this many of the largest.
_SMALL_BYTES = 64 << 10  # No more than a connection's own buffer, so always let in.
_SLOW_UPLOAD_SECONDS = 1
_POLL_SECONDS = 0.02
_UNWATCHED_SECONDS = 0.1  # Most requests are answered by then, and need no task to watch them.
_MOST_BYTES_ON_LOOP = 256 << 10  # Milliseconds of work, beside which a change of thread is cheap.
_BYTES_PER_ELEMENT = 16  # About what a number takes as text.


class Target(NamedTuple):
    """The model that a request is for. With no `version` or `label`, the newest answers."""

    model: str
    version: int | None = None
    label: str | None = None


class Request(NamedTuple):
    """What to run. It holds tensors, and none of a parsed message, which is many times larger."""

    endpoint: Endpoint
    values: Mapping[str, Any]
    outputs: Sequence[str] = ()
    """Those of the signature's outputs that are wanted, or empty for all."""


async def _refuse_reload(config: Message) -> None:
    raise errors.UnimplementedError("this server's list of models cannot be changed")


class Service:
    """Answers for the models of a repository, through an `Exchange` for each request."""

    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        self.settings, self.metrics = repository.settings, repository.metrics
        self.reload: Callable[[Message], Awaitable[None]] = _refuse_reload
        """Replaces the list of models with that of a ModelServerConfig."""
        self._bodies: weakref.WeakKeyDictionary[ServedModel, _Bodies] = weakref.WeakKeyDictionary()

    def unready_models(self) -> list[str]:
        return [name for name, model in self.repository.models.items() if not model.is_ready()]

    def bodies_of(self, model: ServedModel) -> "_Bodies":
        return self._bodies.get(model) or self._bodies.setdefault(model, _Bodies())


class Exchange:
    """One request, from its headers to its answer. `failure` describes what its methods raise."""

    def __init__(self, service: Service, protocol: str, timeout: float | None = None) -> None:
        """`timeout` is the seconds until the client's deadline. The server's limit applies too."""
        self.service, self._protocol = service, protocol
        self.method = "unknown"
        """What the metrics count it as."""
        self._timeout = min(math.inf if timeout is None else timeout, service.settings.timeout)
        self._began = time.monotonic()
        self._model: ServedModel | None = None
        self._admission: Admission | None = None
        self.timer = asyncio.timeout(self._timeout)

    async def limited(self, answer: Awaitable[_Result]) -> _Result:
        """Return `answer`, or stop it at the deadline. The other methods are for use within it."""
        try:
            async with self.timer:
                return await answer
        except TimeoutError:
            if self._admission:
                self._admission.check_kept()
            raise
        finally:
            if self._admission:
                self._admission.release()

    def seconds_left(self) -> float:
        return self._began + self._timeout - time.monotonic()

    async def statuses(self, target: Target) -> list[Status]:
        """Return the status of the target's version, or of every version if it names none."""
        model = self._find(target)
        number = _number_of(target, model)
        await model.until_listed()
        if found := [status for status in model.statuses() if number in (None, status.number)]:
            return found
        which = "versions" if number is None else f"version {number}"
        raise errors.NotFoundError(f"the model {model.name!r} has no {which}")

    def available(self, target: Target) -> list[int]:
        """Return the versions of the target's model that take traffic now, in rising order."""
        statuses = self._find(target).statuses()
        return sorted(status.number for status in statuses if status.state == "AVAILABLE")

    def is_ready(self, target: Target) -> bool:
        """Tell whether a request for `target` would find its version now."""
        try:
            model = self._find(target)
            return model.is_ready(_number_of(target, model))
        except (ValueError, errors.NotFoundError):
            return False

    async def admit(self, target: Target) -> "Admission":
        """Give the request its share of its model's limits, until it is answered."""
        model = self._find(target)
        if not model.has_looked.is_set():
            await model.has_looked.wait()
        self._admission = Admission(self, model, target)
        return self._admission

    async def reload(self, config: Message) -> None:
        """Replace the list of models. Loading them may take longer than any request."""
        self.timer.reschedule(None)
        await asyncio.shield(self.service.reload(config))

    def failure(self, error: Exception, hints: Wordings) -> Failure:
        """Return what to tell the client whose request raised `error`."""
        if isinstance(error, TimeoutError | errors.DeadlineExceededError):
            limit = f"{self._timeout:g} s"
            error = errors.DeadlineExceededError(f"the request took over the limit of {limit}")
        failure = failure_of(error, self._model.folders if self._model else (), hints)
        if failure is UNEXPECTED:
            log.error("a request failed", exc_info=error)
        return failure

    def record(self, status: int | str, code: str) -> None:
        """Count the answer, by its protocol's `status` and by the name of its neutral `code`."""
        model, seconds = self._model.name if self._model else "", time.monotonic() - self._began
        number = self._admission.number if self._admission else None
        self.service.metrics.record(
            model, number, self._protocol, self.method, status, code, seconds
        )

    def _find(self, target: Target) -> ServedModel:
        if not target.model:
            raise ValueError("the request names no model")
        if not (model := self.service.repository.models.get(target.model)):
            raise errors.NotFoundError(f"there is no model {target.model!r:.200}")
        self._model = model
        return model


def _number_of(target: Target, model: ServedModel) -> int | None:
    return target.version if target.label is None else model.number_of(target.label)


class _Bodies:
    """The bodies of one model's requests under way."""

    def __init__(self) -> None:
        self.byte_count = 0
        self.arriving: dict[Admission, float] = {}
        """Those that are not whole yet, each with the time since when it counts, oldest first."""
        # With one thread, only one large message at a time is in memory in its parsed form.
        self.translator = ThreadPoolExecutor(1, "tfc-translator")


class Admission:
    """One request's share of its model's limits, and its hold on the version that answers it.

    It takes a place in the queue only once its body is whole, so a stalled client takes none.
    """

    def __init__(self, exchange: Exchange, model: ServedModel, target: Target) -> None:
        self._exchange, self._model, self._target = exchange, model, target
        self._settings, self._bodies = exchange.service.settings, exchange.service.bodies_of(model)
        self.most_bytes, self._body_bytes = self._settings.max_body_bytes, 0
        self._version: Version | None = None
        self.number: int | None = None
        """That of its version, once that is chosen."""
        self._dropped_for: Callable[[], Exception] | None = None
        self._watch: asyncio.Handle | asyncio.Task[None] | None = None
        self._check_queue()

    def _check_queue(self) -> None:
        if self._model.requests >= (most := self._settings.max_queue):
            raise errors.ResourceExhaustedError(f"the queue is full: {most} requests are under way")

    def check_size(self, byte_count: int) -> None:
        if byte_count > self.most_bytes:
            raise TooLargeError(f"the body is over the limit of {self.most_bytes:,} bytes")

    async def reserve(self, byte_count: int) -> None:
        """Count the body as at least `byte_count` bytes, which have come, or refuse it.

        If there is no room, the upload that has taken longest gives way, once it is slow.
        """
        self.check_size(byte_count)
        if byte_count <= max(self._body_bytes, _SMALL_BYTES):
            return
        bodies, most = self._bodies, _LARGEST_BODIES * self.most_bytes
        self.check_kept()
        if self._version is None:
            bodies.arriving.setdefault(self, time.monotonic())
        while bodies.byte_count - self._body_bytes + byte_count > most:
            slowest, since = next(iter(bodies.arriving.items()), (self, 0))
            if slowest is self:
                raise errors.ResourceExhaustedError(
                    f"the queue is full: its bodies pass {most:,} bytes"
                )
            if time.monotonic() - since > _SLOW_UPLOAD_SECONDS:
                slowest._drop(_gave_way)
            else:
                await asyncio.sleep(_POLL_SECONDS)
                self.check_kept()
        bodies.byte_count += byte_count - self._body_bytes
        self._body_bytes = byte_count

    def drop_after(self, departure: Callable[[], Awaitable[None]]) -> None:
        """End the request if its client leaves, for a transport that does not cancel its task."""

        async def watch() -> None:
            await departure()
            self._drop(_left)

        def begin() -> None:
            self._watch = asyncio.create_task(watch())

        self._watch = asyncio.get_running_loop().call_later(_UNWATCHED_SECONDS, begin)

    def _drop(self, error: Callable[[], Exception]) -> None:
        self._dropped_for = error
        self._release_body()
        if not self._exchange.timer.expired():
            self._exchange.timer.reschedule(0)

    def check_kept(self) -> None:
        """Refuse a request that had to give way, or whose client has left."""
        if self._dropped_for:
            raise self._dropped_for()

    def version(self) -> Version:
        """Return the version that answers. The first call chooses it, and keeps it loaded."""
        if self._version is None:
            self._bodies.arriving.pop(self, None)
            self._check_queue()
            self._version = self._model.version(self._target.version, self._target.label)
            self.number = self._version.number
            self._version.requests += 1
            self._model.requests += 1
        return self._version

    def endpoint(self, signature: str, method: str) -> Endpoint:
        """Return the endpoint of a signature, with which to "predict", "classify" or "regress"."""
        endpoint = (version := self.version()).endpoint(signature)
        if self._settings.checks_method_names:
            declared = version.signature_defs[name := endpoint.runner.spec.name].method_name
            suitable = ("predict", "classify", "regress") if method == "predict" else (method,)
            if declared not in [METHOD_PREFIX + item for item in suitable]:
                raise ValueError(f"the signature {name!r} is for {declared!r}, so cannot {method}")
        return endpoint

    async def translate(self, size: int, work: Callable[..., _Result], *args: Any) -> _Result:
        """Do as much work as `size` bytes of JSON take, off the event loop if that is much."""
        if size <= _MOST_BYTES_ON_LOOP:
            return work(*args)
        return await asyncio.wrap_future(self._bodies.translator.submit(work, *args))

    async def infer(self, request: Request) -> Results:
        """Run the request, and return the outputs that it wants."""
        (endpoint, values, outputs), version = request, self.version()
        chosen = await endpoint.selecting(outputs) if outputs else endpoint
        began, assets = time.perf_counter(), version.assets_read_by(endpoint)
        results = await chosen.call_async(values, self._exchange.seconds_left())
        if assets:
            check_unchanged(assets)
        version.meter.ran(self._exchange.method, time.perf_counter() - began)
        return {name: results[name] for name in outputs} or results

    def _release_body(self) -> None:
        self._bodies.arriving.pop(self, None)
        self._bodies.byte_count -= self._body_bytes
        self._body_bytes = 0

    def release(self) -> None:
        if self._watch:
            self._watch.cancel()
            self._watch = None
        self._release_body()
        if self._version:
            self._version.requests -= 1
            self._model.requests -= 1


def _gave_way() -> Exception:
    return errors.ResourceExhaustedError("the body came slowly, and others needed its room")


def _left() -> Exception:
    return errors.CancelledError("the client left")


def encoded_size(result: Any) -> int:
    """Estimate how many bytes an output, or a tuple of them, takes as JSON."""
    if isinstance(result, tuple):
        return sum(map(encoded_size, result))
    if isinstance(result, SparseTensor | RaggedTensor):
        return encoded_size(result.values)
    return int(result.size) * _BYTES_PER_ELEMENT
