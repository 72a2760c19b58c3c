"""How one op is judged: by the first of its rules that covers its inputs."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias, TypeVar

from tfc._runtime.graph.separate_rows.steps import Step
from tfc._runtime.graph.separate_rows.values import (
    Fact,
    Mixed,
    MixingError,
    Origin,
    Role,
    UnprovenError,
    Value,
)

Rule: TypeAlias = Callable[..., Fact | Sequence[Fact]]
"""Takes a step and its inputs, and gives a fact for each output, or one that holds for all.
One Mixed for all also says that the op might fail for a part, and yet pass in a joint run."""
_Rule = TypeVar("_Rule", bound=Rule)
_Filter: TypeAlias = Callable[[Sequence[Any]], bool]

_RULES: dict[str, list[tuple[_Filter, Rule]]] = defaultdict(list)

NOT_COVERED = (UnprovenError, ArithmeticError, IndexError, TypeError, ValueError)
"""Inputs of ranks or sizes that the op would refuse raise the built-in ones."""


def rule_when(ops: str, covers: _Filter) -> Callable[[_Rule], _Rule]:
    """Register a rule for the `ops`, which spaces separate, on the inputs that `covers` passes."""

    def register(function: _Rule) -> _Rule:
        for op in ops.split():
            _RULES[op].append((covers, function))
        return function

    return register


def rule(ops: str, *, sizes: Collection[int] = ()) -> Callable[[_Rule], _Rule]:
    """Register a rule for plain inputs. Those at the places in `sizes` may hold counts."""
    return rule_when(
        ops,
        lambda inputs: all(
            isinstance(x, Value) and (x.role is Role.PLAIN or (x.role is Role.SIZES and i in sizes))
            for i, x in enumerate(inputs)
        ),
    )


def rule_for_roles(ops: str) -> Callable[[_Rule], _Rule]:
    """Register a rule that checks the role of each input itself."""
    return rule_when(ops, lambda inputs: all(isinstance(x, Value) for x in inputs))


def has_mixed(inputs: Sequence[Fact]) -> bool:
    """The filter of a rule that knows a function of TensorFlow's by the ops that it is made of."""
    return any(isinstance(x, Mixed) for x in inputs)


def judge(step: Step, inputs: Sequence[Fact]) -> Fact | Sequence[Fact]:
    """Return what is known of the outputs of an op that calls no function."""
    is_sure = False
    for covers, function in _RULES.get(step.op, ()):
        if covers(inputs):
            try:
                return function(step, *inputs)
            except NOT_COVERED as error:
                is_sure |= isinstance(error, MixingError)
    if all(isinstance(x, Value) and x.is_shared for x in inputs):
        return Value()
    return mixed(step, inputs, is_sure=is_sure)


def mixed(step: Step, inputs: Sequence[Fact], *, is_sure: bool = False) -> Mixed:
    """Return the output of a step that is not proven, blaming the first that was not."""
    earlier = [x for x in inputs if isinstance(x, Mixed)]
    origin = earlier[0].origin if earlier else Origin(step.op, step.name, is_sure)
    return Mixed(step.op, inputs, origin, any(x.is_unreachable for x in earlier))


def unreachable(step: Step) -> Mixed:
    return Mixed(step.op, (), Origin(step.op, step.name), is_unreachable=True)
