"""Loading pluggable devices, and making it safe to load any further library beside threads."""

import os
import re
import sys
import warnings
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from tfc._capi import lookup, system
from tfc._capi._declarations import ffi

VARIABLE = "TF_PLUGGABLE_DEVICE_LIBRARY_PATH"
_FOLDER = "tensorflow-plugins"
_LIBRARY_NAME = r"\.(dylib|so|so\.\d.*)$"

_REGISTRY = "_ZN10tensorflow10OpRegistry6GlobalEv"
_VALIDATES_KERNELS = "_ZN10tensorflow27ValidateKernelRegistrationsERKNS_19OpRegistryInterfaceE"
_VALIDATES_NOTHING = "_ZN10tensorflow16DefaultValidatorERKNS_19OpRegistryInterfaceE"
_MOST_WORDS = 32  # The registry has from 17 to 22, and its validator is among the last.


def plugin_files() -> Iterator[tuple[Path, bool]]:
    """Yield each plugin, and whether it is an op library too, as those that pip installs are."""
    for entry in dict.fromkeys(map(Path, sys.path)):
        if entry.name in ("site-packages", "dist-packages"):
            yield from ((file, True) for file in _libraries_in(entry / _FOLDER))
    if setting := os.environ.get(VARIABLE):
        path = Path(setting).absolute()
        yield from ((file, False) for file in (_libraries_in(path) if path.is_dir() else [path]))


def _libraries_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("*") if re.search(_LIBRARY_NAME, file.name))


def load_plugins(functions: Any) -> None:
    """Register each plugin that ``import tensorflow`` would. One that fails costs a warning."""
    for file, has_ops in plugin_files():
        # TensorFlow aborts if a device is registered twice.
        if system.loaded(file):
            continue
        stop_validating_kernels()
        try:
            if has_ops:
                functions.TF_DeleteLibraryHandle(_open(functions, functions.TF_LoadLibrary, file))
            plugin = _open(functions, functions.TF_LoadPluggableDeviceLibrary, file)
        except OSError as error:
            warnings.warn(f"cannot load the plugin {file}: {error}", RuntimeWarning, stacklevel=1)
        else:
            functions.TF_DeletePluggableDeviceLibraryHandle(plugin)
            sys.meta_path.insert(0, _NotAgain(file.resolve()))


def _open(functions: Any, load: Any, file: Path) -> Any:
    # `calls.checked` is built on the loaded library, and this is a step of loading it.
    status = ffi.gc(functions.TF_NewStatus(), functions.TF_DeleteStatus)
    handle = load(os.fsencode(file), status)
    if functions.TF_GetCode(status):
        raise OSError(os.fsdecode(ffi.string(functions.TF_Message(status))))
    return handle


class _NotAgain:
    """Watches for a later ``import tensorflow``, and keeps it from registering `plugin` again.

    That would abort the process. The import has no switch for it, and the library no guard, so
    this wraps the one function through which the package registers a plugin.
    """

    def __init__(self, plugin: Path) -> None:
        self._plugin = plugin

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "tensorflow.python.framework.load_library":
            wrapper: Any = import_module("tensorflow.python.client.pywrap_tf_session")
            register = wrapper.TF_LoadPluggableDeviceLibrary
            wrapper.TF_LoadPluggableDeviceLibrary = lambda file: (
                None if Path(file).resolve() == self._plugin else register(file)
            )


def stop_validating_kernels() -> None:
    """Give the registry of ops back the validator that it starts with, for good.

    While a library loads, the next thread to look up an op also validates every kernel. That looks
    up ops in turn, so a second library starts a validation within the first, which frees the list
    that both are reading (2.22) or takes its lock again (2.8). No lock of tfc's could prevent it
    without waiting for runs that may never end, since TensorFlow's own threads look up ops too.
    A load with no other thread about validates nothing, so nothing is lost by going without.

    The setter is inline C++, so this finds the one function's address there, and writes the other.
    """
    if not (framework := system.loaded(lookup.FRAMEWORK)):
        return
    registry = system.function(framework, _REGISTRY, "void **(*)(void)")
    old = system.function(framework, _VALIDATES_KERNELS, "void *")
    new = system.function(framework, _VALIDATES_NOTHING, "void *")
    if registry and old and new:
        words = registry()
        for place in range(_MOST_WORDS):
            if words[place] in (old, new):
                words[place] = new
                return
