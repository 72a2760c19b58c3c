import shutil

import pytest


@pytest.fixture
def copy_of(models, tmp_path):
    """``copy_of("dense")`` is the folder of a test model that the test may change."""
    return lambda name, folder="model": shutil.copytree(models(name), tmp_path / folder)
