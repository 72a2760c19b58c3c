"""The inside of a Session, for the layers that run a graph through one."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfc import errors
from tfc._capi.graph import name_of
from tfc._capi.onednn import turn_fusion_off
from tfc._capi.session import RawSession, RunExtras
from tfc._formats import protos
from tfc._formats.graph_ends import VARIABLE_OPS
from tfc._formats.locks import ProcessLock
from tfc._formats.protos import Message
from tfc._formats.suggest import quoted
from tfc._runtime.graph import Graph, Operation, Output
from tfc._runtime.graph.base import raw_graph
from tfc._runtime.graph.dependencies import function_defs, node_defs, upstream
from tfc._runtime.graph.kernels import has_grouped_convolution, unplaceable_ops
from tfc._runtime.graph.operation import raw_ends
from tfc._runtime.session.config import Config, is_inline, run_options
from tfc._runtime.session.fetches import (
    Names,
    as_array,
    as_feeds,
    as_tuple,
    leaves_of,
    map_nested,
    resolve,
)
from tfc._runtime.session.ledger import Ledger, run_kind
from tfc._runtime.session.pools import prepare_pools
from tfc._runtime.session.step import Feed, ResolvedRun
from tfc._runtime.tensor import Tensor

MOST_REMEMBERED = 256
_REFERENCE_VARIABLES = {*VARIABLE_OPS} - {"VarHandleOp"}


class SessionCore:
    """`overrides` is a ConfigProto of settings that tfc chooses, on top of the user's `config`."""

    def __init__(self, graph: Graph, config: Config, overrides: Message = None) -> None:
        prepare_pools(config)
        self.graph, self.config = graph, config
        self.obstacles: dict[str, errors.Error] = {}
        """By the name of a node, why no run that needs it can work."""
        self.assets: Mapping[str, Path] = {}
        """The file that each of a model's tensors was fed as it was set up."""
        self.unset_variables: set[str] = set()
        """The reference variables that may have no value, which an error must then name."""
        self._settings = protos.parse("ConfigProto", config.to_proto())
        if overrides is not None:
            self._settings.MergeFrom(overrides)
        self.raw = self._open()
        self._unplaceable: set[str] | None = None
        self.ledger = Ledger(raw_graph(graph))
        self._lock = ProcessLock()
        self._named: dict[object, tuple[ResolvedRun, list[bool]]] = {}

    @property
    def optimizes_whole_graph(self) -> bool:
        """Whether it does so for each new set of feeds and fetches, as is the default."""
        options = self._settings.graph_options
        return not (options.rewrite_options.disable_meta_optimizer or options.place_pruned_graph)

    def _open(self) -> RawSession:
        graph, settings = raw_graph(self.graph), protos.serialize(self._settings)
        return RawSession.of_graph(graph, settings, is_inline=is_inline(self.config))

    def settle_placement(
        self, nodes: Collection[Message], functions: Mapping[str, Message]
    ) -> set[str]:
        """Choose how the graph of `nodes` is placed, and return its ops that cannot be.

        If there are any, only what each run needs is placed. That is not the default, since it
        turns off TensorFlow's graph optimiser, and it cannot be changed once a run has made state.
        """
        with self._lock():
            if self._unplaceable is None:
                device_types = [kind for _, kind, _ in self.raw.devices()]
                if unplaceable := unplaceable_ops(nodes, functions, device_types):
                    self._settings.graph_options.place_pruned_graph = True
                graph = raw_graph(self.graph)
                if is_grouped := has_grouped_convolution(graph, nodes, functions.values()):
                    turn_fusion_off(self._settings)
                if unplaceable or is_grouped:
                    self.raw = self._open()
                self.unset_variables = {n.name for n in nodes if n.op in _REFERENCE_VARIABLES}
                self._unplaceable = unplaceable
            return self._unplaceable

    def _prepare(self, given: Sequence[Output], ends: Sequence[Output | Operation]) -> None:
        if self._unplaceable is None:  # Not sooner, as a graph is often filled under its session.
            graph = raw_graph(self.graph)
            self.settle_placement(node_defs(graph.operations()), function_defs(graph))
        self.check_runnable(given, ends)

    def check_runnable(self, given: Sequence[Output], ends: Sequence[Output | Operation]) -> None:
        if blocked := self._needed_among(self.obstacles, given, ends):
            error = self.obstacles[blocked[0]]
            raise type(error)(*error.args)  # A new one, which keeps no earlier traceback.

    @staticmethod
    def _needed_among(
        names: Collection[str], given: Sequence[Output], ends: Sequence[Output | Operation]
    ) -> list[str]:
        if not names:
            return []
        needed = map(name_of, upstream(raw_ends(ends), raw_ends(given)).operations)
        return sorted(name for name in needed if name in names)

    def resolve(
        self, feeds: Sequence[Feed], fetches: Sequence[Output], targets: Sequence[Operation]
    ) -> ResolvedRun:
        given = [feed.output for feed in feeds]
        ends: list[Output | Operation] = [*fetches, *targets]
        self._prepare(given, ends)
        unset = map(self.graph.output, self._needed_among(self.unset_variables, given, ends))
        return ResolvedRun(self.raw, feeds, fetches, targets, self.ledger, unset=list(unset))

    def hand_over(self, values: Mapping[str, Tensor], targets: Sequence[str]) -> None:
        """Run `targets`, which keep the memory of `values` with no copy. Never write to those."""
        feeds = [Feed.of(self.graph.output(name)) for name in values]
        ends = [*map(self.graph.operation, targets)]
        self._prepare([feed.output for feed in feeds], ends)
        run = ResolvedRun(self.raw, feeds, [], ends, self.ledger, gives_feeds_away=True)
        run.run(tuple(values.values()), None)

    def start_partial_run(
        self, feeds: Sequence[Output], fetches: Sequence[Output], targets: Sequence[Operation]
    ) -> RunExtras:
        self._prepare(feeds, [*fetches, *targets])
        if self._unplaceable:
            raise errors.UnimplementedError(
                "TensorFlow has no partial runs for a graph with ops that cannot run here: "
                + quoted(sorted(self._unplaceable))
            )
        self.ledger.note(run_kind(feeds, [*fetches, *targets]))
        handle = self.raw.start_partial_run(raw_ends(feeds), raw_ends(fetches), raw_ends(targets))
        return RunExtras(partial_run=handle)

    def run(
        self,
        fetches: object,
        feed_dict: Mapping[Any, object] | None = None,
        targets: Names = (),
        extras: RunExtras | None = None,
    ) -> Any:
        """Do `Session.run`, keeping what the names resolve to for the next time."""
        feeds = as_feeds(feed_dict)
        key = tuple(feeds), leaves_of(fetches), as_tuple(targets)
        resolved, has_value = self._named.get(key) or self._resolve_names(key)
        tensors = iter(resolved.run(tuple(feeds.values()), extras))
        results = iter([as_array(next(tensors)) if flag else None for flag in has_value])
        return map_nested(lambda _: next(results), fetches)

    def _resolve_names(self, key: tuple[tuple[Any, ...], ...]) -> tuple[ResolvedRun, list[bool]]:
        feeds, fetches, targets = key
        ends = [resolve(self.graph, name) for name in fetches]
        resolved = self.resolve(
            [Feed.of(self.graph.output(name)) for name in feeds],
            [end for end in ends if isinstance(end, Output)],
            [*(e for e in ends if isinstance(e, Operation)), *map(self.graph.operation, targets)],
        )
        if len(self._named) >= MOST_REMEMBERED:
            self._named.clear()
        entry = self._named[key] = resolved, [isinstance(end, Output) for end in ends]
        return entry

    def extras(self, timeout: float | None) -> RunExtras | None:
        return None if timeout is None else RunExtras(run_options(self.config, timeout))

    def tracing(self, timeout: float | None) -> RunExtras:
        return RunExtras(run_options(self.config, timeout, traced=True), traced=True)

    def check_open(self) -> None:
        self.raw.check_open()

    def close(self) -> None:
        with self._lock():
            self.raw.close()
