"""The C API's sessions. The runs themselves are in ``csrc/run.c``."""

import threading
from collections.abc import Callable
from typing import Any, Self

from tfc._capi import native
from tfc._capi._declarations import ffi
from tfc._capi.calls import (
    Pointer,
    address_of,
    api,
    bytes_of,
    checked,
    create,
    new_buffer,
    own,
    release_at,
    text_of,
)
from tfc._capi.graph import RawGraph, RawOperation, RawOutput
from tfc._capi.onednn import safe_config

_DELETE_SESSION = release_at(native.DELETE_SESSION)


def _options(config: bytes) -> Pointer:
    options = create(api().TF_NewSessionOptions, release=api().TF_DeleteSessionOptions)
    checked(api().TF_SetConfig, options, config, len(config))
    return options


class RawSession:
    """Owns a TF_Session, which is deleted once it is closed or dropped and its last run ends."""

    def __init__(self, pointer: Pointer, graph: RawGraph, *, is_inline: bool = False) -> None:
        self._graph = graph
        self._busy = threading.Lock()  # Held until the last run of a closed session ends.
        self._busy.acquire()
        self._gate = native.SessionGate(address_of(pointer), pointer, self._busy.release, is_inline)

    @classmethod
    def of_graph(cls, graph: RawGraph, config: bytes, *, is_inline: bool = False) -> Self:
        """`is_inline` says whether `config` has the ops run on the caller's thread."""
        options = _options(safe_config(config))
        pointer = checked(api().TF_NewSession, graph.pointer, options, release=_DELETE_SESSION)
        return cls(pointer, graph, is_inline=is_inline)

    @property
    def closed(self) -> bool:
        return self._gate.is_shut

    def check_open(self) -> None:
        self._gate.pin()

    def close(self) -> None:
        session = self._gate.shut()
        if native.is_forked():
            return
        if session:
            checked(api().TF_CloseSession, session)
        if self._gate.running:
            with self._busy:
                pass
        del session
        native.settle_loans()

    def devices(self) -> list[tuple[str, str, int]]:
        lib = api()
        found = checked(
            lib.TF_SessionListDevices, self._gate.pin(), release=lib.TF_DeleteDeviceList
        )
        return [
            (
                text_of(checked(lib.TF_DeviceListName, found, index)),
                text_of(checked(lib.TF_DeviceListType, found, index)),
                checked(lib.TF_DeviceListMemoryBytes, found, index),
            )
            for index in range(lib.TF_DeviceListCount(found))
        ]

    def step(
        self,
        feeds: list[RawOutput],
        feed_checks: tuple[Any, ...],
        fetches: list[RawOutput],
        targets: list[RawOperation],
        hooks: tuple[Callable[[native.RawStep], None], Callable[[], bool]],
    ) -> native.RawStep:
        """`feed_checks` has each feed's dtype, shape and label. `RawStep` explains the `hooks`."""
        arrays = (
            ffi.new("TF_Output[]", feeds),
            ffi.new("TF_Output[]", fetches),
            ffi.new("TF_Operation *[]", targets),
        )
        addresses = tuple(map(address_of, arrays))
        keep_alive = (arrays, self._graph)
        return native.RawStep(
            self._gate, feed_checks, addresses, keep_alive, len(fetches), len(targets), *hooks
        )

    def start_partial_run(
        self, feeds: list[RawOutput], fetches: list[RawOutput], targets: list[RawOperation]
    ) -> Pointer:
        handle = own(ffi.new("const char **"), release_at(native.DELETE_PARTIAL_RUN))
        lists = (feeds, len(feeds), fetches, len(fetches), targets, len(targets))
        checked(api().TF_SessionPRunSetup, self._gate.pin(), *lists, handle)
        return handle


class RunExtras:
    """What one run may need beside its values: RunOptions, a trace, or a partial run's handle."""

    def __init__(
        self, options: bytes = b"", *, traced: bool = False, partial_run: Pointer = ffi.NULL
    ) -> None:
        self._options = options
        self._metadata = new_buffer() if traced else ffi.NULL
        self._partial_run = partial_run
        handle = partial_run[0] if partial_run else ffi.NULL
        self._addresses = (address_of(self._metadata), address_of(handle))

    def run(self, step: native.RawStep, values: tuple[object, ...]) -> list[Any]:
        return step.run_with(values, self._options, *self._addresses)

    def metadata(self) -> bytes:
        """Return the RunMetadata of a traced run."""
        return bytes_of(self._metadata)
