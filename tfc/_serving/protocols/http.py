"""What every protocol over HTTP shares: bodies, refusals, probes, metrics and the listener."""

import contextlib
import json
import signal
import socket
import threading
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import TypeAlias

from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from tfc import errors
from tfc._formats.problems import Wordings
from tfc._serving.failures import Code, TooLargeError, log
from tfc._serving.service import Admission, Service, Target

Protocol: TypeAlias = Callable[[Service, Request], Awaitable[Response]]

_STATUSES = {
    Code.CANCELLED: 499,
    Code.INVALID_ARGUMENT: 400,
    Code.DEADLINE_EXCEEDED: 504,
    Code.NOT_FOUND: 404,
    Code.ALREADY_EXISTS: 409,
    Code.PERMISSION_DENIED: 403,
    Code.RESOURCE_EXHAUSTED: 429,
    Code.FAILED_PRECONDITION: 400,
    Code.ABORTED: 409,
    Code.OUT_OF_RANGE: 400,
    Code.UNIMPLEMENTED: 501,
    Code.UNAVAILABLE: 503,
    Code.UNAUTHENTICATED: 401,
}
"""As in TensorFlow Serving. Every other code is 500."""

_HTTP_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_GZIP_WINDOW = 16 + zlib.MAX_WBITS
_GZIP_BEST_RATIO = 1032
# Longer than the minute for which load balancers keep an idle connection, so that they close it.
_KEEP_ALIVE_SECONDS = 75
_BACKLOG = 2048


def application(service: Service, protocols: Mapping[str, Protocol]) -> Starlette:
    """Return an ASGI application with each protocol under its prefix, and the probes beside."""

    @contextlib.asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        service.repository.start()
        try:
            yield
        finally:
            await service.repository.stop()

    def route(path: str, protocol: Protocol, methods: tuple[str, ...] = ("GET",)) -> Route:
        async def respond(request: Request) -> Response:
            service.repository.start()  # A mounted application is not told of its lifespan.
            return await protocol(service, request)

        return Route(path, respond, methods=methods)

    async def refuse(request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        return json_response({"error": error.detail}, error.status_code)

    routes = [
        *(route(f"{at}/{{path:path}}", item, _HTTP_METHODS) for at, item in protocols.items()),
        route("/health", _health),
        route("/ready", _ready),
        route("/metrics", _metrics),
        route("/monitoring/prometheus/metrics", _metrics),  # TensorFlow Serving's path.
    ]
    return Starlette(routes=routes, lifespan=lifespan, exception_handlers={HTTPException: refuse})


async def _health(service: Service, request: Request) -> Response:
    return json_response({"status": "ok"})


async def _ready(service: Service, request: Request) -> Response:
    if waiting := service.unready_models():
        raise HTTPException(503, f"no version is available of {', '.join(waiting)}")
    return json_response({"status": "ok"})


async def _metrics(service: Service, request: Request) -> Response:
    encode, content_type = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(service.metrics.registry), headers={"content-type": content_type})


def json_response(content: object, status: int = 200) -> Response:
    return Response(json.dumps(content) + "\n", status, media_type="application/json")


def refusal(service: Service, error: Exception, target: Target, hints: Wordings) -> Response:
    """Return the answer to a request that raised `error`."""
    if isinstance(error, HTTPException):
        return json_response({"error": error.detail}, error.status_code)
    if isinstance(error, ClientDisconnect):
        error = errors.CancelledError("the client left")
    code, message = service.failure(error, target, hints)
    status = 413 if isinstance(error, TooLargeError) else _STATUSES.get(code, 500)
    return json_response({"error": message}, status)


async def read_body(request: Request, admission: Admission) -> bytes:
    """Return the body, uncompressed, or refuse it as soon as it is known to be too large."""
    admission.reserve(int(request.headers.get("content-length", 0)))
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip"):
        raise HTTPException(415, f"a body is plain or gzip, not {encoding!r}")
    chunks, received = [], 0
    async for chunk in request.stream():
        admission.reserve(received := received + len(chunk))
        chunks.append(chunk)
    body = b"".join(chunks)
    if encoding == "gzip":
        largest = len(body) * _GZIP_BEST_RATIO
        body = await admission.translate(largest, _unzipped, body, admission.most_bytes)
        admission.reserve(len(body))
    return body


def _unzipped(data: bytes, most_bytes: int) -> bytes:
    """Uncompress `data`, but stop once the result is over `most_bytes`."""
    stream = zlib.decompressobj(_GZIP_WINDOW)
    try:
        body = stream.decompress(data, most_bytes + 1)
    except zlib.error as error:
        raise ValueError(f"the body is not gzip: {error}") from None
    if len(body) <= most_bytes and (not stream.eof or stream.unused_data):
        raise ValueError("the body is not one whole gzip stream")
    return body


def listen(app: ASGIApp, host: str, port: int, stop_seconds: int) -> None:
    """Run `app` under Uvicorn until a signal stops it."""
    import uvicorn  # Another server may run the application, without this one installed.

    config = uvicorn.Config(
        app,
        backlog=_BACKLOG,
        lifespan="on",
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=stop_seconds,
    )
    server = uvicorn.Server(config)
    is_ipv6 = ":" in host
    family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
    with socket.create_server((host, port), family=family, backlog=_BACKLOG) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        address, port = listener.getsockname()[:2]
        # Uvicorn raises the signal again once it has stopped, which would make that stop a death.
        is_main = threading.current_thread() is threading.main_thread()
        earlier = signal.signal(signal.SIGTERM, server.handle_exit) if is_main else None
        try:
            log.info("listening on http://%s:%d", f"[{address}]" if is_ipv6 else address, port)
            server.run([listener])
        finally:
            if is_main:
                signal.signal(signal.SIGTERM, earlier)
