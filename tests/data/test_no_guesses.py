"""No column feeds an input by its place, and none is passed over for its spelling."""

import ast
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import tfc
from tests.data.test_examples import write_records  # noqa: F401
from tests.data.test_files import FORMATS, save

TABLES = {
    "mapping": dict,
    "arrow": pa.table,
    "dataset": lambda columns: ds.dataset(pa.table(columns)),
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
}
CALLS = {
    "score": lambda signature, *args, **options: (
        signature.score(*args, **options).read_all().to_pydict()
    ),
    "batches": lambda signature, *args, **options: {
        name: value.tolist() for name, value in next(signature.batches(*args, **options)).items()
    },
}
any_table = pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
any_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
any_file = pytest.mark.parametrize("kind", [*FORMATS, "tfrecord"])


def arguments_in(refusal):
    return [ast.literal_eval(text) for text in re.findall(r"pass columns=(.*)", str(refusal.value))]


def options_in(message):
    return [shlex.split(text) for text in re.findall(r"pass (--column .*)", message)]


@pytest.fixture
def write(request):
    def write(row, kind):
        if kind == "tfrecord":
            return request.getfixturevalue("write_records")("in.tfrecord", [row])
        return save(pa.Table.from_pylist([row]), f"in.{kind}")

    return write


@any_table
@any_call
def test_a_table_that_would_fit_by_position_is_refused_with_what_to_paste(signature, make, call):
    table = make({"name": ["a"], "it's, kg": [8], "h": [2.0]})
    with pytest.raises(TypeError, match="missing the input 'x'") as refusal:
        call(signature("body_mass"), table)
    (columns,) = arguments_in(refusal)
    assert call(signature("body_mass"), table, columns=columns)["index"] == [2]


@any_call
def test_columns_whose_labels_are_numbers_can_be_named(signature, call):
    frame = pd.DataFrame(np.array([[8.0, 2]]))
    with pytest.raises(TypeError) as refusal:
        call(signature("body_mass"), frame)
    for columns in (*arguments_in(refusal), {"x": list(frame.columns)}):
        assert call(signature("body_mass"), frame, columns=columns)["index"] == [2]


@any_file
@pytest.mark.parametrize("names", [("w", "z"), ('a "b", $c', "d=e's")])
def test_a_file_that_would_fit_by_position_is_refused_with_what_to_paste(
    run_rows, write, kind, names
):
    file = write(dict(zip(names, (8, 2), strict=True)), kind)
    results, message = run_rows("body_mass", file, "--fetch=index")
    (options,) = options_in(message)
    assert not results
    assert run_rows("body_mass", file, "--fetch=index", *options) == ('{"index": 2.0}\n', "")


@any_file
def test_a_kept_column_is_not_offered_as_an_input(run_rows, write, kind):
    file = write({"id": 1, "w": 8, "z": 2}, kind)
    assert options_in(run_rows("body_mass", file, "--keep=id")[1]) == [["--column", "x=w,z"]]
    results, message = run_rows("body_mass", file)
    assert (results, options_in(message)) == ("", [])
    assert "--column INPUT=COLUMN" in message


@any_table
@any_call
@pytest.mark.parametrize("name", ["Height", "heigt", "hieght", " height", "height_cm", "Héight"])
def test_a_misspelt_feature_does_not_get_its_default(signature, make, call, name):
    table = make({"age": [1], name: [10.0]})
    with pytest.raises(TypeError, match=f"{name!r}.*'height'") as refusal:
        call(signature("estimator"), table)
    results = [call(signature("estimator"), table, columns=c) for c in arguments_in(refusal)]
    assert [result["scores"] for result in results] == [[[11]], [[2.5]]]


@any_table
@any_call
@pytest.mark.parametrize("model", ["defaults", "signature_defaults"])
@pytest.mark.parametrize("name", ["SCALE", "scal"])
def test_a_misspelt_input_does_not_get_its_default(signature, make, call, model, name):
    table = make({"x": [1], name: [10]})
    with pytest.raises(TypeError, match=f"{name!r}.*'scale'") as refusal:
        call(signature(model), table)
    assert [call(signature(model), table, columns=c)["y"] for c in arguments_in(refusal)] == [
        [10],
        [2],
    ]


def test_keeping_a_misspelt_column_does_not_excuse_it(signature):
    with pytest.raises(TypeError, match=r"'City'.*'city'"):
        signature("estimator").score({"age": [1], "City": ["a"]}, keep="City")


def test_what_is_pasted_holds_the_earlier_choices_and_every_slip(signature):
    table = {"years": [1], "Height": [2.0], "cty": ["a"]}
    with pytest.raises(TypeError) as refusal:
        signature("estimator").score(table, columns={"age": "years"})
    assert arguments_in(refusal)[0] == {"age": "years", "height": "Height", "city": "cty"}


@any_table
def test_other_columns_leave_a_default_alone(signature, make):
    others = {name: [0] for name in ("id", "name", "label", "date", "county", "light_on", "key")}
    assert CALLS["score"](signature("estimator"), make({"age": [1], **others}))["scores"] == [[2.5]]


@any_file
@pytest.mark.parametrize(
    ("model", "row", "meant", "output", "expected"),
    [
        ("estimator", {"age": 1, "heigt": 10.0}, "height", "scores", ([11], [2.5])),
        ("defaults", {"x": 1, "scal": 10}, "scale", "y", (10, 2)),
        ("signature_defaults", {"x": 1, "scal": 10}, "scale", "y", (10, 2)),
    ],
)
def test_a_misspelt_column_of_a_file_is_refused(
    run_rows, write, kind, model, row, meant, output, expected
):
    results, message = run_rows(model, file := write(row, kind))
    assert not results
    assert repr(meant) in message
    assert repr([*row][1]) in message
    found = [json.loads(run_rows(model, file, *o)[0])[output] for o in options_in(message)]
    assert found[::-1] == [*expected][::-1][: len(found) or None]


def test_a_misspelt_key_is_refused_in_whichever_line_it_is(run_rows):
    Path("in.jsonl").write_text('{"id": 1, "age": 1}\n{"id": 2, "age": 1, "Height": 2}\n')
    results, message = run_rows("estimator", "in.jsonl", "--keep=id")
    assert len(results.splitlines()) == 1
    assert re.match(r"tfc: in.jsonl, line 2: .*'Height'.*'height'", message)


def test_a_misspelt_feature_of_a_whole_example_in_json_is_refused(run_rows):
    Path("in.jsonl").write_text('{"example": {"age": 1, "Height": 2.0}}')
    assert re.search("'Height'.*'height'", run_rows("estimator", "in.jsonl")[1])


def test_a_feature_that_first_appears_late_is_not_passed_over(run_rows, write_records):  # noqa: F811
    write_records("a.tfrecord", [{"years": 1}] * 1500 + [{"years": 1, "height": 10.0}])
    results, _ = run_rows("estimator", "a.tfrecord", "--column=age=years", "--fetch=scores")
    assert results.splitlines()[-2:] == ['{"scores": [2.5]}', '{"scores": [11.0]}']
    write_records("b.tfrecord", [{"age": 1}] * 1500 + [{"age": 1, "heigt": 10.0}])
    assert re.search("'heigt'.*'height'", run_rows("estimator", "b.tfrecord")[1])


def test_examples_are_not_taken_for_text(run_rows, write_records):  # noqa: F811
    write_records("a.tfrecord", [{"Text": "abc"}])
    results, message = run_rows("strings", "a.tfrecord")
    assert (results, options_in(message)) == ("", [["--column", "text=Text"]])
    whole = run_rows("strings", "a.tfrecord", "--column=text=record", "--fetch=length")[0]
    assert json.loads(whole) == {"length": len(tfc.example({"Text": "abc"}))}


def test_a_column_for_a_feature_is_not_dropped_for_whole_examples(signature):
    table = {"inputs": [tfc.example({"age": 1})], "years": [5]}
    with pytest.raises(ValueError, match=r"'age', but whole tf\.Examples"):
        signature("estimator").score(table, columns={"age": "years"})
