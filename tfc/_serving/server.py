"""Running a server in this process: its ports, the order of its start, and its stop."""

import asyncio
import contextlib
import functools
import logging
import math
import signal
import socket
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from typing import Any, NamedTuple

from starlette.applications import Starlette

import tfc
from tfc._formats.protos import Message
from tfc._serving.config_files import models_of
from tfc._serving.failures import log
from tfc._serving.protocols import http, open_inference_rest, tf_serving_rest
from tfc._serving.reloading import Catalogue, Reloader
from tfc._serving.repository import Repository
from tfc._serving.service import Service
from tfc._serving.settings import ModelConfig, Settings
from tfc._serving.tls import Tls

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_LAST_PORT = 65535


class Ports(NamedTuple):
    """Where a server listens. A port of None is closed, and 0 is any free one."""

    host: str = "127.0.0.1"
    rest: int | None = None
    grpc: int | None = None
    grpc_socket: str | None = None
    grpc_options: Sequence[tuple[str, int | str]] = ()
    rest_tls: Tls | None = None
    grpc_tls: Tls | None = None
    stop_timeout: float = 60
    """The seconds that requests under way get, once the server is told to stop."""
    are_shared: bool = False
    """Whether other workers listen on the same ports."""

    def check(self) -> None:
        if (
            not self.host
        ):  # To a socket that means every address, which nobody should get by chance.
            raise ValueError("the host is empty; give 0.0.0.0 to listen on every address")
        for port in (self.rest, self.grpc):
            if not 0 <= (port or 0) <= _LAST_PORT:
                raise ValueError(f"a port is from 0 to {_LAST_PORT}, not {port}")
        if self.rest and self.rest == self.grpc:
            raise ValueError(f"REST and gRPC cannot both have port {self.rest}")

    @property
    def family(self) -> socket.AddressFamily:
        return socket.AF_INET6 if ":" in self.host else socket.AF_INET

    def address(self, port: int) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"

    def announce(self) -> None:
        if self.grpc_socket:
            log.info("listening for gRPC on unix:%s", self.grpc_socket)
        if self.grpc is not None:
            log.info("listening for gRPC on %s", self.address(self.grpc))
        if self.rest is not None:
            scheme = "https" if self.rest_tls else "http"
            log.info("listening on %s://%s", scheme, self.address(self.rest))


class Deployment(NamedTuple):
    """All that a command line says of a server."""

    catalogue: Catalogue
    settings: Settings
    ports: Ports
    workers: int = 1
    op_libraries: Sequence[str] = ()
    loads_first: bool = False
    """Open the ports only once every model has loaded, and give up if one cannot."""


def log_to_stderr(prefix: str = "") -> None:
    logging.basicConfig(format=f"%(asctime)s %(levelname)s {prefix}%(message)s")
    log.setLevel(logging.INFO)


def serve(deployment: Deployment) -> None:
    """Serve in this process until a signal stops it."""
    for path in deployment.op_libraries:
        tfc.load_op_library(path)
    reloader = Reloader(deployment.catalogue, lambda: [repository])
    repository = Repository(reloader.configs, deployment.settings)
    service = service_of(repository, reloader.request)

    async def work() -> None:
        async with repository.running():
            if deployment.loads_first:
                await repository.until_loaded()
            async with listening(application(service), service, deployment.ports) as ports:
                ports.announce()
                await reloader.follow_file()
                await asyncio.Event().wait()

    until_signal(work())


def serve_application(app: Starlette, service: Service | None, ports: Ports) -> None:
    """Serve an application until a signal stops it, with its `service` if it is one of ours."""

    async def work() -> None:
        async with (
            service.repository.running() if service else contextlib.nullcontext(),
            listening(app, service, ports) as opened,
        ):
            opened.announce()
            await asyncio.Event().wait()

    until_signal(work())


def application(service: Service) -> Starlette:
    """Return the ASGI application of both protocols over HTTP."""
    protocols = {"/v1": tf_serving_rest.respond, "/v2": open_inference_rest.respond}
    return http.application(service, protocols)


def service_of(
    repository: Repository, request: Callable[[Sequence[ModelConfig]], Awaitable[None]]
) -> Service:
    """Return a service that gives the models of each reload to `request`."""

    async def reload(message: Message) -> None:
        if (configs := models_of(message)) is not None:
            await request(configs)

    service = Service(repository)
    service.reload = reload
    return service


def until_signal(work: Coroutine[Any, Any, None]) -> None:
    """Run `work`, and cancel it at SIGTERM or Ctrl-C. A second Ctrl-C takes its usual course."""
    import uvloop

    caught: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.getsignal(number) for number in _STOP_SIGNALS if is_main}

    async def main() -> None:
        task = asyncio.create_task(work)

        def stop(number: int) -> None:
            if not caught:
                task.cancel()
            elif number == signal.SIGINT:
                signal.signal(number, earlier[signal.SIGINT])
                signal.raise_signal(number)
            caught.append(number)

        for number in earlier:
            asyncio.get_running_loop().add_signal_handler(number, stop, number)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    try:
        uvloop.run(main())
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
    if signal.SIGINT in caught:  # A shell stops its script only if Ctrl-C ended the program.
        signal.raise_signal(signal.SIGINT)


@contextlib.asynccontextmanager
async def listening(app: Starlette, service: Service | None, ports: Ports) -> AsyncIterator[Ports]:
    """Answer on `ports` for the block, and then finish the requests under way.

    This gives the ports as they were opened, with a number in place of 0.
    """
    stops: list[Callable[[], Awaitable[None]]] = []
    try:
        if service:
            service.repository.metrics.set_open(True)
        if ports.rest is not None:
            rest = _Http(app, ports)
            ports = ports._replace(rest=await rest.open())
            stops.append(rest.close)
        addresses = [] if ports.grpc is None else [ports.address(ports.grpc)]
        addresses += [f"unix:{ports.grpc_socket}"] if ports.grpc_socket else []
        if service and addresses:
            from tfc._serving.protocols import grpc_server

            credentials = ports.grpc_tls.credentials() if ports.grpc_tls else None
            listener = await grpc_server.start(
                service,
                addresses,
                credentials=credentials,
                options=ports.grpc_options,
                reuse_port=ports.are_shared,
            )
            stops.append(functools.partial(listener.stop, ports.stop_timeout))
            ports = ports._replace(grpc=None if ports.grpc is None else listener.ports[0])
        yield ports
    finally:
        if service:
            service.repository.metrics.set_open(False)
        await asyncio.gather(*(stop() for stop in stops))


class _Http:
    """Uvicorn as one part of a server, which leaves the signals to the whole."""

    def __init__(self, app: Starlette, ports: Ports) -> None:
        import uvicorn  # Another server may run the application, without this one installed.

        class Server(uvicorn.Server):
            def capture_signals(self) -> Any:
                return contextlib.nullcontext()

        config = http.server_config(app, math.ceil(ports.stop_timeout))
        config.load()
        config.ssl = ports.rest_tls.context() if ports.rest_tls else None
        self._server, self._ports = Server(config), ports

    async def open(self) -> int:
        """Start to answer, and return the port."""
        ports = self._ports
        listener = socket.create_server(
            (ports.host, ports.rest),
            family=ports.family,
            backlog=http.BACKLOG,
            reuse_port=ports.are_shared,
        )
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._serving = asyncio.create_task(self._server.serve([listener]))
        self._serving.add_done_callback(lambda _: listener.close())
        port: int = listener.getsockname()[1]
        while not self._server.started:
            if (await asyncio.wait([self._serving], timeout=0.005))[0]:
                raise self._serving.exception() or RuntimeError("the application did not start")
        return port

    async def close(self) -> None:
        self._server.should_exit = True
        await self._serving
