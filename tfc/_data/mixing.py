"""Whether rows may share a run of a signature: only if the graph proves that they stay apart."""

import functools
import logging
from collections.abc import Collection, Mapping
from weakref import WeakKeyDictionary

from tfc._data.stacking import takes_any_batch
from tfc._formats.description import TensorSpec
from tfc._runtime.graph import Graph
from tfc._runtime.graph.operation import raw_graph
from tfc._runtime.graph.separate_rows import Obstacle, RowProof
from tfc._runtime.signature import Runner

log = logging.getLogger("tfc.batching")

_MOST_SHAPES = 1024
_APART = "the signature %r is not batched, since %s"
_UNPROVEN = _APART + ". If you know that its rows stay apart, give a batch size"
_ON_TRUST = "the signature %r is batched on your word, as you gave a batch size, although %s"

_known: "WeakKeyDictionary[Graph, dict[object, Mixing]]" = WeakKeyDictionary()
_logged: "WeakKeyDictionary[Graph, set[tuple[str, str, str]]]" = WeakKeyDictionary()


class Mixing:
    """Answers for one way to call a signature, and logs each reason that it finds, once.

    Most graphs are proven for all the shapes that they declare. Others are tried again for each
    shape of row that comes.
    """

    def __init__(
        self,
        runner: Runner,
        inputs: Mapping[str, TensorSpec],
        joined: Collection[str],
        outputs: Mapping[str, TensorSpec],
    ) -> None:
        self._name = runner.spec.name
        self._joined = {name: name in joined for name in inputs}
        self._logged = _logged.setdefault(runner.graph, set())
        proof = RowProof(raw_graph(runner.graph), [*inputs.values()], outputs)
        find = functools.partial(proof.obstacle, joined=[*self._joined.values()])
        self._general = find(shapes := [spec.shape for spec in inputs.values()])
        has_sparse = any(spec.kind == "sparse" for spec in inputs.values())
        self.may_pad = not (has_sparse and find(shapes, is_padded=True))
        """Whether lists of different lengths may share a sparse value as wide as the longest."""
        is_open = any(
            shape is None or None in shape[is_joined:]
            for shape, is_joined in zip(shapes, self._joined.values(), strict=True)
        )
        may_differ = self._general and is_open
        self._by_shapes = functools.lru_cache(_MOST_SHAPES)(find) if may_differ else None

    def never_mixes(self) -> bool:
        return self._general is None

    def always_mixes(self) -> bool:
        """Tell whether no rows may share a run, whatever their shapes."""
        return not self._by_shapes and self._report(self._general)

    def mixes(self, feeds: Mapping[str, object], is_vouched_for: bool | None = None) -> bool:
        """Tell whether rows of the shapes in `feeds` must run apart.

        If the user has vouched for them, they must only where the graph shows that they meet.
        That is None where the user has no way to.
        """
        if not self._by_shapes:
            return self._report(self._general, is_vouched_for)
        shapes = []
        for name, is_joined in self._joined.items():
            shape = getattr(feeds[name], "shape", None)
            shapes.append((None, *shape[1:]) if is_joined and shape else shape)
        return self._report(self._by_shapes(tuple(shapes)), is_vouched_for)

    def _report(self, obstacle: Obstacle | None, is_vouched_for: bool | None = None) -> bool:
        if obstacle is None:
            return False
        mixes = obstacle.is_sure or not is_vouched_for
        may_vouch = is_vouched_for is not None and not obstacle.is_sure
        text = (_UNPROVEN if mixes else _ON_TRUST) if may_vouch else _APART
        line = text, self._name, obstacle.reason
        if line not in self._logged:
            self._logged.add(line)
            log.warning(*line)
        return mixes


def mixing_of(runner: Runner, names: Collection[str], joined: Collection[str]) -> Mixing:
    """Return the answers for calls with the inputs `names`, of which those in `joined` have rows.

    An output with no batch axis belongs to a whole run and to no row, so it is left out.
    """
    described = runner.describe(names)
    inputs = {name: described[name].spec for name in sorted(names)}
    outputs = {name: spec for name, spec in runner.outputs.items() if takes_any_batch(spec)}
    key = *inputs.items(), frozenset(joined), *outputs.items()
    known = _known.setdefault(runner.graph, {})
    return known.get(key) or known.setdefault(key, Mixing(runner, inputs, joined, outputs))
