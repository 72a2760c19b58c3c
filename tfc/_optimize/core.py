"""What runs an optimised signature, in the place of the original's session."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

from tfc import errors
from tfc._capi.session import RunExtras
from tfc._formats.locks import ProcessLock
from tfc._optimize.engine import Engine, pooled
from tfc._optimize.ir import Body
from tfc._optimize.plan import Engines, Plan
from tfc._optimize.report import Report
from tfc._optimize.snapshot import Interface
from tfc._runtime.graph import Operation, Output
from tfc._runtime.session import Config
from tfc._runtime.session.step import Feed
from tfc._runtime.signature.runner import Run
from tfc._runtime.tensor import Tensor

_Values = tuple[object, ...]
_Call = Callable[[_Values], list[Tensor]]
_STOPPED = (errors.CancelledError, errors.DeadlineExceededError, errors.ResourceExhaustedError)


class FastCore:
    """Takes runs in terms of the original graph, so a `Runner` checks them as it did before.

    A run with a timeout or a trace takes the general route under the pooled executor, which alone
    has those. A run that fails, as a guard does on a value that is not ordinary, is repeated on the
    plain graph, whose result or error stands. Those sessions open on first use.
    """

    def __init__(
        self,
        interface: Interface,
        body: Body,
        config: Config,
        plan: Plan,
        engines: Engines,
        report: Report,
    ) -> None:
        self.interface, self.body, self.config = interface, plan.settled(body), config
        self.graph, self.plan, self.report = interface.graph, plan, report
        self._engines = engines
        self._stoppable = plan.stoppable()
        self._pooled: dict[Plan, Engine] = {}
        if plan == Plan() and pooled(config).to_proto() == config.to_proto():
            self._pooled[plan] = engines.general
        self._lock = ProcessLock()

    def resolve(
        self, feeds: Sequence[Feed], fetches: Sequence[Output], targets: Sequence[Operation]
    ) -> "_FastRun":
        placed = [(self.interface.inputs.index(feed.output), feed) for feed in feeds]
        results = [self.interface.outputs.index(output) for output in fetches]
        places = [place for place, _ in placed]
        # Fewer outputs would make another program, which is not yet compiled.
        is_whole = len({*results}) == len(self.interface.outputs)
        by_shapes = {
            tuple(dict(shapes)[place] for place in places): engine.resolve(placed, results)
            for shapes, engine in self._engines.by_shapes.items()
            if is_whole and dict(shapes).keys() == {*places}
        }
        general = self._engines.general.resolve(placed, results)
        run_of = cache(lambda plan: self._pooled_engine(plan).resolve(placed, results))
        return _FastRun(general, by_shapes, run_of, self._stoppable, self.plan == Plan())

    def part(self, interface: Interface) -> Body:
        """Return the body, with only the outputs of `interface`."""
        self.check_open()
        body = self.body.copy()
        body.arguments = [body.arguments[self.interface.inputs.index(i)] for i in interface.inputs]
        body.results = [body.results[self.interface.outputs.index(o)] for o in interface.outputs]
        body.prune()
        return body

    def extras(self, timeout: float | None) -> RunExtras | None:
        if timeout is None:
            return None
        return self._pooled_engine(self._stoppable).core.extras(timeout)

    def tracing(self, timeout: float | None) -> RunExtras:
        return self._pooled_engine(self._stoppable).core.tracing(timeout)

    def check_open(self) -> None:
        self._engines.general.core.check_open()

    def close(self) -> None:
        with self._lock():
            general, by_shapes = self._engines
            for engine in (general, *by_shapes.values(), *self._pooled.values()):
                engine.core.close()
            self.body = Body()

    def _pooled_engine(self, plan: Plan) -> Engine:
        with self._lock():
            if plan not in self._pooled:
                self.check_open()
                self._pooled[plan] = plan.engine(self.body, pooled(self.config))
            return self._pooled[plan]


class _FastRun:
    """Sends each call to the engine for its shapes, and to the plain graph if that fails."""

    def __init__(
        self,
        general: Run,
        by_shapes: Mapping[tuple[tuple[int, ...], ...], Run],
        pooled_run: Callable[[Plan], Run],
        stoppable: Plan,
        is_plain: bool,
    ) -> None:
        self._is_plain = is_plain
        self._encode, self._pooled, self._stoppable = general.encode, pooled_run, stoppable
        self._general = self._with_fallback(general, None)
        self._by_shapes = {key: self._with_fallback(run, None) for key, run in by_shapes.items()}

    def encode(self, values: _Values) -> tuple[Tensor, ...]:
        return self._encode(values)

    def quickest_call(self, extras: RunExtras | None) -> _Call:
        if extras is None:
            return self._dispatch if self._by_shapes else self._general
        return self._with_fallback(self._pooled(self._stoppable), extras)

    def run(self, values: _Values, extras: RunExtras | None) -> list[Tensor]:
        return self.quickest_call(extras)(values)

    def _dispatch(self, values: _Values) -> list[Tensor]:
        tensors = self._encode(values)
        shapes = tuple([tensor.shape for tensor in tensors])
        return self._by_shapes.get(shapes, self._general)(tensors)

    def _with_fallback(self, run: Run, extras: RunExtras | None) -> _Call:
        call, pooled_run = run.quickest_call(extras), self._pooled

        def call_or_fall_back(values: _Values) -> list[Tensor]:
            try:
                return call(values)
            except _STOPPED:
                raise
            except errors.Error:
                pass
            return pooled_run(Plan()).run(values, extras)

        return call if self._is_plain else call_or_fall_back
