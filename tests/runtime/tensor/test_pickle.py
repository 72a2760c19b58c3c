"""Pickles, whose stored form is a promise."""

import pickle

import pytest

import tfc
from tests.runtime.tensor.dtypes import ALL, assert_holds, each, sample

# Written in format 1, with protocols 2, 4 and 5. Add to these, and never regenerate them.
STORED = [
    (
        [[1.5, -2]],
        "float32",
        "8002635f5f6275696c74696e5f5f0a676574617474720a7100637466630a54656e736f720a71015808000000"
        "5f726573746f72657102867103527104284b015807000000666c6f6174333271054b014b02867106635f636f"
        "646563730a656e636f64650a7107580a0000000000c3803f000000c380710858060000006c6174696e317109"
        "86710a52710b74710c52710d2e",
    ),
    (
        [True, False],
        "bool",
        "8004954f000000000000008c086275696c74696e73948c07676574617474729493948c03746663948c065465"
        "6e736f729493948c085f726573746f72659486945294284b018c04626f6f6c944b0285944302010094749452"
        "942e",
    ),
    (
        [[b"a\x00"], [b"xxxxxxxxxxxxxxxxxxxxxxx"]],
        "string",
        "80049571000000000000008c086275696c74696e73948c07676574617474729493948c03746663948c065465"
        "6e736f729493948c085f726573746f72659486945294284b018c06737472696e67944b024b0186945d942843"
        "02610094431778787878787878787878787878787878787878787878789465749452942e",
    ),
    (
        -3,
        "qint8",
        "80059553000000000000008c086275696c74696e73948c07676574617474729493948c03746663948c065465"
        "6e736f729493948c085f726573746f72659486945294284b018c0571696e74389429960100000000000000fd"
        "94749452942e",
    ),
    (
        [1, 2],
        "bfloat16",
        "8005955c000000000000008c086275696c74696e73948c07676574617474729493948c03746663948c065465"
        "6e736f729493948c085f726573746f72659486945294284b018c0862666c6f61743136944b02859496040000"
        "0000000000803f004094749452942e",
    ),
]


@pytest.mark.parametrize(("value", "dtype", "stored"), STORED, ids=[row[1] for row in STORED])
def test_a_stored_pickle_loads(value, dtype, stored):
    tensor = pickle.loads(bytes.fromhex(stored))
    assert (type(tensor), tensor.dtype.name, tensor.tolist()) == (tfc.Tensor, dtype, value)


@each(ALL)
def test_every_protocol_round_trips(dtype):
    for shape in [(1,), (2, 0), (3, 2)]:
        values = sample(dtype, shape)
        for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
            data = pickle.dumps(tfc.Tensor(values, dtype)[-1], protocol)
            assert_holds(pickle.loads(data), values[-1, ...], dtype)


def test_protocol_5_sends_the_buffer_out_of_band():
    tensor, buffers = tfc.Tensor(range(10_000)), []
    data = pickle.dumps(tensor, 5, buffer_callback=buffers.append)
    assert len(data) < 200
    assert tensor.shares_memory(buffers[0].raw())
    tensor.close()
    assert pickle.loads(data, buffers=buffers).tolist() == list(range(10_000))


@pytest.mark.parametrize(
    ("buffer", "message"), [(b"\0", "takes 2 bytes, not 1"), (b"\0\2", "element 1 is 2")]
)
def test_a_damaged_buffer_is_refused(buffer, message):
    data = pickle.dumps(tfc.Tensor([True, True]), 5, buffer_callback=lambda buffer: None)
    with pytest.raises(ValueError, match=message):
        pickle.loads(data, buffers=[buffer])


def test_a_later_format_asks_for_a_newer_tfc():
    restore, (_, *fields) = tfc.Tensor(1).__reduce_ex__(4)
    with pytest.raises(pickle.UnpicklingError, match="newer tfc"):
        restore(2, *fields)
