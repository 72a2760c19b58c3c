"""Copy the wanted files of an archive into one flat folder.

Only the last part of a member's name is used, and a link may only name a file beside it, so
nothing can be written outside the folder.
"""

import gzip
import re
import tarfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from tfc._cli.install.console import save, say
from tfc.errors import LibraryError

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


def unpack(archive: Path, wanted: re.Pattern[str], folder: Path) -> None:
    """Make `folder`, and fill it with the members of a zip or tar.gz that match `wanted`."""
    say(f"Unpacking {archive.name}")
    folder.mkdir()
    extract = _unzip if archive.suffix in (".zip", ".whl") else _untar
    try:
        extract(archive, wanted, folder)
    except (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise LibraryError(f"{archive.name} is damaged or is not an archive: {error}") from error


def _unzip(archive: Path, wanted: re.Pattern[str], folder: Path) -> None:
    with zipfile.ZipFile(archive) as zip_file:
        for member in zip_file.infolist():
            if name := _kept_name(member.filename, wanted):
                with zip_file.open(member) as stream:
                    save(stream, folder / name, member.file_size)


def _untar(archive: Path, wanted: re.Pattern[str], folder: Path) -> None:
    with gzip.open(archive) as file, tarfile.open(fileobj=file, mode="r:") as tar:
        for member in tar:
            if not (name := _kept_name(member.name, wanted)):
                continue
            if member.issym():
                if not _is_plain(member.linkname):
                    raise LibraryError(f"The archive's link {member.name} leads out of its folder.")
                (folder / name).symlink_to(member.linkname)
            elif stream := tar.extractfile(member):
                save(stream, folder / name, member.size)
        file.read()  # gzip compares its checksum only at the very end.


def _kept_name(member: str, wanted: re.Pattern[str]) -> str | None:
    path = PurePosixPath(member)
    if path.is_absolute() or ".." in path.parts:
        raise LibraryError(f"The archive's file {member} lies outside its folder.")
    return path.name if wanted.fullmatch(str(path)) and _is_plain(path.name) else None


def _is_plain(name: str) -> bool:
    return re.fullmatch(r"\w[-+.\w]*", name) is not None
