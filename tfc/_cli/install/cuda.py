"""Let a GPU build find the CUDA that pip installs.

In its wheel, the library looks for CUDA's libraries and compiler in ``../nvidia``, where NVIDIA's
packages put them. A link of that name beside ``lib`` makes this work for an install too.
"""

import re
import site
import sysconfig
import uuid
import zipfile
from pathlib import Path

from tfc._cli.install.console import say
from tfc._formats.cache import CUDA, CUDA_REQUIREMENTS, LIBRARIES


def write_requirements(archive: Path, folder: Path) -> None:
    """List in `folder` the packages of CUDA that `archive` asks for, if it is a wheel."""
    if archive.suffix != ".whl":
        return
    with zipfile.ZipFile(archive) as wheel:
        names = (name for name in wheel.namelist() if name.endswith(".dist-info/METADATA"))
        metadata = b"".join(map(wheel.read, names))
    if needs := re.findall(rb"^Requires-Dist: (.+?) *; extra == .and-cuda.", metadata, re.M):
        (folder / CUDA_REQUIREMENTS).write_bytes(b"\n".join(needs) + b"\n")


def _where_pip_puts_cuda() -> Path:
    for_user = Path(site.getusersitepackages(), CUDA)
    if site.ENABLE_USER_SITE and for_user.is_dir():
        return for_user
    return Path(sysconfig.get_path("platlib"), CUDA)


def link_cuda(folder: Path) -> None:
    """Point the install `folder` at this Python's CUDA, whether or not it has any yet."""
    link, packages = folder / CUDA, _where_pip_puts_cuda()
    if link.exists() and not link.is_symlink():  # The user has put CUDA itself there.
        return
    if link.resolve() != packages.resolve():
        draft = folder / f".{uuid.uuid4()}"
        draft.symlink_to(packages)
        draft.replace(link)
    if (requirements := folder / LIBRARIES / CUDA_REQUIREMENTS).exists():
        say(f"Unless the system has CUDA and cuDNN, add them with: pip install -r {requirements}")


def unlink_cuda(folder: Path) -> None:
    """Remove the link of an earlier GPU build, since it marks the library as one."""
    if (link := folder / CUDA).is_symlink():
        link.unlink()
