"""The ops of the loaded library, read one at a time as they are asked for."""

import errno
import functools
import os
from pathlib import Path

from tfc import errors
from tfc._capi import registry
from tfc._capi.library import library_info
from tfc._formats import cache, protos
from tfc._formats.model_files import StrPath
from tfc._formats.suggest import nearest, quoted
from tfc._runtime.ops.definition import OpDefinition, python_name


def _names_in(op_list: bytes) -> list[str]:
    return sorted(op.name for op in protos.parse("OpList", op_list).op)


def op_names() -> list[str]:
    """Return the names of the registered ops, without TensorFlow's internal ones."""
    names = _names_in(registry.op_list())
    return [python_name(name) for name in names if not name.startswith("_")]


@functools.cache
def definition_of(name: str) -> OpDefinition:
    """Return the definition of an op, or raise AttributeError."""
    # Tools probe for all kinds of private names, which must not load the library.
    if name.startswith("_") or not (name.isascii() and python_name(name).isidentifier()):
        raise AttributeError(f"there is no op {name!r}")
    if op_def := registry.op_def(name) or registry.op_def(name.replace("_", ">")):
        return OpDefinition(op_def)
    close = nearest(name, op_names())
    remedy = f"did you mean {quoted(close)}?" if close else "tfc.load_op_library adds custom ops"
    raise AttributeError(f"libtensorflow {library_info().version} has no op {name!r}; {remedy}")


def load_op_library(path: StrPath) -> list[str]:
    """Register the custom ops in a shared library, or in each one in a folder.

    They stay for the life of the process, and loading again does no harm. Other threads may go on
    using tfc meanwhile. Returns their names.

    Raises:
        FileNotFoundError: There is no such file, or no library in the folder.
        errors.LibraryError: A file does not load, as when it was built for another TensorFlow.
    """
    path = Path(path).resolve()
    files = sorted([*path.glob("*.so"), *path.glob("*.dylib")]) if path.is_dir() else [path]
    if not (files and path.exists()):
        reason = "No op library in the folder" if path.exists() else os.strerror(errno.ENOENT)
        raise FileNotFoundError(errno.ENOENT, reason, str(path))
    return [name for file in files for name in _load_file(file)]


def _load_file(file: Path) -> list[str]:
    version = library_info().version
    try:
        return _names_in(registry.load_op_library(file))
    except errors.Error as error:
        raise errors.LibraryError(
            f"cannot load the op library {file}: {error}. It must be built for libtensorflow "
            f"{version}, the one in use."
        ) from None


def load_installed_text_ops() -> None:
    """Load what ``tfc install --text`` put beside the library, if anything."""
    if folder := cache.text_ops_folder(Path(library_info().path)):
        load_op_library(folder)
