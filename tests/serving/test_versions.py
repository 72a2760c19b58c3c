"""Watching a folder of numbered versions."""

import asyncio
import json
import shutil

import pytest

from tests.serving.server import eventually, publish, serving
from tests.support import tf
from tfc.serving import app

CASES = """newest broken only_broken rollback replaced labelled draining warm cold
    damaged empty assets with_missing_op with_callback with_gpu_op unset_variable
    callback_extra kernelless_extra filtered""".split()  # noqa: SIM905
DATA = "variables/variables.data-00000-of-00001"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Each test has a model of its own in here, which starts with no version."""
    root = tmp_path_factory.mktemp("served models")
    for name in CASES:
        (root / name).mkdir()
    return root


@pytest.fixture(scope="module")
def server(root):
    paths = {name: root / name for name in CASES}
    with serving(paths, "--label=labelled:stable=1", ready=False) as server:
        yield server


def offset(server, path):
    status, answer = server.post(f"{path}:predict", {"instances": [0]})
    return answer["predictions"][0] if status == 200 else status


def settle(server, name, *states):
    eventually(lambda: server.states(name) == list(states))


def failure(server, name, number):
    def reported():
        statuses = (item for item in server.statuses(name) if item["version"] == str(number))
        return [item["status"] for item in statuses if item["status"]["error_code"] != "OK"]

    return eventually(reported)[0]


def test_the_largest_number_is_served_and_other_folders_are_ignored(server, root, models):
    publish(models("plus_quarter"), root / "newest/9")
    settle(server, "newest", (9, "AVAILABLE"))
    for name in ("latest", "11.tmp", "-12", "\N{ARABIC-INDIC DIGIT NINE}" * 2, "2"):
        publish(models("plus_quarter"), root / "newest" / name)
    (root / "newest/13").write_text("a file")
    publish(models("plus_half"), root / "newest/010")
    settle(server, "newest", (10, "AVAILABLE"), (9, "END"))
    paths = ["newest", "newest/versions/10", "newest/versions/9"]
    assert [offset(server, path) for path in paths] == [0.5, 0.5, 404]


def test_a_half_copied_version_is_reported_and_tried_again_when_it_changes(server, root, models):
    good, folder = models("plus_half"), root / "broken/2"
    publish(models("plus_quarter"), root / "broken/1")
    settle(server, "broken", (1, "AVAILABLE"))
    (folder / "variables").mkdir(parents=True)
    stages = [
        ("saved_model.pb", 100, "cut short"),
        ("saved_model.pb", None, "values are missing"),
        ("variables/variables.index", None, "RestoreV2"),
        (DATA, 1000, "RestoreV2"),
    ]
    for file, size, complaint in stages:
        (folder / file).write_bytes((good / file).read_bytes()[:size])
        eventually(lambda: complaint in failure(server, "broken", 2)["error_message"])  # noqa: B023
        assert offset(server, "broken") == 0.25
        assert "served" not in json.dumps(server.statuses("broken"))
    eventually(lambda: server.metric('tfc_failed_versions{model="broken"}') == 1)
    shutil.copy(good / DATA, folder / DATA)
    settle(server, "broken", (2, "AVAILABLE"), (1, "END"))
    assert offset(server, "broken") == 0.5


def test_a_broken_version_is_tried_once_and_a_smaller_one_serves(server, root, models):
    publish(models("unknown_op"), root / "only_broken/5")
    assert "NoSuchOp" in failure(server, "only_broken", 5)["error_message"]
    assert offset(server, "only_broken") == 404
    publish(models("plus_quarter"), root / "only_broken/4")
    settle(server, "only_broken", (4, "AVAILABLE"), (5, "END"))
    assert server.log.count("only_broken: version 5 failed") == 1


def test_a_version_waits_for_an_asset_that_only_its_runs_read(server, root, models, tmp_path):
    publish(models("plus_quarter"), root / "assets/1")
    settle(server, "assets", (1, "AVAILABLE"))
    shutil.copytree(models("late_asset"), tmp_path / "2", ignore=shutil.ignore_patterns("*.txt"))
    publish(tmp_path / "2", root / "assets/2")
    settle(server, "assets", (1, "AVAILABLE"), (2, "END"))
    assert "vocabulary.txt" in failure(server, "assets", 2)["error_message"]
    shutil.copytree(models("late_asset"), root / "assets/2", dirs_exist_ok=True)
    eventually(lambda: offset(server, "assets") == 20)


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("with_missing_op", "NoSuchOp"),
        ("with_callback", "calls back into Python"),
        ("with_gpu_op", "NcclAllReduce"),
        ("unset_variable", "initialized"),
    ],
)
def test_a_version_that_loads_but_cannot_run_displaces_none(server, root, models, name, complaint):
    publish(models("plus_quarter"), root / name / "1")
    settle(server, name, (1, "AVAILABLE"))
    publish(models(name), root / name / "2")
    settle(server, name, (1, "AVAILABLE"), (2, "END"))
    assert complaint in failure(server, name, 2)["error_message"]
    assert offset(server, name) == 0.25
    (root / name / "2/assets.extra").mkdir()
    (root / name / "2/assets.extra/tf_serving_warmup_requests").touch()
    settle(server, name, (2, "AVAILABLE"), (1, "END"))


@pytest.mark.parametrize(
    ("name", "complaint"), [("callback_extra", "into Python"), ("kernelless_extra", "Cholesky")]
)
def test_a_signature_may_be_broken_unless_it_works_now(server, root, models, name, complaint):
    publish(models(name), root / name / "1")
    settle(server, name, (1, "AVAILABLE"))
    assert f"{name}/1: the signature 'extra' cannot run here" in server.log
    publish(models("sound_extra"), root / name / "2")
    settle(server, name, (2, "AVAILABLE"), (1, "END"))
    publish(models(name), root / name / "3")
    settle(server, name, (2, "AVAILABLE"), (3, "END"), (1, "END"))
    assert complaint in failure(server, name, 3)["error_message"]
    body = {"signature_name": "extra", "inputs": [2]}
    assert server.post(f"{name}:predict", body) == (200, {"outputs": [-2]})


def test_recorded_requests_do_not_excuse_another_signature(models, tmp_path, with_warmup):
    log = """predict_log { request {
        inputs { key: "x" value { dtype: DT_FLOAT tensor_shape { dim { size: 1 } } } } } }"""
    publish(models("sound_extra"), tmp_path / "1")
    with serving({"m": tmp_path}) as server:
        publish(with_warmup("callback_extra", log), tmp_path / "2")
        assert "'extra' cannot run here" in failure(server, "m", 2)["error_message"]


def test_a_version_that_is_overtaken_while_it_is_copied_leaves_the_status(tmp_path, models):
    publish(models("plus_quarter"), tmp_path / "1")
    with serving({"m": tmp_path}, "--poll-interval=0.3") as server:
        (tmp_path / "2").mkdir()

        def copying_until(state):
            (tmp_path / "2/saved_model.pb").touch()
            return state in server.states("m")

        eventually(lambda: copying_until((2, "START")))
        publish(models("plus_half"), tmp_path / "3")
        eventually(lambda: copying_until((3, "AVAILABLE")))
        eventually(lambda: (2, "START") not in server.states("m"))


def test_removing_a_version_goes_back_but_never_to_nothing(server, root, models):
    folder = root / "rollback"
    publish(models("plus_half"), folder / "2")
    publish(models("plus_quarter"), folder / "1")
    settle(server, "rollback", (2, "AVAILABLE"))
    shutil.rmtree(folder / "2")
    settle(server, "rollback", (1, "AVAILABLE"))
    shutil.rmtree(folder)
    eventually(lambda: "rollback: cannot read the folder" in server.log)
    assert offset(server, "rollback") == 0.25


def test_a_version_whose_files_change_is_loaded_again(server, root, models):
    folder = root / "replaced/1"
    publish(models("plus_quarter"), folder)
    settle(server, "replaced", (1, "AVAILABLE"))
    (folder / "saved_model.pb").write_text("damaged")
    settle(server, "replaced", (1, "AVAILABLE"), (1, "END"))
    assert offset(server, "replaced") == 0.25
    shutil.copytree(models("plus_half"), folder, dirs_exist_ok=True)
    eventually(lambda: offset(server, "replaced") == 0.5)
    settle(server, "replaced", (1, "AVAILABLE"))


def test_an_asset_that_is_still_being_written_is_waited_for(tmp_path, models, caplog):
    async def main():
        application = app({"words": tmp_path}, poll_interval=0.01)
        async with application.router.lifespan_context(application):
            # The file grows at each turn of the server's loop, however slow this machine is.
            while "is available" not in caplog.text:
                with (tmp_path / "1/assets/vocabulary.txt").open("a") as file:
                    print(f"word{file.tell()}", file=file)
                await asyncio.sleep(0)
            assert "version 1" not in caplog.text
            await asyncio.to_thread(eventually, lambda: "version 1 is available" in caplog.text)

    for number in "01":
        shutil.copytree(models("table_main_op"), tmp_path / number)
    caplog.set_level("INFO", "tfc.serving")
    asyncio.run(main())


def test_a_labelled_version_stays_loaded(server, root, models):
    publish(models("plus_half"), root / "labelled/2")
    settle(server, "labelled", (2, "AVAILABLE"))
    assert offset(server, "labelled/labels/stable") == 404
    publish(models("plus_quarter"), root / "labelled/1")
    publish(models("plus_half"), root / "labelled/3")
    settle(server, "labelled", (3, "AVAILABLE"), (1, "AVAILABLE"), (2, "END"))
    assert [offset(server, "labelled"), offset(server, "labelled/labels/stable")] == [0.5, 0.25]


def test_an_old_version_finishes_its_requests_before_it_is_freed(server, root, models, tmp_path):
    publish(models("gated"), root / "draining/1")
    settle(server, "draining", (1, "AVAILABLE"))
    (gate := tmp_path / "gate").touch()
    with server.connect() as connection:
        body = json.dumps({"inputs": {"x": [4], "gate": [str(gate)]}})
        connection.request("POST", "/v1/models/draining:predict", body)
        eventually(lambda: server.under_way("draining"))
        publish(models("affine"), root / "draining/2")
        settle(server, "draining", (2, "AVAILABLE"), (1, "UNLOADING"))
        assert offset(server, "draining") == 2
        gate.unlink()
        assert json.load(connection.getresponse())["outputs"]["y"] == [8]
    settle(server, "draining", (2, "AVAILABLE"), (1, "END"))


def test_a_model_with_no_version_is_not_ready(server):
    assert server.get("/health")[0] == 200
    status, answer = server.get("/ready")
    assert status == 503
    assert "empty" in answer["error"]
    assert server.get("/v1/models/empty")[0] == offset(server, "empty") == 404


def write_warmup(folder, logs):
    from google.protobuf import text_format
    from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

    (folder / "assets.extra").mkdir()
    with tf.io.TFRecordWriter(str(folder / "assets.extra/tf_serving_warmup_requests")) as writer:
        for log in logs:
            writer.write(text_format.Parse(log, PredictionLog()).SerializeToString())


@pytest.fixture
def with_warmup(models, oracle, tmp_path_factory):
    def make(name, *logs):
        folder = shutil.copytree(models(name), tmp_path_factory.mktemp("warmup") / "model")
        oracle(write_warmup, folder, logs)
        return folder

    return make


def test_warm_up_requests_run_before_traffic(server, root, with_warmup):
    log = """predict_log { request { model_spec { signature_name: "add" }
        inputs { key: "amount" value { dtype: DT_FLOAT float_val: %d } } } }"""
    publish(with_warmup("ref_counter", log % 3, log % 4), root / "warm/1")
    body = {"signature_name": "add", "inputs": 0}
    eventually(lambda: (1, "AVAILABLE") in server.states("warm"))
    assert server.post("warm:predict", body) == (200, {"outputs": 7})


def test_a_version_that_fails_its_warm_up_takes_no_traffic(server, root, with_warmup):
    example = '{ features { feature { key: "%s" value { float_list { value: 1 } } } } }'
    spec = 'model_spec { signature_name: "regress" }'
    forms = [
        f"regress_log {{ request {{ {spec} input {{ example_list {{ examples %s }} }} }} }}",
        f"classify_log {{ request {{ {spec} input {{ example_list_with_context "
        "{ examples {} context %s } } } }",
        f"multi_inference_log {{ request {{ tasks {{ {spec} }} "
        "input { example_list { examples %s } } } }",
    ]
    good = [form % (example % "x") for form in forms]
    publish(with_warmup("half_plus_two", *good), root / "cold/1")
    settle(server, "cold", (1, "AVAILABLE"))
    for number, form in enumerate(forms, 2):
        bad = with_warmup("half_plus_two", good[0], form % (example % "other"))
        publish(bad, root / f"cold/{number}")
        assert "warm-up request 2" in failure(server, "cold", number)["error_message"]
    assert server.states("cold")[0] == (1, "AVAILABLE")


def test_a_warm_up_request_keeps_its_output_filter_and_may_be_of_no_type(server, root, with_warmup):
    log = """predict_log { request { output_filter: "%s"
        inputs { key: "x" value { dtype: DT_FLOAT tensor_shape { dim { size: 1 } } } } } }"""
    publish(with_warmup("affine", log % "y", "log_metadata {}"), root / "filtered/1")
    settle(server, "filtered", (1, "AVAILABLE"))
    publish(with_warmup("affine", log % "absent"), root / "filtered/2")
    assert "warm-up request 1" in failure(server, "filtered", 2)["error_message"]


def test_a_damaged_warm_up_file_is_reported(server, root, with_warmup):
    folder = with_warmup("affine", "predict_log {}")
    file = folder / "assets.extra/tf_serving_warmup_requests"
    file.write_bytes(file.read_bytes()[:-1])
    publish(folder, root / "damaged/1")
    assert "tf_serving_warmup_requests" in failure(server, "damaged", 1)["error_message"]
