"""No value of a flag is dropped, and no file is replaced by less than was asked for."""

import json
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.data.test_examples import write_records  # noqa: F401
from tests.data.test_files import FORMATS, load, save

REPEATABLE = {"--input", "--fetch", "--op-library", "--tags", "--name", "--label"}
REPEATABLE |= {"--rows", "--keep", "--column", "--binary"}


def rows(*ids):
    return pa.table({"id": ids, "x": [2] * len(ids)})


@pytest.mark.parametrize("name", ["show", "run", "bench", "optimize", "serve", "install"])
def test_a_flag_that_takes_one_value_refuses_a_second(command, printed, name):
    flags = dict(re.findall(r"(?m)^  (--[\w-]+) ([^\s]+)", printed(name, "--help")))
    assert flags.keys() - REPEATABLE
    for flag in flags.keys() - REPEATABLE:
        first, second, *_ = flags[flag].strip("{}").split(",") if "{" in flags[flag] else "12"
        first, second = ("0,1", "0,2") if flags[flag] == "LOW,HIGH" else (first, second)
        result = command(name, flag, first, flag, second, "--help")
        assert result.returncode == 2, flag
        assert f"{flag}: it is given twice" in result.stderr


def test_the_same_value_may_be_given_again(outputs):
    assert outputs("affine", "x=[3]", options=["--signature=serving_default"] * 2) == {"y": [3.5]}


@pytest.mark.parametrize("first", FORMATS)
@pytest.mark.parametrize("target", ["parquet", "csv", "jsonl"])
def test_several_files_are_scored_in_order(printed, models, first, target):
    files = [save(rows("01", "02"), f"z.{first}"), *(save(rows(k), f"a.{k}") for k in FORMATS)]
    options = [f"--rows={file}" for file in [*files, files[0]]]
    printed("run", models("affine"), *options, "--keep=id", f"--output=out.{target}")
    assert load(f"out.{target}") == {"id": ["01", "02", *FORMATS, "01", "02"], "y": [3] * 9}


def test_several_files_of_records(printed, models, write_records):  # noqa: F811
    options = [f"--rows={write_records(f'{age}.tfrecord', [{'age': age}])}" for age in (2, 1)]
    text = printed("run", models("estimator"), *options, "--fetch=scores")
    assert text == '{"scores": [3.5]}\n{"scores": [2.5]}\n'


def test_each_file_has_its_own_order_of_columns(printed, models):
    Path("a.csv").write_text("w,h\n8,2\n")
    Path("b.csv").write_text("h;w\n3;9\n")
    options = "--rows=a.csv", "--rows=b.csv", "--column=x=w,h", "--fetch=index"
    assert printed("run", models("body_mass"), *options) == '{"index": 2.0}\n{"index": 1.0}\n'


@pytest.mark.parametrize(
    ("later", "complaint"),
    [
        (rows("007"), "b.parquet, row 0, column 'id'"),
        (rows(0.5), "b.parquet, row 0, column 'id'"),
        (rows(1).drop_columns("x"), "b.parquet: the signature"),
    ],
)
def test_a_later_file_that_does_not_fit_is_named(refused, models, later, complaint):
    options = f"--rows={save(rows(7), 'a.parquet')}", f"--rows={save(later, 'b.parquet')}"
    assert complaint in refused("run", models("affine"), *options, "--keep=id", "--output=o.pq")
    assert pq.read_table("o.partial.pq")["id"].to_pylist() == [7]


def test_every_file_is_looked_at_before_the_first_is_scored(refused, models):
    start = "run", models("affine"), f"--rows={save(rows(1), 'a.csv')}"
    assert "b.csv: No such file" in refused(*start, "--rows=b.csv")
    assert "holds the rows" in refused(*start, f"--rows={save(rows(1), 'b.csv')}", "--output=b.csv")


@pytest.mark.parametrize("rows", [[], ["--rows=absent.csv"]])
@pytest.mark.parametrize(
    "name", ["a.xlsx", "a.XLS", "a.orc", "a.h5", "a.npy", "a.tfrecord", "a.jsonl.gz", "a.csv.zst"]
)
def test_a_format_that_is_not_written_is_refused_before_any_work(command, tmp_path, rows, name):
    result = command("run", "absent-model", *rows, "--output", name)
    assert (result.returncode, list(tmp_path.iterdir())) == (2, [])
    assert Path(name).suffix.lower() in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("options", [["out"], ["out.ndjson"], ["out.dat", "--output-format=jsonl"]])
def test_other_names_for_json_lines(printed, models, options):
    printed("run", models("affine"), "--rows", save(rows(1), "a.csv"), "--output", *options)
    assert json.loads(Path(options[0]).read_text()) == {"y": 3}


def test_a_failed_job_leaves_earlier_results_as_they_were(score):
    Path("out.jsonl").touch(0o600)
    Path("out.jsonl").write_text("earlier")
    for name in ("out.partial.jsonl", "out.partial-2.jsonl"):
        assert f"earlier rows are in {name}" in score("affine", [0, "a"], "--output=out.jsonl")[1]
        assert Path(name).read_text() == '{"y": 2.0}\n'
        assert Path(name).stat().st_mode & 0o777 == 0o600
    assert Path("out.jsonl").read_text() == "earlier"
