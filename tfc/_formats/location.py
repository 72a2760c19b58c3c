"""Where a model is kept, which versions are there, and whether its files have changed.

A stamp is quick and tells that files may have changed. A fingerprint tells whether what they hold
has, wherever and whenever they were written.
"""

import contextlib
import dataclasses
import errno
import glob
import hashlib
import os
import re
import stat
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias
from urllib.parse import unquote

from tfc._formats import archives, fetching
from tfc._formats.model_cache import Copy, models_folder
from tfc._formats.model_files import SAVED_MODEL_FILES, StrPath, saved_model_file
from tfc._formats.stores import Remote, is_remote

_LEAST_BYTES_FOR_A_THREAD = 1 << 20


class Mark(NamedTuple):
    """What differs once a file is written, replaced or made readable."""

    file: Path
    inode: int | str
    """In a store, the ETag."""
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


@dataclasses.dataclass(unsafe_hash=True)
class Location:
    """A model, or a folder of its numbered versions. Whatever reads one starts from `local`.

    It is a path, or a URI, of a model or of an archive. The last two are read from a copy in the
    cache. The first `local` settles which copy, and that stays there while this object lives.
    """

    uri: str
    """As the user gave it, less any secret."""
    remote: Remote | None = None
    contents: str | None = dataclasses.field(default=None, compare=False)
    """Those of the copy that it was `pinned` to. While that is in the cache, it is the one."""
    _copy: Copy | None = dataclasses.field(default=None, compare=False, repr=False)
    _path: Path | None = dataclasses.field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, where: "StrPath | Location", contents: str | None = None) -> "Location":
        if isinstance(where, Location):
            return where
        if found := re.match("file:(?://)?(/.*)", text := os.fspath(where)):
            return cls(unquote(found[1]), None, contents)
        remote = Remote.of(text) if is_remote(text) else None
        return cls(str(remote or text), remote, contents)

    @property
    def is_remote(self) -> bool:
        return self.remote is not None

    @property
    def is_copied(self) -> bool:
        """Whether `local` has given a copy, and not the user's own files."""
        return self._path is not None

    @property
    def name(self) -> str:
        """The name of its folder, or of its file less the suffix."""
        if self.remote:
            name = self.remote.name or self.uri.split("/")[2]
            return re.sub(r"\.pb(txt)?$", "", archives.SUFFIX.sub("", name))
        path = Path(os.path.abspath(self.uri))  # noqa: PTH100 - A link keeps its own name.
        if not path.is_file():
            return path.name
        return archives.SUFFIX.sub("", path.name) if fetching.is_packed(path) else path.stem

    def absolute(self) -> "Location":
        """Return a new one, which holds no copy, and means the same in any working directory."""
        uri = self.uri if self.remote else str(Path(self.uri).absolute())
        return Location(uri, self.remote, self.contents)

    def spellings(self) -> set[Path]:
        """Return the folders on this machine that a message about the model may name."""
        paths = [] if self.remote else [Path(self.uri)]
        with contextlib.suppress(RuntimeError):  # The user has no home folder.
            paths.append(models_folder())
        return {*paths, *(path.resolve() for path in paths)}

    def local(self) -> Path:
        """Return the file or folder on this machine that holds it, once that is fetched."""
        if self._path:
            return self._path
        if copy := self._fetch():
            self._copy, self._path = copy, copy.path
            return copy.path
        self._copy = self._copy or Copy.around(Path(self.uri))
        return Path(self.uri)

    def pinned(self, path: Path, contents: str) -> "Location":
        """Return the location for a pickle of the `contents` that were read at `path`."""
        if not self.is_copied:
            return Location(str(path), _copy=self._copy)
        location = Location(self.absolute().uri, self.remote, contents, self._copy, path)
        location.accept_copy()
        return location

    def accept_copy(self) -> None:
        """Note that the copy has the `contents`, so that a pickle needs no store or secret here."""
        if self._copy and self.is_copied:
            self._copy.add_name(self._name_of_contents())

    def reject_copy(self) -> None:
        """Let go of a copy with other contents, so that the next `local` looks again."""
        self._copy = self._path = None

    def _fetch(self) -> Copy | None:
        """Return the copy to read, or None if the user's own files will do."""
        if self.remote:
            try:
                return self._accepted() or _downloaded(self.remote)
            except OSError as error:
                if self.contents and not self.remote.is_in_bucket:
                    error.add_note("A pickle holds no password or query; the address may need one.")
                raise
        if fetching.is_packed(path := Path(self.uri)):
            return self._accepted() or _unpacked(path.absolute())
        return self._accepted() if archives.SUFFIX.search(path.name) and not path.exists() else None

    def _accepted(self) -> Copy | None:
        return Copy.named(self._name_of_contents()) if self.contents else None

    def _name_of_contents(self) -> str:
        return f"{self.uri} holds {self.contents}"

    def versions(self) -> dict[int, "Location"]:
        """Return the folders in it that have decimal names. A model by itself is version 1."""
        itself = {1: Location(self.uri, self.remote)}
        if remote := self.remote:
            folders, files = remote.children() if remote.is_in_bucket else ([], [])
            inner = {name: Location(str(remote / name), remote / name) for name in folders}
            if (found := _numbered(inner)) and set(files).isdisjoint(SAVED_MODEL_FILES):
                return found
            return itself if fetching.Listing.of(remote).files else {}
        if (path := Path(self.uri)).is_file() or saved_model_file(path):
            return itself
        return _numbered({n.name: Location(str(n)) for n in sorted(path.iterdir()) if n.is_dir()})

    def stamp(self) -> Stamp:
        """Return a mark for each file where the model's owner keeps it, without reading any."""
        if not self.remote:
            return _files_of(Path(self.uri)).stamp()
        files = fetching.Listing.of(self.remote).files
        return frozenset(Mark(Path(f.name), f.tag or "", f.size, int(f.modified)) for f in files)

    def fingerprint(self) -> Fingerprint:
        """Hash each file of the model but the weights, whose checksums are in their index."""
        try:
            files = _files_of(self.local())
        except (ValueError, FileNotFoundError):  # The load says what is wrong with an archive.
            files = ModelFiles([], [], [])
        indexes = [file for file in files.weights if not file.match("*.data-*")]
        return files._replace(weights=indexes).fingerprint()

    def is_being_written(self) -> bool:
        """Tell whether an upload lacks files, or a process that we can see is writing to one."""
        if self.remote:
            return fetching.Listing.of(self.remote).is_partial()
        files = {os.path.realpath(mark.file) for mark in self.stamp()}
        for link in map(Path, glob.iglob("/proc/[0-9]*/fd/*")):  # noqa: PTH207 - Processes end.
            with contextlib.suppress(OSError):
                if str(link.readlink()) in files and link.lstat().st_mode & stat.S_IWUSR:
                    return True
        return False


def _numbered(folders: dict[str, Location]) -> dict[int, Location]:
    return {int(name): folders[name] for name in folders if name.isascii() and name.isdecimal()}


def _files_of(path: Path) -> ModelFiles:
    """Go by the layout alone, since the graph may be half copied. A description knows more."""
    if path.is_file():
        return ModelFiles([path], [], [])
    graphs = [path / name for name in SAVED_MODEL_FILES]
    weights = [*_files_at(path / "variables")]
    return ModelFiles(graphs, weights, [path / "assets", path / "assets.extra"])


def _downloaded(remote: Remote) -> Copy:
    """Return a copy of what the store has now, which is named for its listing."""
    started = time.time()
    if not (listing := fetching.Listing.of(remote)).files:
        raise fetching.absence(remote)

    def fill(folder: Path) -> tuple[str, Path]:
        model = listing.download(fetched := folder.with_name("download"))
        if fetching.is_packed(model):
            return digest_of([model]), fetching.unpack_model(model, folder, str(remote))
        return digest_of([fetched.rename(folder)]), folder / model.relative_to(fetched)

    source, files, prefix = listing
    name = repr((source.root, source.path, prefix, *map(tuple, files)))
    return Copy.made(name, fill, since=0 if listing.is_identified() else started)


def _unpacked(archive: Path) -> Copy:
    """Return a copy of what the archive holds now, which is named for its stamp."""
    stamp = stamp_of([archive])

    def fill(folder: Path) -> tuple[str, Path]:
        found = digest_of([archive]), fetching.unpack_model(archive, folder, str(archive))
        if stamp != stamp_of([archive]):
            raise OSError(errno.ESTALE, "It changed while it was read; try again", str(archive))
        return found

    return Copy.made(repr([*map(tuple, stamp)]), fill)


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
