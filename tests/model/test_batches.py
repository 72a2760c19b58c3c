"""Scoring whole tables."""

import re
import tracemalloc
from array import array
from collections import deque
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tfc

LENGTH = 11


def frame(columns):
    return pd.DataFrame(columns, index=range(LENGTH, 0, -1))


@pytest.fixture
def signature(models):
    return lambda name: tfc.load(models(name)).default_signature


@pytest.fixture
def columns():
    rows = range(LENGTH)
    return {
        "count": [[row] for row in rows],
        "number": [f"{row}" for row in rows],
        "point": [[row, 0.5] for row in rows],
        "comment": [None] * LENGTH,
    }


def joined(batches, name):
    return [row for batch in batches for row in batch[name].tolist()]


@pytest.mark.parametrize("batch_size", [1, 4, LENGTH, 2**70])
@pytest.mark.parametrize("container", [dict, frame, pa.table])
def test_every_row_is_scored_in_order(signature, columns, container, batch_size):
    batches = list(signature("features").batches(container(columns), batch_size))
    assert len(batches) == -(-LENGTH // batch_size)
    assert joined(batches, "total") == [3 * row + 0.5 for row in range(LENGTH)]


@pytest.mark.parametrize("column", [tuple, np.array, tfc.Tensor, pd.Series, pa.array])
def test_a_column_is_any_sequence(signature, column):
    assert joined(signature("affine").batches({"x": column([0, 2, 4])}, 2), "y") == [2, 3, 4]


def test_no_rows_give_no_batches(signature):
    assert list(signature("affine").batches({"x": []})) == []


def test_a_scalar_goes_with_every_batch(signature):
    batches = signature("defaults").batches({"x": [1, 2, 3], "scale": 10}, 2)
    assert joined(batches, "y") == [10, 20, 30]


def test_a_column_may_resemble_an_input_that_is_left_to_its_default(signature):
    table = pd.DataFrame({"x": [1, 2], "scaled": [7, 7]})
    assert joined(signature("defaults").batches(table, columns={"scale": None}), "y") == [2, 4]


@pytest.mark.parametrize("name", ["ragged_tf1", "ragged_tf2"])
@pytest.mark.parametrize("column", [list, pd.Series, pa.array, tfc.RaggedTensor.from_rows])
def test_a_ragged_column_is_cut_by_rows(signature, name, column):
    rows = [[1, 2], [3], [], [], [4]]
    assert joined(signature(name).batches({"x": column(rows), "y_1": 0}, 2), "sums") == [
        3,
        3,
        0,
        0,
        4,
    ]


@pytest.mark.parametrize("name", ["sparse_tf1", "sparse_tf2"])
def test_a_sparse_column_is_cut_by_rows(signature, name):
    sparse = tfc.SparseTensor([[4, 1], [0, 0], [1, 1]], [1, 2, 3], [5, 2])
    assert joined(signature(name).batches({"x": sparse}, 2), "dense") == sparse.to_dense().tolist()


def test_a_batch_of_a_sparse_column_does_not_go_through_the_whole_of_it(signature):
    count = 500_000
    places = np.stack([np.arange(count)[::-1], np.zeros(count, int)], axis=1)
    tags = tfc.SparseTensor(places, ["tag"] * count, [count, 1])
    batches = signature("sparse_features").select("tags").batches({"tags": tags}, 4)
    next(batches)
    tracemalloc.start()
    try:
        assert next(batches)["tags"].tolist() == [[b"tag"]] * 4
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < count / 10


@pytest.mark.parametrize("container", [dict, frame])
@pytest.mark.parametrize(
    ("name", "value", "error", "text"),
    [
        ("count", [2**31], OverflowError, "value[0] is 2147483648, outside"),
        ("count", [1.5], TypeError, "value[0] is 1.5"),
        ("count", [1, 2], ValueError, "value has shape (2,), but must have shape (1,)"),
        ("number", 7, TypeError, "value is 7"),
        ("point", [1, None], TypeError, "value[1] is None"),
    ],
)
def test_an_error_names_the_column_and_the_row(
    signature, columns, container, name, value, error, text
):
    columns[name][9] = value
    batches = signature("features").batches(container(columns), 4)
    assert len(next(batches)["total"]) == len(next(batches)["total"]) == 4
    with pytest.raises(error, match=re.escape(f"column {name!r}, row 9: {text}")):
        next(batches)


@pytest.mark.parametrize(
    ("name", "column", "text"),
    [
        ("affine", pd.Series([1, 2, 3, None], dtype="Int64"), "row 3: value has missing"),
        ("affine", pa.array([1, 2, 3, None]), "row 3: value has missing"),
        ("ragged_tf1", [[1], [2], [3], None], "row 3: value is missing"),
        ("ragged_tf2", [[1], [2], [3], [4, "a"]], "row 3: values[1]"),
        ("ragged_tf2", [[1], [2], [3], 4], "row 3: value must be a list"),
        ("ragged_tf2", [[1], [2], 3, [4]], "row 2: value must be a list"),
        ("sparse_tf1", [[1], [2], [3], ["a"]], "row 3: values[0]"),
        ("strings", ["a", "b", "c", "\ud800"], "row 3: 'utf-8' codec"),
    ],
)
def test_a_bad_row_is_found_in_any_kind_of_column(signature, name, column, text):
    (key, *_) = signature(name).inputs
    with pytest.raises((TypeError, ValueError), match=re.escape(f"column {key!r}, {text}")):
        list(signature(name).batches({key: column}, 2))


def test_a_plain_column_fills_an_axis_of_one(signature, columns):
    batches = signature("features").batches(frame(columns | {"count": range(LENGTH)}))
    assert joined(batches, "total") == [3 * row + 0.5 for row in range(LENGTH)]


def test_a_column_that_lacks_an_axis_says_so(signature, columns):
    with pytest.raises(ValueError, match=re.escape("np.expand_dims(column, 1)")):
        next(signature("features").batches(frame(columns | {"point": range(LENGTH)})))


def test_an_error_inside_the_model_names_the_rows_of_the_batch(signature, columns):
    columns["number"][9] = "nine"
    with pytest.raises(tfc.errors.InvalidArgumentError, match=r"^rows 8 to 10: .*nine"):
        list(signature("features").batches(columns, 4))


@pytest.mark.parametrize(
    ("name", "table", "batch_size", "error", "text"),
    [
        ("affine", [1, 2], 1, TypeError, "DataFrame or an Arrow table, not list"),
        ("affine", {"z": [1]}, 1, TypeError, "missing the input 'x'"),
        ("defaults", {"x": [1], "scal": 3}, 1, TypeError, "no input 'scal'"),
        ("affine", {"x": iter([1])}, 1, TypeError, "must be a sequence of rows"),
        ("strings", {"text": "abc"}, 1, TypeError, "must be a sequence of rows"),
        ("affine", {}, 1, ValueError, "at least one column"),
        ("two_heads", {"a": [1], "b": [1, 2]}, 1, ValueError, "{'a': 1, 'b': 2}"),
        ("affine", {"x": [1]}, 0, ValueError, "at least 1"),
        ("affine", {"x": [1]}, 1.0, TypeError, "integer"),
    ],
)
def test_a_bad_table_is_refused_before_any_batch(signature, name, table, batch_size, error, text):
    with pytest.raises(error, match=re.escape(text)):
        signature(name).batches(table, batch_size)


def test_a_missing_column_is_named(signature):
    with pytest.raises(TypeError, match="missing the input 'b'"):
        next(signature("two_heads").batches({"a": [1]}))


class Doubled(Sequence):
    """Given a slice, this would repeat its rows."""

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return [1, 2, 3][index] * 2


@pytest.mark.parametrize("column", [deque([2, 4, 6]), Doubled(), array("i", [2, 4, 6])])
def test_a_column_may_be_any_sequence(models, column):
    batches = tfc.load(models("affine")).default_signature.batches({"x": column}, batch_size=2)
    assert [batch["y"].tolist() for batch in batches] == [[3, 4], [5]]


def test_rows_of_different_shapes_run_apart(signature):
    rows = [[1], [2], [3, 4], [5, 6], [7]]
    batches = list(signature("dtypes").select("int8").batches({"int8": rows}, 4))
    assert [batch["int8"].tolist() for batch in batches] == [rows[:2], rows[2:4], rows[4:]]


@pytest.mark.parametrize(("size", "lengths"), [(1, [1, 1, 1, 1]), (2, [2, 2])])
def test_a_fixed_batch_size_is_kept_to(tmp_path, size, lengths):
    graph = tfc.Graph()
    graph.ops.Neg(graph.ops.Placeholder(dtype=tfc.int32, shape=[size, 1], name="x"), name="y")
    (tmp_path / "graph.pb").write_bytes(graph.to_graph_def())
    negate = tfc.load(tmp_path / "graph.pb").default_signature
    batches = list(negate.batches({"x": np.arange(4).reshape(4, 1)}))
    assert [len(batch["y"]) for batch in batches] == lengths
    assert joined(batches, "y") == [[0], [-1], [-2], [-3]]
    if size > 1:
        with pytest.raises(ValueError, match="row 2: the input takes exactly 2 rows at a time"):
            list(negate.batches({"x": [[1], [2], [3]]}))


def test_rows_that_differ_in_a_scalar_input_run_apart(signature):
    batches = list(signature("defaults").batches({"x": [1, 2, 3, 4], "scale": [2, 2, 3, 5]}))
    assert [batch["y"].tolist() for batch in batches] == [[2, 4], [9], [20]]


def test_one_huge_row_does_not_size_its_whole_batch(load):
    rows = [[0.0] * 10**6] + [[1.0]] * 10**5
    results = load("doubled_rows").default_signature.batches({"x": rows}, len(rows))
    assert sum(len(result["y"]) for result in results) == len(rows)
