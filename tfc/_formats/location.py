"""Where a model is kept, which versions are there, and whether its files have changed.

A stamp is quick and tells that files may have changed. A fingerprint tells whether what they hold
has, wherever and whenever they were written.
"""

import contextlib
import glob
import hashlib
import os
import stat
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from tfc._formats.model_files import SAVED_MODEL_FILES, StrPath, saved_model_file

_LEAST_BYTES_FOR_A_THREAD = 1 << 20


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

    def start_fingerprint(self) -> Callable[[], Fingerprint]:
        """Return what waits for the fingerprint. Large files are hashed on a thread meanwhile."""
        if sum(mark.size for mark in self.stamp()) < _LEAST_BYTES_FOR_A_THREAD:
            return self.fingerprint
        found: list[Fingerprint] = []
        thread = threading.Thread(target=lambda: found.append(self.fingerprint()), daemon=True)
        try:
            thread.start()
        except RuntimeError:  # The process may have no more threads, or be ending.
            return self.fingerprint

        def wait() -> Fingerprint:
            thread.join()
            return found[0] if found else self.fingerprint()

        return wait

    def stamp(self) -> Stamp:
        return stamp_of(path for part in self for path in part)


class Location(NamedTuple):
    """A model, or a folder of its numbered versions. Whatever reads one starts from `local`."""

    uri: str
    """As the user gave it. Only local paths can be read."""

    @classmethod
    def of(cls, where: "StrPath | Location") -> "Location":
        return where if isinstance(where, Location) else cls(os.fspath(where))

    def local(self) -> Path:
        """Return the file or folder on this machine that holds it."""
        return Path(self.uri)

    def versions(self) -> dict[int, "Location"]:
        """Return the folders in it that have decimal names. A model by itself is version 1."""
        if (path := self.local()).is_file() or saved_model_file(path):
            return {1: self}
        numbered = (item for item in sorted(path.iterdir()) if item.name.isdecimal())
        return {int(n.name): Location.of(n) for n in numbered if n.name.isascii() and n.is_dir()}

    def stamp(self) -> Stamp:
        """Return a mark for each file of the model, without reading any."""
        return self._files().stamp()

    def fingerprint(self) -> Fingerprint:
        """Hash each file of the model but the weights, whose checksums are in their index."""
        files = self._files()
        indexes = [file for file in files.weights if not file.match("*.data-*")]
        return files._replace(weights=indexes).fingerprint()

    def is_being_written(self) -> bool:
        """Tell whether a process that this one can see has one of the files open for writing."""
        files = {os.path.realpath(mark.file) for mark in self.stamp()}
        for link in map(Path, glob.iglob("/proc/[0-9]*/fd/*")):  # noqa: PTH207 - Processes end.
            with contextlib.suppress(OSError):
                if str(link.readlink()) in files and link.lstat().st_mode & stat.S_IWUSR:
                    return True
        return False

    def _files(self) -> ModelFiles:
        """Go by the layout alone, since the graph may be half copied. A description knows more."""
        if (path := self.local()).is_file():
            return ModelFiles([path], [], [])
        graphs = [path / name for name in SAVED_MODEL_FILES]
        weights = [*_files_at(path / "variables")]
        return ModelFiles(graphs, weights, [path / "assets", path / "assets.extra"])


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
