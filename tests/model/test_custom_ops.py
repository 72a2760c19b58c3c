"""Models with ops that the library lacks. Op libraries load for good, so only in children."""

import json
import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

import tfc
from tests.support import run_python
from tfc._formats import cache

RUN_BOTH = """
        print(tfc.load(sys.argv[1])(["Hello  World", ""])["tokens"].tolist())
        print(tfc.load(sys.argv[2])(["ÀB"])["folded"].item().decode(), "tensorflow" in sys.modules)
"""
RESULTS = "[[b'hello', b'world'], []]\nàb False\n"


@pytest.fixture
def text_models(models):
    return models("text_ops"), models("text_ops_in_loop")


@pytest.fixture
def op_libraries():
    if (package := find_spec("tensorflow_text")) is None:
        pytest.skip("needs the op libraries of tensorflow-text")
    return Path(package.origin).parent / "python" / "ops"


@pytest.fixture
def installed(op_libraries, tmp_path):
    """The folder that ``tfc install --dest FOLDER --text`` makes, without copying if possible."""
    text = tmp_path / cache.LIBRARIES / cache.TEXT_OPS
    text.mkdir(parents=True)
    (text / cache.RECEIPT).write_text(json.dumps({"version": tfc.library_info().version}))
    for file in op_libraries.glob("*.so"):
        (text / file.name).symlink_to(file)
    for file in Path(tfc.library_info().path).parent.glob("libtensorflow*.so.2"):
        try:
            os.link(file, text.parent / file.name)
        except OSError:
            shutil.copy(file, text.parent)
    yield tmp_path
    shutil.rmtree(text.parent)


def test_a_missing_op_is_named_at_load(models):
    with pytest.raises(tfc.errors.NotFoundError, match=r"'NoSuchOp'.*load_op_library.*newer"):
        tfc.load(models("unknown_op"))


@pytest.mark.beside_tensorflow
def test_a_text_model_runs_once_its_ops_are_loaded(text_models, op_libraries):
    code = """
        import sys, tfc
        for path in sys.argv[1:3]:
            try:
                tfc.load(path)
            except tfc.errors.NotFoundError as error:
                print("'CaseFoldUTF8'" in str(error), "load_op_library" in str(error))
        tfc.load_op_library(sys.argv[3])
    """
    assert run_python(code + RUN_BOTH, *text_models, op_libraries) == "True True\n" * 2 + RESULTS


@pytest.mark.beside_tensorflow
def test_installed_text_ops_are_picked_up(text_models, installed):
    code = """
        import sys, tfc
        tfc.load(sys.argv[2])  # Its text op is only in the body of a loop.
    """
    assert run_python(code + RUN_BOTH, *text_models, env={"TFC_LIBRARY": installed}) == RESULTS


@pytest.mark.beside_tensorflow
def test_text_ops_beside_another_library_are_pointed_out(text_models, installed, tmp_path_factory):
    home = tmp_path_factory.mktemp("cache")
    (home / "v1").mkdir()
    (home / "v1" / "selected").symlink_to(installed)
    (home / "v1" / cache.CURRENT).write_text("selected\n")
    code = """
        import re, sys, tfc
        try:
            tfc.load(sys.argv[1])
        except tfc.errors.NotFoundError as error:
            tfc.load_op_library(re.search("the text ops in (.+) are loaded only", str(error))[1])
    """
    assert run_python(code + RUN_BOTH, *text_models, env={"TFC_HOME": home}) == RESULTS


@pytest.mark.parametrize("receipt", ['{"version": "2.7.0"}', "{}", "[]", ""])
def test_text_ops_for_another_version_are_not_pointed_out(models, tmp_path, monkeypatch, receipt):
    tfc.library_info()
    text = tmp_path / "v1" / "selected" / cache.LIBRARIES / cache.TEXT_OPS
    text.mkdir(parents=True)
    (text / cache.RECEIPT).write_text(receipt)
    (text.parent / cache.LIBRARY_NAMES[0]).touch()
    (tmp_path / "v1" / cache.CURRENT).write_text("selected\n")
    monkeypatch.setenv("TFC_HOME", str(tmp_path))
    with pytest.raises(tfc.errors.NotFoundError, match="NoSuchOp") as caught:
        tfc.load(models("unknown_op"))
    assert str(text) not in str(caught.value)
