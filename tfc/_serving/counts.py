"""Numbers that the processes of a server keep in shared memory, so that any can add them up.

A process appends rows to one file and writes only its own, so counting takes no lock. Its rows
outlive it, so no total falls when a worker dies. The file has no name, and ends with the server.
"""

import fcntl
import json
import mmap
import os
import struct
import tempfile
import threading
import weakref
from collections import defaultdict
from typing import IO, Any, NamedTuple, TypeAlias

Key: TypeAlias = tuple[Any, ...]
"""What a row counts, as strings and integers."""
Cells: TypeAlias = "memoryview[float]"

_CAPACITY = 256 << 20  # Only pages that are written take memory. This is 100,000 versions' worth.
_USED = struct.Struct("q")  # The file starts with the number of bytes in its whole rows.
_HEADER = struct.Struct("qii")  # A row's owner, and the bytes of its key and of its cells.
_CELL_BYTES = 8


def nameless_file() -> IO[bytes]:
    """Return a new, empty file that needs no writable folder, where the system allows."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("tfc"), "r+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0)


class Row(NamedTuple):
    """One process's numbers for one key."""

    owner: int
    """Where that process's first row starts. It holds a lock on that byte while it lives."""
    cells: Cells


class Counts:
    """The rows of all processes. One joins by a fork before any row is made, or by `fileno`."""

    def __init__(self, fileno: int | None = None) -> None:
        self.fileno = fileno if fileno is not None else _new_file()
        weakref.finalize(self, os.close, self.fileno)
        self._memory = memoryview(mmap.mmap(self.fileno, _CAPACITY))
        self._lock = threading.Lock()
        self._owner = 0
        self._own: dict[Key, Cells] = {}
        self._rows: dict[Key, list[Row]] = defaultdict(list)
        self._read_up_to = _USED.size

    def own(self, key: Key, size: int) -> Cells:
        """Return this process's `size` numbers for `key`, which start at 0."""
        with self._lock:
            if key not in self._own:
                fcntl.lockf(self.fileno, fcntl.LOCK_EX, 1)
                try:
                    self._own[key] = self._append(json.dumps(key).encode(), size * _CELL_BYTES)
                finally:
                    fcntl.lockf(self.fileno, fcntl.LOCK_UN, 1)
            return self._own[key]

    def rows(self, key: Key) -> list[Row]:
        """Return the row of each process that has one for `key`."""
        with self._lock:
            self._read_new_rows()
            return list(self._rows.get(key, ()))

    def keys(self) -> list[Key]:
        with self._lock:
            self._read_new_rows()
            return list(self._rows)

    def is_alive(self, owner: int) -> bool:
        if owner == self._owner:
            return True
        try:
            fcntl.lockf(self.fileno, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, owner)
        except (BlockingIOError, PermissionError):
            return True
        fcntl.lockf(self.fileno, fcntl.LOCK_UN, 1, owner)
        return False

    def _end(self) -> int:
        return _USED.size + int(_USED.unpack_from(self._memory)[0])

    def _append(self, key: bytes, cell_bytes: int) -> Cells:
        key += b" " * (-len(key) % _CELL_BYTES)
        start = self._end()
        cells = start + _HEADER.size + len(key)
        if (end := cells + cell_bytes) > _CAPACITY:  # Serving matters more than counting.
            return memoryview(bytearray(cell_bytes)).cast("d")
        if not self._owner:
            fcntl.lockf(self.fileno, fcntl.LOCK_EX, 1, start)
            self._owner = start
        header = _HEADER.pack(self._owner, len(key), cell_bytes)
        self._memory[start:end] = header + key + bytes(cell_bytes)
        self._memory[: _USED.size].cast("q")[0] = end - _USED.size  # Last, and in one store.
        return self._memory[cells:end].cast("d")

    def _read_new_rows(self) -> None:
        while (start := self._read_up_to) < self._end():
            owner, key_bytes, cell_bytes = _HEADER.unpack_from(self._memory, start)
            cells = start + _HEADER.size + key_bytes
            key = tuple(json.loads(bytes(self._memory[start + _HEADER.size : cells])))
            self._read_up_to = cells + cell_bytes
            self._rows[key].append(Row(owner, self._memory[cells : self._read_up_to].cast("d")))


def _new_file() -> int:
    with nameless_file() as file:
        file.truncate(_CAPACITY)
        return os.dup(file.fileno())
