"""A body, loaded into a session that runs it in one particular way."""

import dataclasses
import enum
from collections.abc import Mapping, Sequence

from tfc._formats import protos
from tfc._optimize.ir import Body, UnsupportedError
from tfc._optimize.ir.writing import Written, write_graph
from tfc._optimize.row_by_row import RowByRow
from tfc._runtime.graph import Output
from tfc._runtime.session import Config
from tfc._runtime.session.core import SessionCore
from tfc._runtime.session.step import Feed
from tfc._runtime.signature.runner import Run
from tfc._runtime.tensor import Tensor


class Executor(enum.StrEnum):
    """What starts the ops. Under each, one op may still share its work among several threads."""

    POOLED = "pooled"
    """TensorFlow's default, and the only one that can time a run out."""
    INLINE = "inline"
    SINGLE_THREADED = "single-threaded"

    def applied_to(self, config: Config) -> Config:
        message = protos.parse("ConfigProto", config.to_proto())
        if self is Executor.POOLED:
            message.inter_op_parallelism_threads = max(message.inter_op_parallelism_threads, 0)
            return dataclasses.replace(config, proto=protos.serialize(message), inline=False)
        check_untimed(config)
        message.ClearField("use_per_session_threads")
        message.ClearField("session_inter_op_thread_pool")
        if self is Executor.SINGLE_THREADED:
            message.experimental.executor_type = "SINGLE_THREADED_EXECUTOR"
        proto = protos.serialize(message)
        return dataclasses.replace(config, proto=proto, inline=True, inter_op_threads=None)


def check_untimed(config: Config) -> None:
    """Call this for a route that cannot be stopped."""
    if protos.parse("ConfigProto", config.to_proto()).operation_timeout_in_ms:
        raise UnsupportedError("it would ignore the timeout in the model's config")


def open_written(written: Written, config: Config) -> SessionCore:
    """Return a session with its variables and tables filled."""
    core = SessionCore(written.graph, config)
    if targets := [*written.assignments, *written.imports]:
        core.hand_over(written.values, targets)
    return core


class Engine:
    """Arguments and results go by their places in the body, which no pass changes."""

    def __init__(self, body: Body, config: Config, *, by_rows: bool = False) -> None:
        written, self._by_rows = write_graph(body), by_rows
        self.core = open_written(written, config)
        self._arguments = [*map(written.graph.output, body.arguments)]
        self._results = [*map(written.graph.output, written.results)]

    def resolve(self, feeds: Sequence[tuple[int, Feed]], results: Sequence[int]) -> Run:
        """Each feed keeps its label. The passes rely on its shape, so that is always checked."""
        ours = []
        for place, (_, label, shape) in feeds:
            argument = self._arguments[place]
            ours.append(Feed(argument, label, shape if argument.shape is None else argument.shape))
        return self._resolved(ours, [self._results[place] for place in results])

    def resolve_all(self, places: Sequence[int]) -> Run:
        """Return the run from the arguments at `places` to every result."""
        feeds = [Feed.of(self._arguments[place]) for place in places]
        return self._resolved(feeds, self._results)

    def run(self, values: Mapping[int, Tensor], timeout: float | None = None) -> list[Tensor]:
        return self.resolve_all([*values]).run(tuple(values.values()), self.core.extras(timeout))

    def _resolved(self, feeds: Sequence[Feed], results: Sequence[Output]) -> Run:
        run = self.core.resolve(feeds, results, [])
        return RowByRow(run) if self._by_rows else run


def evaluate(body: Body) -> list[Tensor]:
    """Run a body that has no arguments. It runs once, so TensorFlow need not optimise it."""
    settings = protos.new("ConfigProto", allow_soft_placement=True)
    settings.graph_options.rewrite_options.disable_meta_optimizer = True
    settings.graph_options.optimizer_options.opt_level = -1
    return Engine(body, Config(proto=protos.serialize(settings))).run({})
