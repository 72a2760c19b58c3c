"""Get an archive from pip, a URL or a file, verify it, and unpack the wanted files."""

import hashlib
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from typing import IO
from urllib.parse import urlsplit
from urllib.request import urlopen

from tqdm import tqdm

from tfc._cli.install.pins import pinned_sha256
from tfc._formats import archives
from tfc.errors import LibraryError

_STALL_SECONDS = 60
LIBRARY_FILES = re.compile(
    r"""
      (lib/|tensorflow/libtensorflow)[^/]+\.(so|dylib)[.\d]*
    | tensorflow\w*\.libs/[^/]+         # What a wheel's libraries link to, on aarch64.
    | (tensorflow/)?(LICENSE|THIRD_PARTY_\w+(\.txt)?)
    """,
    re.VERBOSE,
)
TEXT_FILES = re.compile(
    r"""
      tensorflow_text/python/(ops|metrics)/[^/]+\.(so|dylib)
    | [^/]+\.dist-info/(licenses/)?LICENSE
    """,
    re.VERBOSE,
)


def say(message: str) -> None:
    """Tell the user of a step. It goes to stderr, leaving stdout to the result."""
    print(message, file=sys.stderr)


def _save(stream: IO[bytes], path: Path, size: int | None) -> None:
    """Copy `stream` to the new file `path`, with a progress bar if stderr is a terminal."""
    with (
        path.open("xb") as file,
        tqdm.wrapattr(stream, "read", size, desc=path.name, leave=False, disable=None) as watched,
    ):
        shutil.copyfileobj(watched, file, 1 << 20)


@dataclass(frozen=True)
class Wheel:
    """A wheel that pip downloads, so that the user's index, proxy and certificates apply."""

    package: str
    version: str

    @property
    def origin(self) -> str:
        return f"{self.package}=={self.version}"

    def fetch(self, folder: Path) -> tuple[Path, str | None]:
        say(f"Downloading {self.origin} with pip")
        command = [sys.executable, "-P", "-m", "pip", "download", self.origin, f"--dest={folder}"]
        command += ["--no-deps", "--only-binary=:all:", "--no-cache-dir"]
        # The libraries do not use Python, so one wheel and one hash serve every interpreter.
        command += ["--python-version=3.11", "--implementation=cp"]
        progress = sys.stderr if sys.stderr.isatty() else subprocess.DEVNULL
        pip = subprocess.run(command, stdout=progress, stderr=subprocess.PIPE, errors="replace")
        if pip.returncode:
            raise LibraryError(f"pip could not download {self.origin}:\n{pip.stderr.strip()}")
        (path,) = folder.glob("*.whl")
        return path, pinned_sha256(path.as_posix())


@dataclass(frozen=True)
class Download:
    """An archive at a URL."""

    url: str

    @property
    def origin(self) -> str:
        return self.url

    def fetch(self, folder: Path) -> tuple[Path, str | None]:
        say(f"Downloading {self.url}")
        remote_path = urlsplit(self.url).path
        path = folder / PurePosixPath(remote_path).name
        try:
            with urlopen(self.url, timeout=_STALL_SECONDS) as response:
                size = int(response.headers.get("Content-Length", 0))
                _save(response, path, size or None)
        except (OSError, HTTPException, ValueError) as error:
            raise LibraryError(f"Could not download {self.url}: {error}") from error
        # urllib takes a connection that closes early for the end of the file.
        if (received := path.stat().st_size) < size:
            raise LibraryError(
                f"The download of {self.url} was cut off after {received} of {size} bytes. "
                "Try again."
            )
        return path, pinned_sha256(remote_path)


@dataclass(frozen=True)
class LocalFile:
    """An archive that is on this machine already."""

    path: Path

    @property
    def origin(self) -> str:
        status = self.path.stat()
        return f"{self.path} {status.st_size} {status.st_mtime_ns}"

    def fetch(self, folder: Path) -> tuple[Path, str | None]:
        return self.path, pinned_sha256(self.path.as_posix())


Archive = Wheel | Download | LocalFile
"""Equal values of `origin` mean the same archive. `fetch` gives its file and its pinned hash."""


def fetch_verified(archive: Archive, folder: Path, sha256: str | None) -> tuple[Path, str]:
    """Return the file of `archive` and its hash, which must be `sha256`, or else the pinned one."""
    folder.mkdir()
    path, pinned = archive.fetch(folder)
    with path.open("rb") as file:
        actual = hashlib.file_digest(file, "sha256").hexdigest()
    expected = sha256 or pinned
    if expected is None:
        say(f"{path.name} has no pinned hash, so it is not verified. Its sha256 is {actual}")
    elif actual != expected:
        raise LibraryError(
            f"{path.name} is damaged or is the wrong file: "
            f"its sha256 is {actual}, but should be {expected}."
        )
    return path, actual


def unpack(archive: Path, wanted: re.Pattern[str], folder: Path) -> None:
    """Make `folder`, and put directly in it those of the archive's files that match `wanted`."""

    def place(path: PurePosixPath) -> PurePosixPath | None:
        is_kept = wanted.fullmatch(str(path)) and re.fullmatch(r"\w[-+.\w]*", path.name)
        return PurePosixPath(path.name) if is_kept else None

    say(f"Unpacking {archive.name}")
    try:
        archives.unpack(archive, folder, archive.name, place)
    except ValueError as error:
        raise LibraryError(str(error)) from error
