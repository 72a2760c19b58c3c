"""The manual's page of batch jobs, on a real store."""

import gzip
import io
import shutil
from pathlib import Path

import pyarrow.parquet as pq

import tfc
from tests.data.test_images import GIF
from tests.support import ROOT
from tests.test_docs import run_page


def test_a_model_in_a_bucket_to_scores_in_a_bucket(bucket, models, graph_signature, tmp_path):
    bucket.upload(shutil.make_archive("model", "gztar", models("body_mass")), "model.tar.gz")
    for at, rows in enumerate([b"007,80,2\n", b"008,70,\n009,63,1.5\n"]):
        bucket.write(f"people/part-{at}.csv.gz", gzip.compress(b"id,weight,height\n" + rows))
    graph_signature(tfc.float32, [None, 4, 4, 3], lambda ops, x: ops.Mean(x, [1, 2]))
    bucket.upload("graph.pb", "classifier.pb")
    bucket.write("photos/red.gif", GIF)
    text = (ROOT / "docs" / "batch-jobs.md").read_text()
    Path("page.md").write_text(text.replace("s3://my-bucket/", bucket.uri()))

    result = run_page(tmp_path / "page.md", tmp_path)
    assert result.returncode == 0, result.stderr
    assert "Bad rows: 1 of 3." in result.stderr
    scores = pq.read_table(io.BytesIO(bucket.read("scores/part-00000.parquet"))).to_pydict()
    assert (scores["id"], scores["index"]) == (["007", "008", "009"], [20, None, 28])
    assert "part-1.csv.gz, row 2, column 'height': the cell is empty" in scores["error"][1]
    assert bucket.read("labels.csv").endswith(b'photos/red.gif","[1.0, 0.0, 0.0]"\n')
