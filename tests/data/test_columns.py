"""Arrow's types and layouts as inputs, and results as columns."""

import re
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import tfc
from tfc._capi import native

WORDS = ["a", "", "é\0", "x" * 40]
PAIRS = [[1, 2], [3, 4], [5, 6]]


@pytest.fixture
def echo(signature):
    """``echo(dtype, column)`` passes a column through an input of that dtype and any shape."""
    dtypes = signature("dtypes")

    def echo(dtype, column):
        result = dtypes.select(dtype).score(pa.table({dtype: column})).read_all()
        result.validate(full=True)
        return result[dtype].to_pylist()

    return echo


@pytest.mark.parametrize(
    "column",
    [
        *(pa.array(WORDS, kind) for kind in (pa.string(), pa.large_string(), pa.string_view())),
        pa.array(WORDS, pa.binary()),
        pa.array(WORDS).dictionary_encode(),
        pa.DictionaryArray.from_arrays([3, 2, 1, 0], pa.array(WORDS[::-1], pa.string_view())),
        pc.run_end_encode(pa.array(WORDS)),
        pa.chunked_array([WORDS[:2], [], WORDS[2:]], pa.string()),
    ],
    ids=lambda column: str(column.type),
)
def test_strings_in_any_layout(echo, column):
    assert echo("string", column[1:]) == WORDS[1:]


@pytest.mark.parametrize(
    "column",
    [
        *(
            pa.array(PAIRS, kind(pa.int16()))
            for kind in (pa.list_, pa.large_list, pa.list_view, pa.large_list_view)
        ),
        pa.array(PAIRS, pa.list_(pa.float64(), 2)),
        pa.array([[None], *PAIRS[1:]]),
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(PAIRS)),
    ],
    ids=lambda column: str(column.type),
)
def test_lists_in_any_layout(echo, column):
    assert echo("int32", column[1:]) == PAIRS[1:]


def test_a_column_of_tensors_keeps_its_axes(echo):
    values = np.arange(24).reshape(2, 3, 4).transpose(0, 2, 1)
    assert echo("int64", pa.FixedShapeTensorArray.from_numpy_ndarray(values)) == values.tolist()


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("bool", [True, False]),
        ("int64", [2**63 - 1, -(2**63)]),
        ("int32", [9.0, -0.0]),
        ("int64", [Decimal(2**63 - 1)]),
        ("int64", [Decimal("9.00")]),
        ("float16", [0.5, 2048]),
        ("bfloat16", [0.5, float("inf")]),
        ("complex64", [{"real": 1, "imag": 2}]),
        ("int8", [[1], [2, 3], [], [4]]),
        ("float32", [[[], []], [[], []]]),
    ],
)
def test_values_are_unchanged(echo, dtype, values):
    assert echo(dtype, values) == values


def test_a_decimal_becomes_the_nearest_float(echo):
    assert echo("float64", [Decimal("0.3"), Decimal("1234.5678")]) == [0.3, 1234.5678]


@pytest.mark.parametrize(
    ("dtype", "column", "error", "text"),
    [
        ("float32", [1.0, None], ValueError, "value is missing (null)"),
        ("float32", [[1.0], [None]], ValueError, "value has missing items"),
        (
            "string",
            pa.DictionaryArray.from_arrays([0, 1], ["a", None]),
            ValueError,
            "value is miss",
        ),
        ("int32", [9.0, 9.5], TypeError, "value is 9.5, which does not convert to int32"),
        ("int32", [9.0, np.nan], ValueError, "value is missing (NaN)"),
        ("int64", [9.0, 2.0**53], TypeError, "value is 9007199254740992.0, a float too large"),
        ("int32", [Decimal(9), Decimal("9.5")], TypeError, "value is 9.5, which does not convert"),
        ("int8", [[1, 2], [3, 400]], OverflowError, "value[1] is 400"),
        ("float32", [1, 1e39], OverflowError, "value is 1e+39"),
        ("int8", [[[1], [2]], [[1], [2, 3]]], ValueError, "value has lists of 1 and of 2 items"),
    ],
)
def test_a_value_is_refused_rather_than_changed(echo, dtype, column, error, text):
    with pytest.raises(error, match=re.escape(f"column {dtype!r}, row 1: {text}")):
        echo(dtype, column)


@pytest.mark.parametrize(
    ("dtype", "value", "kind"),
    [("float32", "1", "string"), ("string", 1, "int64"), ("string", Decimal(1), "decimal")],
)
def test_a_column_of_the_wrong_type_is_told_its_type(echo, dtype, value, kind):
    with pytest.raises(TypeError, match=f"row 0: value is of type {kind}"):
        echo(dtype, [value])


@pytest.mark.parametrize(
    ("model", "rows", "doubled"),
    [
        ("ragged_tf1", [[1, 2], [], [3]], [[2, 4], [], [6]]),
        ("ragged_tf2", [[], []], [[], []]),
        ("nested_ragged_tf2", [[[1], []], [], [[2, 3]]], [[[2], []], [], [[4, 6]]]),
        ("ragged_pairs", [[[1, 2]], [], [[3, 4], [5, 6]]], [[[2, 4]], [], [[6, 8], [10, 12]]]),
        ("ragged_pairs", [[]], [[]]),
    ],
)
def test_lists_feed_a_ragged_input(signature, model, rows, doubled):
    result = signature(model).score(pa.table({"x": rows})).read_all()
    assert result["doubled"].to_pylist() == doubled


@pytest.mark.parametrize("model", ["sparse_tf1", "sparse_tf2"])
@pytest.mark.parametrize("make", [dict, pa.table])
def test_lists_feed_a_sparse_input_and_its_results_feed_it_again(signature, model, make):
    result = signature(model).score(make({"x": [[1, 2], [3, 4], [], [5]]})).read_all()
    assert result["dense"].to_pylist() == [[1, 2], [3, 4], [], [5]]
    assert result["doubled"][3].as_py() == {"indices": [[0]], "values": [10], "dense_shape": [1]}
    again = signature(model).score(result, columns={"x": "doubled"}).read_all()
    assert again["dense"].to_pylist() == [[2, 4], [6, 8], [], [10]]


@pytest.mark.parametrize("kind", [pl.List(pl.Float64), pl.Array(pl.Float64, 2)])
def test_a_null_in_a_polars_list_is_no_nan(signature, kind):
    column = pl.Series([[8, 2], [9, None]], dtype=kind)
    for table in ({"x": column}, pl.DataFrame({"x": column})):
        with pytest.raises(ValueError, match="column 'x', row 1: value has missing"):
            list(signature("body_mass").batches(table))
    with pytest.raises(ValueError, match="missing"):
        tfc.Tensor(column)


def test_polars_values_make_tensors():
    assert tfc.Tensor(pl.Series(["a\0"])).tolist() == [b"a\0"]
    assert tfc.Tensor(pl.DataFrame({"a": [1], "b": [2]})).tolist() == [[1, 2]]
    assert tfc.Tensor(pl.Series([[], []], dtype=pl.List(pl.Int8))).shape == (2, 0)


@pytest.mark.parametrize("make", [dict, pa.table])
@pytest.mark.parametrize("chunked", [False, True])
def test_a_batch_converts_only_its_own_part_of_a_dictionary(signature, make, chunked):
    column = pa.array(np.arange(200_000)).cast(pa.string()).dictionary_encode()
    table = make({"text": pa.chunked_array([column]) if chunked else column})
    batches = signature("strings").batches(table, 2)
    next(batches)
    tracemalloc.start()
    try:
        assert next(batches)["greeting"].tolist() == [b"hello 2", b"hello 3"]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < len(column)


@pytest.mark.parametrize("method", ["batches", "score"])
def test_the_gap_in_a_pandas_column_of_integers_is_blamed(signature, method):
    frame = pd.DataFrame({"item": "a", "count": [1, 2, None, 4], "price": 1})
    with pytest.raises(ValueError, match="column 'count', row 2: value is missing"):
        list(getattr(signature("shop"), method)(frame))


@pytest.mark.parametrize("column", [[9.0, 2**60 + 1], [Decimal("9.0"), 2**60 + 1]])
def test_whole_floats_are_integers_in_a_column_but_not_in_a_tensor(signature, column):
    (batch,) = signature("dtypes").select("int64").batches({"int64": column})
    assert batch["int64"].tolist() == [9, 2**60 + 1]
    with pytest.raises(TypeError, match="does not convert"):
        tfc.Tensor(column, tfc.int64)


def test_a_decimal_that_is_not_whole_is_shown_as_one(signature):
    with pytest.raises(TypeError, match=re.escape("row 0: value is Decimal('9.5')")):
        next(signature("dtypes").select("int64").batches({"int64": [Decimal("9.5")]}))


@pytest.mark.parametrize("offsets", [[], [-1, 0], [0, 3], [0, 2, 1], [0, 2**62, 1]])
def test_offsets_outside_their_strings_are_refused(offsets):
    with pytest.raises(ValueError, match="do not rise"):
        native.unpack_strings(np.array(offsets, np.int64), b"ab")
