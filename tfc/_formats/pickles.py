"""Opening stored pickles: the check of their format, and the old module names that they hold.

A value pickles as a call of its class's ``_restore``, with a format number first. Stored pickles
name those methods, so they must stay, and read every older format.

``import tfc`` puts this module on `sys.meta_path`, so that `pickle` can import the old modules.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

FORMAT = 1
MODEL_FORMAT = 2
"""That of a model or a plain signature. Format 1 had no fingerprint of the model's files."""

# The private modules that stored pickles name, and where their contents are now.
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


def check_format(cls: type, format_number: int, latest: int = FORMAT) -> None:
    """Refuse a pickle of `cls` in a format that this release does not know."""
    if format_number not in range(1, latest + 1):
        import pickle  # Not sooner, as ``import tfc`` imports this module.

        raise pickle.UnpicklingError(f"{cls.__name__} format {format_number} needs a newer tfc")


def find_spec(name: str, *_: object) -> ModuleSpec | None:
    this: Any = sys.modules[__name__]
    return ModuleSpec(name, this, is_package=True) if name in _HOMES else None


def create_module(spec: ModuleSpec) -> None:
    """Leave it to Python, which makes an empty module."""


def exec_module(module: ModuleType) -> None:
    home = import_module(_HOMES[module.__name__])
    vars(module)["__getattr__"] = lambda name: getattr(home, name)
