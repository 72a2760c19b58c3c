"""What every protocol over gRPC shares: the server, statuses, health checks and reflection."""

import asyncio
import functools
import math
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from typing import Any

import grpc
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from tfc._formats import protos
from tfc._formats.protos import Message
from tfc._formats.protos.schema import POOL
from tfc._serving.failures import HINTS, Code
from tfc._serving.protocols import open_inference_grpc, tf_serving_grpc
from tfc._serving.protocols.messages import HEALTH, REFLECTIONS
from tfc._serving.protocols.wire import Method, Received
from tfc._serving.service import Exchange, Service

_PROTOCOLS = {"grpc": tf_serving_grpc.METHODS, "v2_grpc": open_inference_grpc.METHODS}
_SERVICES = sorted({key.rpartition(".")[0] for methods in _PROTOCOLS.values() for key in methods})
_HEALTH = f"{HEALTH}.Health"
_REFLECTIONS = {package: f"{package}.ServerReflection" for package in REFLECTIONS}
_HINTS = {**HINTS, "example": "send serialised tf.Examples, or use Classify or Regress"}
_WATCH_SECONDS = 0.1
_LATE_SECONDS = 0.02  # A client's clock starts first, so it cancels a little before our deadline.
_AGE_TIMEOUTS, _GRACE_TIMEOUTS = 2, 8  # The grace is long for the sake of a slow reload.
_LARGEST_OPTION = 2**31 - 1
_MOST_PENDING = 100_000


class Listener:
    """A gRPC server on the running event loop. `start` makes one."""

    def __init__(self, service: Service, options: dict[str, Any]) -> None:
        self._service, self._is_stopping = service, False
        self.ports: list[int] = []
        """The port of each address."""
        handlers: dict[str, dict[str, Any]] = defaultdict(dict)
        for protocol, methods in _PROTOCOLS.items():
            for full_name, method in methods.items():
                parent, _, name = full_name.rpartition(".")
                request = POOL.FindServiceByName(parent).methods_by_name[name].input_type.full_name
                # To a client this is unary. As a stream, reading its message can be timed.
                answer = functools.partial(_answer, service, protocol, method, request)
                handlers[parent][name] = grpc.stream_unary_rpc_method_handler(answer)
        handlers[_HEALTH] = {
            "Check": grpc.unary_unary_rpc_method_handler(self._check),
            "Watch": grpc.unary_stream_rpc_method_handler(self._watch),
        }
        for package, name in _REFLECTIONS.items():
            reflect = grpc.stream_stream_rpc_method_handler(functools.partial(_reflect, package))
            handlers[name] = {"ServerReflectionInfo": reflect}
        services = [grpc.method_handlers_generic_handler(*item) for item in handlers.items()]
        self.server = grpc.aio.server(handlers=services, options=list(options.items()))

    async def stop(self, grace: float) -> None:
        """Refuse new calls, and give those under way up to `grace` seconds."""
        self._is_stopping = True
        # By then every call has timed out, and only a client that does not read is left.
        await self.server.stop(min(grace, self._service.settings.timeout + 1))

    def _health_of(self, name: str) -> str:
        """Return the health of the server, of one of its services, or of a model."""
        if name in self._service.repository.models:
            is_ready = name not in self._service.unready_models()
        elif not name or any(name in (known, known.rpartition(".")[2]) for known in _SERVICES):
            is_ready = not self._service.unready_models()
        else:
            return "SERVICE_UNKNOWN"
        return "SERVING" if is_ready and not self._is_stopping else "NOT_SERVING"

    async def _check(self, data: bytes, context: Any) -> bytes:
        name = (await _parsed(f"{HEALTH}.HealthCheckRequest", data, context)).service
        if (status := self._health_of(name)) == "SERVICE_UNKNOWN":
            await context.abort(grpc.StatusCode.NOT_FOUND, f"no service or model {name!r:.200}")
        return _health_response(status)

    async def _watch(self, data: bytes, context: Any) -> AsyncIterator[bytes]:
        name, told = (await _parsed(f"{HEALTH}.HealthCheckRequest", data, context)).service, None
        while True:
            is_last = self._is_stopping
            if (status := self._health_of(name)) != told:
                yield _health_response(told := status)
            if is_last:
                return
            await asyncio.sleep(_WATCH_SECONDS)


async def start(
    service: Service,
    addresses: Sequence[str],
    *,
    credentials: grpc.ServerCredentials | None = None,
    options: Iterable[tuple[str, int | str]] = (),
    reuse_port: bool = False,
) -> Listener:
    """Listen on each of `addresses`, such as "127.0.0.1:8500" or "unix:/run/tfc".

    `options` are gRPC's channel arguments, and take the place of those that are set here.

    Raises:
        OSError: An address is in use, or is not this machine's.
    """
    patience = min(max(round(service.settings.timeout * 1000), 1000), _LARGEST_OPTION)
    defaults = {
        "grpc.so_reuseport": int(reuse_port),
        "grpc.max_receive_message_length": min(service.settings.max_body_bytes, _LARGEST_OPTION),
        # Or else gRPC cancels calls at random, once a burst has 1,000 waiting for the event loop.
        "grpc.server.max_pending_requests": _MOST_PENDING,
        "grpc.server.max_pending_requests_hard_limit": _MOST_PENDING,
        "grpc.server_max_unrequested_time_in_server": math.ceil(patience / 1000),
        # A client that has stopped reading answers no ping, and then loses its connection.
        "grpc.keepalive_time_ms": patience,
        "grpc.keepalive_timeout_ms": patience,
        "grpc.http2.ping_timeout_ms": patience,
        "grpc.http2.max_pings_without_data": 0,
        # One that does answer could keep an unread answer for ever, as grpc.aio cannot reset a
        # call. So clients are sent on to new connections, and the old ones are closed later.
        "grpc.max_connection_age_ms": min(_AGE_TIMEOUTS * patience, _LARGEST_OPTION),
        "grpc.max_connection_age_grace_ms": min(_GRACE_TIMEOUTS * patience, _LARGEST_OPTION),
    }
    listener = Listener(service, defaults | dict(options))
    server = listener.server
    for address in addresses:
        try:
            if credentials:
                listener.ports.append(server.add_secure_port(address, credentials))
            else:
                listener.ports.append(server.add_insecure_port(address))
        except RuntimeError:
            await server.stop(None)
            raise OSError(f"cannot listen on {address}: it is in use, or not ours") from None
    await server.start()
    return listener


async def _answer(
    service: Service, protocol: str, method: Method, request: str, _: object, context: Any
) -> bytes:
    """Answer one call. gRPC cancels this task when its client leaves or its deadline passes."""
    exchange = Exchange(service, protocol, context.time_remaining())
    exchange.method, outcome = method.name, "OK"
    try:
        return await exchange.limited(_read_and_answer(exchange, method, request, context))
    except asyncio.CancelledError:
        is_late = exchange.seconds_left() < _LATE_SECONDS
        outcome = "DEADLINE_EXCEEDED" if is_late else "CANCELLED"
        raise
    except Exception as error:
        code, message = exchange.failure(error, _HINTS)
        context.set_code(grpc.StatusCode[outcome := code.name])
        context.set_details(_as_details(message))
        return b""
    finally:
        exchange.record(outcome, outcome)


async def _read_and_answer(exchange: Exchange, method: Method, request: str, context: Any) -> bytes:
    if not isinstance(data := await context.read(), bytes):
        raise ValueError("no whole message came")
    received = Received(protos.parse(request, data), len(data))
    del data
    return await method.answer(exchange, received)


def _as_details(message: str) -> str:
    """Cut a message to what clients take in a header, where a byte may grow threefold."""
    return message.encode(errors="replace")[:2000].decode(errors="ignore")


async def _parsed(name: str, data: bytes, context: Any) -> Message:
    try:
        return protos.parse(name, data)
    except ValueError as error:
        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))


def _health_response(status: str) -> bytes:
    return protos.serialize(protos.new(f"{HEALTH}.HealthCheckResponse", status=status))


async def _reflect(package: str, requests: Any, context: Any) -> AsyncIterator[bytes]:
    async for data in requests:
        request = await _parsed(f"{package}.ServerReflectionRequest", data, context)
        try:
            fields = _reflection_of(request)
        except KeyError:
            fields = {"error_response": {"error_code": Code.NOT_FOUND, "error_message": "unknown"}}
        name = f"{package}.ServerReflectionResponse"
        yield protos.serialize(protos.new(name, original_request=request, **fields))


def _reflection_of(request: Message) -> dict[str, Any]:
    """Return the fields that answer a question about the schema, or raise KeyError."""
    match kind := request.WhichOneof("kind"):
        case "list_services":
            names = [*_SERVICES, _HEALTH, *_REFLECTIONS.values()]
            return {"list_services_response": {"service": [{"name": name} for name in names]}}
        case "all_extension_numbers_of_type":
            name = POOL.FindMessageTypeByName(request.all_extension_numbers_of_type).full_name
            return {"all_extension_numbers_response": {"base_type_name": name}}
        case "file_by_filename":
            file = POOL.FindFileByName(request.file_by_filename)
        case "file_containing_symbol":
            symbol = request.file_containing_symbol
            parent = symbol.rpartition(".")[0]  # The pool does not find a method by its name.
            is_method = parent in (*_SERVICES, _HEALTH, *_REFLECTIONS.values())
            file = POOL.FindFileContainingSymbol(parent if is_method else symbol)
        case _:
            raise KeyError(kind)
    files = dict.fromkeys(_with_imports(file))
    return {"file_descriptor_response": {"file_descriptor_proto": files}}


def _with_imports(file: Any) -> Iterator[bytes]:
    """Yield a file and those that it needs, with the names that their fields have in JSON."""
    described = FileDescriptorProto.FromString(file.serialized_pb)
    for message in described.message_type:
        fields = file.message_types_by_name[message.name].fields_by_name
        for field in message.field:
            field.json_name = fields[field.name].json_name
    yield protos.serialize(described)
    for imported in file.dependencies:
        yield from _with_imports(imported)
