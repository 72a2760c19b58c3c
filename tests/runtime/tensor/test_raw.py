"""write_to and read_from."""

import gzip
import io
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfc
from tests.runtime.tensor.dtypes import NUMERIC, assert_holds, each, sample


class Trickle(io.RawIOBase):
    """Moves five bytes at a time, so that most calls end inside an element."""

    def __init__(self):
        self.file = io.BytesIO()

    def write(self, data):
        return self.file.write(data[:5])

    def readinto(self, data):
        return self.file.readinto(data[:5])


@each(NUMERIC)
@pytest.mark.parametrize("shape", [(), (0, 2), (3,), (4, 3, 2)])
def test_contents_round_trip_through_short_writes_and_reads(dtype, shape):
    values, trickle = sample(dtype, shape), Trickle()
    assert tfc.Tensor(values, dtype).write_to(trickle) == values.nbytes
    assert trickle.file.getvalue() == values.tobytes()
    trickle.file.seek(0)
    assert_holds(tfc.Tensor.read_from(trickle, dtype, shape), values, dtype)


@pytest.mark.parametrize("opener", [open, io.FileIO, gzip.open])
def test_reading_stops_at_the_end_of_the_content(opener, tmp_path):
    with opener(tmp_path / "raw", "wb") as file:
        tfc.Tensor(7, "int8").write_to(file)
        tfc.Tensor([[0.0], [2.5]])[1].write_to(file)
        file.write(b"rest")
    with opener(tmp_path / "raw", "rb") as file:
        assert tfc.Tensor.read_from(file, "int8", ()).item() == 7
        assert tfc.Tensor.read_from(file, "float32", 1).item() == 2.5
        assert file.read() == b"rest"


def pipe():
    reader, writer = os.pipe()
    return io.FileIO(reader), io.FileIO(writer, "w")


@pytest.mark.parametrize("connect", [pipe, socket.socketpair])
def test_two_tensors_larger_than_the_channel_are_read_as_one(connect):
    rows = np.arange(10**6, dtype=np.float32).reshape(2, -1)
    reader, writer = connect()
    with ThreadPoolExecutor(1) as pool, reader, writer:
        counts = pool.map(lambda row: tfc.Tensor(row).write_to(writer), rows)
        assert_holds(tfc.Tensor.read_from(reader, "float32", rows.shape), rows)
        assert sum(counts) == rows.nbytes


@pytest.mark.parametrize("length", [0, 23])
def test_truncation_gives_both_sizes(length):
    with pytest.raises(EOFError, match=f"takes 24 bytes, but the file ended after {length}"):
        tfc.Tensor.read_from(io.BytesIO(bytes(length)), "float32", (2, 3))


def test_strings_are_refused_before_any_byte_moves():
    file = io.BytesIO(bytes(48))
    with pytest.raises(TypeError, match="to_proto"):
        tfc.Tensor("abcd").write_to(file)
    with pytest.raises(TypeError, match="from_proto"):
        tfc.Tensor.read_from(file, "string", 1)
    assert file.tell() == 0


def test_a_bool_is_0_or_1():
    with pytest.raises(ValueError, match="element 1 is 2"):
        tfc.Tensor.read_from(io.BytesIO(b"\1\2\0"), "bool", 3)


@pytest.mark.parametrize("file", ["name.bin", b"data", io.StringIO("text")], ids=type)
def test_only_binary_files_are_taken(file):
    with pytest.raises(TypeError, match="binary mode"):
        tfc.Tensor(1).write_to(file)
    with pytest.raises(TypeError, match="binary mode"):
        tfc.Tensor.read_from(file, "int8", 1)


def test_a_file_that_would_block_raises():
    reader, writer = pipe()
    with reader, writer:
        os.set_blocking(reader.fileno(), False)
        os.set_blocking(writer.fileno(), False)
        with pytest.raises(BlockingIOError) as caught:
            tfc.Tensor.zeros(10**7, "int8").write_to(writer)
        with pytest.raises(BlockingIOError, match=f"had {caught.value.characters_written} of"):
            tfc.Tensor.read_from(reader, "int8", 10**7)


@pytest.mark.parametrize("count", [-1, 5])
def test_an_impossible_count_raises(count):
    file = Trickle()
    file.write = file.readinto = lambda data: count
    with pytest.raises(OSError, match=f"claims to have moved {count} of 4"):
        tfc.Tensor(1).write_to(file)
    with pytest.raises(OSError, match=f"claims to have moved {count} of 4"):
        tfc.Tensor.read_from(file, "int32", ())


def test_a_file_may_keep_the_buffer_and_close_the_tensor():
    tensor, kept, file = tfc.Tensor(range(1000)), [], Trickle()

    def write(data):
        tensor.close()
        kept.append(data[:400])
        return 400

    file.write = write
    assert tensor.write_to(file) == 4000
    assert b"".join(kept) == np.arange(1000, dtype=np.int32).tobytes()
