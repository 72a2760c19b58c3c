"""Telling models apart by the content of their files, wherever and whenever those were written."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias


class Mark(NamedTuple):
    """What differs once a file is written, replaced or made readable."""

    file: Path
    inode: int
    size: int
    changed: int
    """The time of its last change, which a copy cannot set back as it can the modified time."""


Stamp: TypeAlias = frozenset[Mark]


class Fingerprint(NamedTuple):
    """A SHA-256 of each part of a model. Pickles hold these, so a change needs a new format."""

    graph: str
    weights: str
    assets: str

    def difference(self, other: "Fingerprint") -> list[str]:
        """Return the names of the parts that differ."""
        return [name for name in self._fields if getattr(self, name) != getattr(other, name)]


class ModelFiles(NamedTuple):
    """The files that decide a model's answers. Any may be missing, and an asset may be a folder."""

    graph: Sequence[Path]
    weights: Sequence[Path]
    """A checkpoint's index is enough: it has a checksum of each tensor, which a restore checks."""
    assets: Sequence[Path]

    def fingerprint(self) -> Fingerprint:
        return Fingerprint(*map(digest_of, self))

    def stamp(self) -> Stamp:
        return stamp_of(path for part in self for path in part)


def stamp_of(paths: Iterable[Path]) -> Stamp:
    """Return what differs once a file is added, removed, written or made readable.

    This reads no file, and so suits watching for a change. It does not tell what the files hold.
    """
    marks = set()
    for file in (file for path in paths for file in _files_at(path)):
        with contextlib.suppress(OSError):
            status = file.stat()
            marks.add(Mark(file, status.st_ino, status.st_size, status.st_ctime_ns))
    return frozenset(marks)


def digest_of(paths: Sequence[Path]) -> str:
    """Return a SHA-256 of the files at or under `paths`."""
    whole = hashlib.sha256()
    for path in paths:
        for file in _files_at(path):
            whole.update(os.fsencode(file.relative_to(path)) + b"\0")
            # The load says best what is wrong with a file that cannot be read.
            with contextlib.suppress(OSError), file.open("rb", buffering=0) as stream:
                whole.update(hashlib.file_digest(stream, "sha256").digest())
        whole.update(b"\0")
    return whole.hexdigest()


def _files_at(path: Path) -> Iterator[Path]:
    """Yield the regular files at or under `path`. Reading a pipe would empty it."""
    found = (Path(top, name) for top, _, names in os.walk(path) for name in names)
    return filter(os.path.isfile, [path, *sorted(found)])
