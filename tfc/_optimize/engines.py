"""The engines of a plan: one for calls of any shape, and one for each compiled shape."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

import numpy as np

from tfc import errors
from tfc._formats.dtypes import Kind, kind_of
from tfc._optimize.engine import Engine, Executor
from tfc._optimize.ir import Body, Ref, UnsupportedError
from tfc._optimize.ir.node import LOOPS
from tfc._optimize.plan import Plan, Shapes
from tfc._runtime.session import Config
from tfc._runtime.tensor import Tensor

_SECONDS_FOR_A_TRIAL = 10


class Engines(NamedTuple):
    general: Engine
    compiled: Mapping[Shapes, Engine]

    @classmethod
    def open(cls, body: Body, config: Config, plan: Plan) -> Self:
        """Repeat a plan with no search. XLA compiles now, in a trial run, so no call waits."""
        compiled = {}
        for shapes in plan.compiled:
            for values in _trial_values(body, shapes):
                with contextlib.suppress(errors.Error, UnsupportedError):  # It runs uncompiled.
                    _check_loops_end(body, config, values)
                    engine = plan.compiled_engine(body, config, shapes)
                    engine.run(values)
                    compiled[shapes] = engine
                    break
        return cls(plan.general_engine(body, config), compiled)


def _trial_values(body: Body, shapes: Shapes) -> Iterator[dict[int, Tensor]]:
    """Yield zeros, and then small positive numbers, for a model that divides by its input."""
    values = {i: Tensor.zeros(shape, body.dtype(Ref(body.arguments[i]))) for i, shape in shapes}
    yield values
    draw, positive = np.random.default_rng(0).random, {}
    for place, zeros in values.items():
        if (kind := kind_of(zeros.dtype)) in (Kind.REAL, Kind.INTEGER):
            numbers = draw(zeros.shape) if kind is Kind.REAL else np.ones(zeros.shape, int)
            positive[place] = Tensor(numbers, zeros.dtype)
    if positive:
        yield values | positive


def _check_loops_end(body: Body, config: Config, values: Mapping[int, Tensor]) -> None:
    """A loop may never end on values that it was not made for, and compiled code cannot stop."""
    if any(node.op in LOOPS or node.op == "LoopCond" for node in body.all_nodes()):
        Engine(body, Executor.POOLED.applied_to(config)).run(values, _SECONDS_FOR_A_TRIAL)
