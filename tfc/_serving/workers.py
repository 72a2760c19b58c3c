"""Several processes behind the same ports, and the supervisor that keeps them alike.

The supervisor answers no request and loads no model. It reserves the ports, holds the list of
models, and replaces a worker that dies. The system shares connections out among the workers.
A worker stops when its channel to the supervisor closes, so that none outlives it.
"""

import asyncio
import contextlib
import dataclasses
import functools
import itertools
import os
import pickle
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tfc
from tfc import errors
from tfc._capi import threads
from tfc._formats import protos
from tfc._serving.counts import Counts
from tfc._serving.failures import log
from tfc._serving.reloading import Reloader
from tfc._serving.repository import Repository
from tfc._serving.server import (
    Deployment,
    Ports,
    application,
    listening,
    log_to_stderr,
    serve,
    service_of,
    until_signal,
)
from tfc._serving.settings import ModelConfig

# libtensorflow comes first, since NumPy would load a C++ library that may be too old for it.
_WORKER = "import tfc; tfc.library_info(); from tfc._serving.workers import work; work({}, {})"
_LONGEST_PAUSE = 10  # Seconds before a worker that keeps dying is started again.
_SECONDS_TO_EXIT = 10  # Beyond those that its requests get.
_LENGTH_BYTES = 8


class _Channel:
    """Calls both ways between the supervisor and a worker, over a socket that only they hold."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._numbers = itertools.count()
        self._calls: dict[int, asyncio.Future[Exception | None]] = {}

    async def call(self, name: str, *args: object) -> None:
        """Run the other side's handler of this name, and raise what it raises."""
        number, outcome = next(self._numbers), asyncio.get_running_loop().create_future()
        self._calls[number] = outcome
        try:
            self._send(number, name, args)
            if error := _ended() if self._writer.is_closing() else await outcome:
                raise error
        finally:
            del self._calls[number]

    async def answer(self, handlers: Mapping[str, Callable[..., Awaitable[None]]]) -> None:
        """Start a handler for each call, in order, until the other side has gone."""
        tasks = set()
        try:
            while True:
                length = int.from_bytes(await self._reader.readexactly(_LENGTH_BYTES))
                number, name, content = pickle.loads(await self._reader.readexactly(length))
                if name:
                    tasks.add(
                        task := asyncio.create_task(self._run(number, handlers[name], content))
                    )
                    task.add_done_callback(tasks.discard)
                elif (outcome := self._calls.get(number)) and not outcome.done():
                    outcome.set_result(content)
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            self._writer.close()
            for outcome in self._calls.values():
                if not outcome.done():
                    outcome.set_result(_ended())

    async def _run(self, number: int, handler: Callable[..., Awaitable[None]], args: Any) -> None:
        try:
            await handler(*args)
        except Exception as error:
            self._send(number, None, error)
        else:
            self._send(number, None, None)

    def _send(self, number: int, name: str | None, content: object) -> None:
        if not self._writer.is_closing():
            data = pickle.dumps((number, name, content))
            self._writer.write(len(data).to_bytes(_LENGTH_BYTES) + data)


def _ended() -> Exception:
    return errors.UnavailableError("one of the server's processes ended")


def deploy(deployment: Deployment) -> None:
    """Serve until a signal stops it: in this process, or in several under it."""
    deployment.ports.check()
    if deployment.workers < 1:
        raise ValueError(f"there must be at least 1 worker, not {deployment.workers}")
    if deployment.workers == 1:
        serve(deployment)
        return
    if deployment.ports.grpc_socket:
        raise ValueError("several workers cannot share a UNIX socket")
    with contextlib.ExitStack() as stack:
        settings = deployment.settings
        settings = dataclasses.replace(
            settings, config=_share_of(settings.config, deployment.workers)
        )
        if settings.optimize:
            folder = tempfile.TemporaryDirectory(prefix="tfc-routes-", ignore_cleanup_errors=True)
            settings = dataclasses.replace(
                settings, shared_routes=Path(stack.enter_context(folder))
            )
        ports = deployment.ports
        rest, grpc = (_reserve(ports, port, stack) for port in (ports.rest, ports.grpc))
        ports = ports._replace(rest=rest, grpc=grpc, are_shared=True)
        supervisor = _Supervisor(deployment._replace(settings=settings, ports=ports))
        until_signal(supervisor.run(stack))


def _share_of(config: tfc.Config, workers: int) -> tfc.Config:
    """Give each worker its share of the cores, unless the owner has said how many it gets."""
    message = protos.parse("ConfigProto", config.to_proto())
    if message.intra_op_parallelism_threads or threads.default_intra_op():
        return config
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return dataclasses.replace(config, intra_op_threads=max(1, cores // workers))


def _reserve(ports: Ports, port: int | None, stack: contextlib.ExitStack) -> int | None:
    """Hold a port for the workers, without listening on it, and return its number."""
    if port is None:
        return None
    holder = stack.enter_context(socket.socket(ports.family))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
    holder.bind((ports.host, port))
    # Set before binding, this would let it join another server that has the port.
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, True)
    return int(holder.getsockname()[1])


class _Worker:
    """The supervisor's hold on one process."""

    def __init__(self, process: asyncio.subprocess.Process, channel: _Channel) -> None:
        self.process, self.channel = process, channel

    async def prepare(self, configs: Sequence[ModelConfig]) -> None:
        await self.channel.call("prepare", configs)

    async def commit(self) -> None:
        await self.channel.call("commit")

    async def abort(self) -> None:
        await self.channel.call("abort")

    async def stop(self, seconds: float) -> None:
        with contextlib.suppress(ProcessLookupError):
            self.process.terminate()
            try:
                await asyncio.wait_for(self.process.wait(), seconds)
            except TimeoutError:
                self.process.kill()
        await self.process.wait()


class _Supervisor:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._counts = deployment, Counts()
        self._workers: set[_Worker] = set()
        self._reloader = Reloader(deployment.catalogue, lambda: self._workers)

    async def run(self, resources: contextlib.ExitStack) -> None:
        """Keep the workers going until cancelled, or raise what stopped one's first start."""
        starts = [asyncio.Event() for _ in range(self._deployment.workers)]
        tasks = [asyncio.create_task(self._keep_worker(start)) for start in starts]
        tasks.append(asyncio.create_task(self._follow_file(starts)))
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
            for task in done:
                task.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            resources.close()  # Now, since Ctrl-C ends the process once this returns.

    async def _follow_file(self, starts: list[asyncio.Event]) -> None:
        for start in starts:
            await start.wait()
        self._deployment.ports.announce()
        await self._reloader.follow_file()

    async def _keep_worker(self, has_started: asyncio.Event) -> None:
        pause = 0.0
        while True:
            began = time.monotonic()
            try:
                cause = await self._run_worker(has_started)
            except Exception as error:
                if not has_started.is_set():
                    raise
                cause = f"a new worker could not start: {error}"
            log.error("%s; starting another", cause)
            pause = 0 if time.monotonic() - began > _LONGEST_PAUSE else pause
            await asyncio.sleep(pause)
            pause = min(2 * pause + 0.25, _LONGEST_PAUSE)

    async def _run_worker(self, has_started: asyncio.Event) -> str:
        """Run one process to its end, and say how it ended."""
        # Under the lock, it starts from the last reload and is told of the next.
        async with self._reloader.lock:
            worker = await self._spawn()
            arguments = self._deployment, self._reloader.configs, has_started.is_set()
            starting = asyncio.create_task(worker.channel.call("start", *arguments))
            answering = asyncio.create_task(
                worker.channel.answer({"reload": self._reloader.request})
            )
            self._workers.add(worker)
        try:
            await starting
            has_started.set()
            await asyncio.shield(answering)
        finally:
            self._workers.discard(worker)
            await worker.stop(self._deployment.ports.stop_timeout + _SECONDS_TO_EXIT)
            await answering
        code = worker.process.returncode or 0
        how = f"signal {-code}" if code < 0 else f"status {code}"
        return f"worker {worker.process.pid} ended with {how}"

    async def _spawn(self) -> _Worker:
        ours, theirs = socket.socketpair()
        channel = _Channel(*await asyncio.open_connection(sock=ours))
        with theirs:
            descriptors = theirs.fileno(), self._counts.fileno
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-c", _WORKER.format(*descriptors)),
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=asyncio.subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,  # Ctrl-C is for the supervisor, which would replace it.
            )
        return _Worker(process, channel)


class _Work:
    """A worker's side: it serves what the supervisor tells it to."""

    def __init__(self, channel: _Channel, counts: Counts) -> None:
        self._channel, self._counts = channel, counts
        self._serving: asyncio.Task[None] | None = None
        self._routes: Path | None = None

    async def run(self) -> None:
        """Serve until cancelled or until the supervisor has gone, and then end the process."""
        handlers: dict[str, Callable[..., Awaitable[None]]] = {
            "start": self._start,
            "prepare": lambda configs: self._repository.prepare(configs),
            "commit": lambda: self._repository.commit(),
            "abort": lambda: self._repository.abort(),
        }
        answering = asyncio.create_task(self._channel.answer(handlers))
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.shield(answering)
        if self._serving:
            self._serving.cancel()
            await asyncio.wait([self._serving])
        if answering.done() and self._routes:  # The supervisor died before it could do this.
            shutil.rmtree(self._routes, ignore_errors=True)
        os._exit(0)  # Python would wait for a load or a run that nobody wants any more.

    async def _start(
        self, deployment: Deployment, configs: Sequence[ModelConfig], is_replacement: bool
    ) -> None:
        """Begin to serve, and return once the ports are open."""
        for path in deployment.op_libraries:
            tfc.load_op_library(path)
        self._routes = deployment.settings.shared_routes
        self._repository = repository = Repository(configs, deployment.settings, self._counts)
        repository.start(is_open=False)
        service = service_of(repository, functools.partial(self._channel.call, "reload"))
        is_open = asyncio.get_running_loop().create_future()

        async def answer() -> None:
            async with repository.running():
                if deployment.loads_first and not is_replacement:
                    await repository.until_loaded()
                await repository.until_caught_up()  # Meanwhile the others take the connections.
                async with listening(application(service), service, deployment.ports):
                    is_open.set_result(None)
                    await asyncio.Event().wait()

        self._serving = asyncio.create_task(answer())
        await asyncio.wait([is_open, self._serving], return_when=asyncio.FIRST_COMPLETED)
        if self._serving.done():
            self._serving.result()


def work(channel_fileno: int, counts_fileno: int) -> None:
    """Be a worker of the supervisor that passed these descriptors."""

    async def run() -> None:
        streams = await asyncio.open_connection(sock=socket.socket(fileno=channel_fileno))
        await _Work(_Channel(*streams), Counts(counts_fileno)).run()

    log_to_stderr(f"[{os.getpid()}] ")
    until_signal(run())
