"""``tfc show``."""

import json
import shutil

import pytest

import tfc
from tests.support import run_tfc


def words(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def paste(text):
    """Run the last Python call in `text`, exactly as printed."""
    namespace = {}
    exec(text[text.rindex("# In Python") :], namespace)
    return namespace["outputs"]


@pytest.mark.parametrize(
    ("model", "lines"),
    [
        ("dense", ["Signature serving_default (the default)", "input x float32 (None, 32) x:0"]),
        ("unknown_op", ["output y float32 (None,) y:0"]),
        ("dtypes", ["input bfloat16 bfloat16 any shape bfloat16:0"]),
        ("several_signatures", ["Signature double", "Signature square"]),
        ("no_signatures", ["Placeholders", "x float32 (None,)", "Likely outputs"]),
        ("frozen", ["Placeholders", "x float32 (None, 4)", "Likely outputs", "y Softmax"]),
        ("frozen_text", ["x float32 (None, 4)", "y Softmax"]),
    ],
)
def test_the_table(printed, models, model, lines):
    assert set(lines) <= set(words(printed("show", models(model))))


def test_json(printed, models):
    (graph,) = json.loads(printed("show", models("ragged_tf1"), "--json"))["meta_graphs"]
    assert (graph["tags"], graph["default_signature"]) == (["serve"], "serving_default")
    x = graph["signatures"]["serving_default"]["inputs"]["x"]
    assert (x["kind"], x["dtype"], x["shape"]) == ("ragged", "float32", [None, None])

    frozen = json.loads(printed("show", models("frozen"), "--json"))
    assert (frozen["format"], frozen["outputs"]) == ("frozen_graph", {"y": {"op": "Softmax"}})


def test_every_graph_is_shown_unless_one_is_chosen(printed, models):
    def tag_sets(*options):
        report = json.loads(printed("show", models("several_metagraphs"), "--json", *options))
        return [sorted(graph["tags"]) for graph in report["meta_graphs"]]

    assert tag_sets() == [["serve"], ["gpu", "serve"], ["train"]]
    assert tag_sets("--tags", "gpu,serve") == [["gpu", "serve"]]


def test_one_signature(printed, refused, models):
    model = models("several_signatures")
    assert "double" not in printed("show", model, "--signature", "square")
    assert "'double', 'square'" in refused("show", model, "--signature", "cube")


@pytest.mark.parametrize(
    ("model", "output"),
    [
        ("dense", "y"),
        ("no_tags", "y"),
        ("several_metagraphs", "y"),
        ("odd_names", "the difference"),
        ("aliases", "y_alias"),
        ("defaults", "y"),
        ("signature_defaults", "y"),
        ("sparse_features", "tags"),
        ("dtypes", "complex64"),
        ("ref_counter", "total"),
        ("table_tf2", "ids"),
        ("sparse_tf1", "dense"),
        ("sparse_tf2", "dense"),
        ("ragged_tf1", "sums"),
        ("ragged_tf2", "sums"),
        ("nested_ragged_tf1", "doubled"),
        ("nested_ragged_tf2", "doubled"),
    ],
)
def test_the_call_of_a_signature_runs(printed, models, model, output):
    assert output in paste(printed("show", models(model)))


@pytest.mark.parametrize("model", ["frozen", "frozen_text"])
def test_the_call_of_a_frozen_graph_runs(printed, models, model):
    assert paste(printed("show", models(model)))["y"].shape == (1, 3)


def test_the_call_of_a_model_without_signatures_runs(printed, models):
    assert [array.shape for array in paste(printed("show", models("no_signatures")))] == [(1,)]


def test_saving_and_restoring_are_not_likely_outputs(printed, models):
    text = printed("show", models("no_signatures_tf2"))
    assert "signatures=" in text
    assert paste(text) == []


def test_the_call_runs_from_an_odd_path(printed, models):
    path = shutil.copytree(models("affine"), 'it\'s a\\ "modèle"\n')
    assert paste(printed("show", path))["y"].tolist() == [2.0]


@pytest.mark.parametrize("name", ["lambda", "__debug__", "1st", "a b", "ﬁ", "a'\n"])
def test_a_name_that_is_no_keyword_reaches_the_call_unchanged(name, printed, tmp_path):
    x = (graph := tfc.Graph()).ops.Placeholder(tfc.float32, [])
    with tfc.Session(graph) as session:
        session.save(tmp_path, {"s": ({name: x}, {"y": graph.ops.Exp(x)})})
    assert paste(printed("show", tmp_path))["y"].item() == 1


@pytest.mark.parametrize("model", ["unknown_op", "frozen"])
def test_no_library_is_needed(models, model):
    result = run_tfc("show", models(model), env={"TFC_LIBRARY": "/nowhere"})
    assert (result.returncode, result.stderr) == (0, "")
    assert "float32" in result.stdout


@pytest.mark.parametrize("subcommand", ["show", "run", "bench"])
def test_a_path_that_is_no_model_says_what_it_is(refused, models, tmp_path, subcommand):
    shutil.copytree(models("affine"), "versions/7")
    (tmp_path / "net.tflite").touch()
    (tmp_path / "notes.pb").write_text("no graph")
    (tmp_path / "graphs").mkdir()
    shutil.copy(models("frozen"), "graphs")
    assert "give its own file" in refused(subcommand, "graphs")
    assert "No such file" in refused(subcommand, "absent")
    assert "versions/7" in refused(subcommand, "versions")
    assert "TensorFlow Lite" in refused(subcommand, "net.tflite")
    assert "not a frozen graph" in refused(subcommand, "notes.pb")
