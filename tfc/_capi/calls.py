"""What every call into TensorFlow needs: the functions, ownership, statuses and buffers."""

import functools
import re
from collections.abc import Callable, Collection
from typing import Any, TypeAlias, TypeVar

from tfc import errors
from tfc._capi import native
from tfc._capi._declarations import ffi
from tfc._capi.library import load_library
from tfc._formats.problems import Hint, with_fields

Pointer: TypeAlias = Any
Release: TypeAlias = Callable[[Pointer], object]
"""A C function. An interrupt in a finalizer that is written in Python would be lost."""
_Hook = TypeVar("_Hook", bound=Callable[..., object])

# TensorFlow tells these apart only in words. The first that matches gives the hint.
_SYMPTOMS: dict[Hint, str] = {
    "python_callback": r"(Op|No registered) '(Eager)?PyFunc",
    "missing_op": r"Op type not registered|No OpKernel was registered|No registered '\w+' OpKernel",
    "unset_variable": r"Could not find variable|Error while reading resource variable"
    r"|use uninitialized (value|parameters|variables)|AssignOp is not initialized",
}
_ERROR_CLASSES = {cls.error_code: cls for cls in errors.Error.__subclasses__()}


def native_hook(hook: _Hook) -> _Hook:
    """Give the extension this function or class. Its name must be among native.h's HOOKS."""
    native.set_hook(hook.__name__, hook)
    return hook


def check_hooks(*, still_to_come: Collection[str] = ()) -> None:
    """Fail at import, and not at some later call, if the extension lacks a hook."""
    if missing := native.missing_hooks().difference(still_to_come):
        raise ImportError(f"nothing is marked @native_hook for {', '.join(sorted(missing))}")


@functools.cache
def api() -> Any:
    """Return TensorFlow's functions. The first call loads the library, for the extension too."""
    functions = load_library().functions
    native.bind(lambda name: address_of(getattr(functions, name)))
    return functions


def address_of(pointer: Pointer) -> int:
    return int(ffi.cast("uintptr_t", pointer))


def create(function: Callable[..., Pointer], *args: object, release: Release) -> Pointer:
    """Call `function`, and own the pointer that it returns. Whatever uses that must hold it.

    No signal handler can run between the call and the adoption.
    """
    return native.call_together((function, *args), (ffi.gc, _finalizer(release)))


def own(slots: Pointer, release: Release) -> Pointer:
    """Own whatever a later call will write into `slots`. For a call's result, use `create`."""
    return ffi.gc(slots, _finalizer(release))


def _finalizer(release: Release) -> Release:
    return functools.partial(native.finalize, release)


def release_at(address: int) -> Release:
    """Return one of the extension's DELETE_ functions."""
    release: Release = ffi.cast("void (*)(void *)", address)
    return release


@native_hook
def status_error(code: int, text: bytes) -> errors.Error:
    message = text.decode(errors="replace").strip()
    hint = next((hint for hint, symptom in _SYMPTOMS.items() if re.search(symptom, message)), None)
    return with_fields(_ERROR_CLASSES.get(code, errors.UnknownError)(message), hint=hint)


def new_status() -> Pointer:
    return create(api().TF_NewStatus, release=api().TF_DeleteStatus)


def check_status(status: Pointer) -> None:
    if code := api().TF_GetCode(status):
        raise status_error(code, ffi.string(api().TF_Message(status)))


def checked(function: Callable[..., Any], *args: object, release: Release | None = None) -> Any:
    """Call `function` with a new status as its last argument, and raise what that reports.

    With a `release`, the result is owned, as by `create`.
    """
    status = new_status()
    if release is None:
        result = function(*args, status)
    else:
        result = create(function, *args, status, release=release)
    check_status(status)
    return result


def c_string(text: str) -> bytes:
    """Encode a name, refusing what C would cut short."""
    if not isinstance(text, str):
        raise TypeError(f"a name is a str, not {type(text).__name__}")
    if "\0" in text:
        raise ValueError(f"a name cannot contain NUL: {text!r}")
    return text.encode()


def text_of(pointer: Pointer) -> str:
    text: str = ffi.string(pointer).decode(errors="replace")
    return text


def new_buffer() -> Pointer:
    return create(api().TF_NewBuffer, release=api().TF_DeleteBuffer)


def bytes_of(buffer: Pointer) -> bytes:
    return bytes(ffi.buffer(buffer.data, buffer.length))


def fetch_proto(function: Callable[..., Any], *args: object) -> bytes:
    """Call `function`, whose last arguments are a buffer to fill and a status."""
    buffer = new_buffer()
    checked(function, *args, buffer)
    return bytes_of(buffer)
