import pytest

import tfc
from tests.cli.conftest import _in_scratch_folder, command, start  # noqa: F401


@pytest.fixture
def signature(models):
    return lambda name: tfc.load(models(name)).default_signature


@pytest.fixture
def run_rows(command, models):  # noqa: F811
    """``run_rows(model, file, *options)`` returns standard output and the message, if any."""

    def run_rows(model, file, *options):
        result = command("run", models(model), "--rows", file, *options)
        assert result.returncode == (1 if result.stderr else 0), result.stderr
        return result.stdout, result.stderr

    return run_rows
