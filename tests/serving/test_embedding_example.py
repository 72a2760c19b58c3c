"""The commands of examples/embed_text, on a small stand-in for the model that it downloads."""

import re
import shlex
import sys

import numpy as np

import tfc
from tests.serving.server import TFC, eventually, launched
from tests.support import ROOT
from tests.support.processes import run

EXAMPLE = ROOT / "examples/embed_text"
README = (EXAMPLE / "README.md").read_text()
ANGLES = {"How do I bake bread?": 0, "The train is late.": 120, "Knead the dough.": 60}


def command(start, folder):
    """Return the arguments of the README's command, with `folder` in the place of build/."""
    words = shlex.split(re.search(f"^{start} (.*)", README, re.M)[1])
    return [re.sub("^build/", f"{folder}/", word) for word in words]


def save_stand_in(folder):
    graph, radians = tfc.Graph(), np.radians([*ANGLES.values()], dtype=np.float32)
    ops, text = graph.ops, graph.ops.Placeholder(tfc.string, [None])
    matches = ops.Cast(ops.Equal(ops.ExpandDims(text, 1), [*ANGLES]), tfc.float32)
    embedding = ops.MatMul(matches, np.stack([np.cos(radians), np.sin(radians)], 1))
    signature = {"text": text}, {"embedding": embedding}
    with tfc.Session(graph) as session:
        session.save(folder, signatures={"serving_default": signature})


def test_the_example_optimises_serves_and_ranks(tmp_path):
    save_stand_in(tmp_path / "minilm")
    run(*TFC, "optimize", *command("tfc optimize", tmp_path), "--seconds=1")
    with launched(*TFC, "serve", *command("tfc serve", tmp_path), "--port=0") as server:
        eventually(lambda: server.get("/ready")[0] == 200)
        script, *texts = command("python", tmp_path)
        ranking = run(sys.executable, ROOT / script, *texts, f"--port={server.port}").stdout
    assert ranking.splitlines() == [" 0.50  Knead the dough.", "-0.50  The train is late."]
