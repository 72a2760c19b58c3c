"""Finding the signatures that load, but that no input could run on this machine."""

import re
from collections.abc import Mapping

from tfc import errors
from tfc._formats.graphs import with_bodies
from tfc._formats.protos import Message
from tfc._formats.suggest import quoted
from tfc._runtime.graph.dependencies import function_defs, node_defs, ops_run, upstream
from tfc._runtime.graph.graph import outputs_named
from tfc._runtime.graph.kernels import PYTHON_CALLBACKS, unplaceable_ops
from tfc._runtime.graph.operation import raw_ends, raw_graph
from tfc._runtime.session.core import SessionCore, ends_of
from tfc._runtime.signature import Runner
from tfc._runtime.signature.inputs import REFUSALS, generate
from tfc._serving.endpoint import Endpoint

_READS_FILES = re.compile(r"File|Reader|Restore|(Line|Record|CSV)Dataset")


def find_flaws(
    endpoints: Mapping[str, Endpoint], core: SessionCore, *, may_run: bool
) -> dict[str, errors.Error]:
    """With `may_run`, those that change no state are tried on made-up inputs, and so warmed up."""
    flaws, functions = {}, function_defs(raw_graph(core.graph))
    for name, endpoint in endpoints.items():
        try:
            _check_ops(endpoint.runner, core, functions)
            if may_run and not endpoint.runner.has_effects:
                _try_generated(endpoint)
        except errors.Error as error:
            flaws[name] = type(error)(f"the signature {name!r} cannot run here: {error}")
    return flaws


def reads_files(runner: Runner) -> bool:
    """Tell whether a run may open a file, so that it sees the assets as they are then."""
    ends = raw_ends(ends_of(runner.graph, runner.spec.outputs.values()))
    return any(map(_READS_FILES.search, ops_run(raw_graph(runner.graph), ends)))


def _check_ops(runner: Runner, core: SessionCore, functions: Mapping[str, Message]) -> None:
    names = (name for spec in runner.spec.inputs.values() for name in spec.tensor_names)
    fed, ends = outputs_named(core.graph, names), ends_of(core.graph, runner.spec.outputs.values())
    core.check_runnable(fed, ends)
    nodes = node_defs(upstream(raw_ends(ends), raw_ends(fed)).operations)
    if any(node.op in PYTHON_CALLBACKS for node in with_bodies(nodes, functions)):
        raise errors.InvalidArgumentError("it calls back into Python, as with tf.py_function")
    # Within a function, XLA or the graph optimiser may do without a kernel. Only a run can tell.
    if ops := unplaceable_ops(nodes, functions, [kind for _, kind, _ in core.raw.devices()]):
        raise errors.InvalidArgumentError(f"no device has a kernel for {quoted(sorted(ops))}")


def _try_generated(endpoint: Endpoint) -> None:
    """A sound model may refuse such inputs, so only an error that any input would get counts."""
    try:
        endpoint.call(
            {name: generate(spec, 1) for name, spec in endpoint.runner.others(()).items()}
        )
    except REFUSALS:
        return
    except errors.Error as error:
        is_unset = isinstance(error, errors.FailedPreconditionError) and "initialized" in str(error)
        if is_unset or error.hint in ("missing_op", "unset_variable"):
            raise
