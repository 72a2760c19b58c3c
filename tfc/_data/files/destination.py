"""Where results go: standard output, or a file or folder that appears whole or not at all."""

import abc
import errno
import io
import os
import select
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, count, islice
from pathlib import Path
from typing import IO

from tfc._data.files import suffix_of
from tfc._data.parts import Part
from tfc._formats import interrupts
from tfc._formats.publishing import Rules, publishing
from tfc._formats.stores import Remote, is_remote

_COPY_BYTES = 1 << 20
_FEW_PIECES = 16
_PART_BYTES = 256 << 20
_UPLOAD_BYTES = 8 << 20
_MOST_UPLOADS = 9000
"""S3 takes a file in at most 10,000 pieces."""
_RULES = Rules(flushes=False)


class Writer(abc.ABC):
    """Writes results in one format."""

    row_count = bad_count = 0
    first_cause = ""
    is_terminal = False

    @abc.abstractmethod
    def write(self, part: Part) -> None:
        """Write the rows and `count` them, also those before one that fails."""

    def count(self, rows: int, causes: Collection[str]) -> None:
        self.row_count += rows
        self.bad_count += len(causes)
        self.first_cause = self.first_cause or next(iter(causes), "")

    def finish(self) -> None:  # noqa: B027 - Lines need no ending.
        """Make what has been written a valid file."""

    def abandon(self) -> None:  # noqa: B027
        """Let go of the file, which is about to be closed."""


class Destination:
    """The place that an ``--output`` names. Results wait in nameless files until they are whole."""

    def __init__(self, output: str | None) -> None:
        self.where: Path | Remote | None = None
        """None is standard output."""
        # /dev/stdout may lead to a file that the shell is appending to, which must not be replaced.
        if output is not None and output not in ("-", "/dev/stdout"):
            self.where = Remote.of(output) if is_remote(output) else Path(output)
        self.name = self.where.name if self.where else ""
        self.suffix = suffix_of(self.name)
        self.is_folder = bool(output and output.endswith("/"))
        self.part_bytes = _PART_BYTES
        """About how large a folder's files are, or 0 if it has only one."""
        if isinstance(self.where, Remote):
            if not self.where.is_in_bucket:
                raise ValueError(f"{self.where} is a web address, to which tfc cannot write")
            self.is_folder |= not self.where.path or _holds_files(self.where)
            # A store shows one file whole or not at all, but has no such way for several.
            self.part_bytes = 0
        elif self.where:
            self.is_folder |= self.where.is_dir()
        self._partial: Path | None = None

    def divert(self) -> Path | None:
        """Give the results a free name that says they are partial, if they are to get a name."""
        if isinstance(path := self.where, Path) and (self.is_folder or not _is_stream(path)):
            path = path if path.name else path.absolute()
            stem, suffix = (path.name, "") if self.is_folder else (path.stem, path.suffix)
            marks = chain(["partial"], (f"partial-{number}" for number in count(2)))
            paths = (path.with_name(f"{stem}.{mark}{suffix}") for mark in marks)
            self._partial = next(free for free in paths if not os.path.lexists(free))
        return self._partial

    @contextmanager
    def file(self) -> Iterator[IO[bytes]]:
        """Yield a file for the results. They reach a regular file only if the block succeeds."""
        if (path := self.where) is None:
            yield sys.stdout.buffer
        elif isinstance(path, Remote):
            with _uploading(path) as scratch:
                yield scratch
        elif _is_stream(path):
            with path.open("wb") as stream:
                yield stream
        else:
            with _nameless_beside(path) as scratch:
                yield scratch
                with interrupts.unwinding(), publishing(self._partial or path, _RULES) as draft:
                    _copy(scratch, draft, path)

    @contextmanager
    def folder(self, suffix: str) -> Iterator[Callable[[], IO[bytes]]]:
        """Yield a function that opens the next file. The folder appears if the block succeeds."""
        path = self.where
        assert path is not None
        if isinstance(path, Remote):
            is_taken = _holds_files(path)
        else:
            is_taken = path.exists() and not (path.is_dir() and not any(path.iterdir()))
        if is_taken:
            raise ValueError(f"{path} is not an empty folder, and the results would mix with it")
        if isinstance(path, Remote):
            with _uploading(path / f"part-00000{suffix}") as scratch:
                yield lambda: scratch
            return
        parts: list[IO[bytes]] = []
        with ExitStack() as stack:

            def open_next() -> IO[bytes]:
                parts.append(stack.enter_context(_nameless_beside(path)))
                return parts[-1]

            yield open_next
            with interrupts.unwinding(), publishing(self._partial or path, _RULES) as draft:
                draft.mkdir()
                for number, part in enumerate(parts):
                    _copy(part, draft / f"part-{number:05}{suffix}", path)


def _is_stream(path: Path) -> bool:
    """Tell a pipe or a device, which must not be replaced."""
    return path.exists() and not path.is_file()


def _holds_files(folder: Remote) -> bool:
    """Asking this also shows, before any work, that the bucket can be reached."""
    with suppress(PermissionError), folder.reaching() as store:  # A key may only let one write.
        return any(meta["size"] for page in store.list(folder.path or None) for meta in page)
    return False


def _check_writable(remote: Remote) -> None:
    """Start an upload and call it off, which needs the right to write and changes nothing."""
    has_started = False

    def refuse() -> bytes:
        nonlocal has_started
        has_started = True
        raise InterruptedError

    try:
        with remote.reaching() as store:
            store.put(remote.path, iter(refuse, b""), use_multipart=True)
    except OSError as error:
        if not has_started and error.errno in (errno.EACCES, errno.ENOENT):
            reason = f"The results could not be written there. {error.strerror}"
            raise OSError(error.errno, reason, str(remote)) from None


@contextmanager
def _uploading(remote: Remote) -> Iterator[IO[bytes]]:
    _check_writable(remote)
    with tempfile.TemporaryFile() as scratch:
        yield scratch
        piece = max(_UPLOAD_BYTES, scratch.seek(0, os.SEEK_END) // _MOST_UPLOADS)
        scratch.flush()
        try:
            with remote.reaching() as store:
                path = Path(f"/dev/fd/{scratch.fileno()}")
                store.put(remote.path, path, chunk_size=piece, max_concurrency=4)
        except OSError as error:
            reason = f"The results were not uploaded. {error.strerror}"
            raise OSError(error.errno, reason, str(remote)) from None


def write_lines(file: IO[bytes], pieces: Iterable[bytes]) -> None:
    """Write text that ends with a line's end, so that no signal leaves half a line."""
    if isinstance(file, io.BufferedRandom):  # A scratch file, which nobody sees until it is whole.
        file.writelines(pieces)
        return
    pieces = iter(pieces)
    text = b"".join(islice(pieces, _FEW_PIECES))
    if not file.seekable():
        # A pipe takes this much whole or not at all, so a reader that is stuck delays no signal.
        start = 0
        while stop := text.rfind(b"\n", start, start + select.PIPE_BUF) + 1:
            file.write(text[start:stop])
            file.flush()
            start = stop
        text = text[start:]
    if text:
        with interrupts.postponed():
            for piece in chain([text], pieces):
                rest = memoryview(piece)
                while rest:  # Under python -u the file is raw, and a signal cuts a write short.
                    rest = rest[file.write(rest) :]
            file.flush()


def _nameless_beside(path: Path) -> IO[bytes]:
    """Open a file with no name, which leaves nothing behind however the process ends."""
    try:
        return tempfile.TemporaryFile(dir=path.resolve().parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def _copy(scratch: IO[bytes], target: Path, replaced: Path) -> None:
    """Write `target`, with the mode of `replaced` even if it only goes beside that."""
    scratch.seek(0)
    with target.open("xb") as file:
        if replaced.is_file():
            shutil.copymode(replaced, target)
        shutil.copyfileobj(scratch, file, _COPY_BYTES)
