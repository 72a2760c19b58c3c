"""The formats of ``--rows``, and the options that go with it. This imports nothing slow."""

import argparse
from pathlib import Path

OPTIONS = (
    "keep",
    "column",
    "rows_format",
    "output_format",
    "binary",
    "decimal_comma",
    "allow_totals",
)

_WRITTEN = ("jsonl", "parquet", "csv", "tsv", "arrow")
_SUFFIXES = {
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
_JSON_SUFFIXES = ("", ".json", ".jsonl", ".ndjson", ".txt")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip", ".lz4")


def format_of(name: str) -> str:
    """A folder holds Parquet. Any file with an unknown suffix holds JSON Lines."""
    if name != "-" and (name.endswith("/") or Path(name).is_dir()):
        return "parquet"
    for suffix in reversed(Path(name.lower()).suffixes[-2:]):
        # TensorFlow's shards are named like train.tfrecord-00000-of-00004.
        if found := _SUFFIXES.get(suffix.partition("-")[0]):
            return found
        if suffix != ".gz":
            break
    return "jsonl"


def is_table(name: str) -> bool:
    return Path(name).suffix.lower() in _SUFFIXES


def wrong_output(args: argparse.Namespace) -> str | None:
    """Return the complaint, if the name of the ``--output`` promises what tfc would not write."""
    path = Path(args.output)
    suffix = path.suffix.lower()
    if args.output.endswith("/") and not args.rows:
        return f"--output expected a file, such as {args.output}out.npz, not a folder"
    if args.output.endswith("/") or suffix in _JSON_SUFFIXES or path.is_dir():
        return None
    if not args.rows:
        if is_table(args.output):
            return f"--output writes {suffix} only with --rows"
        return None if suffix == ".npz" else f"--output writes .npz or JSON (.json), not {suffix}"
    if suffix not in _COMPRESSED and (args.output_format or _SUFFIXES.get(suffix) in _WRITTEN):
        return None
    return (
        f"--rows writes JSON Lines, Parquet, CSV or Arrow, not {suffix}. End the name with "
        ".jsonl, .parquet, .csv, .tsv or .arrow"
        + ("" if suffix in _COMPRESSED else ", or give --output-format")
    )


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("with --rows").add_argument
    for option, metavar, summary in [
        ("--keep", "COLUMN,...", "columns to copy into the results"),
        (
            "--column",
            "INPUT=COLUMN,...",
            "the column for an input, several to lay side by side, or none for its default",
        ),
        ("--binary", "OUTPUT", "a string output that is not text"),
    ]:
        add(option, metavar=metavar, help=f"{summary}; repeatable", action="append", default=[])
    add("--rows-format", choices=(*_WRITTEN, "tfrecord"), help="read this, whatever the suffix")
    add("--output-format", choices=_WRITTEN, help="write this, whatever the suffix")
    add("--decimal-comma", action="store_true", help="read 1,5 in a CSV file as one and a half")
    add("--allow-totals", action="store_true", help="score CSV rows that look like totals, as data")
