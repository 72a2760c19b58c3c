"""Taking a graph through passes, and running what comes out."""

from collections import Counter
from functools import partial

import numpy as np

import tfc
from tfc._capi.library import onednn_is_on
from tfc._model.signature import runner_of
from tfc._optimize.backends.folding import fold_scales, merge_padding
from tfc._optimize.backends.onednn import OneDnn
from tfc._optimize.backends.xla import Xla
from tfc._optimize.engine import Engine
from tfc._optimize.snapshot import Interface, snapshot
from tfc._runtime.session.session import core_of

GENERAL = "frozen", "folded", "oneDNN", "single-threaded"
EVERY_ROUTE = (*GENERAL, "row by row", "compiled", "compiled for sample 0", "compiled for sample 1")

FOLDING = fold_scales, merge_padding
use_onednn = partial(OneDnn("oneDNN").place_kernels, has_fixed_shapes=False)
compile_regions = Xla("compiled").compile_regions


def random(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def batch_sizes(*sizes):
    """With oneDNN on, TensorFlow's own convolution gives an empty batch the wrong shape."""
    return [size for size in sizes if size or not onednn_is_on()]


def body_of(session, inputs, outputs):
    return snapshot(core_of(session), Interface(session.graph, inputs, outputs))


def body_of_signature(signature):
    route = runner_of(signature)
    return snapshot(route.core, Interface.of(route.graph, route.spec))


def runner(body):
    engine = Engine(body, tfc.Config())
    return lambda *values: [*map(np.asarray, engine.run(dict(enumerate(map(tfc.Tensor, values)))))]


def run(body, *values):
    return runner(body)(*values)


def ops_in(body):
    return Counter(node.op for node in body.all_nodes())


def assert_close(actual, expected):
    """Each is a list of arrays, or the results of a call."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        actual, expected = ([results[key] for key in expected] for results in (actual, expected))
    for ours, theirs in zip(actual, expected, strict=True):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        margin = 2e-5 * np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=margin)


def chosen(signature):
    """Return the routes that calls take, but for those under a later one."""
    return [t.route for t in signature.report if t.chosen and "builds on it" not in t.reason]
