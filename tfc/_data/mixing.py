"""Whether rows may share a run of a signature: if the graph proves that they stay apart.

Where the proof has no rule for an op, a table's rows are run both ways and compared.
"""

import functools
import logging
from collections.abc import Collection, Mapping
from typing import Any, Literal, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from tfc._data.stacking import batch_size_of
from tfc._formats.description import TensorSpec
from tfc._formats.dtypes import Kind, kind_of
from tfc._runtime.graph import Graph
from tfc._runtime.graph.operation import raw_graph
from tfc._runtime.graph.separate_rows import Obstacle, RowProof
from tfc._runtime.signature import Results, Runner
from tfc._runtime.tensor.composites import RaggedTensor, SparseTensor

Verdict: TypeAlias = Literal["together", "checked", "apart"]

log = logging.getLogger("tfc.batching")

_MOST_SHAPES = 1024
_APART = "the signature %r is not batched, since %s"
_TRIED = "the signature %r is batched while rows that also run alone agree, since %s"
_DISPROVED = "a row's result alone differs from its result in a batch"
_ROUNDING = {2: 1e-2, 4: 1e-5, 8: 1e-12}
"""By the bytes of a float, how far a kernel may differ between one size of batch and another."""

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
        self._name, self._is_disproved = runner.spec.name, False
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

    def mixes(self, feeds: Mapping[str, object]) -> bool:
        """Tell whether the graph fails to prove that rows of the shapes in `feeds` stay apart."""
        return self._report(self._obstacle(feeds))

    def verdict(self, feeds: Mapping[str, object], may_rerun: bool) -> Verdict:
        """Tell how to run such rows, for a caller that can check a batch if it `may_rerun` rows."""
        if (obstacle := self._obstacle(feeds)) is None:
            return "together"
        if self._is_disproved:
            return "apart"
        # A sample may miss mixing that depends on the data, which a failed rule suggests.
        if not (obstacle.is_unknown and may_rerun):
            self._report(obstacle)
            return "apart"
        self._report(obstacle, _TRIED)
        return "checked"

    def disprove(self) -> None:
        """Note that a check has failed, so no unproven rows share a run again."""
        self._is_disproved = True
        self._report(Obstacle(_DISPROVED))

    def _obstacle(self, feeds: Mapping[str, object]) -> Obstacle | None:
        if not self._by_shapes:
            return self._general
        shapes = []
        for name, is_joined in self._joined.items():
            shape = getattr(feeds[name], "shape", None)
            shapes.append((None, *shape[1:]) if is_joined and shape else shape)
        return self._by_shapes(tuple(shapes))

    def _report(self, obstacle: Obstacle | None, text: str = _APART) -> bool:
        if obstacle and (line := (text, self._name, obstacle.reason)) not in self._logged:
            self._logged.add(line)
            log.warning(*line)
        return obstacle is not None


def agree(alone: Results, together: Results, row: int, count: int, names: Collection[str]) -> bool:
    """Tell whether a `row` has the outputs `names` alone that it has in a batch of `count`."""
    return all(
        getattr(together[name], "shape", ())[:1] == (count,)
        and _is_same(alone[name], together[name][row : row + 1])
        for name in names
    )


def _is_same(one: Any, other: Any) -> bool:
    if isinstance(one, RaggedTensor):
        return _is_same(one.row_splits, other.row_splits) and _is_same(one.values, other.values)
    if one.shape != other.shape:
        return False
    if isinstance(one, SparseTensor):
        return _is_same(one.indices, other.indices) and _is_same(one.values, other.values)
    ours, theirs = one.numpy(), other.numpy()
    if kind_of(one.dtype) not in (Kind.REAL, Kind.COMPLEX):
        return bool(np.array_equal(ours, theirs))
    share = _ROUNDING.get(ours.real.itemsize, 0)
    ours, theirs = ours.astype(np.complex128), theirs.astype(np.complex128)
    slack = share * np.abs(ours[np.isfinite(ours)]).max(initial=0)
    return bool(np.allclose(ours, theirs, rtol=0, atol=slack, equal_nan=True))


def mixing_of(
    runner: Runner, names: Collection[str], joined: Collection[str], fixed_size: int | None = None
) -> Mixing:
    """Return the answers for calls with the inputs `names`, of which those in `joined` have rows.

    An output with no batch axis belongs to a whole run and to no row, so it is left out. An
    axis of the `fixed_size` is a batch axis too.
    """
    described = runner.describe(names)
    inputs = {name: described[name].spec for name in sorted(names)}
    sizes = None, fixed_size
    outputs = {name: spec for name, spec in runner.outputs.items() if batch_size_of(spec) in sizes}
    key = *inputs.items(), frozenset(joined), *outputs.items()
    known = _known.setdefault(runner.graph, {})
    return known.get(key) or known.setdefault(key, Mixing(runner, inputs, joined, outputs))
