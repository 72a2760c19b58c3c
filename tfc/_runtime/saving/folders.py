"""Replacing the model in a folder, so that a failure at any point leaves a whole one.

A save works in a hidden folder beside its target, which holds a lock and the draft. The draft then
changes places with the target. The next save tidies up after one that was killed.
"""

import contextlib
import errno
import fcntl
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from tfc._capi.system import exchange
from tfc._formats.model_files import SAVED_MODEL_FILES, StrPath
from tfc._formats.problems import with_fields

MODEL_PARTS = (
    *SAVED_MODEL_FILES,
    *("saved_model.cpb", "fingerprint.pb", "keras_metadata.pb", "tfhub_module.pb"),
    *("variables", "assets", "assets.extra", "debug"),
)
"""What a save replaces. Anything else in the folder is the user's, and stays."""

_LOCK, _DRAFT, _EARLIER = "lock", "draft", "earlier"


@contextlib.contextmanager
def replacing(folder: StrPath, *, overwrite: bool) -> Iterator[Path]:
    """Yield an empty folder, whose files reach `folder` together if the block succeeds."""
    target = _real_path(folder)
    target.parent.mkdir(parents=True, exist_ok=True)
    # A checksum, since the name itself may be too long to add to.
    prefix = f".tfc-saving-{zlib.crc32(os.fsencode(target.name)):08x}-"
    _tidy_abandoned(target, prefix)
    check_target(target, overwrite=overwrite)
    with _workspace(target, prefix) as workspace:
        yield workspace / _DRAFT
        for path in (*(workspace / _DRAFT).rglob("*"), workspace / _DRAFT):
            _flush(path)
        _publish(workspace, target, overwrite=overwrite)


def check_target(folder: StrPath, *, overwrite: bool) -> None:
    """Raise if a save to `folder` would be refused."""
    target = _real_path(folder)
    if os.path.ismount(target):
        reason = "A mount point cannot be replaced in one step; save to a folder inside it"
        raise OSError(errno.EBUSY, reason, str(target))
    # For a file, this raises NotADirectoryError.
    if target.exists() and any(target.iterdir()) and not overwrite:
        error = FileExistsError(errno.EEXIST, "The folder is not empty", str(target))
        raise with_fields(error, hint="overwrite")


def _real_path(folder: StrPath) -> Path:
    if not os.fspath(folder):
        raise ValueError("the name of the folder to save to is empty")
    return Path(os.path.realpath(folder))


@contextlib.contextmanager
def _workspace(target: Path, prefix: str) -> Iterator[Path]:
    with contextlib.ExitStack() as stack:
        try:
            workspace = Path(tempfile.mkdtemp(prefix=prefix, dir=target.parent))
            stack.callback(_remove_if_tidy, workspace)
            lock = stack.enter_context((workspace / _LOCK).open("w"))
            stack.callback(_tidy, workspace, target)
            with contextlib.suppress(OSError):  # Without locks, no other save will tidy it away.
                fcntl.flock(lock, fcntl.LOCK_EX)
            lock.truncate(1)  # Tells other saves that a free lock now means a killed save.
            (workspace / _DRAFT).mkdir()
            yield workspace
        except OSError as error:
            # A full disk names no file, and the draft's name would mean nothing to the user.
            file = error.filename2 or error.filename
            if error.errno and (file is None or prefix in str(file)):
                raise OSError(error.errno, error.strerror, str(target)) from None
            raise


def _flush(path: Path) -> None:
    """Without this, a power cut could keep the rename and lose the contents."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some file systems cannot flush a folder.
            raise
    finally:
        os.close(descriptor)


def _publish(workspace: Path, target: Path, *, overwrite: bool) -> None:
    draft = workspace / _DRAFT
    is_current = target.exists() and target.samefile(os.curdir)
    if target.exists():
        shutil.copymode(target, draft)
    try:
        draft.rename(target)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        check_target(target, overwrite=overwrite)  # Another save may have come first.
        if not exchange(draft, target):
            target.rename(workspace / _EARLIER)
            draft.rename(target)
    if is_current:
        os.chdir(target)


def _tidy(workspace: Path, target: Path) -> None:
    """Give back what a save took from `target` and did not replace, and remove the rest."""
    if (workspace / _EARLIER).exists() and not target.exists():
        (workspace / _EARLIER).rename(target)
    for path in [*workspace.glob("*/*")]:
        if path.name not in MODEL_PARTS:
            if os.path.lexists(target / path.name):
                return  # Neither of the two is ours to remove.
            path.rename(target / path.name)
    for name in (_DRAFT, _EARLIER):
        shutil.rmtree(workspace / name, ignore_errors=True)


def _remove_if_tidy(workspace: Path) -> None:
    """Call this once the lock is closed, since NFS keeps a removed file while it is open."""
    with contextlib.suppress(OSError):
        if {path.name for path in workspace.iterdir()} <= {_LOCK}:
            shutil.rmtree(workspace, ignore_errors=True)


def _tidy_abandoned(target: Path, prefix: str) -> None:
    for workspace in target.parent.glob(f"{prefix}*"):
        with contextlib.suppress(OSError):
            if workspace.lstat().st_uid == os.getuid() and (workspace / _LOCK).stat().st_size:
                with (workspace / _LOCK).open("r+") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _tidy(workspace, target)
                _remove_if_tidy(workspace)
