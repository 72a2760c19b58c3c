"""The settings that libtensorflow starts with, which it takes only from the environment."""

import contextlib
import os
from collections.abc import Iterator

from tfc._capi import loader, lookup

_LOG_LEVEL = "TF_CPP_MIN_LOG_LEVEL"
_DEFAULTS = {
    _LOG_LEVEL: "3",
    # Some kernels of oneDNN's rewrite give wrong results, and one corrupts memory.
    "TF_ENABLE_ONEDNN_OPTS": "0",
    # Otherwise the thread that starts a oneDNN kernel sleeps through it, and is slow to wake.
    "TF_ONEDNN_THREADPOOL_USE_CALLER_THREAD": "true",
}
_USES_CALLER_THREAD = "_ZN10tensorflow25ThreadPoolUseCallerThreadEv"


@contextlib.contextmanager
def in_environment() -> Iterator[None]:
    """Set each variable that the user has not, for C code alone, and then put it back."""
    unset = [name for name in _DEFAULTS if not os.environ.get(name)]
    try:
        for name in unset:
            os.putenv(name, _DEFAULTS[name])
        yield
    finally:
        for name in unset:
            if name in os.environ:
                os.putenv(name, os.environ[name])
            else:
                os.unsetenv(name)


def have_read(library: loader.Handle, *, is_new: bool) -> None:
    """Make the library read now what it would read on first use. It reads each variable once."""
    onednn_is_enabled(library)
    loader.ask(library, _USES_CALLER_THREAD)
    if is_new and not os.environ.get(_LOG_LEVEL):  # Otherwise the message might be shown.
        # Some builds have a logger in each file.
        for file in filter(None, [library, loader.loaded(lookup.FRAMEWORK)]):
            if log := loader.function(file, "TF_Log", "void(*)(int, const char *, ...)"):
                log(0, b"")


def onednn_is_enabled(library: loader.Handle) -> bool:
    return loader.ask(library, "_ZN10tensorflow12IsMKLEnabledEv")  # The C API does not say.
