"""Each call and variable that `tf.saved_model.load` can reach: values, dtypes and structure."""

import pytest

import tfc
from tests.model.objects.official import replay, survey

FEWEST_CALLS = {
    "tagger": 4,
    "arguments": 30,
    "state": 7,
    "named_tables": 2,
    "anonymous_tables": 3,
    "saved_twice": 4,
    "without_saver": 4,
    "resources": 3,
    "keras2_trained": 20,
    "keras3": 3,
    "keras3_saved_wrongly": 1,
    "keras3_twins": 2,
}


def compare(oracle, folder, fewest_calls, seed=0, depth=10):
    found = oracle(survey, str(folder), seed, depth)
    assert sum(not hasattr(call[3], "error") for call in found.calls) >= fewest_calls
    with tfc.load(folder) as model:
        replay(model, found)


@pytest.mark.parametrize("name", FEWEST_CALLS)
def test_models_of_each_kind(name, models, oracle):
    compare(oracle, models(name), FEWEST_CALLS[name])


@pytest.mark.parametrize("seed", range(6))
def test_random_modules(seed, models, oracle):
    compare(oracle, models("random_modules") / str(seed), 3, seed)


@pytest.mark.parametrize("name", ["half_plus_two_tf2", "basic_pitch"])
def test_public_models(name, public_models, oracle):
    compare(oracle, public_models / name / "model", 3, depth=1)
