"""String tensors, and TensorFlow's records beneath them."""

import ctypes
import struct

import numpy as np
import pytest

import tfc
from tfc._capi import native

LENGTHS = [*range(50), 1000, 100_000]


def records_of(tensor):
    """Return the tensor's 24-byte records as writable memory."""
    address = native.data_address(tensor)
    return memoryview((ctypes.c_char * tensor.nbytes).from_address(address)).cast("B")


def test_bytes_of_every_length_and_value_come_back_whole():
    values = [(bytes(range(255, -1, -1)) * 400)[:length] for length in LENGTHS]
    values += [b"\xff\x00a\x00", b"\0" * 23]
    assert tfc.Tensor(values).tolist() == values
    assert [tfc.Tensor(value).item() for value in values] == values


@pytest.mark.parametrize("point", "\0a\x7f\x80ÿ\u07ff\u0800\uffff\U00010000\U0010ffff", ids=ascii)
def test_text_is_stored_as_utf8(point):
    texts = [point * length + "." for length in range(30)]
    expected = [text.encode() for text in texts]
    assert tfc.Tensor(texts).tolist() == tfc.Tensor(np.array(texts)).tolist() == expected


def test_encoding_leaves_no_cached_utf8_in_the_text():
    text = "".join(["é"] * 100)
    before = text.__sizeof__()
    tfc.Tensor([text])
    assert text.__sizeof__() == before


@pytest.mark.parametrize("kind", ["S", "U", ">U", "O", "T"])
def test_every_kind_of_numpy_string_array_is_taken(kind):
    if kind == "T" and not hasattr(np.dtypes, "StringDType"):
        pytest.skip("needs NumPy 2")
    tensor = tfc.Tensor(np.array([["", "a\0b"], ["c" * 40, "d"]], kind))
    assert tensor.tolist() == [[b"", b"a\0b"], [b"c" * 40, b"d"]]
    assert tfc.Tensor(np.zeros((0, 3), kind)).dtype is tfc.string


@pytest.mark.skipif(not hasattr(np.dtypes, "StringDType"), reason="needs NumPy 2")
@pytest.mark.parametrize("missing", [None, np.nan])
def test_a_missing_numpy_string_is_refused(missing):
    with pytest.raises(ValueError, match=r"value\[1\] is a missing string"):
        tfc.Tensor(np.array(["a", missing], np.dtypes.StringDType(na_object=missing)))


def test_none_after_a_long_string_is_refused():
    with pytest.raises(TypeError, match=r"value\[2\] is None"):
        tfc.Tensor([b"a", b"x" * 100, None])


def test_numpy_gives_a_copy_in_an_object_array():
    tensor = tfc.Tensor([["a", "b"]])
    array = tensor.numpy()
    array[0, 0] = b"changed"
    assert (array.dtype, tensor.tolist()) == (object, [[b"a", b"b"]])


def test_only_small_and_large_records_are_written():
    tensor = tfc.Tensor([b"", b"s" * 22, b"l" * 23])
    assert [byte & 3 for byte in records_of(tensor)[::24]] == [0, 0, 1]
    assert tensor.nbytes == 3 * 24


def test_offset_and_view_records_are_read_and_copied():
    outside = ctypes.create_string_buffer(b"v\0" * 20, 40)
    tensor = tfc.Tensor(["", "", "small", "large" * 9])
    records = records_of(tensor)
    struct.pack_into("II", records, 0, 4 << 2 | 2, 2 * 24 + 2)
    struct.pack_into("QQQ", records, 24, 40 << 2 | 3, ctypes.addressof(outside), 0)
    expected = [b"mall", b"v\0" * 20, b"small", b"large" * 9]
    assert tensor.tolist() == tensor.numpy().tolist() == expected

    copy = tensor.copy()
    ctypes.memset(outside, 0, 40)
    assert copy.tolist() == expected


def test_tensorflow_reads_our_strings_and_we_read_its_own():
    values = [b"a" * length for length in LENGTHS]
    strings = tfc.EagerTensor(values)
    assert tfc.ops.StringLength(strings).numpy().tolist() == LENGTHS
    # From 2.21, these results are view records.
    assert tfc.ops.StringUpper(strings).tensor().tolist() == [value.upper() for value in values]
    assert tfc.ops.StringJoin([strings, strings]).tensor().tolist() == [v + v for v in values]


def test_an_update_at_indices_is_refused_rather_than_lost():
    with pytest.raises(TypeError, match="in place"):
        np.add.at(tfc.Tensor(["a"]), 0, b"b")
