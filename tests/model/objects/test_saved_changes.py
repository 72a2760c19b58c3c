"""What objects change is what `Model.save` writes."""

import shutil

import pytest

import tfc
from tests.model.objects.official import replay, survey
from tests.support import np


@pytest.mark.parametrize(
    ("name", "has_files"),
    [
        pytest.param("keras3_twins", True, marks=pytest.mark.library("2.15")),
        pytest.param("keras3_twins", False, marks=pytest.mark.library("2.15")),
        pytest.param("keras3_saved_wrongly", True, marks=pytest.mark.library("2.15")),
        pytest.param("keras3_saved_wrongly", False, marks=pytest.mark.library("2.15")),
        ("without_saver", True),
        ("anonymous_tables", True),
    ],
)
def test_tensorflow_loads_what_was_assigned_and_inserted(models, name, has_files, oracle, tmp_path):
    model = tfc.load(shutil.copytree(models(name), tmp_path / "source"))
    if not has_files:
        shutil.rmtree(model.path)
    folder = tmp_path / "saved"
    for variable in model.named_variables().values():
        variable.assign(np.asarray(variable) + 1)
    if hasattr(model, "insert"):
        model.insert(["apple", "kiwi", "", "banana cherry"])
    model.save(folder)
    found = oracle(survey, str(folder), seed=0, depth=2)
    with tfc.load(folder) as saved:
        replay(saved, found)
    found.assets.clear()  # They are copies.
    replay(model, found)
