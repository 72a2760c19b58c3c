"""Saved functions on the command line."""

import json
from pathlib import Path

import pytest

from tests.support import np, tf


def test_show_lists_functions_with_their_traces(printed, models):
    text = printed("show", models("tagger"))
    assert (
        "Function __call__\n"
        "  (x=<float32 (None, 2)>, training=False) -> <float32 (None, 2)>\n"
        "  (x=<float32 (None, 2)>, training=True) -> <float32 (None, 2)>\n"
    ) in text
    assert "Function encoder.encode\n  (text=<string (None,)>) -> {'ids': <ragged int64" in text
    assert "_initialize" not in text


def test_show_cuts_a_long_list_that_json_has_whole(printed, models):
    (graph,) = json.loads(printed("show", models("arguments"), "--json"))["meta_graphs"]
    text = printed("show", models("arguments"))
    assert text.count("Function ") == 20
    assert f"--json lists all {len(graph['functions'])} functions" in text
    assert "untraced" not in graph["functions"]


@pytest.mark.parametrize(
    ("function", "inputs", "expected"),
    [
        ("__call__", ["[1, 2]"], {"output_0": [2, 4]}),
        ("chain.__call__", ["x=2"], {"output_0": 6}),
        ("subtract", ["b=[1]", "[5]"], {"output_0": [4]}),
        (
            "ragged",
            ['{"values": [1, 2], "row_splits": [0, 0, 2]}', "2"],
            {"output_0": [[], [2, 4]]},
        ),
        ("nothing", [], {}),
        (
            "nested",
            ['{"step": {"reward": 1, "observation": [5]}, "pair": [2, [{"b64": "YQ=="}]]}'],
            {
                "output_0.reward": 3,
                "output_1.a.0": [5],
                "output_1.a.1": "sum",
                "output_1.a.2": 0.5,
                "output_1.z": ["a"],
            },
        ),
    ],
)
def test_run_calls_a_function(printed, models, function, inputs, expected):
    options = [f"--input={value}" for value in inputs]
    text = printed("run", models("arguments"), "--function", function, *options)
    assert json.loads(text) == expected


def test_files_go_in_and_out(printed, models):
    Path("text").write_text("cherry kiwi")
    call = ["run", models("tagger"), "--function", "encoder.encode", "--input", "@text"]
    printed(*call, "--output", "out.npz")
    with np.load("out.npz") as results:
        assert (results["ids.values"].tolist(), results["lengths"].tolist()) == ([2, -1], [2])


@pytest.mark.parametrize(
    ("options", "status", "complaint"),
    [
        (["--function", "encode"], 1, "the functions are '__call__', 'encoder.encode'"),
        (["--function", "__call__", "--input", "x=1"], 1, "fits no trace of __call__"),
        (["--function", "__call__", "--input", "x=1", "--input", "x=1"], 1, "given twice"),
        (["--function", "__call__", "--rows", "-"], 2, "does not go with"),
    ],
)
def test_a_wrong_call_says_why(command, models, options, status, complaint):
    result = command("run", models("tagger"), *options)
    assert (result.returncode, complaint in result.stderr) == (status, True), result.stderr


def test_show_only_counts_the_functions_that_would_bury_the_signatures(printed, oracle, tmp_path):
    def export(path):
        root = tf.Module()
        spec = {f"input_{n}": tf.TensorSpec([None]) for n in range(30)}
        for n in range(3):
            setattr(root, f"layer_{n}", tf.function(lambda x: x, input_signature=[spec]))
        serve = tf.function(lambda x: {"y": x}, input_signature=[tf.TensorSpec([None])])
        tf.saved_model.save(root, path, signatures=serve)

    oracle(export, str(tmp_path / "model"))
    text = printed("show", "model")
    assert text.index("Signature serving_default") < text.index("3 saved function(s)") < 500
    assert "layer_0" not in text
    assert "layer_0" in printed("show", "model", "--json")
