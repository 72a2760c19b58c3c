"""Making one trace runnable: placeholders for its arguments, and a node that calls it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from tfc import errors
from tfc._formats.description.nests import Constant, Leaf, Structure, leaves, replace
from tfc._model.objects.bank import SCOPE
from tfc._model.objects.program import Call, Program
from tfc._model.objects.traces import Trace
from tfc._model.objects.variable import Variable, handle_of
from tfc._runtime.graph import Operation
from tfc._runtime.graph.dependencies import changes_state, ops_run
from tfc._runtime.graph.operation import raw_ends, raw_graph
from tfc._runtime.session.step import Feed
from tfc._runtime.signature.inputs import REFUSALS
from tfc._runtime.signature.runner import assemble
from tfc._runtime.tensor import Tensor

_MOST_LINKED_SINGLY = 8


def link(program: Program, trace: Trace, variables: Sequence[Variable]) -> Call:
    """`variables` are those among the arguments. A handle cannot be fed, so they are wired in."""
    call = _linked(program, trace, variables)
    if len(program.calls) > _MOST_LINKED_SINGLY and program.links_ahead:
        program.links_ahead = False
        _link_the_rest(program)
    return call


def _link_the_rest(program: Program) -> None:
    """A session places its whole graph again whenever that has grown, so it had best grow once."""
    for number in program.objects.functions().values():
        for trace in program.objects.traces(number):
            if all(leaf.kind != "variable" for _, leaf in trace.inputs()):
                with suppress(errors.Error, LookupError, *REFUSALS):  # Its own call will raise it.
                    _linked(program, trace, [])


def _linked(program: Program, trace: Trace, variables: Sequence[Variable]) -> Call:
    if (key := (trace.function, *trace.arguments, *variables)) not in program.calls:
        program.calls[key] = _link(program, trace, variables)
    return program.calls[key]


def _link(program: Program, trace: Trace, variables: Sequence[Variable]) -> Call:
    program.core.check_open()
    graph = program.core.graph
    if any(handle_of(variable).graph is not graph for variable in variables):
        raise ValueError("a variable of another model cannot be an argument")
    handles, dtypes = map(handle_of, variables), iter(program.input_dtypes(trace.function))
    arguments, feeds = [], []
    for name, leaf in trace.inputs():
        if leaf.kind == "variable":
            next(dtypes, None)  # If the function lacks this input, `add_call` refuses.
            arguments.append(next(handles))
            continue
        for dtype in islice(dtypes, leaf.count):
            shape = leaf.shape if leaf.kind == "dense" else None
            arguments.append(graph.ops.Placeholder(dtype, shape, name=f"{SCOPE}/argument"))
            feeds.append(Feed(arguments[-1], f"argument {name!r}: value", shape))

    count = sum(leaf.count for leaf in leaves(trace.results))
    node = program.add_call(trace.function, arguments)
    if count > len(node.outputs):
        raise errors.UnimplementedError(f"{trace.function!r} does not return {trace.results!r}")
    if len(set(variables)) < len(variables):
        _refuse_effects(node)
    resolved = program.core.resolve(feeds, node.outputs[:count], [] if count else [node])
    return _packing(resolved.quickest_call(None), trace.results)


def _refuse_effects(node: Operation) -> None:
    """A function orders its reads and writes only within each of its inputs."""
    if any(map(changes_state, ops_run(raw_graph(node.graph), raw_ends([node])))):
        raise ValueError(
            "the function may change state, and was traced with different variables, "
            "so it cannot take one variable twice"
        )


def _packing(run: Callable[[tuple[object, ...]], list[Tensor]], results: Structure) -> Call:
    """The usual structures skip the general walk, which takes as long as a small run."""
    if is_dense(results):
        return lambda values: run(values)[0]
    if type(results) is dict and all(map(is_dense, results.values())):
        return lambda values: dict(zip(results, run(values)))  # noqa: B905 - A keyword is slow.
    return lambda values: _packed(results, iter(run(values)))


def is_dense(structure: Structure) -> bool:
    return isinstance(structure, Leaf) and structure.kind == "dense"


def _packed(results: Structure, tensors: Iterator[Tensor]) -> Any:
    def take(leaf: Leaf | Constant) -> object:
        if isinstance(leaf, Constant):
            return Tensor.from_proto(leaf.proto)
        return assemble(leaf.spec, [*islice(tensors, leaf.count)])

    return replace(results, take)
