"""Load what was unpacked, before it is kept.

A child process does it, since a wrong library can crash, and a process has room for only one.
"""

import json
import subprocess
import sys
from pathlib import Path

from tfc._cli.install import probe
from tfc._cli.install.console import say
from tfc._formats.cache import LIBRARY_NAMES, library_in
from tfc.errors import LibraryError


def check_library(folder: Path) -> str:
    """Return the version of the library in `folder`, or raise if it does not load."""
    version, _ = _load(folder, [])
    return version


def check_ops(library_folder: Path, folder: Path) -> None:
    """Remove the op libraries in `folder` that do not load, and raise if that is all of them."""
    ops = sorted(path for path in folder.iterdir() if path.suffix in (".so", ".dylib"))
    version, failures = _load(library_folder, ops)
    if len(failures) == len(ops):
        reason = next(iter(failures.values()), "the wheel holds none")
        raise LibraryError(f"No op library loads with this libtensorflow {version}: {reason}")
    # Some of tensorflow-text 2.19 need symbols that its libtensorflow lacks. The rest are of use.
    for path in map(Path, failures):
        say(f"Leaving out {path.name}, which does not load with libtensorflow {version}")
        path.unlink()


def _load(folder: Path, ops: list[Path]) -> tuple[str, dict[str, str]]:
    library = library_in(folder)
    if library is None:
        raise LibraryError(
            "The archive has no library for this platform: "
            f"none of {', '.join(LIBRARY_NAMES)} is in its lib/ or tensorflow/."
        )
    command = [sys.executable, "-I", probe.__file__, str(library), *map(str, ops)]
    child = subprocess.run(command, capture_output=True, errors="replace")
    if child.returncode:
        last_line = child.stderr.strip().rpartition("\n")[2]
        reason = last_line if child.returncode == 1 else f"it crashed ({child.returncode})"
        raise LibraryError(f"{library.name} does not load on this machine: {reason}")
    version, failures = json.loads(child.stdout.splitlines()[-1])
    return version, failures
