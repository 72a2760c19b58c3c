"""Publishing a file or a folder whole, so that a failure at any point leaves the old or the new.

The work is done in a hidden folder beside the target, which holds a lock and the draft. The draft
then changes places with the target. The next to publish there tidies up after one that was killed.
"""

import contextlib
import errno
import fcntl
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from typing import NamedTuple

from tfc._formats.model_files import StrPath
from tfc._formats.stores import require_local

_LOCK, _DRAFT, _EARLIER = "lock", "draft", "earlier"


def refuse_full_folder(target: Path) -> None:
    if target.is_dir() and any(target.iterdir()):
        raise FileExistsError(errno.EEXIST, "The folder is not empty", str(target))


class Rules(NamedTuple):
    """What publishing may do to its target. By default it replaces a file or an empty folder."""

    name: str = "draft"
    """Part of the hidden folder's name. Only rules of that name tidy it, as they know `parts`."""
    check: Callable[[Path], None] = refuse_full_folder
    """Raises if the target must stay. It is asked first, and again before a full folder goes."""
    parts: Container[str] | None = None
    """The names in a folder that are replaced, if not all. The rest is the user's, and stays."""
    swap: Callable[[Path, Path], bool] | None = None
    """Tries to exchange two folders in one step. Otherwise the target is absent for a moment."""
    flushes: bool = True
    """Whether the contents reach the disk first. If not, a power cut may keep only the name."""


@contextlib.contextmanager
def publishing(path: StrPath, rules: Rules = Rules()) -> Iterator[Path]:  # noqa: B008 - A tuple.
    """Yield a free name for a file or a folder, which becomes `path` if the block succeeds.

    Nobody else can read it until then. It takes on the mode of what it replaces, and a link to
    that stays a link.
    """
    require_local(path)
    target = Path(os.path.realpath(path))
    # A checksum, since the name itself may be too long to add to.
    prefix = f".tfc-{rules.name}-{zlib.crc32(os.fsencode(target.name)):08x}-"
    _tidy_abandoned(target, prefix, rules)
    rules.check(target)
    with _workspace(target, prefix, rules) as workspace:
        yield (draft := workspace / _DRAFT)
        if rules.flushes:
            flush(draft)
        _move_into_place(draft, target, rules)


@contextlib.contextmanager
def _workspace(target: Path, prefix: str, rules: Rules) -> Iterator[Path]:
    with contextlib.ExitStack() as stack:
        try:
            workspace = Path(tempfile.mkdtemp(prefix=prefix, dir=target.parent))
            stack.callback(_remove_if_tidy, workspace)
            lock = stack.enter_context((workspace / _LOCK).open("w"))
            stack.callback(_tidy, workspace, target, rules)
            with contextlib.suppress(OSError):  # Without locks, nobody else will tidy it away.
                fcntl.flock(lock, fcntl.LOCK_EX)
            lock.truncate(1)  # Tells others that a free lock now means a killed process.
            yield workspace
        except OSError as error:
            # A full disk names no file, and the draft's name would mean nothing to the user.
            file = error.filename2 or error.filename
            if error.errno and (file is None or prefix in str(file)):
                raise OSError(error.errno, error.strerror, str(target)) from None
            raise


def flush(path: Path) -> None:
    """Return once all that is at or under `path` has reached the disk."""
    for each in (*path.rglob("*"), path):
        _flush(each)


def _flush(path: Path) -> None:
    if path.is_symlink():  # It is flushed with its folder, and may lead nowhere.
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some file systems cannot flush a folder.
            raise
    finally:
        os.close(descriptor)


def _move_into_place(draft: Path, target: Path, rules: Rules) -> None:
    is_current = target.exists() and target.samefile(os.curdir)
    if target.exists():
        shutil.copymode(target, draft)
    try:
        draft.rename(target)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        rules.check(target)  # Another may have come first.
        if not (rules.swap and rules.swap(draft, target)):
            target.rename(draft.with_name(_EARLIER))
            draft.rename(target)
    if is_current:
        os.chdir(target)


def _tidy(workspace: Path, target: Path, rules: Rules) -> None:
    """Give back what was taken from `target` and not replaced, and remove the rest."""
    draft, earlier = workspace / _DRAFT, workspace / _EARLIER
    if earlier.exists() and not target.exists():
        earlier.rename(target)
    for path in [*workspace.glob("*/*")]:
        if rules.parts is not None and path.name not in rules.parts:
            if os.path.lexists(target / path.name):
                return  # Neither of the two is ours to remove.
            path.rename(target / path.name)
    if draft.is_file():
        draft.unlink()
    for folder in (draft, earlier):
        shutil.rmtree(folder, ignore_errors=True)


def _remove_if_tidy(workspace: Path) -> None:
    """Remove an empty workspace. Close its lock first, as NFS keeps a removed file that is open."""
    with contextlib.suppress(OSError):
        if {path.name for path in workspace.iterdir()} <= {_LOCK}:
            shutil.rmtree(workspace, ignore_errors=True)


def _tidy_abandoned(target: Path, prefix: str, rules: Rules) -> None:
    for workspace in target.parent.glob(f"{prefix}*"):
        with contextlib.suppress(OSError):
            if workspace.lstat().st_uid == os.getuid() and (workspace / _LOCK).stat().st_size:
                with (workspace / _LOCK).open("r+") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _tidy(workspace, target, rules)
                _remove_if_tidy(workspace)
