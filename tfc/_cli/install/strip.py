"""Remove the symbols that only debuggers and profilers read. Those that op libraries need stay."""

import shutil
import subprocess
import sys
from pathlib import Path

from tfc._cli.install.console import say
from tfc.errors import LibraryError

_COMMAND = ["strip", "-x" if sys.platform == "darwin" else "--strip-unneeded"]


def require_strip() -> None:
    if not shutil.which(_COMMAND[0]):
        raise LibraryError("--strip needs the `strip` program. Install the binutils package.")


def strip_libraries(folder: Path) -> None:
    """Strip TensorFlow's own libraries in `folder`, in place."""
    say("Stripping symbols")
    for path in sorted(folder.glob("libtensorflow*")):
        if path.is_symlink():
            continue
        strip = subprocess.run([*_COMMAND, path], capture_output=True, errors="replace")
        if strip.returncode:
            raise LibraryError(f"Could not strip {path.name}: {strip.stderr.strip()}")
