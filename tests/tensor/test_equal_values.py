"""Two ways to write one value give one result."""

import numpy as np
import pytest

import tfc


def test_text_equals_the_tensor_that_was_made_from_it():
    words = ["é", "a\0", "a"]
    tensor = tfc.Tensor(words)
    assert (tensor == "é").tolist() == np.equal(tensor, "é").tolist() == [True, False, False]
    assert (tensor != "a").tolist() == [True, True, False]
    assert (tensor == words).all()
    assert (tensor == [word.encode() for word in words]).all()
    assert "a\0" in tensor
    assert "b" not in tensor


def test_sparse_values_may_come_in_any_order():
    shuffled = tfc.SparseTensor([[1, 0], [0, 1], [0, 0]], [3.0, 2.0, 1.0], [2, 2])
    other = tfc.SparseTensor([[0, 0]], [10.0], [2, 2])
    parts = [part for x in (shuffled, other) for part in (x.indices, x.values, x.dense_shape)]
    indices, values, _ = tfc.ops.SparseAdd(*parts, 0.0)
    assert (indices.tolist(), values.tolist()) == ([[0, 0], [0, 1], [1, 0]], [11, 2, 3])


def test_two_sparse_values_in_one_place_have_no_dense_form():
    with pytest.raises(ValueError, match=r"several values at \[0, 1\]"):
        tfc.SparseTensor([[0, 1], [1, 0], [0, 1]], [1, 2, 3], [2, 2]).to_dense()
