"""``on_error="keep"``: every row comes out, in order, and a bad one has its cause."""

import csv
import json
import random
import struct
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfc
from tests.data.test_examples import write_records  # noqa: F401
from tests.data.test_files import save


@pytest.fixture
def kept(command, models):
    """``kept(model, file, *options)`` returns the rows of results, having checked the count."""

    def kept(model, file, *options):
        result = command("run", models(model), "--rows", file, "--on-error=keep", *options)
        assert result.returncode == 0, result.stderr
        rows = list(map(json.loads, result.stdout.splitlines()))
        bad = sum(row["error"] is not None for row in rows)
        assert result.stderr.startswith(f"Bad rows: {bad} of {len(rows)}.")
        return rows

    return kept


def column(rows, name):
    return [row[name] for row in rows]


@pytest.mark.parametrize("make", [dict, pa.table], ids=["mapping", "arrow"])
@pytest.mark.parametrize("size", [None, 1, 7])
@pytest.mark.parametrize("share", [0, 0.02, 0.5, 1])
def test_rows_that_tfc_or_the_model_refuses(graph_signature, make, size, share):
    signature = graph_signature(
        tfc.int32, [None, 2], lambda ops, x: ops.GatherV2(tfc.Tensor([5, 6, 7], "int32"), x, 0)
    )
    flaws = {"missing": None, "shape": [0], "is not in": [0, 3], "int32": [0, 2**40]}
    draw = random.Random(0)
    causes = [draw.choice([*flaws]) if draw.random() < share else None for _ in range(300)]
    cells = [flaws[cause] if cause else [row % 3, 1] for row, cause in enumerate(causes)]
    table = make({"id": list(range(300)), "x": cells})
    scores = signature.score(table, keep="id", batch_size=size, on_error="keep").read_all()
    scores.validate(full=True)
    assert scores.schema == pa.schema({"id": "int64", "y": pa.list_(pa.int32()), "error": "string"})
    assert scores["id"].to_pylist() == list(range(300))
    for row, (cause, found) in enumerate(zip(causes, scores.to_pylist(), strict=True)):
        if cause:
            assert found["y"] is None
            assert cause in found["error"]
            assert f"row {row}:" in found["error"]
        else:
            assert (found["y"], found["error"]) == ([5 + row % 3, 6], None)


@pytest.mark.parametrize("source", ["parquet", "arrow", "csv", "jsonl"])
@pytest.mark.parametrize("target", ["parquet", "arrow", "csv", "jsonl"])
def test_any_format_to_any_other(command, models, source, target):
    table = pa.table({"id": [*"abcde"], "w": [None, 8, None, 9, None], "h": [1.0, 2, 1, 3, 1]})
    options = "--keep=id", "--column=x=w,h", "--on-error=keep", f"--output=out.{target}"
    result = command("run", models("body_mass"), "--rows", save(table, f"in.{source}"), *options)
    assert (result.returncode, result.stderr[:17]) == (0, "Bad rows: 3 of 5.")
    with Path(f"out.{target}").open("rb" if target in ("parquet", "arrow") else "r") as file:
        rows = {
            "parquet": lambda: pq.read_table(file).to_pylist(),
            "arrow": lambda: pa.ipc.open_file(file).read_all().to_pylist(),
            "csv": lambda: list(csv.DictReader(file)),
            "jsonl": lambda: list(map(json.loads, file)),
        }[target]()
    assert [list(row) for row in rows] == [["id", "doubled", "index", "error"]] * 5
    assert column(rows, "id") == [*"abcde"]
    assert [float(row["index"] or 0) for row in rows] == [0, 2, 0, 1, 0]
    assert [bool(row["doubled"]) for row in rows] == [False, True, False, True, False]
    assert ["column 'w'" in (row["error"] or "") for row in rows] == [True, False] * 2 + [True]


def test_lines_that_cannot_be_read(kept):
    lines = [b"{oops", b'{"id": 1, "x": 2}', b"\xff", b'{"id": 3}', b'{"id": 4, "x": "a"}']
    Path("in.jsonl").write_bytes(
        b"\n".join([*lines, b"0" * (65 << 20), b'{"id": 6, "x": 4}', b"{"])
    )
    rows = kept("affine", "in.jsonl", "--keep=id")
    assert column(rows, "id") == [None, 1, None, 3, 4, None, 6, None]
    assert column(rows, "y") == [None, 3, None, None, None, None, 4, None]
    causes = {1: "not JSON", 3: "UTF-8", 4: "missing the input", 6: "longer than", 8: "not JSON"}
    for line, cause in causes.items():
        assert f"in.jsonl, line {line}" in rows[line - 1]["error"]
        assert cause in rows[line - 1]["error"]


def test_records_of_csv_that_cannot_be_read(kept):
    lines = b'id,x\na,2\nb\nc,1,1\n"d,1\ne,4\n\n\xff,1\nid,x\n"f\nf",6\ng,abc\n"h,1\ni,8\n'
    Path("in.csv").write_bytes(lines)
    rows = kept("affine", "in.csv", "--keep=id")
    assert column(rows, "id") == ["a", None, None, None, "e", None, None, "f\nf", "g", None, "i"]
    assert column(rows, "y") == [3, None, None, None, 4, None, None, 5, None, None, 6]
    causes = ["this row 1", "this row 3", "not closed", "UTF-8", "again", "'abc'", "not closed"]
    for cause, error in zip(causes, filter(None, column(rows, "error")), strict=True):
        assert cause in error


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("at", [0, 3])
def test_a_row_of_totals(kept, kind, at):
    people = [("Ann", 80.0, 2.0), ("Bo", 63.0, 1.5), ("Cy", 75.0, 1.25)]
    people.insert(at, ("Total", 218.0, 4.75))
    table = pa.table(list(zip(*people, strict=True)), ["id", "w", "h"])
    rows = kept("body_mass", save(table, f"in.{kind}"), "--keep=id", "--column=x=w,h")
    assert "row of totals" in rows[at]["error"]
    assert (rows.pop(at)["id"], column(rows, "index")) == ("Total", [20, 28, 48])


def test_records_that_are_damaged_or_of_another_type(kept, command, models, write_records):  # noqa: F811
    records = [{"id": id, "x": 2.0} for id in range(5)]
    records[3]["x"] = "text"
    data = bytearray((path := write_records("a.tfrecord", records)).read_bytes())
    data[len(tfc.example(records[0])) + 16 + 20] ^= 1
    path.write_bytes(data)
    rows = kept("affine", "a.tfrecord", "--keep=id")
    assert (column(rows, "id"), column(rows, "y")) == ([0, None, 2, 3, 4], [3, None, 3, None, 3])
    assert "row 1: the record is damaged" in rows[1]["error"]

    write_records("b.tfrecord", [b"\xffno example", {"x": 2.0}, b"\xff"])
    assert column(kept("affine", "b.tfrecord"), "y") == [None, 3, None]

    path.write_bytes(data[:-3])  # Nobody can tell how many rows are lost.
    result = command("run", models("affine"), "--rows=a.tfrecord", "--on-error=keep")
    assert (result.returncode, "cut short" in result.stderr) == (1, True)


def test_a_kept_value_that_its_column_cannot_hold(command, models):
    Path("in.jsonl").write_text('{\n{"id": 7, "x": 0}\n{"id": "a", "x": 0}\n{"id": 9, "x": 2}\n')
    options = "--rows=in.jsonl", "--keep=id", "--on-error=keep", "--output=out/"
    assert command("run", models("affine"), *options).stderr.startswith("Bad rows: 2 of 4.")
    scores = pq.read_table("out").to_pydict()
    assert (scores["id"], scores["y"]) == ([None, 7, None, 9], [None, 2, None, 3])


def test_the_first_good_row_settles_an_open_type(graph_signature):
    table = {"x": [None, None, [[1.0]], [[2.0]]]}
    scores = graph_signature(tfc.float32, None).score(table, batch_size=1, on_error="keep")
    assert scores.read_all()["y"].to_pylist() == table["x"]


def test_sparse_results_get_gaps_too(signature):
    table = pa.table({"x": [[1.0, 2.0], None, [3.0], [None], [4.0]]})
    scores = signature("sparse_tf1").score(table, on_error="keep").read_all()
    assert scores["dense"].to_pylist() == [[1, 2], None, [3], None, [4]]


def test_what_is_no_fault_of_a_row_still_stops(models):
    model = tfc.load(models("affine"))
    with pytest.raises(ValueError, match="'stop' or 'keep', not 'skip'"):
        model.default_signature.score({"x": [1]}, on_error="skip")
    with pytest.raises(ValueError, match="column 'error'"):
        model.default_signature.score({"x": [1], "error": [1]}, keep="error", on_error="keep")
    with pytest.raises(TypeError, match="missing the input"):
        model.default_signature.score({"z": [1]}, on_error="keep")
    scores = model.default_signature.score({"x": [1, 2]}, batch_size=1, on_error="keep")
    model.close()
    with pytest.raises(ValueError, match="closed"):
        scores.read_all()


def test_an_output_with_no_batch_axis(graph_signature):
    signature = graph_signature(tfc.float32, [None, 2], lambda ops, x: ops.Sum(x, [0, 1]))
    table = pa.table({"x": [None, [1.0, 2.0], [1.0], [3.0, 4.0], None]})
    scores = signature.score(table, on_error="keep").read_all()
    assert scores["y"].to_pylist() == [None, 3, None, 7, None]


@pytest.mark.parametrize("make", [dict, pa.table], ids=["mapping", "arrow"])
@pytest.mark.parametrize("size", [1, 2, 5, 32])
def test_a_fixed_batch_size_loses_no_good_row(graph_signature, make, size):
    signature = graph_signature(
        tfc.int32, [size], lambda ops, x: ops.GatherV2(tfc.Tensor([5, 6, 7], "int32"), x, 0)
    )
    table = make({"x": [0, 1, None, 2, 9, 0, 1, 2, 2, 1, 0]})
    scores = signature.score(table, on_error="keep").read_all().to_pydict()
    assert scores["y"] == [5, 6, None, 7, None, 5, 6, 7, 7, 6, 5]
    assert [row for row, cause in enumerate(scores["error"]) if cause] == [2, 4]
    assert signature.score(make({"x": [2, 1, 0]})).read_all()["y"].to_pylist() == [7, 6, 5]
    with pytest.raises(tfc.errors.InvalidArgumentError, match="row 1: "):
        signature.score(make({"x": [2, 9, 0]})).read_all()


def test_a_fixed_batch_is_not_filled_if_its_rows_affect_each_other(graph_signature):
    signature = graph_signature(tfc.float32, [2], lambda ops, x: ops.Sub(x, ops.Mean(x, [0])))
    table = pa.table({"x": [1.0, 3.0, None, 4.0, 5.0, 9.0]})
    scores = signature.score(table, on_error="keep").read_all()
    assert scores["y"].to_pylist() == [-1, 1, None, None, -2, 2]
    assert "exactly 2 rows" in scores["error"][3].as_py()


def test_refusals_that_name_no_row(graph_signature):
    signature = graph_signature(
        tfc.float32, [None], lambda ops, x: ops.CheckNumerics(x, message="")
    )
    cells = [float("inf") if row % 700 == 3 else float(row) for row in range(5000)]
    scores = signature.score(pa.table({"x": cells}), on_error="keep").read_all()
    assert scores["y"].to_pylist() == [None if row % 700 == 3 else row for row in range(5000)]


def test_a_model_that_changes_state_runs_each_row_once(tmp_path):
    ops = (graph := tfc.Graph()).ops
    x = ops.Placeholder(dtype=tfc.float32, shape=[None], name="x")
    queue = ops.FIFOQueueV2(component_types=[tfc.float32], shapes=[[]])
    size = ops.QueueSizeV2(queue, control_inputs=[ops.QueueEnqueueManyV2(queue, [x])])
    seen = ops.Cast(size, DstT=tfc.float32)
    ops.CheckNumerics(ops.AddV2(x, seen), message="", name="y")
    (tmp_path / "graph.pb").write_bytes(graph.to_graph_def())
    signature = tfc.load(tmp_path / "graph.pb").prune({"x": "x:0"}, {"y": "y:0"})
    scores = signature.score({"x": [0, 0, float("inf"), 0]}, on_error="keep").read_all()
    assert scores["y"].to_pylist() == [1, 2, None, 4]


def test_a_damaged_row_group_loses_only_its_rows(kept, run_rows):
    fields = [pa.field("id", "int64", nullable=False), ("x", "float64")]
    table = pa.table([range(6), [2.0, 2, 1234.5, 2, 4, 4]], schema=pa.schema(fields))
    options = {"compression": None, "write_statistics": False, "write_page_checksum": True}
    pq.write_table(table, path := Path("in.parquet"), row_group_size=2, **options)
    path.write_bytes(path.read_bytes().replace(struct.pack("<d", 1234.5), bytes(8)))
    assert "checksum" in run_rows("affine", "in.parquet")[1]
    rows = kept("affine", "in.parquet", "--keep=id")
    assert column(rows, "id") == [0, 1, None, None, 4, 5]
    assert column(rows, "y") == [3, 3, None, None, 4, 4]
    assert "row 3: its row group is damaged" in rows[3]["error"]
