"""An error carries its input, row and hint, and each front end words the hint in its own terms."""

import io
import pickle

import pytest

import tfc
from tests.support import run_tfc


def raised(kind, call, *args, **keywords):
    """Return the error as another process would get it."""
    with pytest.raises(kind) as caught:
        call(*args, **keywords)
    pickler = pickle.Pickler(file := io.BytesIO())
    pickler.dispatch_table = {}  # Importing Dask makes errors pickle with their tracebacks.
    pickler.dump(caught.value)
    assert b"tfc._" not in file.getvalue()
    copy = pickle.loads(file.getvalue())
    assert (type(copy), str(copy)) == (kind, str(caught.value))
    return copy


@pytest.mark.parametrize(
    ("value", "kind", "row", "hint"),
    [
        ([1.0, "a"], TypeError, 1, None),
        ([1.0, 2.0, 1e300], OverflowError, 2, None),
        ([[1.0]], ValueError, None, None),
        ([{"age": 1}], TypeError, 0, "example"),
    ],
)
def test_a_refused_value_names_its_input_and_row(models, value, kind, row, hint):
    with tfc.load(models("affine")) as model:
        model(x=[1.0])  # The second call takes the shortcut.
        error = raised(kind, model, x=value)
    assert (error.input, error.row, error.hint) == ("x", row, hint)


def test_a_hint_is_worded_for_python_and_for_the_command_line(models):
    error = raised(tfc.errors.NotFoundError, tfc.load, models("unknown_op"))
    assert error.hint == "missing_op"
    assert "load_op_library" in str(error)
    message = run_tfc("run", models("unknown_op")).stderr
    assert "--op-library" in message
    assert "load_op_library" not in message


def test_an_error_of_the_system_keeps_its_own_fields(models, tmp_path):
    (tmp_path / "mine").touch()
    with tfc.load(models("affine")) as model:
        error = raised(FileExistsError, model.save, tmp_path)
    assert (error.filename, error.hint) == (str(tmp_path), "overwrite")
    assert "overwrite=True" in error.strerror


def test_a_name_that_resembles_a_hint_gets_none(tmp_path):
    assert "--overwrite" not in run_tfc("show", tmp_path / "overwrite=True").stderr
