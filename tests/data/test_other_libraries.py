"""Tables as pandas, polars and DuckDB make them, and as data sets are laid out."""

import uuid
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest


@pytest.mark.parametrize(
    "city",
    [
        pl.Series(["x", "a", None, "b"]),
        pl.Series(["x", "a", None, "b"], dtype=pl.Categorical),
        pl.Series([["x"], ["a"], None, ["b"]]),
    ],
    ids=lambda column: str(column.dtype),
)
def test_a_null_among_the_strings_of_polars_is_an_absent_feature(signature, city):
    frame = pl.DataFrame({"age": [1, 2, 3, 4], "city": city})[1:]
    result = signature("estimator").score(frame).read_all()
    assert result["classes"].to_pylist() == [["a"], [""], ["b"]]


def test_runs_of_string_views(signature):
    runs = pa.RunEndEncodedArray.from_arrays([2, 4], pa.array(["a", "b" * 20], pa.string_view()))
    result = signature("dtypes").select("string").score(pa.table({"string": runs[1:3]}))
    assert result.read_all()["string"].to_pylist() == ["a", "b" * 20]


def test_a_gap_is_a_null_beside_a_column_that_arrow_cannot_hold(signature):
    frame = pd.DataFrame({"age": [8, None], "h": [2, 2], "city": [None, "a"], "odd": [1, "a"]})
    with pytest.raises(ValueError, match="column 'age', row 1: value is missing"):
        signature("body_mass").score(frame, columns={"x": ["age", "h"]}).read_all()
    result = signature("estimator").score(frame, columns={"age": "h"}).read_all()
    assert result["classes"].to_pylist() == [[""], ["a"]]


def test_an_index_feeds_an_input_only_by_name(signature, run_rows):
    body_mass = signature("body_mass")
    frame = pd.DataFrame({"id": [2, 9, 4], "w": 8.0, "h": 2.0}).set_index("id")
    with pytest.raises(TypeError, match=r"columns=\{'x': \['w', 'h'\]\}"):
        body_mass.score(frame)
    assert body_mass.score(frame, columns={"x": ["w", "id"]}).read_all()["index"][0].as_py() == 2
    with pytest.raises(TypeError, match="missing the input 'x'"):
        body_mass.score(frame[["w"]])
    frame.to_parquet("in.parquet")
    assert run_rows(
        "body_mass",
        "in.parquet",
    )[1].endswith("--column x=w,h\n")


def test_a_partition_feeds_an_input_only_by_name(signature, run_rows):
    pq.write_to_dataset(pa.table({"w": [8], "h": [2], "day": [7]}), "in", ["day"])
    assert run_rows("body_mass", "in")[1].endswith("--column x=w,h\n")
    for partitioning in ("hive", None):
        with pytest.raises(TypeError, match=r"columns=\{'x': \['w', 'h'\]\}"):
            signature("body_mass").score(ds.dataset("in", partitioning=partitioning))


def test_a_delta_table_is_not_read_as_its_files(run_rows):
    Path("in/_delta_log").mkdir(parents=True)
    pq.write_table(pa.table({"x": [[8, 2]]}), "in/replaced.parquet")
    assert "is a Delta table" in run_rows("body_mass", "in")[1]


@pytest.mark.parametrize("target", ["csv", "jsonl"])
def test_a_kept_uuid_is_written_as_it_is_known(run_rows, target):
    key = uuid.UUID(int=5)
    ids = pa.array([key.bytes, None], pa.uuid())
    pq.write_table(pa.table({"id": ids, "x": [[8, 2]] * 2}), "in.parquet")
    results, _ = run_rows("body_mass", "in.parquet", "--keep=id", f"--output-format={target}")
    assert f'"{key}"' in results
    assert "None" not in results


@pytest.mark.parametrize("last", ["z", None])
def test_kept_categories_may_differ_between_batches(run_rows, last):
    words = [[*(f"{start}{n}" for n in range(99)), last] for start in "ab"]
    codes = pa.array(range(100), pa.int8())
    kinds = pa.chunked_array([pa.DictionaryArray.from_arrays(codes, part) for part in words])
    table = pa.table({"kind": kinds, "x": [[8, 2]] * 200})
    with pa.ipc.new_stream("in.arrows", table.schema) as writer:
        writer.write_table(table)
    assert not run_rows("body_mass", "in.arrows", "--keep=kind", "--output=out.parquet")[1]
    assert pq.read_table("out.parquet")["kind"].to_pylist() == words[0] + words[1]


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("ids", [("2.5", "true"), ("[2.5]", "[true]"), ("true", "1")])
def test_kept_json_never_mixes_bools_and_numbers(run_rows, ids, size):
    Path("in.jsonl").write_text("".join(f'{{"id": {key}, "x": [8, 2]}}\n' for key in ids))
    options = "--keep=id", "--output=out.parquet", f"--batch-size={size}"
    assert "not all of one type" in run_rows("body_mass", "in.jsonl", *options)[1]


@pytest.mark.parametrize(("model", "cell"), [("body_mass", "[8, 2]"), ("ragged_tf2", "[1]")])
def test_a_kept_value_of_another_type_is_named_after_the_earlier_results(run_rows, model, cell):
    lines = (f'{{"id": {key}, "x": {cell}}}\n' for key in (1, 2, 3, '"a"', 5))
    Path("in.jsonl").write_text("".join(lines))
    _, message = run_rows(model, "in.jsonl", "--keep=id", "--output=out.parquet")
    assert "in.jsonl, line 4, column 'id'" in message
    assert pq.read_table("out.partial.parquet")["id"].to_pylist() == [1, 2, 3]
