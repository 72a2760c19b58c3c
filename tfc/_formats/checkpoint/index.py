"""What a checkpoint holds, and in which of its files."""

import contextlib
import errno
import functools
import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tfc import errors
from tfc._formats import model_files, protos
from tfc._formats.checkpoint import paths, table
from tfc._formats.graphs import node_of
from tfc._formats.protos import Message

FAULTS_OF_THE_FILES = (
    errors.DataLossError,
    errors.InternalError,
    errors.InvalidArgumentError,
    errors.NotFoundError,
    errors.OutOfRangeError,
)
"""What a restore op may raise for a file that is damaged."""


class Entry(NamedTuple):
    """What the index says of one tensor."""

    dtype_code: int
    shape: tuple[int, ...]
    files: dict[Path, int]
    """The files that hold the tensor or its partitions, each with the size that it must have."""


class Place(NamedTuple):
    """Where a checkpoint keeps a variable. A partition has the `extent` of its slice."""

    key: str
    extent: str = ""


def place_of(variable: Message) -> Place:
    """Return where a default TF1 Saver puts the variable of a VariableDef."""
    if not variable.HasField("save_slice_info_def"):
        return Place(node_of(variable.variable_name))
    part = variable.save_slice_info_def
    spans = ":".join(map("{},{}".format, part.var_offset, part.var_shape))
    return Place(part.full_name, " ".join([*map(str, part.full_shape), spans]))


def read_index(prefix: Path) -> dict[str, Entry]:
    """Return the tensors by name.

    Raises:
        FileNotFoundError: The index is missing.
        errors.DataLossError: It is damaged or cut short.
    """
    if (index := paths.with_suffix(prefix, ".index")).is_file():
        with _reading(index):
            return _bundle_entries(prefix, index)
    if not (files := paths.old_format_files(prefix)):
        reason = "The checkpoint's index is missing; copy all of its files"
        raise FileNotFoundError(errno.ENOENT, reason, str(index))
    entries: dict[str, Entry] = {}
    for file in files:
        with _reading(file):
            for tensor in protos.parse("SavedTensorSlices", _header(file)).meta.tensor:
                entry = Entry(tensor.type, _checked_shape(tensor.shape), {})
                entries.setdefault(tensor.name, entry).files[file] = 0
    return dict(sorted(entries.items()))


def check_files(entry: Entry) -> None:
    """Raise if a file that holds the tensor is missing or too short."""
    for file, needed in entry.files.items():
        if not file.exists():
            reason = "A file of the checkpoint is missing; copy all of them"
            raise FileNotFoundError(errno.ENOENT, reason, str(file))
        if (size := file.stat().st_size) < needed:
            raise _damage(file, f"it has {size:,} bytes, and should have at least {needed:,}")


def blame(prefix: Path) -> str:
    """Say which file is at fault, once TensorFlow has failed to restore from a checkpoint."""
    try:
        entries = read_index(prefix).values()
        for entry in entries:
            check_files(entry)
    except (OSError, errors.DataLossError) as error:
        return str(error)
    files = sorted({str(file) for entry in entries for file in entry.files})
    return f"The values were read from {', '.join(files) or prefix}"


def _damage(file: Path, reason: object) -> errors.DataLossError:
    return errors.DataLossError(
        f"{file} {model_files.flaw_in(file) or f'is damaged or cut short: {reason}'}"
    )


@contextlib.contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise _damage(file, error) from None


def _header(file: Path) -> bytes:
    key, value = next(table.entries(file), (None, b""))
    if key != b"":
        raise ValueError("it has no header")
    return value


def _bundle_entries(prefix: Path, index: Path) -> dict[str, Entry]:
    records = dict(table.entries(index))
    if not (shards := protos.parse("BundleHeaderProto", records.pop(b"", b"")).num_shards) > 0:
        raise ValueError("it has no header")
    entries = {}
    data_file = functools.cache(lambda shard: Path(f"{prefix}.data-{shard:05}-of-{shards:05}"))
    files: dict[bytes, dict[Path, int]] = defaultdict(dict)
    for key, value in records.items():
        stored = protos.parse("BundleEntryProto", value)
        # The key of a partition is a NUL, the tensor's name, a NUL and its place in the tensor.
        name = key.split(b"\0")[1] if key.startswith(b"\0") else key
        shape = _checked_shape(stored.shape)
        if not stored.slices:
            if not (0 <= stored.shard_id < shards and math.prod(shape) <= stored.size):
                raise ValueError(f"the entry of {name!r} is impossible")
            file = data_file(stored.shard_id)
            files[name][file] = max(files[name].get(file, 0), stored.offset + stored.size)
        if name == key:
            entries[key.decode(errors="surrogateescape")] = Entry(stored.dtype, shape, files[name])
    return entries


def _checked_shape(message: Message) -> tuple[int, ...]:
    """Return a shape, or refuse one that the library would abort on."""
    shape = tuple(dim.size for dim in message.dim)
    is_plain = len(shape) <= protos.MAX_RANK and min(shape, default=0) >= 0
    if message.unknown_rank or not is_plain or math.prod(filter(None, shape)) >= 2**56:
        raise ValueError("a tensor has an impossible shape")
    return shape
