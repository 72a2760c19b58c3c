"""What the installer tells its user. All of it goes to stderr, leaving stdout to the result."""

import shutil
import sys
from pathlib import Path
from typing import IO

from tqdm import tqdm


def say(message: str) -> None:
    print(message, file=sys.stderr)


def save(stream: IO[bytes], path: Path, size: int | None) -> None:
    """Copy `stream` to the new file `path`, with a progress bar if stderr is a terminal."""
    with (
        path.open("xb") as file,
        tqdm.wrapattr(stream, "read", size, desc=path.name, leave=False, disable=None) as watched,
    ):
        shutil.copyfileobj(watched, file, 1 << 20)
