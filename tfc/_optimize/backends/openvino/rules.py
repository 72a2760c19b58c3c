"""The table of the ops that a region may hold. The tests compare each with TensorFlow's kernel."""

from collections.abc import Callable
from typing import TypeAlias, TypeVar

from tfc._optimize.backends.openvino.network import Value

Rule: TypeAlias = Callable[..., Value | list[Value]]
"""Takes a `Network`, a `Node` and a `Value` for each input, and adds the node's layers.

It raises UnsupportedError for a use that it cannot match. The shapes that it gives its results
count only for their ranks, since TensorFlow's take their place.
"""
_Rule = TypeVar("_Rule", bound=Rule)

RULES: dict[str, Rule] = {}


def rule(ops: str) -> Callable[[_Rule], _Rule]:
    """Make a function the rule of some ops, whose names are separated by spaces."""

    def register(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(ops.split(), function))
        return function

    return register
