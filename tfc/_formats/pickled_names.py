"""The private modules that stored pickles name, and where their contents are now.

``import tfc`` puts this module on `sys.meta_path`, so that `pickle` can import each of them.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_HOMES = {
    "tfc._dtypes": "tfc",
    "tfc._eager": "tfc",
    "tfc._eager.tensor": "tfc",
    "tfc._graph": "tfc",
    "tfc._graph.builder": "tfc._runtime.graph.builder",
    "tfc._graph.graph": "tfc",
    "tfc._model.composites": "tfc",
    "tfc._model.composites.ragged": "tfc",
    "tfc._model.composites.sparse": "tfc",
    "tfc._model.example": "tfc",
    "tfc._ops": "tfc",
    "tfc._ops.registry": "tfc",
    "tfc._session": "tfc",
    "tfc._session.config": "tfc",
    "tfc._session.partial": "tfc",
    "tfc._session.session": "tfc",
    "tfc._session.trace": "tfc",
    "tfc._tensor": "tfc",
    "tfc._tensor.tensor": "tfc",
}


def find_spec(name: str, *_: object) -> ModuleSpec | None:
    this: Any = sys.modules[__name__]
    return ModuleSpec(name, this, is_package=True) if name in _HOMES else None


def create_module(spec: ModuleSpec) -> None:
    """Leave it to Python, which makes an empty module."""


def exec_module(module: ModuleType) -> None:
    home = import_module(_HOMES[module.__name__])
    vars(module)["__getattr__"] = lambda name: getattr(home, name)
