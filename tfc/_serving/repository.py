"""The served models: watching their folders, and deciding which versions take traffic.

All state changes on the event loop, so a request sees a swap either whole or not at all.
"""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from tfc import errors
from tfc._formats.location import Location, Stamp
from tfc._serving.failures import UNEXPECTED, Failure, failure_of, log
from tfc._serving.settings import ModelConfig, Settings
from tfc._serving.version import Version

_Result = TypeVar("_Result")
_POLL_SECONDS = 0.01


class Status(NamedTuple):
    """Where one version stands."""

    number: int
    state: str
    """As TensorFlow Serving names it: START, LOADING, AVAILABLE, UNLOADING or END."""
    failure: Failure | None = None
    stamp: Stamp | None = None
    """The files that failed, which are not tried again."""


class Repository:
    """The served models by name, each with a task that follows its folder."""

    def __init__(self, configs: Iterable[ModelConfig], settings: Settings) -> None:
        self.models = {config.name: ServedModel(config, settings) for config in configs}
        self._watchers: list[asyncio.Task[None]] = []

    def start(self) -> None:
        """Begin to load and watch on the running loop, unless that has begun."""
        if not self._watchers or self._watchers[0].done():
            self._watchers = [asyncio.create_task(model.watch()) for model in self.models.values()]

    async def stop(self) -> None:
        """Free every version, once its requests have ended."""
        for watcher in self._watchers:
            watcher.cancel()
        await asyncio.wait(self._watchers)


class ServedModel:
    """Serves the largest version that loads, and any that a label names."""

    def __init__(self, config: ModelConfig, settings: Settings) -> None:
        self.name, self._location, self.labels = config
        self._settings = settings
        self.folders = {path := self._location.local(), path.resolve()}
        """The ways in which a message may spell the path."""
        self.newest: int | None = None
        self.has_looked = asyncio.Event()
        self._serving: dict[int, Version] = {}
        self._stamps: dict[int, Stamp] = {}
        self._others: dict[int, Status] = {}
        self._draining: dict[asyncio.Task[None], Version] = {}
        self._complaint = ""
        # With one thread for all loads, each reuses the memory that an earlier one gave back.
        self._loader = ThreadPoolExecutor(1, "tfc-loader")

    def statuses(self) -> list[Status]:
        """Return the available versions first, since clients often read only one."""
        available = [Status(number, "AVAILABLE") for number in sorted(self._serving, reverse=True)]
        others = [Status(version.number, "UNLOADING") for version in self._draining.values()]
        others += self._others.values()
        return available + sorted(others, key=lambda status: -status.number)

    async def until_listed(self) -> None:
        """Wait until an empty `statuses` means that there is no version. No load is waited for."""
        while not (self.has_looked.is_set() or self.statuses()):
            await asyncio.sleep(_POLL_SECONDS)

    def version(self, number: int | None) -> Version:
        """Return a version that takes traffic, by default the newest."""
        wanted = self.newest if number is None else number
        if wanted is None or wanted not in self._serving:
            which = "version" if number is None else f"version {number}"
            raise errors.NotFoundError(f"the model {self.name!r} has no {which} available")
        return self._serving[wanted]

    async def watch(self) -> None:
        """Follow the folder until cancelled, and then free every version."""
        try:
            while True:
                try:
                    await self._look()
                except Exception as error:  # Whatever is wrong, what is loaded must go on serving.
                    self._complain(f"cannot read the folder: {error}")
                self.has_looked.set()
                await asyncio.sleep(self._settings.poll_interval)
        finally:
            self.newest, self.has_looked = None, asyncio.Event()
            for number in list(self._serving):
                self._retire(number)
            await asyncio.gather(*self._draining)

    async def _look(self) -> None:
        found = await self._in_thread(self._location.versions)
        complaint = f"{self._location.uri} holds no model and no numbered folder"
        self._complain("" if found else complaint)
        for number in self._others.keys() - found.keys():
            del self._others[number]
        for number in sorted(found, reverse=True):
            if await self._offer(number, found[number]):
                self.newest = number
                break
        for number in (found.keys() - {self.newest}) & set(self.labels.values()):
            await self._offer(number, found[number])
        wanted = {self.newest, *self.labels.values()}
        for number in self._serving.keys() - wanted:
            self._retire(number)
        for number in self._others.keys() - wanted:
            if self._others[number].state == "START" and number < (self.newest or 0):
                del self._others[number]  # It was overtaken, and will not be loaded.

    async def _offer(self, number: int, location: Location) -> bool:
        """Load a version if its files are new, and tell whether some load of it is serving."""
        stamp = await self._in_thread(location.stamp)
        earlier = self._others.get(number)
        if stamp == self._stamps.get(number):
            self._others.pop(number, None)
        elif not (earlier and earlier.stamp == stamp):
            self._others[number] = Status(number, "START")
            if self.has_looked.is_set():  # A copy may be under way, and half an asset would load.
                await asyncio.sleep(self._settings.poll_interval)
            is_open = await self._in_thread(location.is_being_written)
            if not is_open and stamp == await self._in_thread(location.stamp):
                await self._load(number, location, stamp)
        return number in self._serving

    async def _load(self, number: int, location: Location, stamp: Stamp) -> None:
        fingerprint = await self._in_thread(location.fingerprint)
        if (current := self._serving.get(number)) and current.fingerprint == fingerprint:
            # It was only touched or copied again. A load would lose what requests have changed.
            if stamp == await self._in_thread(location.stamp):
                current.trust_assets(stamp)
                self._stamps[number] = stamp
                self._others.pop(number, None)
            return
        self._others[number] = Status(number, "LOADING")
        relied_on = {
            name
            for other in self._serving.values()
            if number == other.number or number > other.number == self.newest
            for name in other.working
        }
        try:
            version = await self._in_thread(
                Version, number, location, stamp, fingerprint, self._settings, relied_on
            )
        except Exception as error:
            failure = failure_of(error, self.folders)
            self._others[number] = Status(number, "END", failure, stamp)
            message = "%s: version %d failed to load: %s"
            cause = ": ".join([str(error), *getattr(error, "__notes__", ())])
            log.error(message, self.name, number, cause, exc_info=failure is UNEXPECTED)
            return
        if stamp != await self._in_thread(location.stamp):
            self._others[number] = Status(number, "START")
            await self._in_thread(version.close)
            return
        if number in self._serving:
            self._retire(number)
        self._serving[number], self._stamps[number] = version, stamp
        del self._others[number]
        log.info("%s: version %d is available", self.name, number)

    def _retire(self, number: int) -> None:
        version = self._serving.pop(number)
        del self._stamps[number]
        self._draining[asyncio.create_task(self._drain(version))] = version

    async def _drain(self, version: Version) -> None:
        while version.requests:  # Closing would cancel them.
            await asyncio.sleep(_POLL_SECONDS)
        await asyncio.to_thread(version.close)
        self._draining = {task: v for task, v in self._draining.items() if v is not version}
        if version.number not in self._serving:
            self._others.setdefault(version.number, Status(version.number, "END"))
        log.info("%s: version %d is unloaded", self.name, version.number)

    def _complain(self, complaint: str) -> None:
        if complaint and complaint != self._complaint:
            log.warning("%s: %s", self.name, complaint)
        self._complaint = complaint

    async def _in_thread(self, function: Callable[..., _Result], *args: Any) -> _Result:
        return await asyncio.get_running_loop().run_in_executor(self._loader, function, *args)
