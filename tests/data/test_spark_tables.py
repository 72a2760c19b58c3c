"""What Spark hands over: iterators of record batches, and ML vectors."""

import pyarrow as pa
import pytest

import tfc


def dense(*values):
    return {"type": 1, "size": None, "indices": None, "values": list(values)}


def sparse(size, indices, values):
    return {"type": 0, "size": size, "indices": indices, "values": values}


@pytest.mark.parametrize("make", [iter, list])
def test_record_batches_are_a_table(signature, make):
    batches = [pa.record_batch({"id": [n, n], "x": [0.0, 2.0]})[:n] for n in range(3)]
    scores = signature("affine").score(make(batches), keep="id").read_all()
    assert scores.to_pydict() == {"id": [1, 2, 2], "y": [2, 2, 3]}
    assert [batch["y"].tolist() for batch in signature("affine").batches(make(batches))] == [
        [2, 2, 3]
    ]


def test_an_iterator_is_read_only_as_far_as_is_needed(signature):
    batches = (pa.record_batch({"x": [2.0]}) for _ in range(100))
    next(signature("affine").score(batches, batch_size=2))
    assert len(list(batches)) == 98


def test_an_empty_iterator_gives_no_rows(signature):
    assert signature("affine").score(iter([])).read_all().to_pydict() == {"y": []}
    assert list(signature("affine").batches(iter([]))) == []


@pytest.mark.parametrize(
    ("later", "complaint"),
    [({"x": [1]}, "not dict"), (pa.record_batch({"z": [1]}), "a later batch has no column 'x'")],
)
def test_an_iterator_of_something_else_is_refused(signature, later, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        signature("affine").score(iter([pa.record_batch({"x": [1]}), later])).read_all()


@pytest.mark.parametrize("make", [dict, pa.table], ids=["mapping", "arrow"])
@pytest.mark.parametrize("size", [1, None])
def test_vectors_feed_dense_and_sparse_inputs(signature, graph_signature, make, size):
    table = make({"x": [dense(1.0, 0.0, 2.0), sparse(3, [1], [5.0]), sparse(3, [], [])]})
    expected = [[1, 0, 2], [0, 5, 0], [0, 0, 0]]
    scores = graph_signature(tfc.float32, [None, 3]).score(table, batch_size=size)
    assert scores.read_all()["y"].to_pylist() == expected
    scores = signature("sparse_tf1").score(table, batch_size=size)
    assert scores.read_all()["dense"].to_pylist() == expected


@pytest.mark.parametrize(
    ("vector", "complaint"),
    [
        (None, "missing"),
        (dense(1.0), "must have shape"),
        (sparse(2, [2], [1.0]), "within its size"),
        (sparse(2, [-1], [1.0]), "within its size"),
        (sparse(2, [0, 0], [1.0, 1.0]), "must rise"),
        (sparse(2, [0], []), "an index for each value"),
        (sparse(2**31 - 1, [], []), "too large"),
        (dense(1.0, 2.0) | {"type": 2}, "type is 0"),
    ],
)
def test_a_malformed_vector_is_a_bad_row(graph_signature, vector, complaint):
    table = pa.table({"x": [dense(1.0, 2.0), vector, sparse(2, [1], [3.0])]})
    scores = graph_signature(tfc.float32, [None, 2]).score(table, on_error="keep").read_all()
    assert scores["y"].to_pylist() == [[1, 2], None, [0, 3]]
    assert complaint in scores["error"][1].as_py()
