"""The process's one eager context. It is never deleted, so no handle can outlive it."""

import functools
import threading

from tfc._capi import gpus, native, threads
from tfc._capi._declarations import ffi
from tfc._capi.calls import Pointer, address_of, api, checked, create
from tfc._capi.onednn import safe_config
from tfc._formats import protos

_lock = threading.Lock()
_contexts: list[Pointer] = []  # With NULL for an attempt that failed.


def _add_context(options: Pointer, status: Pointer) -> None:
    native.call_together((api().TFE_NewContext, options, status), (_contexts.append,))


def _context_options() -> Pointer:
    options = create(api().TFE_NewContextOptions, release=api().TFE_DeleteContextOptions)
    # As in sessions, so that a function made for a GPU runs where there is none.
    message = protos.new("ConfigProto", allow_soft_placement=True)
    # TensorFlow would refuse to number the GPUs otherwise than an earlier session did.
    message.gpu_options.CopyFrom(gpus.fix_options(message))
    gpus.warn_if_on_cpu(message)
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
