"""The places where libtensorflow may be, in order. Looking only reads."""

import os
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

from tfc._capi import system
from tfc._formats import cache

FRAMEWORK = (
    "libtensorflow_framework.2.dylib"
    if sys.platform == "darwin"
    else "libtensorflow_framework.so.2"
)
VARIABLE = "TFC_LIBRARY"
PROCESS = "already loaded"
SYSTEM = "system loader"


class Candidate(NamedTuple):
    """One place that was looked in, with the library that is there or the reason for none."""

    source: str
    library: Path | None
    """A bare name is for the system loader to find."""
    why_not: str = ""


def loaded_folder() -> Path | None:
    """Return the folder of the build that this process has loaded, by whatever means."""
    framework = system.file_defining(system.loaded(FRAMEWORK), "TF_NewStatus")
    return framework.parent if framework else None


def _in_folder(source: str, folder: Path) -> Candidate:
    return Candidate(source, cache.library_in(folder), f"no libtensorflow in {folder}")


def named_by_user() -> Candidate | None:
    if not (setting := os.environ.get(VARIABLE)):
        return None
    path = Path(setting).absolute()
    if os.path.isdir(path):  # noqa: PTH112  Path.is_dir raises where we may not look.
        return _in_folder(VARIABLE, path)
    return Candidate(VARIABLE, path if os.access(path, os.F_OK) else None, f"{path} does not exist")


def in_process() -> Candidate:
    for name in cache.LIBRARY_NAMES:
        if library := system.file_defining(system.loaded(name), "TF_Version"):
            return Candidate(PROCESS, library)
    folder = loaded_folder()
    return (
        _in_folder(PROCESS, folder) if folder else Candidate(PROCESS, None, "none in this process")
    )


def _in_cache() -> Candidate:
    if install := cache.current_install():
        return _in_folder("cache", install)
    try:
        return Candidate("cache", None, f"nothing installed in {cache.cache_folder()}")
    except RuntimeError:
        return Candidate("cache", None, "no home folder, and TFC_HOME is not set")


def in_folders() -> Iterator[Candidate]:
    package = PathFinder.find_spec("tensorflow")
    if package and package.origin:
        yield _in_folder("tensorflow package", Path(package.origin).parent)
    else:
        yield Candidate("tensorflow package", None, "not installed")

    yield _in_cache()

    if prefix := os.environ.get("CONDA_PREFIX"):
        yield _in_folder("conda", Path(prefix))
    else:
        yield Candidate("conda", None, "no active prefix")


def on_disk() -> Iterator[Candidate]:
    yield from in_folders()
    for name in cache.LIBRARY_NAMES:
        yield Candidate(SYSTEM, Path(name))
