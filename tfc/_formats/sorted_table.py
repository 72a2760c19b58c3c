"""The sorted table, in LevelDB's format, in which a checkpoint lists its tensors.

The C API's reader aborts the process on some damaged tables, and leaves tensors out of others.

A table is a run of blocks, each followed by its compression and checksum, and then a footer. That
locates the index block, whose values locate the others.
"""

import functools
import io
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_FOOTER_SIZE = 48
_MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_TRAILER = struct.Struct("<BI")
_SNAPPY = 1
# A larger block is a tensor of the old format, which TensorFlow checks much faster as it reads.
_LARGEST_CHECKED = 1 << 20


def is_table(path: Path) -> bool:
    with path.open("rb") as file:
        return _footer(file).endswith(_MAGIC)


def entries(path: Path) -> Iterator[tuple[bytes, bytes]]:
    """Yield the keys and values in order, or raise ValueError with the reason."""
    with path.open("rb") as file:
        if not (footer := _footer(file)).endswith(_MAGIC):
            raise ValueError("it does not end as a checkpoint's table does")
        locations = io.BytesIO(footer)
        _read_block(file, locations)  # Of filters, which TensorFlow leaves empty.
        for _, location in _entries_of(_read_block(file, locations)):
            yield from _entries_of(_read_block(file, io.BytesIO(location)))


def _footer(file: BinaryIO) -> bytes:
    file.seek(max(0, file.seek(0, io.SEEK_END) - _FOOTER_SIZE))
    return file.read()


def _take(stream: BinaryIO, count: int) -> bytes:
    if len(data := stream.read(count)) != count:
        raise ValueError("a record is cut short")
    return data


def _varint(stream: BinaryIO) -> int:
    number = 0
    for shift in range(0, 63, 7):
        (byte,) = _take(stream, 1)
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number
    raise ValueError("a length is out of range")


def _read_block(file: BinaryIO, location: BinaryIO) -> bytes:
    offset, size = _varint(location), _varint(location)
    if offset + size + _TRAILER.size > file.seek(0, io.SEEK_END):
        raise ValueError("a block lies past its end")
    file.seek(offset)
    block = _take(file, size)
    compression, stored = _TRAILER.unpack(_take(file, _TRAILER.size))
    if size <= _LARGEST_CHECKED and stored != checksum(block + bytes([compression])):
        raise ValueError("a checksum does not match")
    return _decompress(block) if compression == _SNAPPY else block


def _entries_of(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    # A block ends with offsets for searching, and with their count.
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    stream, key = io.BytesIO(block), b""
    while stream.tell() < end:
        shared, unshared, value_size = _varint(stream), _varint(stream), _varint(stream)
        key = key[:shared] + _take(stream, unshared)
        yield key, _take(stream, value_size)


def _decompress(block: bytes) -> bytes:
    """Undo Snappy, with which some builds of TensorFlow write their tables."""
    stream, result = io.BytesIO(block), bytearray()
    size = _varint(stream)

    def number(width: int) -> int:
        return int.from_bytes(_take(stream, width), "little")

    while len(result) < size:
        rest, kind = divmod(number(1), 4)
        if kind == 0:
            result += _take(stream, 1 + (rest if rest < 60 else number(rest - 59)))
            continue
        if kind == 1:
            length, distance = 4 + rest % 8, (rest // 8 << 8) + number(1)
        else:
            length, distance = 1 + rest, number(2 if kind == 2 else 4)
        if not 0 < distance <= len(result):
            raise ValueError("a block cannot be decompressed")
        start = len(result) - distance
        result += (result[start : start + length] * (length // distance + 1))[:length]
    return bytes(result)


@functools.cache
def _crc_steps() -> list[int]:
    steps = list(range(256))
    for _ in range(8):
        steps = [step >> 1 ^ (0x82F63B78 if step & 1 else 0) for step in steps]
    return steps


def checksum(data: bytes) -> int:
    """Return the CRC-32C, rotated and offset as tables store it."""
    steps, crc = _crc_steps(), 0xFFFFFFFF
    for byte in data:
        crc = steps[crc & 0xFF ^ byte] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return (crc >> 15 | crc << 17) + 0xA282EAD8 & 0xFFFFFFFF
