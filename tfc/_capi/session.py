"""The C API's sessions and eager context, and the GPU settings that the first of them fixes.

TensorFlow makes one allocator for each GPU, and ignores what later sessions ask of it.
"""

import functools
import os
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from tfc._capi import native, system, threads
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
from tfc._capi.library import library_info
from tfc._capi.onednn import safe_config
from tfc._formats import cache, protos
from tfc._formats.protos import Message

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


_SETTINGS = {
    "visible_device_list": "visible_devices",
    "per_process_gpu_memory_fraction": "gpu_memory_fraction",
    "allow_growth": "gpu_memory_growth",
}
"""What `Config` calls each field of GPUOptions."""

_first: dict[str, bytes] = {}
_checked: dict[str, Message] = {}


def fix_options(config: Message) -> Message:
    """Return the process's GPUOptions, which are those of the ConfigProto if it is the first."""
    options = _first.setdefault("options", protos.serialize(config.gpu_options))
    return protos.parse("GPUOptions", options)


def note_session(config: Message, growth: bool | None) -> str | None:
    """Call this before making a session. Returns a warning if its settings come too late.

    `growth` is the user's own setting, since a ConfigProto cannot tell "off" from "not set".
    """
    if config.device_count.get("GPU") == 0:
        return None
    fixed = fix_options(config)
    asked = {field: getattr(config.gpu_options, field) or None for field in _SETTINGS}
    asked["allow_growth"] = asked["allow_growth"] or growth
    void = [
        name
        for field, name in _SETTINGS.items()
        if asked[field] not in (None, getattr(fixed, field))
    ]
    if not void:
        return None
    return (
        f"{' and '.join(void)} cannot take effect: the first session or eager op of a process "
        "fixes the GPU settings. Give them to a session or model before anything else runs."
    )


def warn_if_on_cpu(config: Message) -> None:
    """Warn, once, if a library from ``tfc install --gpu`` finds no GPU for this ConfigProto."""
    if config.device_count.get("GPU") == 0 or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return
    if _checked.setdefault("config", config) is not config:
        return
    folder = Path(library_info().path).parent
    if not (os.path.lexists(folder.parent / cache.CUDA) and (folder / cache.RECEIPT).exists()):
        return
    session = RawSession.of_graph(RawGraph(), protos.serialize(config))
    if all(kind != "GPU" for _, kind, _ in session.devices()):
        warnings.warn(
            f"the library in {folder} was installed for a GPU, but runs on the CPU: "
            f"{_why_no_gpu(folder)}. `tfc doctor` tells more, and CUDA_VISIBLE_DEVICES=-1 asks "
            "for the CPU.",
            RuntimeWarning,
            stacklevel=1,
        )


def _why_no_gpu(folder: Path) -> str:
    try:
        system.load(Path("libcuda.so.1"))
    except OSError as error:
        return f"NVIDIA's driver does not load ({error})"
    requirements = folder / cache.CUDA_REQUIREMENTS
    if requirements.exists() and not (folder.parent / cache.CUDA).is_dir():
        return f"CUDA is not installed, as `pip install -r {requirements}` would do"
    return "the driver finds no GPU, or one of the libraries of CUDA and cuDNN does not load"


_lock = threading.Lock()
_contexts: list[Pointer] = []  # With NULL for an attempt that failed.


def _add_context(options: Pointer, status: Pointer) -> None:
    native.call_together((api().TFE_NewContext, options, status), (_contexts.append,))


def _context_options() -> Pointer:
    options = create(api().TFE_NewContextOptions, release=api().TFE_DeleteContextOptions)
    # As in sessions, so that a function made for a GPU runs where there is none.
    message = protos.new("ConfigProto", allow_soft_placement=True)
    # TensorFlow would refuse to number the GPUs otherwise than an earlier session did.
    message.gpu_options.CopyFrom(fix_options(message))
    warn_if_on_cpu(message)
    config = safe_config(protos.serialize(message))
    checked(api().TFE_ContextOptionsSetConfig, options, config, len(config))
    return options


@functools.cache
def context() -> int:
    """Return the address of the context. The first call starts TensorFlow's threads."""
    api()
    threads.note_start(0)
    with _lock:
        if not any(_contexts):
            checked(_add_context, _context_options())
        return address_of(_contexts[-1])


@functools.cache
def add_function_def(definition: bytes) -> None:
    threads.note_start(0)
    pointer = ffi.cast("TFE_Context *", context())
    checked(api().TFE_ContextAddFunctionDef, pointer, definition, len(definition))
