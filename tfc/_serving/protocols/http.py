"""What every protocol over HTTP shares: bodies, refusals, probes and metrics."""

import contextlib
import functools
import json
import re
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import unquote

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from tfc import errors
from tfc._formats.problems import Wordings
from tfc._serving.failures import Code, TooLargeError
from tfc._serving.service import Admission, Exchange, Service

if TYPE_CHECKING:
    import uvicorn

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
_WINDOWS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_PACKINGS = re.compile("|".join(_WINDOWS))
_BEST_RATIO = 1032
# Longer than the minute for which load balancers keep an idle connection, so that they close it.
_KEEP_ALIVE_SECONDS = 75
BACKLOG = 2048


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
        *(route(path, _metrics) for path in service.settings.metrics_paths),
        *(route(f"{at}/{{path:path}}", item, _HTTP_METHODS) for at, item in protocols.items()),
        *(route(at, item) for at, item in protocols.items()),
        route("/health", _health),
        route("/ready", _ready),
    ]
    app = Starlette(routes=routes, lifespan=lifespan, exception_handlers={HTTPException: refuse})
    app.state.service = service
    return app


async def _health(service: Service, request: Request) -> Response:
    return json_response({"status": "ok"})


async def _ready(service: Service, request: Request) -> Response:
    if waiting := service.unready_models():
        raise HTTPException(503, f"no version is available of {', '.join(waiting)}")
    return json_response({"status": "ok"})


async def _metrics(service: Service, request: Request) -> Response:
    text, content_type = await service.metrics.render(request.headers.get("accept", ""))
    return Response(text, headers={"content-type": content_type})


def json_response(content: object, status: int = 200) -> Response:
    return Response(json.dumps(content) + "\n", status, media_type="application/json")


async def recorded(exchange: Exchange, answer: Awaitable[Response], hints: Wordings) -> Response:
    """Return the `answer`, or else the refusal for what it raises, and count it."""
    try:
        response, outcome = await exchange.limited(answer), "OK"
    except HTTPException as error:  # Its routes would be taken for the server's paths, and hidden.
        response = json_response({"error": error.detail}, error.status_code)
        outcome = "NOT_FOUND" if error.status_code == 404 else "INVALID_ARGUMENT"
    except Exception as error:
        if isinstance(error, ClientDisconnect):
            error = errors.CancelledError("the client left")
        code, message = exchange.failure(error, hints)
        status = 413 if isinstance(error, TooLargeError) else _STATUSES.get(code, 500)
        response, outcome = json_response({"error": message}, status), code.name
    exchange.record(response.status_code, outcome)
    return response


def match_path(pattern: re.Pattern[str], request: Request) -> dict[str, str] | None:
    """Match the path below a protocol's prefix. A name in it may hold an escaped "/" or ":"."""
    path, raw = request.path_params.get("path", ""), request.scope.get("raw_path") or b""
    if b"%" in raw:
        prefix = request.scope["path"].removesuffix(path)
        if found := pattern.fullmatch(raw.decode("latin-1").split("/", prefix.count("/"))[-1]):
            return {key: unquote(text) for key, text in found.groupdict("").items()}
    return (found := pattern.fullmatch(path)) and found.groupdict("")


async def _departure(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


async def read_body(request: Request, admission: Admission) -> bytes:
    """Return the body, uncompressed, or refuse it as soon as it is known to be too large."""
    admission.check_size(int(request.headers.get("content-length", 0)))
    chunks, received = [], 0
    async for chunk in request.stream():
        await admission.reserve(received := received + len(chunk))
        chunks.append(chunk)
    admission.version()
    admission.drop_after(functools.partial(_departure, request))
    body = b"".join(chunks)
    # Like TensorFlow Serving, this passes over other values, such as the "UTF-8" of some clients.
    if packing := _PACKINGS.search(request.headers.get("content-encoding", "").lower()):
        largest = len(body) * _BEST_RATIO
        body = await admission.translate(largest, _unpacked, body, packing[0], admission.most_bytes)
        await admission.reserve(len(body))
    return body


def _unpacked(data: bytes, packing: str, most_bytes: int) -> bytes:
    """Uncompress `data`, but stop once the result is over `most_bytes`."""
    stream = zlib.decompressobj(_WINDOWS[packing])
    try:
        body = stream.decompress(data, most_bytes + 1)
    except zlib.error as error:
        raise ValueError(f"the body is not {packing}: {error}") from None
    if len(body) <= most_bytes and (not stream.eof or stream.unused_data):
        raise ValueError(f"the body is not one whole {packing} stream")
    return body


def server_config(app: ASGIApp, stop_seconds: int, **options: Any) -> "uvicorn.Config":
    """Return how Uvicorn is to run `app`. `options` are more of its own."""
    import uvicorn  # Another server may run the application, without this one installed.

    from tfc._serving.protocols.connection import Connection

    # Another application, which may have ours mounted in it, may stream for as long as it likes.
    if isinstance(service := getattr(getattr(app, "state", None), "service", None), Service):
        patience = min(service.settings.timeout, service.settings.rest_timeout)
        options["http"] = type("Connection", (Connection,), {"patience": patience})
    return uvicorn.Config(
        app,
        backlog=BACKLOG,
        lifespan="on",
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=stop_seconds,
        **options,
    )
