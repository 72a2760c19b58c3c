"""What a route needs of the session under it: a `SessionCore`, or an optimised stand-in."""

from collections.abc import Callable, Sequence
from typing import Protocol

from tfc._capi.session import RunExtras
from tfc._runtime.graph import Graph, Operation, Output
from tfc._runtime.session import Config
from tfc._runtime.session.step import Feed
from tfc._runtime.tensor import Tensor


class Run(Protocol):
    """As `ResolvedRun`."""

    def encode(self, values: tuple[object, ...]) -> tuple[Tensor, ...]: ...

    def run(self, values: tuple[object, ...], extras: RunExtras | None) -> list[Tensor]: ...

    def quickest_call(
        self, extras: RunExtras | None
    ) -> Callable[[tuple[object, ...]], list[Tensor]]: ...


class Core(Protocol):
    graph: Graph
    config: Config

    def resolve(
        self, feeds: Sequence[Feed], fetches: Sequence[Output], targets: Sequence[Operation]
    ) -> Run: ...

    def extras(self, timeout: float | None) -> RunExtras | None: ...

    def tracing(self, timeout: float | None) -> RunExtras: ...

    def check_open(self) -> None: ...

    def close(self) -> None: ...
