"""Plain columns for a model that parses tf.Example, and TFRecord files."""

import gzip
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfc
from tests.support import tf

PEOPLE = {
    "key": ["a", "b", "c"],
    "age": [1, 2, 3],
    "weight": [10, None, 30],
    "tags": [["x", "y" * 30], None, []],
    "visits": [[0.5], [], [1, 2, 3]],
}
SCORES = {"same": PEOPLE["key"], "sum": [11.5, 72, 39], "words": [["x", "y" * 30], [], []]}


@pytest.mark.parametrize("make", [dict, pa.table])
@pytest.mark.parametrize("batch_size", [1, 3])
def test_columns_are_features_and_a_null_is_an_absent_one(signature, make, batch_size):
    reader = signature("examples_tf2").score(make(PEOPLE), batch_size=batch_size)
    assert reader.read_all().to_pydict() == SCORES


@pytest.mark.parametrize("make", [dict, pa.table])
def test_features_of_an_estimator(signature, make):
    table = make({"years": [1.0, 2.0], "city": ["Oslo", ""], "note": [None, None]})
    result = signature("estimator").score(table, columns={"age": "years"}).read_all()
    assert result.to_pydict() == {"classes": [["Oslo"], [""]], "scores": [[2.5], [3.5]]}


def test_features_that_are_parsed_in_a_loop(signature):
    (batch,) = signature("examples_in_a_loop").batches(pa.table({"age": [4, 5]}))
    assert batch["age"].tolist() == [4, 5]


def test_a_column_of_serialized_examples_goes_as_it_is(signature):
    table = pa.table({"inputs": [tfc.example({"age": 1})], "age": [5]})
    assert signature("estimator").score(table).read_all()["scores"].to_pylist() == [[2.5]]


def test_one_long_feature_does_not_size_its_whole_batch(signature):
    visits = [[1.0] * 1_000_000, *[[]] * 9_999]
    table = pa.table({"key": [""] * 10_000, "age": [0] * 10_000, "visits": visits})
    result = signature("examples_tf2").score(table, batch_size=10_000).read_all()
    assert result["sum"].to_pylist() == [1_000_070, *[70] * 9_999]


def test_a_string_input_that_is_not_parsed_gets_no_features(signature):
    with pytest.raises(TypeError, match="missing the input 'key'"):
        signature("examples_tf2").score(pa.table({"age": [1]}))


@pytest.mark.parametrize("make", [dict, pa.table])
def test_a_bad_feature_is_named_with_its_row(signature, make):
    with pytest.raises(tfc.errors.InvalidArgumentError, match=r"(?s)^row 1: .*age"):
        signature("estimator").score(make({"age": [1, None]})).read_all()
    with pytest.raises(TypeError, match=r"column 'age', row 1: value.* is 1\.5"):
        signature("estimator").score(make({"age": [1, 1.5]})).read_all()


def test_features_in_csv_and_json_lines(run_rows):
    Path("a.csv").write_text('key,age,weight,tags,visits\na,1,10,007,"[1, 2]"\nb,2,,,\n')
    first = {"key": "a", "age": 1, "weight": 10, "tags": "007", "visits": [1, 2]}
    Path("a.jsonl").write_text(json.dumps(first) + '\n{"key": "b", "age": 2}')
    lines = (
        '{"same": "a", "sum": 14.0, "words": ["007"]}\n{"same": "b", "sum": 72.0, "words": []}\n'
    )
    assert run_rows("examples_tf2", "a.csv") == run_rows("examples_tf2", "a.jsonl") == (lines, "")


@pytest.mark.parametrize("row", ['{"inputs": {"example": %s}}', '{"example": %s}', "%s"])
def test_each_way_to_write_an_example_in_json_gives_one_result(run_rows, row):
    Path("in.jsonl").write_text(row % '{"age": [31], "height": 2.0, "city": {"b64": "aGk="}}')
    assert run_rows("estimator", "in.jsonl") == ('{"classes": ["hi"], "scores": [33.0]}\n', "")


def test_features_nested_under_their_input_are_refused_with_the_form_to_use(run_rows):
    Path("in.jsonl").write_text('{"inputs": {"age": 31}}')
    assert '{"example": {...}}' in run_rows("estimator", "in.jsonl")[1]


def test_a_misspelt_feature_in_json_is_refused(run_rows):
    Path("a.jsonl").write_text('{"age": 1, "hieght": 2}')
    assert "'hieght'" in run_rows("estimator", "a.jsonl")[1]


@pytest.fixture
def write_records(oracle, tmp_path):
    def write(path, records, compression):
        with tf.io.TFRecordWriter(path, compression) as writer:
            for record in records:
                writer.write(record)

    def write_records(name, rows, compression=""):
        records = [row if isinstance(row, bytes) else tfc.example(row) for row in rows]
        oracle(write, str(tmp_path / name), records, compression)
        return tmp_path / name

    return write_records


@pytest.mark.parametrize(("name", "compression"), [("a.tfrecord", ""), ("a.tfrecord.gz", "GZIP")])
def test_records_feed_a_model_that_parses_them(run_rows, write_records, name, compression):
    rows = [{"id": f"00{age}", "age": age} for age in range(100)] + [{"age": 0}]
    write_records(name, rows, compression)
    options = "--keep=id", "--batch-size=7", "--output=out.parquet"
    assert run_rows("estimator", name, *options) == ("", "")
    result = pq.read_table("out.parquet").to_pydict()
    assert result["id"] == [row["id"].encode() for row in rows[:-1]] + [None]
    assert result["scores"] == [[row["age"] + 1.5] for row in rows]


def test_features_feed_plain_inputs(run_rows, write_records):
    write_records("a.tfrecord", [{"x": [8.0, 2.0], "w": 9, "h": 3.0}])
    assert run_rows("body_mass", "a.tfrecord", "--fetch=index") == ('{"index": 2.0}\n', "")
    assert run_rows("body_mass", "a.tfrecord", "--fetch=index", "--column=x=w,h")[0] == (
        '{"index": 1.0}\n'
    )


def test_records_of_any_kind_feed_the_only_input(run_rows, write_records):
    write_records("a.tfrecord", [b"\xff\xfe", b""])
    assert (
        run_rows("strings", "a.tfrecord", "--fetch=length")[0] == '{"length": 2}\n{"length": 0}\n'
    )


def test_a_feature_with_the_name_of_the_only_input_feeds_it(run_rows, write_records):
    write_records("a.tfrecord", [{"text": "abc"}])
    assert run_rows("strings", "a.tfrecord", "--fetch=length") == ('{"length": 3}\n', "")


def test_no_records_give_no_results(run_rows):
    Path("a.tfrecord").touch()
    assert run_rows("estimator", "a.tfrecord", "--keep=id", "--output=out.parquet") == ("", "")
    assert pq.read_table("out.parquet").to_pydict() == {"id": [], "classes": [], "scores": []}


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("damage", ["cut in a header", "cut in the data", "changed"])
def test_a_damaged_file_keeps_the_records_before(run_rows, write_records, damage, zipped):
    path = write_records("a.tfrecord", [{"age": age} for age in range(4)])
    data = path.read_bytes()
    whole = 3 * len(data) // 4
    data = {"cut in a header": data[: whole + 5], "cut in the data": data[:-6]}.get(
        damage, data[:-6] + b"?" + data[-5:]
    )
    path.write_bytes(gzip.compress(data) if zipped else data)
    results, message = run_rows("estimator", "a.tfrecord")
    assert len(results.splitlines()) == 3
    assert message.startswith("tfc: a.tfrecord, row 3: not a whole TFRecord")


def test_a_feature_of_another_type_is_named_with_its_row(run_rows, write_records):
    write_records("a.tfrecord", [{"age": 1, "id": 1}, {"age": 1, "id": "a"}])
    results, message = run_rows("estimator", "a.tfrecord", "--keep=id")
    assert len(results.splitlines()) == 1
    assert message.startswith("tfc: a.tfrecord, row 1: ")
