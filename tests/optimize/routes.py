"""Forcing a signature down each route, whichever would win, and comparing it with the original."""

import pickle

import numpy as np

import tfc
from tests.optimize.bodies import body_of_signature
from tfc._formats import protos
from tfc._model.origin import OptimizedOrigin
from tfc._model.signature import Signature, runner_of
from tfc._optimize.core import FastCore
from tfc._optimize.engine import Executor
from tfc._optimize.engines import Engines
from tfc._optimize.ir import UnsupportedError
from tfc._optimize.plan import FREEZING, Plan, rewritten
from tfc._optimize.report import Report
from tfc._optimize.snapshot import Interface
from tfc._runtime.signature import Runner

ROUTES = {
    "frozen": Plan(),
    "folded": Plan(Executor.INLINE, folded=True),
    "oneDNN": Plan(Executor.SINGLE_THREADED, folded=True, onednn=True),
    "row by row": Plan(by_rows=True),
}
COMPILED_ROUTES = {"compiled": Plan(), "compiled among oneDNN": ROUTES["oneDNN"]}


def kernels_alone():
    """Return a config in which TensorFlow does not rewrite the graph."""
    settings = protos.parse("ConfigProto", tfc.Config().to_proto())
    settings.graph_options.rewrite_options.disable_meta_optimizer = True
    return tfc.Config(proto=protos.serialize(settings))


def model_of(folder, graph, inputs, outputs, assignments=(), config=None):
    """Save a graph, and return its signature as TensorFlow's own kernels run it."""
    with tfc.Session(graph) as session:
        session.run([*assignments])
        session.save(folder, signatures={"serving_default": (inputs, outputs)})
    return tfc.load(folder, config=config).default_signature


def forced(original, plan, compiled_for=None, *, config=None, may_be_refused=False):
    """Return the signature on `plan`, or None if the plan is not for this graph."""
    runner, config = runner_of(original), config or tfc.Config()
    if compiled_for:
        shapes = tuple(enumerate(compiled_for[key].shape for key in sorted(compiled_for)))
        plan = plan._replace(compiled=(shapes,))
    body = rewritten(body_of_signature(original), *FREEZING)
    try:
        engines = Engines.open(body, config, plan)
    except UnsupportedError:
        return None
    assert may_be_refused or len(engines.compiled) == len(plan.compiled), "XLA refused it"
    core = FastCore(
        Interface.of(runner.graph, runner.spec), body, config, plan, engines, Report([])
    )
    source = OptimizedOrigin(lambda: Runner(core, runner.spec))
    return Signature(source, original._recipe, original._recipe.runner(source))


def stored(fast, folder):
    """Return it as it comes back from a folder, and from a pickle."""
    fast.save(folder)
    return tfc.load(folder).default_signature, pickle.loads(pickle.dumps(fast))


def outcome(signature, inputs):
    """Return the arrays that a call gives, or the class of its error."""
    try:
        return {key: value.numpy() for key, value in signature(inputs).items()}
    except tfc.errors.Error as error:
        return type(error)


def assert_same(actual, expected, label=""):
    """NaN and infinities must lie in the same places. Tiny results are held to their own scale."""
    if isinstance(actual, type) or isinstance(expected, type):
        assert actual is expected, label
        return
    assert actual.keys() == expected.keys()
    for key, theirs in expected.items():
        ours = actual[key]
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), f"{label}, {key}"
        margin = 1e-4 * float(np.abs(theirs[np.isfinite(theirs)]).max(initial=0)) + 1e-37
        np.testing.assert_allclose(ours, theirs, 1e-4, margin, err_msg=f"{label}, {key}")
