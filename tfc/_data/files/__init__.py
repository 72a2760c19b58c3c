"""Files of rows and of results, and which format a name stands for. This imports nothing slow.

The formats that need pyarrow are read and written in `tfc._data.arrow`.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

WRITTEN = ("jsonl", "parquet", "csv", "tsv", "arrow")
SUFFIXES = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".csv": "csv",
    ".tsv": "tsv",
    ".arrow": "arrow",
    ".arrows": "arrow",
    ".feather": "arrow",
    ".ipc": "arrow",
    ".tfrecord": "tfrecord",
    ".tfrecords": "tfrecord",
}


class FileOptions(NamedTuple):
    """How to read files of rows, and write their results."""

    batch_size: int | None = None
    rows_format: str | None = None
    output_format: str | None = None
    binary: Sequence[str] = ()
    decimal_comma: bool = False
    allow_totals: bool = False


def format_of(name: str) -> str:
    """Return the format of a file: Parquet for a folder, and JSON Lines for an unknown suffix."""
    if name != "-" and (name.endswith("/") or Path(name).is_dir()):
        return "parquet"
    for suffix in reversed(Path(name.lower()).suffixes[-2:]):
        # TensorFlow's shards are named like train.tfrecord-00000-of-00004.
        if found := SUFFIXES.get(suffix.partition("-")[0]):
            return found
        if suffix != ".gz":
            break
    return "jsonl"


def is_table(name: str) -> bool:
    return Path(name).suffix.lower() in SUFFIXES


def path_of(output: str | None) -> Path | None:
    """Return the path that `output` names, or None for standard output."""
    # /dev/stdout may lead to a file that the shell is appending to, which must not be replaced.
    return None if output in (None, "-", "/dev/stdout") else Path(output or "")
