import pytest

import tfc


@pytest.fixture
def load(models):
    """Load a test model by name, and close it after the test."""
    loaded = []

    def load(name):
        loaded.append(tfc.load(models(name)))
        return loaded[-1]

    yield load
    for model in loaded:
        model.close()


@pytest.fixture(scope="session")
def functions(models):
    with tfc.load(models("arguments")) as model:
        yield model.root
