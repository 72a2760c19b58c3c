"""The versions of a model on disk, and telling whether one has changed or is still being copied."""

import contextlib
import glob
import hashlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, TypeAlias

from tfc._formats import SAVED_MODEL_FILES, saved_model_file

_PARTS = ("variables", "assets", "assets.extra")


class Mark(NamedTuple):
    """What differs once a file is written, replaced or made readable."""

    file: Path
    inode: int
    size: int
    changed: int
    """The time of its last change, which a copy cannot set back as it can the modified time."""


Stamp: TypeAlias = frozenset[Mark]
Digests: TypeAlias = dict[Path, bytes]


def find_versions(path: Path) -> dict[int, Path]:
    """Return the folders in `path` that have decimal names. A model by itself is version 1."""
    if path.is_file() or saved_model_file(path):
        return {1: path}
    numbered = (item for item in sorted(path.iterdir()) if item.name.isdecimal())
    return {int(item.name): item for item in numbered if item.name.isascii() and item.is_dir()}


def stamp_of(version: Path) -> Stamp:
    """Return a mark for each file of the model."""
    files = [version] if version.is_file() else [version / name for name in SAVED_MODEL_FILES]
    for part in _PARTS:
        files += [Path(top, name) for top, _, names in os.walk(version / part) for name in names]
    return marks_of(files)


def marks_of(files: Iterable[Path]) -> Stamp:
    """Return a mark for each of `files` that exists."""
    marks = set()
    for file in files:
        with contextlib.suppress(OSError):
            status = file.stat()
            marks.add(Mark(file, status.st_ino, status.st_size, status.st_ctime_ns))
    return frozenset(marks)


def digests_of(stamp: Stamp) -> Digests:
    """Hash the readable files, but for the weights, whose checksums are in their index."""
    digests = {}
    for file in (mark.file for mark in stamp if not mark.file.match("variables/*.data-*")):
        with contextlib.suppress(OSError), file.open("rb") as contents:
            digests[file] = hashlib.file_digest(contents, "sha256").digest()
    return digests


def is_being_written(stamp: Stamp) -> bool:
    """Tell whether a process that this one can see has one of the files open for writing."""
    files = {os.path.realpath(mark.file) for mark in stamp}
    for descriptor in map(Path, glob.iglob("/proc/[0-9]*/fd/*")):  # noqa: PTH207 - Processes end.
        with contextlib.suppress(OSError):
            if str(descriptor.readlink()) in files and descriptor.lstat().st_mode & stat.S_IWUSR:
                return True
    return False
