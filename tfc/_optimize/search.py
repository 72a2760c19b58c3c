"""The chooser: each route in turn is built, checked, and raced against the best so far."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from tqdm import tqdm

from tfc import errors
from tfc._optimize.core import FastCore
from tfc._optimize.engine import Engine, Executor
from tfc._optimize.engines import Engines
from tfc._optimize.ir import Body, UnsupportedError
from tfc._optimize.judge import Judge, first_line
from tfc._optimize.plan import FREEZING, Plan, Shapes, folded_form, rewritten
from tfc._optimize.report import ORIGINAL, Report, Trial
from tfc._optimize.snapshot import Interface
from tfc._optimize.timing import is_won, race, seconds_of
from tfc._runtime.session import Config

_RUNS_IN_A_TRIAL = 3
_SHARE_FOR_A_RACE = 0.1


class Search:
    """`copy` is a snapshot, which stands for the original in races.

    A route that loses is dropped, which frees its session, before the next is built.
    """

    def __init__(self, copy: Body, config: Config, judge: Judge, deadline: float) -> None:
        self._config, self._judge, self._deadline = config, judge, deadline
        self._latest = copy  # The most rewritten body that is right, even if it is not yet faster.
        self._folds = False  # Whether folding is right, likewise.
        self._name, self._body, self._plan = ORIGINAL, copy, Plan()
        self._engine = judge.checked(copy, partial(Plan().general_engine, config=config))
        self._compiled: dict[Shapes, Engine] = {}
        self._seconds = [*map(seconds_of, judge.calls(self._engine))]
        self._trials = {ORIGINAL: Trial(ORIGINAL, tuple(self._seconds), True, "")}

    def run(self, interface: Interface) -> FastCore:
        with tqdm([*self._steps()], "Optimising", leave=False, disable=None, unit="route") as steps:
            for name, step in steps:
                steps.set_postfix_str(name)
                self._attempt(name, step)
        if self._name == ORIGINAL and not self._compiled:
            self._note(ORIGINAL, reason="no other route was faster")
        body, plan = self._body, self._plan
        if self._compiled:
            body, plan = self._latest, self._next_plan._replace(compiled=tuple(self._compiled))
        if self._judge.is_random:
            self._compiled.clear()
            engines = Engines.open(body, self._config, plan)
        elif self._compiled:  # A new engine shares their weights, and has no caches until it runs.
            engines = Engines(plan.general_engine(body, self._config), self._compiled)
        else:
            engines = Engines(self._engine, {})
        return FastCore(interface, body, self._config, plan, engines, Report(self._trials.values()))

    @property
    def _next_plan(self) -> Plan:
        return self._plan._replace(folded=self._folds)

    def _steps(self) -> Iterator[tuple[str, Callable[[str], None]]]:
        """The likeliest gains come first, in case time runs out. Compiling builds on the rest."""
        yield "frozen", self._try_freezing
        if any(node.is_seeded for node in self._latest.all_nodes()):
            return  # The others have several sessions, each of which would draw the same numbers.
        yield "folded", self._try_folding
        yield "oneDNN", partial(self._try_plan, {"onednn": True})
        yield "row by row", self._try_rows
        yield "single-threaded", partial(self._try_plan, {"executor": Executor.SINGLE_THREADED})
        yield "inline", partial(self._try_plan, {"executor": Executor.INLINE})
        shapes = [sample.shapes for sample in self._judge.samples]
        for index in map(shapes.index, dict.fromkeys(shapes)):
            name = "compiled" if len(shapes) == 1 else f"compiled for sample {index}"
            yield name, partial(self._try_compiling, index)

    def _attempt(self, name: str, step: Callable[[str], None]) -> None:
        self._trials[name] = Trial(name, (None,) * len(self._seconds), False, "")
        try:
            if self._seconds_left() < _RUNS_IN_A_TRIAL * sum(self._seconds):
                raise UnsupportedError("no time was left for it")
            step(name)
        except (UnsupportedError, errors.Error, ValueError, MemoryError) as error:
            self._note(name, reason=first_line(error))

    def _try_freezing(self, name: str) -> None:
        body = rewritten(self._latest, *FREEZING)
        if body.nodes == self._latest.nodes:
            raise UnsupportedError("it has nothing to rewrite")
        self._try_general(name, body, self._plan)

    def _try_folding(self, name: str) -> None:
        if folded_form(self._latest).nodes == self._latest.nodes:
            raise UnsupportedError("it has nothing to rewrite")
        self._try_plan({"folded": True}, name)

    def _try_plan(self, changes: dict[str, Any], name: str) -> None:
        self._try_general(name, self._latest, self._next_plan._replace(**changes))

    def _try_rows(self, name: str) -> None:
        shapes = (shape for sample in self._judge.samples for _, shape in sample.shapes)
        if not any(shape and shape[0] > 1 for shape in shapes):
            raise UnsupportedError("no sample has several rows")
        self._try_plan({"by_rows": True}, name)

    def _try_general(self, name: str, body: Body, plan: Plan) -> None:
        engine = self._judge.checked(body, partial(plan.general_engine, config=self._config))
        self._latest, self._folds = body, plan.folded
        seconds = self._win_race(name, engine, slice(None))
        self._note(self._name, chosen=False, reason=f"{name} was faster")
        self._note(name, chosen=True)
        self._name, self._body, self._plan = name, body, plan
        self._engine, self._seconds = engine, seconds

    def _try_compiling(self, index: int, name: str) -> None:
        shapes, only = self._judge.samples[index].shapes, slice(index, index + 1)
        build = partial(self._next_plan.compiled_engine, config=self._config, shapes=shapes)
        self._win_race(name, engine := self._judge.checked(self._latest, build, only), only)
        self._note(self._name, reason="for calls of other shapes")
        self._note(name, chosen=True, reason="for calls of the sample's shapes")
        self._compiled[shapes] = engine

    def _win_race(self, name: str, engine: Engine, samples: slice) -> list[float]:
        """Return its times, or raise. They follow from the holder's, so that all compare."""
        ours, theirs = (self._judge.calls(each, samples) for each in (engine, self._engine))
        ratios = race(ours, theirs, self._seconds_left() * _SHARE_FOR_A_RACE)
        seconds = [ratio * held for ratio, held in zip(ratios, self._seconds[samples], strict=True)]
        noted = [*self._trials[name].seconds]
        noted[samples] = seconds
        self._note(name, seconds=tuple(noted))
        if not is_won(ratios):
            raise UnsupportedError(f"it was not clearly faster than {self._name}")
        return seconds

    def _note(self, name: str, **fields: Any) -> None:
        self._trials[name] = self._trials[name]._replace(**fields)

    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()
