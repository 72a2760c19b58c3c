"""Finds the fastest route: each in turn is built, checked, and raced against the best so far."""

import math
import numbers
import time
from collections.abc import Callable, Container, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from tqdm import tqdm

from tfc import errors
from tfc._capi import system
from tfc._formats.description import TensorSpec
from tfc._formats.problems import restated
from tfc._formats.suggest import quoted
from tfc._optimize.backends import BACKENDS, Backend, backend_named
from tfc._optimize.core import FastCore
from tfc._optimize.engine import Engine, Sample, Shapes
from tfc._optimize.ir import Body, UnsupportedError, rewritten
from tfc._optimize.judge import Accuracy, Judge, first_line, is_won, race
from tfc._optimize.passes.simplify import freeze
from tfc._optimize.plan import Engines, Plan
from tfc._optimize.report import ORIGINAL, Report, Trial
from tfc._optimize.snapshot import Interface, snapshot
from tfc._runtime.session import Config
from tfc._runtime.session.step import Feed
from tfc._runtime.signature import Runner
from tfc._runtime.signature.inputs import expand, generate
from tfc._runtime.signature.runner import feeds_of
from tfc._runtime.tensor import Tensor

_RUNS_IN_A_TRIAL = 3
_SHARE_FOR_A_RACE = 0.1
_EXACT = Accuracy()


class Optimized(NamedTuple):
    """What a search came to."""

    runner: Runner
    """The one that was given, if it could not be copied. Else its core is a `FastCore`."""
    report: Report


def optimize(
    runner: Runner,
    samples: object,
    seconds: float,
    forced: Container[str] | None = None,
    accuracy: Accuracy = _EXACT,
) -> Optimized:
    """Search for `seconds`, with the arguments of `Signature.optimize`.

    `forced` is for studying a route: only those that it names are tried, and each is taken if its
    results are right, however slow it is.
    """
    if not isinstance(seconds, numbers.Real) or isinstance(seconds, bool):
        raise TypeError(f"seconds is a number, not {seconds!r}")
    if not 0 < seconds <= math.inf:
        raise ValueError(f"seconds is a positive number, not {seconds}")
    accuracy.check(has_real_samples=samples is not None)
    deadline = time.monotonic() + seconds
    runner.core.check_open()
    try:
        core = _search(runner, samples, deadline, forced, accuracy)
    except UnsupportedError as refusal:
        reason = f"it was left as it is, since {first_line(refusal)}"
        return Optimized(runner, Report([Trial(ORIGINAL, (), True, reason)]))
    except errors.Error as error:
        raise restated(error, hint="real_data" if samples is None else None) from None
    system.trim()
    return Optimized(Runner(core, runner.spec), core.report)


def _search(
    runner: Runner,
    given: object,
    deadline: float,
    forced: Container[str] | None,
    accuracy: Accuracy,
) -> FastCore:
    core, interface = runner.core, Interface.of(runner.graph, runner.spec)
    copy = core.part(interface) if isinstance(core, FastCore) else snapshot(core, interface)
    samples = [_encoded(runner, interface, inputs) for inputs in _named_inputs(runner, given)]

    def run_original(sample: Sample) -> list[Tensor]:
        feeds = [Feed.of(interface.inputs[place]) for place in sample]
        resolved = core.resolve(feeds, interface.outputs, [])
        return resolved.run(tuple(sample.values()), core.extras(runner.timeout))

    judge = Judge(copy, core.config, samples, run_original, accuracy)
    return _Search(copy, core.config, judge, deadline, forced).run(interface)


class _Search:
    """Holds the best route so far. `copy` is a snapshot, which stands for the original in races.

    A route that loses is dropped, which frees its session, before the next is built.
    """

    def __init__(
        self,
        copy: Body,
        config: Config,
        judge: Judge,
        deadline: float,
        forced: Container[str] | None,
    ) -> None:
        self._config, self._judge, self._deadline, self._forced = config, judge, deadline, forced
        self._shapes = [tuple((i, v.shape) for i, v in each.items()) for each in judge.samples]
        self._name, self._body, self._plan = ORIGINAL, copy, Plan()
        # What the next route builds on: that, with the groundwork which is right but no faster.
        self._base_body, self._base_plan = copy, Plan()
        self._engine = judge.checked(copy, partial(Plan().engine, config=config))
        self._by_shapes: dict[Shapes, Engine] = {}
        self._seconds = [timer() for timer in judge.timers(self._engine)]
        self._trials = {ORIGINAL: Trial(ORIGINAL, tuple(self._seconds), True, "")}
        self._errors: dict[str, float] = {}

    def run(self, interface: Interface) -> FastCore:
        routes = [
            each for each in self._routes() if self._forced is None or each[0] in self._forced
        ]
        with tqdm(routes, "Optimising", leave=False, disable=None, unit="route") as progress:
            for name, trial in progress:
                progress.set_postfix_str(name)
                self._attempt(name, trial)
        if self._name == ORIGINAL and not self._by_shapes:
            self._note(ORIGINAL, reason="no other route was faster")
        for name, error in self._errors.items():
            remarks = self._trials[name].reason, f"its error on the samples is {error:.2g}"
            self._note(name, reason="; ".join(filter(None, remarks)))
        body, plan = self._body, self._plan
        if self._by_shapes:
            body, plan = self._base_body, self._base_plan
        if self._judge.is_random:
            self._by_shapes.clear()
            engines = Engines.open(body, self._config, plan)
        elif self._by_shapes:  # A new engine shares their weights, and has no caches until it runs.
            engines = Engines(plan.engine(body, self._config), self._by_shapes)
        else:
            engines = Engines(self._engine, {})
        return FastCore(interface, body, self._config, plan, engines, Report(self._trials.values()))

    def _routes(self) -> Iterator[tuple[str, Callable[[str], None]]]:
        """Freezing is no step of a plan: it changes the body that is kept and stored."""
        yield "frozen", self._try_freezing
        if any(node.is_seeded for node in self._body.all_nodes()):
            return  # The others have several sessions, each of which would draw the same numbers.
        for backend in BACKENDS:
            for name, step in backend_named(backend).candidates(backend, self._shapes).items():
                yield name, partial(self._try_step, step)
                if rough := step.in_precision(precision := self._judge.accuracy.precision):
                    yield f"{name} in {precision}", partial(self._try_step, rough)

    def _attempt(self, name: str, trial: Callable[[str], None]) -> None:
        self._trials[name] = Trial(name, (None,) * len(self._seconds), False, "")
        try:
            if self._seconds_left() < _RUNS_IN_A_TRIAL * sum(self._seconds):
                raise UnsupportedError("no time was left for it")
            trial(name)
        except (UnsupportedError, errors.Error, ValueError, MemoryError) as error:
            self._note(name, reason=first_line(error))

    def _try_freezing(self, name: str) -> None:
        body = rewritten(self._body, freeze)
        if body.nodes == self._body.nodes:
            raise UnsupportedError("it has nothing to rewrite")
        self._try_for_any_shapes(name, body, self._plan, is_groundwork=True)

    def _try_step(self, step: Backend, name: str) -> None:
        step.check_worth_trying(self._base_body, self._shapes)
        plan = self._base_plan.with_step(step)
        if step.shapes is None:
            self._try_for_any_shapes(name, self._base_body, plan, is_groundwork=step.is_groundwork)
        else:
            self._try_for_shapes(name, plan, step.shapes)

    def _try_for_any_shapes(
        self, name: str, body: Body, plan: Plan, *, is_groundwork: bool
    ) -> None:
        engine = self._judge.checked(body, partial(plan.engine, config=self._config))
        if engine.is_rough or self._judge.accuracy.tolerance is not None:
            self._errors[name] = engine.error
        if is_groundwork:
            self._base_body, self._base_plan = body, plan
        self._seconds = self._win_race(name, engine, slice(None))
        self._note(self._name, chosen=False, reason=f"{name} was faster")
        self._note(name, chosen=True)
        self._name, self._body, self._plan, self._engine = name, body, plan, engine
        self._base_plan = plan

    def _try_for_shapes(self, name: str, plan: Plan, shapes: Shapes) -> None:
        only = slice(index := self._shapes.index(shapes), index + 1)
        build = partial(plan.engine, config=self._config, shapes=shapes)
        self._win_race(name, engine := self._judge.checked(self._base_body, build, only), only)
        self._note(self._name, reason="for calls of other shapes")
        self._note(name, chosen=True, reason="for calls of the sample's shapes")
        self._base_plan, self._by_shapes[shapes] = plan, engine

    def _win_race(self, name: str, engine: Engine, samples: slice) -> list[float]:
        """Return its times, or raise. They follow from the holder's, so that all compare."""
        ours, theirs = (self._judge.timers(each, samples) for each in (engine, self._engine))
        is_open = self._forced is None
        ratios = race(ours, theirs, self._seconds_left() * _SHARE_FOR_A_RACE if is_open else 0)
        seconds = [ratio * held for ratio, held in zip(ratios, self._seconds[samples], strict=True)]
        noted = [*self._trials[name].seconds]
        noted[samples] = seconds
        self._note(name, seconds=tuple(noted))
        if is_open and not is_won(ratios):
            raise UnsupportedError(f"it was not clearly faster than {self._name}")
        return seconds

    def _note(self, name: str, **fields: Any) -> None:
        self._trials[name] = self._trials[name]._replace(**fields)

    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()


def _named_inputs(runner: Runner, samples: Any) -> list[dict[str, Any]]:
    """Return the inputs of each call that the argument of `Signature.optimize` stands for."""
    if samples is None:
        return [{name: _generated(name, spec) for name, spec in runner.required(()).items()}]
    calls: list[dict[str, Any]] = []
    for sample in samples if _is_several(samples) else [samples]:
        calls.append({})
        runner.name_positional((sample,), calls[-1])
    if not calls:
        raise ValueError("the list of samples is empty; give None to have one generated")
    return calls


def _is_several(samples: object) -> bool:
    """Any other list, such as one of numbers or of strings, is the value of the only input."""
    return isinstance(samples, list | tuple) and all(
        isinstance(item, Mapping) or getattr(item, "shape", ()) for item in samples
    )


def _generated(name: str, spec: TensorSpec) -> Any:
    try:
        return generate(spec, 1)
    except ValueError as error:
        raise ValueError(f"input {name!r}: {error}; give a sample") from None


def _encoded(runner: Runner, interface: Interface, inputs: Mapping[str, object]) -> Sample:
    """Return the inputs as tensors, or refuse them as a call would, without running the model."""
    parts = expand(runner.spec, inputs)
    if missing := runner.required(parts):
        raise TypeError(f"a sample for {runner.spec.name!r} is missing {quoted(missing)}")
    feeds = [f for name in parts for f in feeds_of(runner.graph, name, runner.spec.inputs[name])]
    tensors = runner.core.resolve(feeds, [], []).encode(tuple(chain(*parts.values())))
    by_input = dict(zip((feed.output for feed in feeds), tensors, strict=True))
    return {i: by_input[end] for i, end in enumerate(interface.inputs) if end in by_input}
