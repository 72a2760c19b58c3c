"""Change an install so that no reader sees half of one, and nothing of the user's is lost."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from tfc._cli.install.receipt import foreign_files
from tfc._formats.cache import CURRENT, current_install
from tfc.errors import LibraryError

_LOCK = ".tfc-lock"
_STAGING = ".tfc-staging-"


@contextmanager
def staging_area(folder: Path) -> Iterator[Path]:
    """Lock the install `folder`, and yield a scratch folder from which a rename can reach it."""
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o755)
    with FileLock(folder / _LOCK):
        for abandoned in folder.glob(f"{_STAGING}*"):  # By an installer that was killed.
            shutil.rmtree(abandoned)
        with TemporaryDirectory(prefix=_STAGING, dir=folder) as staging:
            yield Path(staging)


def require_replaceable(target: Path) -> None:
    if foreign := foreign_files(target):
        raise LibraryError(
            f"Installing would remove {foreign[0]}, which tfc did not put there. "
            "Move it away, or choose another folder with --dest."
        )


def move_into_place(staged: Path, target: Path) -> None:
    """Rename `staged` to `target`. An earlier install there ends up in the staging area."""
    require_replaceable(target)
    for path in (staged, *staged.rglob("*")):
        if not path.is_symlink():  # Whatever the umask: a service often runs as another user.
            path.chmod(0o755 if path.is_dir() else 0o644)
    earlier = staged.with_name("earlier")
    try:
        with suppress(FileNotFoundError):
            target.rename(earlier)
        staged.rename(target)
    finally:
        if earlier.exists() and not target.exists():
            earlier.rename(target)


def select(folder: Path) -> None:
    """Make the cached install `folder` the one that tfc uses."""
    if current_install() != folder:
        draft = folder.with_name(f".{uuid.uuid4()}")
        draft.write_text(f"{folder.name}\n", encoding="utf-8")
        draft.replace(folder.with_name(CURRENT))
