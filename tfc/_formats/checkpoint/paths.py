"""From whatever names a checkpoint to its prefix, which the names of all its files start with."""

import contextlib
import errno
import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from tfc._formats import model_files, protos
from tfc._formats.checkpoint import table
from tfc._formats.suggest import quoted

_STATE_FILE = "checkpoint"
_SUFFIX = r"(?<=.)(\.index|\.meta|(\.data)?-[\d?]{5}-of-\d{5})$"
_OLD_SHARDS = f"-{5 * '[0-9]'}-of-{5 * '[0-9]'}"


def with_suffix(prefix: Path, suffix: str) -> Path:
    """Append `suffix`. `Path.with_suffix` would drop the end of ``model.ckpt-1000``."""
    return Path(f"{prefix}{suffix}")


def old_format_files(prefix: Path) -> list[Path]:
    """Return the files of a checkpoint from before TensorFlow 1.0, which has no index."""
    if prefix.is_file():
        return [prefix]
    shard = next(prefix.parent.glob(glob.escape(prefix.name) + _OLD_SHARDS), None)
    count = int(shard.name[-5:]) if shard else 0
    return [with_suffix(prefix, f"-{place:05}-of-{count:05}") for place in range(count)]


def index_files(prefix: Path) -> list[Path]:
    """Return the files that say what the values are: the index, or all if there is none."""
    index = with_suffix(prefix, ".index")
    return [index] if index.is_file() else old_format_files(prefix)


def has_values(prefix: Path) -> bool:
    return bool(index_files(prefix))


def _exists(prefix: Path) -> bool:
    """Tell whether any one file is there, so that an error can name those that are missing."""
    return (
        any(with_suffix(prefix, suffix).is_file() for suffix in (".index", ".meta"))
        or any(prefix.parent.glob(f"{glob.escape(prefix.name)}.data-*"))
        or any(file.is_file() and table.is_table(file) for file in old_format_files(prefix))
    )


def find_prefix(path: Path) -> Path | None:
    """Return the absolute prefix for a prefix, one of its files or its folder, if it is one.

    Raises:
        FileNotFoundError: The folder's ``checkpoint`` file names one that is gone.
        ValueError: The folder has several, and does not say which is the latest.
    """
    path = path.absolute()
    if path.name == _STATE_FILE and path.is_file() and not _exists(path):
        path = path.parent
    if path.is_dir() and not with_suffix(path, ".index").is_file():
        return _prefix_in(path)
    prefix = Path(re.sub(_SUFFIX, "", str(path)))
    if prefix == path and path.is_file() and not with_suffix(path, ".index").is_file():
        return path if table.is_table(path) else None  # A frozen graph may have a ``.meta`` too.
    return next(filter(_exists, (prefix, path)), None)


def _prefix_in(folder: Path) -> Path | None:
    if _exists(variables := folder / "variables" / "variables"):
        return variables
    files = (file for pattern in ("*.index", "*.meta", "*.ckpt") for file in folder.glob(pattern))
    names = sorted({re.sub(_SUFFIX, "", file.name) for file in files if file.is_file()})
    if (state := folder / _STATE_FILE).is_file():
        recorded = re.sub(_SUFFIX, "", _latest_in(state))
        # The folder may have been copied, even from Windows, so its own files come first.
        here = folder / PureWindowsPath(recorded).name
        places = (
            (here, folder / recorded) if Path(recorded).is_absolute() else (folder / recorded, here)
        )
        if prefix := next(filter(_exists, places), None):
            return prefix
        others = f"; give the prefix of another: {quoted(names)}" if names else ""
        raise FileNotFoundError(
            errno.ENOENT, f"{state} names a missing checkpoint{others}", recorded
        )
    if len(names) > 1:
        raise ValueError(f"{folder} holds the checkpoints {quoted(names)}; give the prefix of one")
    return folder / names[0] if names else None


def _latest_in(state: Path) -> str:
    try:
        text = state.read_text(encoding="utf-8-sig")
        latest: str = protos.parse_text(
            "CheckpointState", text, skip_unknown=True
        ).model_checkpoint_path
    except ValueError as error:
        raise ValueError(f"cannot read {state}: {error}") from None
    if not latest:
        raise ValueError(f"{state} names no checkpoint; give the prefix of one")
    return latest


def require_prefix(path: model_files.StrPath) -> Path:
    if prefix := find_prefix(path := Path(path)):
        return prefix
    if path.is_file():
        raise ValueError(f"{path} is not a TensorFlow checkpoint, or is cut short")
    raise FileNotFoundError(errno.ENOENT, "No checkpoint has this prefix or folder", str(path))


@contextlib.contextmanager
def readable_prefix(prefix: Path) -> Iterator[bytes]:
    """Yield what to feed a restore op, which takes it for a pattern."""
    is_sharded = not (with_suffix(prefix, ".index").is_file() or prefix.is_file())
    shards = _OLD_SHARDS if is_sharded else ""
    if set("[\\*?").isdisjoint(str(prefix)):
        yield os.fsencode(f"{prefix}{shards}")
        return
    import tempfile

    with tempfile.TemporaryDirectory(prefix="tfc-") as folder:
        for file in prefix.parent.glob(f"{glob.escape(prefix.name)}*"):
            Path(folder, f"link{file.name.removeprefix(prefix.name)}").symlink_to(file)
        yield os.fsencode(f"{folder}/link{shards}")
