"""Functions of one name, from models that were exported apart."""

import itertools

import pytest

import tfc
from tests.runtime.ops.helpers import evaluate

SIGNATURE = 'input_arg { name: "x" type: DT_INT32 } output_arg { name: "y" type: DT_INT32 }'
INT32 = 'attr { key: "T" value { type: DT_INT32 } }'
TYPES = "".join(
    f'attr {{ key: "{key}" value {{ list {{ type: DT_INT32 }} }} }}' for key in ("Tin", "Tout")
)
_numbers = itertools.count()


def function(name, node, output):
    return f"""function {{
        signature {{ name: "{name}" {SIGNATURE} }}
        node_def {{ name: "n" input: "x" {node} }}
        ret {{ key: "y" value: "n:{output}:0" }}
    }}"""


def call_of(name):
    return (
        f'op: "PartitionedCall" {TYPES} attr {{ key: "f" value {{ func {{ name: "{name}" }} }} }}'
    )


def export(op, name):
    """x -> y = op(x), through three functions, of which only the innermost depends on `op`."""
    return f"""
        node {{ name: "x" op: "Placeholder" attr {{ key: "dtype" value {{ type: DT_INT32 }} }} }}
        node {{ name: "y" input: "x" {call_of(name)} }}
        library {{
            {function(name, call_of(f"{name}_middle"), "output")}
            {function(f"{name}_middle", f'op: "{name}_inner"', "y")}
            {function(f"{name}_inner", f'op: "{op}" {INT32}', "y")}
        }}
    """


@pytest.fixture
def name():
    """One that the eager context has not seen."""
    return f"shared{next(_numbers)}"


@pytest.fixture(params=["", "_middle", "_inner"])
def functions(request, name):
    graphs = [tfc.Graph.from_graph_def(export(op, name)) for op in ("Neg", "Square", "Sign")]
    return [graph.functions[name + request.param] for graph in graphs]


@pytest.fixture(params=["eager", "graph"])
def run(request):
    if request.param == "eager":
        return lambda op, *args: getattr(tfc.ops, op)(*args)[0].item()
    graph = tfc.Graph()
    return lambda op, *args: evaluate(getattr(graph.ops, op)(*args)[0]).item()


def test_each_runs_its_own_body(run, functions):
    results = [run("PartitionedCall", [3], ["int32"], each) for each in functions * 2]
    assert results == [-3, 9, 1] * 2


def test_one_op_takes_several(run, functions):
    assert [run("Case", index, [3], ["int32"], functions) for index in range(3)] == [-3, 9, 1]
    assert [run("If", flag, [3], ["int32"], *functions[1:]) for flag in (True, False)] == [9, 1]


def test_a_graph_imports_models_whose_functions_share_names(name):
    graph = tfc.Graph()
    for prefix, op in zip("abcd", ["Neg", "Square", "Neg", "Square"], strict=True):
        graph.import_graph_def(export(op, name), prefix=prefix)
    results = [evaluate(graph.output(f"{prefix}/y"), {f"{prefix}/x": 3}) for prefix in "abcd"]
    assert results == [-3, 9, -3, 9]
    assert len(graph.functions) == 6


def test_a_function_keeps_its_name_unless_another_has_it(functions):
    graph = tfc.Graph()
    calls = [graph.ops.PartitionedCall([3], ["int32"], each)[0] for each in functions * 2]
    names = [call.operation.attrs["f"] for call in calls]
    assert names[0] == functions[0].name
    assert names[:3] == names[3:]
    assert len(set(names)) == 3


def test_what_is_no_graph_def_is_refused_as_in_a_graph_without_functions(name):
    for graph in tfc.Graph(), tfc.Graph.from_graph_def(export("Neg", name)):
        with pytest.raises(tfc.errors.InvalidArgumentError):
            graph.import_graph_def(b"\xff")
