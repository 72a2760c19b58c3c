"""Rows of a graph that cannot show whether they stay apart are run both ways."""

import logging

import numpy as np
import pytest

import tfc

ROWS = np.random.default_rng(0).integers(1, 9, (200, 3)).astype(np.float32)


def unknown(ops, x):
    return ops.Cross(x, ops.Square(x))


def hidden_mixing(ops, x):
    """Add its neighbour to each row, by an op that the proof cannot follow."""
    crossed = unknown(ops, x)
    return ops.Add(crossed, ops.Roll(crossed, 1, 0))


@pytest.mark.parametrize("size", [None, 50])
@pytest.mark.parametrize(
    ("build", "factor", "is_batched", "line"),
    [
        (unknown, 1, True, "rows that also run alone agree"),
        (hidden_mixing, 2, False, "alone differs"),
        (lambda ops, x: unknown(ops, ops.Sub(x, ops.Mean(x, 0))), 0, False, "is not batched"),
    ],
    ids=["apart", "mixed out of sight", "mixed in sight"],
)
def test_each_row_gets_its_own_result(
    graph_signature, caplog, size, build, factor, is_batched, line
):
    signature = graph_signature(tfc.float32, [None, 3], build)
    with caplog.at_level(logging.WARNING, "tfc.batching"):
        batches = [batch["y"].numpy() for batch in signature.batches({"x": ROWS}, size)]
    assert line in caplog.text
    assert {len(batch) for batch in batches} == {(size or len(ROWS)) if is_batched else 1}
    expected = (factor * np.cross(ROWS, ROWS**2)).tolist()
    assert np.concatenate(batches).tolist() == expected
    assert signature.score({"x": ROWS}, batch_size=size).read_all()["y"].to_pylist() == expected


def test_mixing_that_shows_only_in_a_later_batch_is_found(graph_signature):
    rows = np.concatenate([np.ones((100, 3), np.float32), ROWS])  # Ones cross to zero.
    scores = graph_signature(tfc.float32, [None, 3], hidden_mixing).score(
        {"x": rows}, batch_size=50
    )
    assert scores.read_all()["y"].to_pylist() == (2 * np.cross(rows, rows**2)).tolist()


def test_a_bad_row_is_found_among_them(graph_signature):
    def checked(ops, x):
        return ops.CheckNumerics(unknown(ops, x), message="odd")

    rows = ROWS.copy()
    rows[7] = np.nan
    signature = graph_signature(tfc.float32, [None, 3], checked)
    scores = signature.score({"x": rows}, on_error="keep").read_all()
    expected = np.cross(ROWS, ROWS**2).tolist()
    assert scores["y"].to_pylist() == [*expected[:7], None, *expected[8:]]
