"""Reading frozen graphs from files."""

import codecs

import pytest

import tfc

X = {"x": [[1, 2, 3, 4]]}


def run(path):
    with tfc.Session(tfc.Graph.load(path)) as session:
        return session.run("y", X).tolist()


@pytest.mark.parametrize("source", ["frozen", "frozen_text"])
@pytest.mark.parametrize("name", ["graph.pb", "graph.pbtxt", "graph"])
def test_the_form_is_told_by_the_contents(models, tmp_path, source, name):
    (tmp_path / name).write_bytes(models(source).read_bytes())
    assert run(tmp_path / name) == run(models("frozen"))


def test_text_from_windows_loads(models, tmp_path):
    text = models("frozen_text").read_bytes().replace(b"\n", b"\r\n")
    (tmp_path / "graph.pbtxt").write_bytes(codecs.BOM_UTF8 + text)
    assert run(tmp_path / "graph.pbtxt") == run(models("frozen"))


@pytest.mark.parametrize(
    ("pinned", "kept"),
    [
        ("/job:ps/task:1", ""),
        ("/job:worker/replica:2/task:0/device:GPU:1", "/task:0/device:GPU:1"),
        ("/job:localhost/replica:0/task:0/device:CPU:0",) * 2,
    ],
)
def test_nodes_pinned_to_other_machines_run_here(models, tmp_path, pinned, kept):
    text = models("frozen_text").read_text().replace("node {", f'node {{ device: "{pinned}"')
    (tmp_path / "graph.pbtxt").write_text(text)
    assert tfc.Graph.load(tmp_path / "graph.pbtxt").operation("y").device == kept
    assert run(tmp_path / "graph.pbtxt") == run(models("frozen"))


def test_a_loaded_graph_can_be_inspected(models):
    graph = tfc.Graph.load(models("frozen_text"), prefix="net")
    (x,) = (operation for operation in graph.operations if operation.type == "Placeholder")
    assert (x.name, x.attrs) == ("net/x", {"dtype": tfc.float32, "shape": (None, 4)})
    assert (graph.output("net/y").dtype, graph.output("net/y").shape) == (tfc.float32, (None, 3))
