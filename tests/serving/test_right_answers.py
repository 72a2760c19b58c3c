"""Requests and releases that could get a plausible wrong answer, or tell a client too much."""

import os
import shutil

import pytest

import tfc
from tests.serving.server import eventually, publish, serving
from tests.serving.test_versions import failure, offset, settle, with_warmup  # noqa: F401
from tests.support import run_tfc

WATCHED = "stalled mixed same_times counter late changed retrained vocabulary recorded".split()  # noqa: SIM905


def save(folder, shapes, compute):
    """Save a model with float inputs of `shapes`, and the outputs that `compute` builds."""
    graph = tfc.Graph()
    inputs = {name: graph.ops.Placeholder("float32", shape) for name, shape in shapes.items()}
    outputs = compute(graph.ops, **inputs)
    with tfc.Session(graph) as session:
        session.save(folder, {"serving_default": (inputs, outputs)})
    return folder


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    for name in WATCHED:
        (root / name).mkdir()
    save(root / "scaled", {"x": [None, 3]}, lambda ops, x: {"y": x * [1.0, 2.0, 3.0]})
    save(root / "sum", {"a": [None, 1], "b": [None, 1]}, lambda ops, a, b: {"y": a + b})
    save(root / "any_rank", {"x": None}, lambda ops, x: {"y": ops.ExpandDims(x, 0)})
    return root


@pytest.fixture(scope="module")
def server(root, models):
    paths = {folder.name: folder for folder in root.iterdir()}
    paths |= {name: models(name) for name in ("defaults", "echo_bytes", "estimator")}
    with serving(paths, ready=False) as server:
        yield server


@pytest.mark.parametrize(
    ("model", "body", "complaint"),
    [
        ("scaled", {"instances": [[1], [2]]}, "(2, 1), not the declared (None, 3)"),
        ("scaled", {"inputs": 1}, "(), not the declared"),
        ("scaled", {"instances": [[1], [2], [3]]}, "changes the result"),
        ("sum", {"instances": [{"a": 1, "b": [10]}, {"a": 2, "b": [20]}]}, "changes the result"),
        ("defaults", {"inputs": {"x": [1], "scal": 3}}, "no input 'scal'"),
        ("any_rank", f'{{"inputs": {"[" * 254}1{"]" * 254}}}', "nested over 64 deep"),
    ],
    ids=["narrow", "scalar", "column", "crossed", "misspelt", "deep"],
)
def test_a_malformed_request_is_refused(server, model, body, complaint):
    status, answer = server.post(f"{model}:predict", body)
    assert status == 400
    assert complaint in answer["error"]


@pytest.mark.parametrize("slip", ["Height", "heigt"])
def test_a_misspelt_feature_is_not_scored_as_its_default(server, slip):
    status, answer = server.post("estimator:classify", {"examples": [{"age": 1, slip: 2.0}]})
    assert status == 400
    assert f"no feature {slip!r}, but takes 'height'" in answer["error"]
    example = {"age": 1, slip: 2.0, "height": [], "city_size": 3}
    answer = server.post("estimator:classify", {"examples": [example]})
    assert answer == (200, {"results": [[["", 2.5]]]})


def test_a_misspelt_feature_is_refused_by_predict_too(server):
    def post(**features):
        return server.post("estimator:predict", {"instances": [{"example": features}]})

    status, answer = post(age=1, Height=2.0)
    assert status == 400
    assert "no feature 'Height', but takes 'height'" in answer["error"]
    assert post(age=1, height=2.0)[0] == 200


def test_axes_of_size_one_may_be_left_out_where_the_values_stay_the_same(server):
    body = {"instances": [{"a": 1, "b": 10}, {"a": 2, "b": 20}]}
    assert server.post("sum:predict", body) == (200, {"predictions": [11, 22]})
    assert server.post("scaled:predict", {"inputs": [1, 1, 1]}) == (200, {"outputs": [1, 2, 3]})


def test_a_copy_that_stalls_inside_an_asset_is_waited_for(server, root, models, tmp_path):
    asset = shutil.copytree(models("table_main_op"), tmp_path / "1") / "assets/vocabulary.txt"
    with asset.open("w") as file:
        print("apple", file=file, flush=True)
        (tmp_path / "1").rename(root / "stalled/1")
        settle(server, "stalled", (1, "START"))
        publish(models("table_main_op"), root / "stalled/0")
        settle(server, "stalled", (0, "AVAILABLE"), (1, "START"))
        print("kiwi", file=file)
    settle(server, "stalled", (1, "AVAILABLE"), (0, "END"))
    assert server.post("stalled:predict", {"inputs": ["kiwi"]}) == (200, {"outputs": [1]})


def test_a_version_is_loaded_again_when_only_an_asset_changes(server, root, models):
    publish(models("table_main_op"), folder := root / "mixed/1")
    settle(server, "mixed", (1, "AVAILABLE"))
    body = {"inputs": ["apple"]}
    assert server.post("mixed:predict", body) == (200, {"outputs": [0]})
    (folder / "assets/vocabulary.txt").write_text("kiwi\napple\n")
    eventually(lambda: server.post("mixed:predict", body) == (200, {"outputs": [1]}))


def test_a_version_is_loaded_again_when_only_its_variables_change(server, root, models, tmp_path):
    publish(models("ref_counter"), folder := root / "retrained/1")
    settle(server, "retrained", (1, "AVAILABLE"))

    def total():
        return server.post("retrained:predict", {"signature_name": "add", "inputs": 0})[1]

    with tfc.load(folder) as model:
        model.signatures["add"](5)
        model.save(tmp_path / "five")
        shutil.copytree(tmp_path / "five/variables", folder / "variables", dirs_exist_ok=True)
        eventually(lambda: total() == {"outputs": 5})
        model.signatures["add"](2)
        model.save(folder, overwrite=True)
        eventually(lambda: total() == {"outputs": 7})


def test_new_files_with_the_old_sizes_and_times_are_noticed(server, root, models, tmp_path):
    old, new = (shutil.copytree(models(n), tmp_path / n) for n in ("plus_quarter", "plus_half"))
    for file in tmp_path.rglob("*"):
        os.utime(file, (1, 1))
    publish(old, root / "same_times/1")
    settle(server, "same_times", (1, "AVAILABLE"))
    shutil.copytree(new, root / "same_times/1", dirs_exist_ok=True)
    eventually(lambda: offset(server, "same_times") == 0.5)


def test_copying_the_same_files_again_keeps_what_requests_changed(server, root, models):
    body = {"signature_name": "add", "inputs": 2}
    publish(models("ref_counter"), root / "counter/1")
    settle(server, "counter", (1, "AVAILABLE"))
    assert server.post("counter:predict", body) == (200, {"outputs": 2})
    (root / "counter/1/saved_model.pb").write_text("half a copy")
    settle(server, "counter", (1, "AVAILABLE"), (1, "END"))
    shutil.copy(models("ref_counter") / "saved_model.pb", root / "counter/1")
    settle(server, "counter", (1, "AVAILABLE"))
    assert server.post("counter:predict", body) == (200, {"outputs": 4})


def test_a_run_never_answers_from_an_asset_that_is_not_its_own(server, root, models):
    publish(models("late_asset"), root / "late/1")
    eventually(lambda: offset(server, "late") == 20)
    asset = root / "late/1/assets/vocabulary.txt"
    whole = asset.read_bytes()
    with asset.open("wb") as file:
        assert offset(server, "late") == 503
        file.write(whole)
    eventually(lambda: offset(server, "late") == 20)


def test_a_version_with_other_signatures_is_served(server, root, models):
    publish(models("sound_extra"), root / "changed/1")
    settle(server, "changed", (1, "AVAILABLE"))
    save(root / "changed/2", {"x": [None], "w": [None]}, lambda ops, x, w: {"y": x + w})
    settle(server, "changed", (2, "AVAILABLE"), (1, "END"))
    assert server.post("changed:predict", {"inputs": {"x": [1], "w": [2]}})[1] == {"outputs": [3]}
    for body, complaint in [
        ({"inputs": {"x": [1]}}, "missing the input 'w'"),
        ({"signature_name": "extra", "inputs": [1]}, "no signature 'extra'"),
    ]:
        status, answer = server.post("changed:predict", body)
        assert status == 400
        assert complaint in answer["error"]


def test_only_the_log_quotes_a_faulty_asset(server, root, models, tmp_path):
    folder = shutil.copytree(models("table_main_op"), tmp_path / "1")
    (folder / "assets/vocabulary.txt").write_text("customer-17\ncustomer-17\n")
    publish(folder, root / "vocabulary/1")
    assert "customer-17" not in failure(server, "vocabulary", 1)["error_message"]
    eventually(lambda: "customer-17" in server.log)


def test_only_the_log_quotes_a_recorded_request(server, root, with_warmup):  # noqa: F811
    log = """predict_log { request { inputs { key: "inputs" value { dtype: DT_STRING
        tensor_shape { dim { size: 1 } } string_val: "customer-18" } } } }"""
    publish(with_warmup("estimator", log), root / "recorded/1")
    assert "customer-18" not in failure(server, "recorded", 1)["error_message"]
    eventually(lambda: "customer-18" in server.log)


def test_an_error_hides_a_path_with_spaces(server):
    body = {"signature_name": "read", "inputs": "our private files/prices.txt"}
    status, answer = server.post("echo_bytes:predict", body)
    assert status == 404
    assert "private" not in answer["error"]


def test_a_label_has_one_version(tmp_path):
    result = run_tfc("serve", tmp_path, "--port=0", "--label=a=1", "--label=a=2", timeout=60)
    assert "two versions" in result.stderr
