"""Pluggable devices, loaded from the places where ``import tensorflow`` finds them."""

import os
import re
import sys
import warnings
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from tfc._capi import loader
from tfc._capi._declarations import ffi
from tfc._capi.validator import stop_validating_kernels

VARIABLE = "TF_PLUGGABLE_DEVICE_LIBRARY_PATH"
_FOLDER = "tensorflow-plugins"
_LIBRARY_NAME = r"\.(dylib|so|so\.\d.*)$"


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
    """Register each plugin. One that does not load costs a warning, since the CPU still works."""
    for file, has_ops in plugin_files():
        # TensorFlow aborts if a device is registered twice.
        if loader.loaded(file):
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
