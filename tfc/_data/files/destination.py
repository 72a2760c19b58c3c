"""Where results go: standard output, or a file that appears whole or not at all."""

import abc
import io
import select
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO

from tfc._data.scoring import Part
from tfc._formats import interrupts
from tfc._formats.publishing import Rules, publishing

_COPY_BYTES = 1 << 20
_FEW_PIECES = 16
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


@contextmanager
def open_destination(
    path: Path | None, target: Callable[[Path], Path] = Path
) -> Iterator[IO[bytes]]:
    """Yield a file for the results. They reach a regular file only if the block succeeds.

    That file is the `target` of `path`, which is asked for at the end.
    """
    if path is None:
        yield sys.stdout.buffer
    elif path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
        with path.open("wb") as stream:
            yield stream
    else:
        with _nameless_beside(path) as scratch:
            yield scratch
            with interrupts.unwinding(), publishing(target(path), _RULES) as draft:
                _copy(scratch, draft, path)


@contextmanager
def open_folder(path: Path, suffix: str) -> Iterator[Callable[[], IO[bytes]]]:
    """Yield a function that opens the next file. The folder appears if the block succeeds."""
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise ValueError(f"{path} is not an empty folder, and the results would mix with it")
    parts: list[IO[bytes]] = []
    with ExitStack() as stack:

        def open_next() -> IO[bytes]:
            parts.append(stack.enter_context(_nameless_beside(path)))
            return parts[-1]

        yield open_next
        with interrupts.unwinding(), publishing(path, _RULES) as draft:
            draft.mkdir()
            for number, part in enumerate(parts):
                _copy(part, draft / f"part-{number:05}{suffix}", path)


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
