"""The steps of an install: fetch, verify, unpack, load, and only then move into place."""

from pathlib import Path

from tfc._cli.install.archives import Archive, fetch_verified
from tfc._cli.install.check import check_library, check_ops
from tfc._cli.install.console import say
from tfc._cli.install.cuda import link_cuda, unlink_cuda, write_requirements
from tfc._cli.install.placement import move_into_place, require_replaceable, select, staging_area
from tfc._cli.install.receipt import fingerprint, intact_receipt, write_receipt
from tfc._cli.install.sources import (
    Request,
    library_archive,
    require_supported,
    text_archive,
    this_platform,
)
from tfc._cli.install.strip import require_strip, strip_libraries
from tfc._cli.install.unpack import LIBRARY_FILES, TEXT_FILES, unpack
from tfc._formats.cache import LIBRARIES, TEXT_OPS, current_install, installs_folder
from tfc.errors import LibraryError


def install(request: Request, dest: Path | None = None, *, text: bool = False) -> Path:
    """Install libtensorflow into `dest`, or else into the cache, and return the install's folder.

    With `text`, add the op libraries of tensorflow-text. If `request` is empty, they go to the
    library that is installed already. Blocks while another installer works on the same folder.

    Raises:
        LibraryError: Nothing was installed, and the earlier library is still in use.
    """
    try:
        existing = dest.absolute() if dest else current_install()
        if text and request == Request() and existing and intact_receipt(existing / LIBRARIES):
            folder = existing
        else:
            archive = library_archive(request, this_platform())
            folder = dest.absolute() if dest else _folder_in_cache(archive, request.strip)
            _ensure_library(folder, archive, request, text)
        if text:
            _ensure_text(folder)
        if request.gpu:
            link_cuda(folder)
        if dest is None:
            select(folder)
    except OSError as error:
        raise LibraryError(f"Could not install libtensorflow: {error}") from error
    return folder


def _folder_in_cache(archive: Archive, stripped: bool) -> Path:
    # The platform is there for a home folder that machines of different kinds share.
    name = f"{this_platform()}-{fingerprint(archive)}"
    try:
        return installs_folder() / (f"{name}-stripped" if stripped else name)
    except RuntimeError:
        raise LibraryError("This user has no home folder. Set TFC_HOME, or use --dest.") from None


def _ensure_library(folder: Path, archive: Archive, request: Request, text: bool) -> None:
    target = folder / LIBRARIES
    if _holds(target, archive, request):
        return
    require_replaceable(target)
    if request.strip:
        require_strip()
    with staging_area(folder) as staging:
        if _holds(target, archive, request):  # Another installer had the lock first.
            return
        staged = staging / LIBRARIES
        path, sha256 = fetch_verified(archive, staging / "download", request.sha256)
        unpack(path, LIBRARY_FILES, staged)
        if request.gpu:
            write_requirements(path, staged)
        if request.strip:
            strip_libraries(staged)
        version = check_library(staged)
        require_supported(version)
        if not request.accepts(version):
            raise LibraryError(f"{path.name} holds libtensorflow {version}, not {request.version}.")
        write_receipt(staged, version, archive, sha256, stripped=request.strip)
        if text:  # Now, so that a failure leaves the earlier library with its own ops.
            _stage_text(staging, staged).rename(staged / TEXT_OPS)
        move_into_place(staged, target)
        if not request.gpu:
            unlink_cuda(folder)
    say(f"Installed libtensorflow {version} in {folder}")


def _holds(target: Path, archive: Archive, request: Request) -> bool:
    receipt = intact_receipt(target)
    return (
        receipt is not None
        and receipt.origin == fingerprint(archive)
        and request.sha256 in (None, receipt.sha256)
        and request.accepts(receipt.version)
        and receipt.stripped == request.strip
    )


def _ensure_text(folder: Path) -> None:
    target = folder / LIBRARIES / TEXT_OPS
    if intact_receipt(target):
        return
    with staging_area(folder) as staging:
        if not intact_receipt(target):
            move_into_place(_stage_text(staging, target.parent), target)


def _stage_text(staging: Path, library_folder: Path) -> Path:
    staged = staging / TEXT_OPS
    version = check_library(library_folder)
    archive = text_archive(version)
    path, sha256 = fetch_verified(archive, staging / "text-download", None)
    unpack(path, TEXT_FILES, staged)
    check_ops(library_folder, staged)
    write_receipt(staged, version, archive, sha256)
    return staged
