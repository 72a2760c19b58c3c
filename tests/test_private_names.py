"""Modules meet at their public names: none reaches for another's `_private` attributes."""

import ast

import pytest

from tests.support import ROOT

# Python documents these: `os._exit`, and the methods of a named tuple.
STANDARD_API = {"_exit", "_asdict", "_field_defaults", "_fields", "_make", "_replace"}
FILES = sorted(path.relative_to(ROOT) for path in ROOT.glob("tfc/**/*.py"))


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in STANDARD_API


def is_self(node):
    return ast.unparse(node) in ("self", "cls", "super()")


def attributes_defined_in(tree):
    for cls in (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
        for node in ast.walk(cls):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                yield node.name
            elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
                yield getattr(node, "id", None) or node.attr


def is_module(dotted_name):
    path = ROOT.joinpath(*dotted_name.split("."))
    return path.is_dir() or path.with_suffix(".py").exists() or path.with_suffix(".pyi").exists()


def reaches(source):
    """Yield each use of a private name that no class of this module defines.

    It knows no types, so it misses a foreign attribute that has the name of one of the module's.
    """
    tree = ast.parse(source)
    own = set(attributes_defined_in(tree))
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and is_private(node.attr):
            if not (is_self(node.value) or node.attr in own or is_module(ast.unparse(node))):
                yield node.lineno, node.attr
        elif isinstance(node, ast.ImportFrom):
            for name in (alias.name for alias in node.names):
                if is_private(name) and not is_module(f"{node.module}.{name}"):
                    yield node.lineno, name


@pytest.mark.parametrize("part", sorted({path.parts[1] for path in FILES}))
def test_no_module_reaches_into_another(part):
    found = [
        f"{path}:{line} {name}"
        for path in FILES
        if path.parts[1] == part
        for line, name in sorted(reaches((ROOT / path).read_text()))
    ]
    assert found == []


def test_planted_reaches_are_found():
    source = """
from tfc import _formats
from tfc._runtime.ops.call import _bind
class Box:
    def __init__(self, other, graph):
        self._size = other._size + self._inherited + len(graph._raw) + other._replace()
"""
    assert sorted(reaches(source)) == [(3, "_bind"), (6, "_raw")]
