"""The records of a TFRecord file, plain, GZIP or ZLIB, read with TensorFlow's own ops."""

import contextlib
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from tfc import errors
from tfc._data.columns import BadRows, Place
from tfc._data.files.sources import codec_in, unpacked
from tfc._formats import dtypes
from tfc._formats.sorted_table import checksum
from tfc._runtime.eager import eager_op
from tfc._runtime.tensor import Tensor

_FRAME_BYTES = 16
_HEADER = struct.Struct("<QI")
_BUFFER_BYTES = 1 << 18
_STRINGS = {"output_types": [dtypes.string], "output_shapes": [None]}


class Records:
    """The records at `path`, which errors call `name`."""

    def __init__(self, path: Path, name: str) -> None:
        self._path, self._name, self._compression = path, name, ""
        with path.open("rb") as file:
            codec = codec_in(file.read(2))
        try:  # A plain file may start with those bytes too, but then its checksum holds.
            if codec:
                next(self._read(0, 1), None)
        except errors.Error:
            self._compression = codec or ""

    def batches(self, size: int, bad_rows: BadRows | None = None) -> Iterator[Tensor]:
        """Yield every record before a damaged one, and then raise ValueError.

        If `bad_rows` are kept, that is raised only where it is unknown how many records follow.
        """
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
        if bad_rows and bad_rows.are_kept:
            yield from self._salvaged(count, size, bad_rows)
        else:
            raise self._damaged(count, problem)

    def _damaged(self, row: int, problem: str) -> ValueError:
        return ValueError(f"{self._name}, row {row}: not a whole TFRecord: {problem}")

    def _salvaged(self, skipped: int, size: int, bad_rows: BadRows) -> Iterator[Tensor]:
        """Go on past records whose length is whole, though their data is not. TensorFlow cannot."""
        records: list[bytes] = []
        with self._opened() as file:
            for row, header in enumerate(iter(lambda: file.read(_HEADER.size), b"")):
                length, check = _HEADER.unpack(header.ljust(_HEADER.size))
                if check != checksum(header[:8]) or len(data := file.read(length + 4)) < length + 4:
                    raise self._damaged(row, "the file is cut short, or a length is damaged")
                if row < skipped:
                    continue
                if checksum(record := data[:-4]) != int.from_bytes(data[-4:], "little"):
                    damage = ValueError("the record is damaged, as its checksum shows")
                    bad_rows.refuse(Place(range(row, row + 1), self._name), damage)
                    record = b""
                records.append(record)
                if len(records) == size:
                    yield Tensor(records, dtypes.string)
                    records = []
        if records:
            yield Tensor(records, dtypes.string)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        with self._path.open("rb") as file:
            yield unpacked(file, self._compression, self._name)

    def _read(self, skipped: int, size: int) -> Iterator[Tensor]:
        file = os.fsencode(self._path.absolute())
        dataset = eager_op("TFRecordDataset")(file, self._compression.upper(), _BUFFER_BYTES)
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
            last_size = int.from_bytes(file.read(), "little")
        if self._compression == "gzip" and last_size == byte_count % 2**32:
            return True
        try:  # That size is only the last member's, if there are several.
            with self._opened() as file:
                return sum(map(len, iter(lambda: file.read(_BUFFER_BYTES), b""))) == byte_count
        except ValueError:
            return False
