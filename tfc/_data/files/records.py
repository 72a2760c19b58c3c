"""The records of a TFRecord file, plain or gzipped, read with TensorFlow's own ops."""

import gzip
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tfc import errors
from tfc._formats import dtypes
from tfc._runtime.eager import eager_op
from tfc._runtime.tensor import Tensor

_FRAME_BYTES = 16
_BUFFER_BYTES = 1 << 18
_STRINGS = {"output_types": [dtypes.string], "output_shapes": [None]}


class Records:
    """The records at `path`, which errors call `name`."""

    def __init__(self, path: Path, name: str) -> None:
        self._path, self._name, self._compression = path, name, ""
        with path.open("rb") as file:
            may_be_gzip = file.read(2) == b"\x1f\x8b"
        try:  # A plain file may start with those bytes too, but then its checksum holds.
            if may_be_gzip:
                next(self._read(0, 1), None)
        except errors.Error:
            self._compression = "GZIP"

    def batches(self, size: int) -> Iterator[Tensor]:
        """Yield every record before a damaged one, and then raise ValueError."""
        count = byte_count = 0
        for step in (size, 1):  # A batch that fails gives up none of its records.
            try:
                for batch in self._read(count, step):
                    lengths = eager_op("StringLength")(batch).numpy()
                    byte_count += int(lengths.sum(dtype=np.int64)) + _FRAME_BYTES * len(batch)
                    count += len(batch)
                    yield batch
            except errors.Error as error:
                problem = str(error)
            else:
                if self._has_size(byte_count):
                    return
                problem = "the file is cut short"
                break
        raise ValueError(f"{self._name}, row {count}: not a whole TFRecord: {problem}")

    def _read(self, skipped: int, size: int) -> Iterator[Tensor]:
        file = os.fsencode(self._path.absolute())
        dataset = eager_op("TFRecordDataset")(file, self._compression, _BUFFER_BYTES)
        dataset = eager_op("SkipDataset")(dataset, skipped, **_STRINGS)
        dataset = eager_op("BatchDatasetV2")(dataset, size, False, **_STRINGS)
        iterator, _deleter = eager_op("AnonymousIteratorV2")(**_STRINGS)
        eager_op("MakeIterator")(dataset, iterator)
        while True:
            # An op that fails at the end would log a warning.
            optional = eager_op("IteratorGetNextAsOptional")(iterator, **_STRINGS)
            if not eager_op("OptionalHasValue")(optional):
                return
            yield eager_op("OptionalGetValue")(optional, **_STRINGS)[0].tensor()

    def _has_size(self, byte_count: int) -> bool:
        """TensorFlow takes a file that ends within a record's header for a whole one."""
        if not self._compression:
            return self._path.stat().st_size == byte_count
        with self._path.open("rb") as file:
            file.seek(-4, os.SEEK_END)
            if int.from_bytes(file.read(), "little") == byte_count % 2**32:
                return True
        try:  # That size is only the last member's, if there are several.
            with gzip.open(self._path) as unpacked:
                return unpacked.seek(0, os.SEEK_END) == byte_count
        except (EOFError, OSError, zlib.error):
            return False
