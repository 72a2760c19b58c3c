"""The record of what the installer put in a folder. It is part of the cache's stored format."""

import hashlib
import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Self

from tfc._cli.install.archives import Archive
from tfc._formats.cache import RECEIPT, TEXT_OPS


@dataclass(frozen=True)
class Receipt:
    version: str
    """What libtensorflow reports."""
    origin: str
    """The `fingerprint` of the archive."""
    sha256: str
    files: dict[str, int]
    """The size of each file, by name."""
    stripped: bool = False

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """Return the receipt in `folder`, if there is a legible one."""
        try:
            stored = json.loads((folder / RECEIPT).read_bytes())
            # A later release may add keys, and an earlier one wrote fewer.
            known = (field.name for field in fields(cls))
            return cls(**{name: stored[name] for name in known if name in stored})
        except (OSError, ValueError, TypeError):
            return None


def fingerprint(archive: Archive) -> str:
    """Identify where `archive` comes from, without revealing a token that its URL may hold."""
    return hashlib.sha256(archive.origin.encode(errors="replace")).hexdigest()[:12]


def write_receipt(
    folder: Path, version: str, archive: Archive, sha256: str, *, stripped: bool = False
) -> None:
    """Record the files that are now in `folder`."""
    receipt = Receipt(version, fingerprint(archive), sha256, _sizes(folder), stripped)
    (folder / RECEIPT).write_text(json.dumps(asdict(receipt), indent=2) + "\n")


def intact_receipt(folder: Path) -> Receipt | None:
    """Return the receipt in `folder` if no file that it lists has gone or changed in size."""
    receipt = Receipt.read(folder)
    return receipt if receipt and receipt.files.items() <= _sizes(folder).items() else None


def foreign_files(folder: Path) -> list[Path]:
    """Return whatever is at or in `folder` that the installer did not put there."""
    if folder.is_symlink() or folder.is_file():
        return [folder]
    receipt = Receipt.read(folder)
    if receipt is None:
        return sorted(folder.glob("*"))
    ours = {*receipt.files, RECEIPT, TEXT_OPS}
    others = sorted(path for path in folder.iterdir() if path.name not in ours)
    return others + foreign_files(folder / TEXT_OPS)


def _sizes(folder: Path) -> dict[str, int]:
    # Links are followed, so that a copy which replaces them by files is still intact.
    return {path.name: path.stat().st_size for path in sorted(folder.iterdir()) if path.is_file()}
