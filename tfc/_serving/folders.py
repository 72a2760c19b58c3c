"""The versions of a model on disk, and telling whether one has changed or is still being copied."""

import contextlib
import glob
import os
import stat
from pathlib import Path
from typing import TypeAlias

from tfc._formats import location
from tfc._formats.location import Stamp
from tfc._formats.model_files import SAVED_MODEL_FILES, saved_model_file

_PARTS = ("variables", "assets", "assets.extra")

Digests: TypeAlias = dict[Path, str]


def find_versions(path: Path) -> dict[int, Path]:
    """Return the folders in `path` that have decimal names. A model by itself is version 1."""
    if path.is_file() or saved_model_file(path):
        return {1: path}
    numbered = (item for item in sorted(path.iterdir()) if item.name.isdecimal())
    return {int(item.name): item for item in numbered if item.name.isascii() and item.is_dir()}


def stamp_of(version: Path) -> Stamp:
    """Return a mark for each file of the model."""
    parts = [version / name for name in (*SAVED_MODEL_FILES, *_PARTS)]
    return location.stamp_of([version] if version.is_file() else parts)


def digests_of(stamp: Stamp) -> Digests:
    """Hash each file but the weights, whose checksums are in their index."""
    files = (mark.file for mark in stamp if not mark.file.match("variables/*.data-*"))
    return {file: location.digest_of([file]) for file in files}


def is_being_written(stamp: Stamp) -> bool:
    """Tell whether a process that this one can see has one of the files open for writing."""
    files = {os.path.realpath(mark.file) for mark in stamp}
    for descriptor in map(Path, glob.iglob("/proc/[0-9]*/fd/*")):  # noqa: PTH207 - Processes end.
        with contextlib.suppress(OSError):
            if str(descriptor.readlink()) in files and descriptor.lstat().st_mode & stat.S_IWUSR:
                return True
    return False
