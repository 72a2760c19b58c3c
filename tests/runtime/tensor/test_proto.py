"""TensorProto in both forms, with official TensorFlow at the other end."""

import mmap

import pytest

import tfc
from tests.runtime.tensor.dtypes import ALL, assert_holds, each, numpy_dtype, sample
from tests.support import np, tf
from tfc._formats import protos as _protos

SHAPES = [(), (0, 2), (1,), (3, 4)]
FORMS = ["content", "fields"]


def proto(dtype, shape, **fields):
    code = tfc.as_dtype(dtype).as_datatype_enum
    sizes = {"dim": [{"size": size} for size in shape]}
    return _protos.serialize(_protos.new("TensorProto", dtype=code, tensor_shape=sizes, **fields))


@each(ALL)
@pytest.mark.parametrize("form", FORMS)
def test_tensorflow_reads_ours(dtype, form, oracle):
    def parse(protos, dtype):
        arrays = [np.asarray(tf.io.parse_tensor(data, dtype).numpy()) for data in protos]
        return [(array.shape, array.tolist()) for array in arrays]

    arrays = [sample(dtype, shape) for shape in SHAPES]
    protos = [tfc.Tensor(array, dtype).to_proto(form) for array in arrays]
    assert oracle(parse, protos, dtype) == [(array.shape, array.tolist()) for array in arrays]
    for data, array in zip(protos, arrays, strict=True):
        assert_holds(tfc.Tensor.from_proto(data), array, dtype)
    assert bool(_protos.parse("TensorProto", protos[-1]).tensor_content) == (form == "content")


@each(ALL)
def test_we_read_tensorflows(dtype, oracle):
    def make(values, name):
        dtype = tf.as_dtype(name)
        array = np.array(values, dtype.as_numpy_dtype if not dtype.is_quantized else name[1:])
        whole = tf.make_tensor_proto(array, dtype)
        # Too few values for the shape go in the typed field, where the last one repeats.
        padded = tf.make_tensor_proto(array, dtype, shape=[2, 4])
        assert not padded.tensor_content
        return whole.SerializeToString(), padded.SerializeToString()

    values = sample(dtype, (5,))
    whole, padded = oracle(make, values.tolist(), dtype)
    assert_holds(tfc.Tensor.from_proto(whole), values, dtype)
    assert_holds(tfc.Tensor.from_proto(padded), values[[[0, 1, 2, 3], [4, 4, 4, 4]]], dtype)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "complex128", "string"])
def test_the_content_form_is_that_of_tensorflows_own_serializer(dtype, oracle):
    def serialize(array):
        return tf.io.serialize_tensor(array)

    values = sample(dtype, (3, 4))
    theirs = oracle(serialize, values)
    assert_holds(tfc.Tensor.from_proto(theirs), values)
    assert tfc.Tensor(values).to_proto() == theirs


@each(ALL)
def test_no_values_mean_zeros(dtype):
    zeros = np.full(3, b"" if dtype == "string" else 0, numpy_dtype(dtype))
    assert_holds(tfc.Tensor.from_proto(memoryview(proto(dtype, [3]))), zeros, dtype)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "no valid dtype"),
        (b"\x08\x63", "its code is 99"),
        (b"\xff" * 9, "corrupt"),
        (proto("int32", [2], tensor_content=bytes(8))[:-1], "cut short"),
        (proto("int32", [2], tensor_content=bytes(7)), "takes 8 bytes, not 7"),
        (proto("int32", [0], tensor_content=bytes(4)), "takes 0 bytes, not 4"),
        (proto("int32", [2], int_val=[1, 2, 3]), "3 values, but its shape holds 2"),
        (proto("string", [1], string_val=[b"a", b"b"]), "2 values, but its shape holds 1"),
        (proto("int32", [1], float_val=[1]), "cannot have values in float_val"),
        (proto("int8", [1], int_val=[128]), "int_val .* is corrupt"),
        (proto("float16", [1], half_val=[2**16]), "half_val .* is corrupt"),
        (proto("complex64", [2], scomplex_val=[1, 2, 3]), "half of a complex number"),
        (proto("bool", [2], tensor_content=b"\0\2"), "element 1 is 2"),
        (proto("string", [2], tensor_content=b"\1\2ab"), "does not hold 2 strings"),
        (proto("string", [2], tensor_content=b"\1\1abc"), "does not hold 2 strings"),
        (proto("string", [1], tensor_content=b"\xff" * 9 + b"\1"), "does not hold 1 strings"),
        (proto("string", [0], tensor_content=b"\0"), "does not hold 0 strings"),
        (proto("int32", [-1]), "unknown or negative"),
        (b"\x08\x03\x12\x02\x18\x01", "unknown or negative"),
        (proto("int32", [1] * 255), "at most 254"),
        (proto("int32", [2**40, 2**40, 0]), "too large"),
        (proto("string", [2**40, 2**40, 0]), "too large"),
        (proto("int32", [2**29], int_val=[1]), "2 GiB"),
        (proto("string", [2**20], string_val=[bytes(4096)]), "2 GiB"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_a_corrupt_proto_is_refused(data, message):
    with pytest.raises(ValueError, match=message):
        tfc.Tensor.from_proto(data)


def test_2_gib_is_refused_without_being_read():
    untouched = mmap.mmap(-1, 2**31)
    with pytest.raises(ValueError, match="under 2 GiB"):
        tfc.Tensor.from_proto(untouched)
    with pytest.raises(ValueError, match="under 2 GiB"):
        tfc.Tensor.wrap(untouched).to_proto()


@pytest.mark.parametrize("dtype", ["resource", "variant"])
def test_an_opaque_proto_is_refused(dtype):
    with pytest.raises(TypeError, match="opaque"):
        tfc.Tensor.from_proto(proto(dtype, []))


def test_an_unknown_form_is_refused():
    with pytest.raises(ValueError, match="'content' or 'fields'"):
        tfc.Tensor(1).to_proto("text")
