"""Routes between chosen tensors of a graph."""

from collections.abc import Collection, Mapping

from tfc._formats.description import SignatureSpec
from tfc._formats.description.composite_inputs import Input
from tfc._runtime.session import Trace
from tfc._runtime.session.core import MOST_REMEMBERED, SessionCore
from tfc._runtime.session.specs import specs_of
from tfc._runtime.signature.route import Results, Route


class OpenRoute(Route):
    """Takes any tensor of the graph by its name, beside the inputs of its spec."""

    def __init__(self, core: SessionCore, spec: SignatureSpec) -> None:
        super().__init__(core, spec)
        self._routes: dict[tuple[str, ...], Route] = {}

    def taking(self, given: Collection[str]) -> Route:
        if (route := self._routes.get(names := tuple(given))) is None:
            inputs = {
                **self.spec.inputs,
                **specs_of(self.graph, {n: self.graph.output(n) for n in names}),
            }
            if len(self._routes) >= MOST_REMEMBERED:
                self._routes.clear()
            route = self._routes[names] = Route(self.core, self.spec._replace(inputs=inputs))
        return route

    def run(self, inputs: Mapping[str, object]) -> Results:
        return self.taking(inputs).run(inputs)

    def trace(self, inputs: Mapping[str, object]) -> Trace:
        return self.taking(inputs).trace(inputs)

    def describe(self, given: Collection[str] = ()) -> Mapping[str, Input]:
        return self.taking(given).describe(given)
