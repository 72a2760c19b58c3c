"""Inputs and keywords are taken for what they are."""

import pytest

import tfc

ROWS = [[1.0, 2.0], [], [3.0]]


@pytest.mark.parametrize("use", ["repeat", "mask", "segments", "first", "inner"])
def test_a_vector_of_integers_is_not_taken_for_row_splits(models, use):
    signature = tfc.load(models("values_and_integers")).signatures[use]
    with pytest.raises(TypeError, match="missing the input 'inputs_1'"):
        signature(inputs=ROWS)


@pytest.mark.parametrize("use", ["sum", "padded", "sparse", "mapped", "inner"])
def test_row_splits_are_known_by_their_use(models, use):
    assert tfc.load(models("ragged_uses")).signatures[use](x=ROWS)["y"].tolist() == [3, 0, 3]


def test_keywords_that_tensorflow_renames_keep_their_own_names(models):
    model = tfc.load(models("odd_keywords"))
    assert model.any_names(**{"_x": 1.0, "a/b": 2.0, "1st": 4.0}).item() == 7
    assert model.declared(_x=3.0).item() == 6
