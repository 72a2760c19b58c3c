"""``Signature.score``: the tables that it takes, and the table that it gives."""

import datetime
import re
import tracemalloc
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest

import tfc

SHOP = {"id": ["007", None, "9"], "item": ["a", "é\0", "x" * 40], "count": [1, 2, 3]}
SHOP["price"] = [0.5, 1.5, 2.5]
SCORES = {"id": SHOP["id"], "label": [item + "!" for item in SHOP["item"]], "total": [0.5, 3, 7.5]}


class OnlyTheProtocol:
    def __init__(self, columns):
        self._table = pa.table(columns)

    def __arrow_c_stream__(self, requested_schema=None):
        return self._table.__arrow_c_stream__(requested_schema)


TABLES = {
    "mapping": dict,
    "mapping of arrays": lambda columns: {k: pa.array(v) for k, v in columns.items()},
    "mapping of polars": lambda columns: {k: pl.Series(v) for k, v in columns.items()},
    "table": pa.table,
    "batch": pa.record_batch,
    "reader of single rows": lambda columns: pa.table(columns).to_reader(1),
    "dataset": lambda columns: pyarrow.dataset.dataset(pa.table(columns)),
    "scanner": lambda columns: pyarrow.dataset.dataset(pa.table(columns)).scanner(),
    "pandas": lambda columns: pd.DataFrame(columns, index=[5, 3, 9]),
    "pandas with an odd column": lambda columns: pd.DataFrame(columns | {"odd": [1, "a", {}]}),
    "polars": pl.DataFrame,
    "duckdb": lambda columns: duckdb.connect().from_arrow(pa.table(columns)),
    "protocol": OnlyTheProtocol,
}


def scored(signature, table, **options):
    result = signature.score(table, **options).read_all()
    result.validate(full=True)
    return result.to_pydict()


@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
def test_any_table_gives_a_row_for_each_row(signature, make):
    result = scored(signature("shop"), make(SHOP), keep=["id"], batch_size=2)
    assert list(result.items()) == list(SCORES.items())


@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
def test_batches_takes_the_same_tables(signature, make):
    batches = signature("shop").batches(make(SHOP), 2)
    assert [batch["total"].tolist() for batch in batches] == [[0.5, 3], [7.5]]


@pytest.mark.parametrize("make", [dict, pa.table, pl.DataFrame])
def test_an_empty_table_gives_the_same_columns(signature, make):
    full = make({"id": [1], "x": [[1.0, 2.0]]})
    empty = {"id": np.zeros(0, int), "x": []} if make is dict else full[:0]
    whole, none = (signature("body_mass").score(t, keep="id").read_all() for t in (full, empty))
    assert (len(none), none.schema) == (0, whole.schema)
    assert none.schema.types == [pa.int64(), pa.list_(pa.float32()), pa.float32()]


def test_other_libraries_read_the_result(signature):
    shop = signature("shop")
    assert pl.DataFrame(shop.score(SHOP, keep="id")).to_dict(as_series=False) == SCORES
    assert shop.score(SHOP).read_pandas()["total"].tolist() == SCORES["total"]
    assert duckdb.connect().from_arrow(shop.score(SHOP)).sum("total").fetchall() == [(11,)]


def test_rows_are_read_only_as_results_are(signature):
    batch, taken = pa.record_batch({"x": [0.0, 2.0]}), []
    endless = (taken.append(1) or batch for _ in iter(int, 1))
    source = pa.RecordBatchReader.from_batches(batch.schema, endless)
    reader = signature("affine").score(source, batch_size=2)
    assert [reader.read_next_batch()["y"].to_pylist() for _ in range(3)] == [[2, 3]] * 3
    assert len(taken) == 3


def test_no_python_object_is_made_for_a_value(signature):
    count = 200_000
    table = pa.table({"text": pa.array(np.arange(count)).cast(pa.string())})
    strings = signature("strings")
    strings.score(table[:1]).read_all()
    tracemalloc.start()
    try:
        result = strings.score(table, batch_size=count).read_all()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert result["greeting"][-1].as_py() == f"hello {count - 1}"
    assert peak < 33 * count  # The size of an empty bytes object.


def test_kept_columns_keep_their_types(signature):
    kept = {
        "when": pa.array([datetime.datetime(2020, 1, 2), None], pa.timestamp("ns", "UTC")),
        "amount": [Decimal("1.10"), Decimal("2.00")],
        "kind": pa.array(["a", "b"]).dictionary_encode(),
        "big": pa.array([2**64 - 1, 0], pa.uint64()),
        "x": pa.array([1, 2], pa.int8()),
    }
    result = signature("affine").score(pa.table(kept), keep=list(kept)).read_all()
    assert result.drop_columns("y").equals(pa.table(kept))


@pytest.mark.parametrize("make", [dict, pa.table])
@pytest.mark.parametrize(
    ("table", "options"),
    [
        ({"v": [[8, 2]]}, {"columns": {"x": "v"}}),
        ({"h": [2.0], "w": [8.0], "x": ["no"]}, {"columns": {"x": ["w", "h"]}}),
        ({"h": [[2.0]], "w": [8]}, {"columns": {"x": ["w", "h"]}}),
        ({"w": [8], "h": [2.0]}, {"keep": "w", "columns": {"x": ["w", "h"]}}),
    ],
)
def test_columns_lie_side_by_side(signature, make, table, options):
    assert scored(signature("body_mass"), make(table), **options)["index"] == [2]


def test_a_kept_id_never_stands_in_for_a_forgotten_feature(signature):
    with pytest.raises(TypeError, match="'x'"):
        signature("body_mass").score({"id": [1], "w": [8.0]}, keep="id")


@pytest.mark.parametrize("ids", [pd.RangeIndex(101, 103), [101, 102], [104, 101]])
def test_a_named_index_can_be_kept_and_feeds_nothing(signature, ids):
    frame = pd.DataFrame({"w": [8.0, 9], "h": [2.0, 3]}, pd.Index(ids, name="id"))
    columns = {"x": ["w", "h"]}
    results = scored(signature("body_mass").select("index"), frame, keep="id", columns=columns)
    assert results == {"id": [*ids], "index": [2, 1]}
    odd = frame.assign(odd=[object(), 1])
    assert scored(signature("body_mass"), odd, keep="id", columns=columns)["id"] == [*ids]


def test_strings_lie_side_by_side(signature):
    table = pa.table({"a": ["1", "2"], "b": ["3", "4"]})
    result = scored(signature("dtypes").select("string"), table, columns={"string": ["a", "b"]})
    assert result == {"string": [["1", "3"], ["2", "4"]]}


@pytest.mark.parametrize(
    ("table", "options", "error", "text"),
    [
        ([1], {}, TypeError, "anything with __arrow_c_stream__"),
        (pl.Series([1]), {}, TypeError, "this Series is one column"),
        (pa.table({"z": ["a"]}), {}, TypeError, "missing the input 'x': no column has that name"),
        (pa.table({"a": [1], "b": [1], "c": [1]}), {}, TypeError, "columns are 'a', 'b', 'c'"),
        (pa.table({"a": [1], "b": [1], "c": [1]}), {}, TypeError, "as in columns={"),
        (
            pa.table(pd.DataFrame({"x": [1]}, pd.RangeIndex(7, 8, name="id"))),
            {"keep": "id"},
            ValueError,
            "call reset_index()",
        ),
        (pa.table([[1], [2]], ["x", "x"]), {}, ValueError, "2 columns are named 'x'"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), {}, ValueError, "2 columns are named 'x'"),
        ({"x": [], "index": []}, {"keep": "index"}, ValueError, "has the name of an output"),
        ({"x": []}, {"keep": "id"}, ValueError, "no column 'id'; the columns are 'x'"),
        ({"x": []}, {"columns": {"x": ["w"]}}, ValueError, "no column 'w'"),
        ({"x": []}, {"columns": {"z": "x"}}, TypeError, "no input 'z'"),
        ({"x": []}, {"columns": ["x"]}, TypeError, "maps inputs to columns"),
        ({"x": []}, {"binary": "z"}, ValueError, "no output 'z'"),
        ({"x": []}, {"batch_size": 0}, ValueError, "at least 1"),
    ],
)
def test_a_wrong_table_is_refused_at_once(signature, table, options, error, text):
    with pytest.raises(error, match=re.escape(text)):
        signature("body_mass").score(table, **options)


def test_a_bad_row_is_named_after_the_earlier_results(signature):
    table = pa.table({"w": [8, 9, 4, None, 1], "h": [2, 3, 1, 1, 1]})
    results = []
    with pytest.raises(ValueError, match=r"^column 'w', row 3: value is missing"):  # noqa: PT012
        for batch in signature("body_mass").score(table, columns={"x": ["w", "h"]}):
            results += batch["index"].to_pylist()
    assert results == [2, 1, 4]


def test_a_row_that_tensorflow_refuses_is_named(signature):
    table = pa.table({"count": [1] * 3, "number": ["1", "2", "x"], "point": [[0.0]] * 3})
    with pytest.raises(tfc.errors.InvalidArgumentError, match=r"^row 2: "):
        signature("features").score(table).read_all()


def test_a_scalar_of_a_mapping_goes_with_every_row(signature):
    assert scored(signature("defaults"), {"x": [1, 2], "scale": 10}) == {"y": [10, 20]}


def test_rows_that_differ_in_a_scalar_input_run_apart(signature):
    table = pa.table({"x": [1, 2, 3], "scale": [10, 10, 5]})
    assert scored(signature("defaults"), table) == {"y": [10, 20, 15]}


def test_a_model_with_a_fixed_batch_size_gets_whole_batches(tmp_path):
    graph = tfc.Graph()
    graph.ops.Neg(graph.ops.Placeholder(dtype=tfc.int32, shape=[3], name="x"), name="y")
    (tmp_path / "three.pb").write_bytes(graph.to_graph_def())
    three = tfc.load(tmp_path / "three.pb").default_signature
    assert scored(three, pa.table({"x": range(6)}), batch_size=4) == {"y": [0, -1, -2, -3, -4, -5]}


def test_bytes_that_are_not_text_are_never_changed(signature):
    same, rows = signature("dtypes").select("string"), [b"a", b"\xff"]
    assert scored(same, {"string": rows}) == {"string": rows}
    assert scored(same, {"string": rows}, batch_size=1, binary="string") == {"string": rows}
    with pytest.raises(ValueError, match="output 'string', row 1: it is not UTF-8 text"):
        scored(same, {"string": rows}, batch_size=1)
