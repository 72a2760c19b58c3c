"""Files of rows and of results, and which format a name stands for. This imports nothing slow.

The formats that need pyarrow are read and written in `tfc._data.arrow`.
"""

from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

WRITTEN = ("jsonl", "parquet", "csv", "tsv", "arrow")
READ = (*WRITTEN, "tfrecord", "files")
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
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
CODECS = {
    ".gz": "gzip",
    ".gzip": "gzip",
    ".bz2": "bz2",
    ".xz": "xz",
    ".zst": "zstd",
    ".zstd": "zstd",
    ".lz4": "lz4",
    ".zlib": "zlib",
    ".zz": "zlib",
    ".deflate": "zlib",
}


class FileOptions(NamedTuple):
    """How to read files of rows, and write their results."""

    batch_size: int | None = None
    rows_format: str | None = None
    output_format: str | None = None
    binary: Sequence[str] = ()
    decimal_comma: bool = False
    allow_totals: bool = False


def suffix_of(name: str) -> str:
    return PurePath(name).suffix.lower()


def format_of(name: str) -> str | None:
    """Return the format that a file's suffix tells, before any suffix of compression."""
    suffix = suffix_of(PurePath(name).stem if suffix_of(name) in CODECS else name)
    suffix = suffix.partition("-")[0]  # As in train.tfrecord-00000-of-00004.
    return "jsonl" if suffix in JSON_SUFFIXES else SUFFIXES.get(suffix)


def is_table(name: str) -> bool:
    return suffix_of(name) in SUFFIXES
