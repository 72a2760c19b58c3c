"""Dtypes are plain facts, which need no library."""

import copy
import pickle

import pytest

import tfc
from tests.runtime.tensor.dtypes import ALL, QUANTIZED, numpy_dtype
from tests.support import np, run_python, tf
from tfc._formats import dtypes

NAMES = [*ALL, "resource", "variant"]


def test_names_and_codes_are_tensorflows(oracle):
    def codes():
        from tensorflow.core.framework import types_pb2

        plain = [code for code in types_pb2.DataType.values() if 0 < code < 100]
        return {tf.as_dtype(code).name: code for code in plain}

    assert {name: getattr(tfc, name).as_datatype_enum for name in NAMES} == oracle(codes)
    assert set(dtypes.BY_NAME) == set(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_a_dtype_is_a_named_singleton(name):
    dtype = getattr(tfc, name)
    assert (dtype.name, str(dtype), repr(dtype)) == (name, name, f"tfc.{name}")
    for same in (tfc.as_dtype(name), copy.deepcopy(dtype), pickle.loads(pickle.dumps(dtype))):
        assert same is dtype
    assert dtypes.dtype_of_code(dtype.as_datatype_enum + 100) is dtype
    assert [other for other in NAMES if dtype == other] == [name]


@pytest.mark.parametrize("name", ALL)
def test_numpy_dtypes_map_both_ways(name):
    storage = numpy_dtype(name)
    assert getattr(tfc, name).as_numpy_dtype == storage
    plain = storage.name if name in QUANTIZED else name
    assert tfc.as_dtype(storage).name == tfc.as_dtype(storage.type).name == plain


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("half", "float16"),
        ("double", "float64"),
        (np.dtype(">i2"), "int16"),
        (np.longlong, "int64"),
        (np.dtype("U3"), "string"),
        (bool, "bool"),
        (float, "float64"),
        (str, "string"),
        (bytes, "string"),
    ],
)
def test_other_spellings(spelling, name):
    assert tfc.as_dtype(spelling).name == name


@pytest.mark.parametrize(
    "value", ["float", "f4", "", None, 1, list, np.longdouble, np.dtype("M8[s]"), np.dtype("i4,i4")]
)
def test_what_is_not_a_dtype_is_refused_and_equals_none(value):
    with pytest.raises(TypeError, match="dtype"):
        tfc.as_dtype(value)
    assert tfc.float32 != value


def test_opaque_dtypes_and_unknown_codes_are_refused():
    with pytest.raises(TypeError, match="opaque"):
        _ = tfc.variant.as_numpy_dtype
    with pytest.raises(TypeError, match="code 99"):
        dtypes.dtype_of_code(99)


def test_dtypes_need_no_library():
    code = "import tfc; print(tfc.bfloat16.as_numpy_dtype)"
    assert run_python(code, env={"TFC_LIBRARY": "absent"}) == "bfloat16\n"
