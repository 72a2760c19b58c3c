"""The names that tfc exports, at run time and to type checkers."""

import ast
import inspect

import pytest

import tfc
from tests.support import ROOT
from tfc._formats import dtypes as _dtypes

STUB = ast.parse((ROOT / "tfc/__init__.pyi").read_text())
IMPORTS = {
    alias.name: node.module
    for node in STUB.body
    if isinstance(node, ast.ImportFrom)
    for alias in node.names
    if alias.asname == alias.name
}


def test_the_stub_has_the_same_names():
    assert sorted([*IMPORTS, "bool", "__version__"]) == dir(tfc)


def test_the_stub_means_the_same_objects():
    for name, module in IMPORTS.items():
        assert getattr(tfc, name) is getattr(__import__(module, fromlist=[name]), name)


def test_every_dtype_is_exported():
    dtypes = [value for value in vars(_dtypes).values() if isinstance(value, tfc.DType)]
    assert [getattr(tfc, dtype.name) for dtype in dtypes] == dtypes


def test_a_star_import_hides_no_built_in():
    namespace = {}
    exec("from tfc import *", namespace)
    assert "Tensor" in namespace
    assert not namespace.keys() & namespace["__builtins__"].keys()


def test_every_error_is_exported():
    classes = [name for name, value in vars(tfc.errors).items() if inspect.isclass(value)]
    assert sorted(classes) == tfc.errors.__all__


def test_classes_and_functions_have_docstrings():
    assert [name for name in IMPORTS if not getattr(tfc, name).__doc__] == []


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="module 'tfc' has no attribute 'constant'"):
        tfc.constant  # noqa: B018
