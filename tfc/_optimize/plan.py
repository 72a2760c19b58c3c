"""A route through a body: all that the search decides, and all that a later load repeats."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from tfc._optimize.engine import Engine, Executor, check_untimed
from tfc._optimize.ir import Body
from tfc._optimize.passes.compile_clusters import compile_clusters
from tfc._optimize.passes.drop_identities import drop_identities
from tfc._optimize.passes.fix_shapes import fix_shapes
from tfc._optimize.passes.fold_constants import fold_constants
from tfc._optimize.passes.fold_scales import fold_scales
from tfc._optimize.passes.freeze_variables import freeze_variables
from tfc._optimize.passes.guard_values import PRODUCTS, guard_values
from tfc._optimize.passes.merge_padding import merge_padding
from tfc._optimize.passes.use_onednn import ONEDNN_PRODUCTS, place_convolutions, use_onednn
from tfc._optimize.separate_rows import check_rows_are_separate
from tfc._runtime.session import Config

Pass: TypeAlias = Callable[[Body], None]
Shapes: TypeAlias = tuple[tuple[int, tuple[int, ...]], ...]
"""The place and the shape of each argument that a call gives, in the order of their places."""

FREEZING: tuple[Pass, ...] = (
    drop_identities,
    freeze_variables,
    drop_identities,
    fold_constants,
    drop_identities,
)
FOLDING: tuple[Pass, ...] = (fold_scales, merge_padding)

_SUMMED_BY_XLA = PRODUCTS | {"BatchMatMulV2", "Einsum", "TensorListFromTensor"}
"""The last of these is what feeds a loop."""
_LEAST_NODES_AMONG_KERNELS = 12
"""XLA takes longer to start a smaller cluster between two of oneDNN's kernels than it saves."""


def rewritten(body: Body, *passes: Pass) -> Body:
    body = body.copy()
    for rewrite in passes:
        rewrite(body)
    return body


_FOLDED: WeakKeyDictionary[Body, Body] = WeakKeyDictionary()


def folded_form(body: Body) -> Body:
    """Return the body with its scales folded. That is done once, so engines share the weights."""
    if body not in _FOLDED:
        _FOLDED[body] = rewritten(body, *FOLDING)
    return _FOLDED[body]


class Plan(NamedTuple):
    """What depends on the library and the processor. The body itself runs anywhere."""

    executor: Executor | None = None
    """None leaves it to the model's config."""
    onednn: bool = False
    by_rows: bool = False
    compiled: tuple[Shapes, ...] = ()
    folded: bool = False

    def general_engine(self, body: Body, config: Config) -> Engine:
        """Return what runs a call of any shape."""
        body = folded_form(body) if self.folded else body
        if self.by_rows:
            check_untimed(config)
            check_rows_are_separate(body)
        body = rewritten(body, use_onednn) if self.onednn else body
        body = rewritten(body, partial(guard_values, reordered=ONEDNN_PRODUCTS))
        return self._engine(body, config, by_rows=self.by_rows)

    def compiled_engine(self, body: Body, config: Config, shapes: Shapes) -> Engine:
        """Return what runs the calls of these shapes. It compiles in its first run."""
        check_untimed(config)
        body = folded_form(body) if self.folded else body
        narrowed = rewritten(body, partial(fix_shapes, shapes=dict(shapes)))
        has_kernels = self.onednn and place_convolutions(narrowed)  # XLA takes the products.
        guard_values(narrowed, reordered=_SUMMED_BY_XLA)
        compile_clusters(narrowed, _LEAST_NODES_AMONG_KERNELS if has_kernels else 1)
        return self._engine(narrowed, config)

    def _engine(self, body: Body, config: Config, *, by_rows: bool = False) -> Engine:
        config = self.executor.applied_to(config) if self.executor else config
        return Engine(body, config, by_rows=by_rows)
