"""Graphs that were taken for frozen, but whose variables have no values."""

import pytest

import tfc

READERS = {
    "directly": lambda ops, variable: variable,
    "by a reference": lambda ops, variable: ops.RefIdentity(variable),
    "in a branch": lambda ops, variable: ops.RefSwitch(variable, True).output_true,
    "by a copy": lambda ops, variable: ops.Assign(
        ops.VariableV2([2], tfc.float32, name="z"), variable
    ),
}
MESSAGE = r"(?s)the variable 'weights' has no value.*not frozen"


def unfrozen(read):
    graph = tfc.Graph()
    x = graph.ops.Placeholder(tfc.float32, [2], name="x")
    weights = graph.ops.VariableV2([2], tfc.float32, name="weights")
    graph.ops.Mul(x, read(graph.ops, weights), name="y")
    return graph


@pytest.mark.parametrize("how", READERS)
def test_the_error_names_the_variable_and_says_that_the_graph_is_not_frozen(how, tmp_path):
    graph = unfrozen(READERS[how])
    (path := tmp_path / "graph.pb").write_bytes(graph.to_graph_def())
    model = tfc.load(path)
    step = tfc.Session(graph).bind(["x:0"], ["y:0"])
    for call in lambda: model(x=[1, 2]), lambda: model(x=[1, 2]), lambda: step([1, 2]):
        with pytest.raises(tfc.errors.Error, match=MESSAGE):
            call()


def test_a_variable_that_has_been_given_a_value_is_not_blamed():
    graph = unfrozen(READERS["by a reference"])
    bias = graph.ops.VariableV2([2], tfc.float32, name="bias")
    total, session = graph.output("y:0") + bias, tfc.Session(graph)
    session.run(graph.ops.Assign(bias, [1, 1]))
    with pytest.raises(tfc.errors.FailedPreconditionError, match=MESSAGE):
        session.run(total, {"x:0": [1, 2]})
    session.run(graph.ops.Assign(graph.output("weights:0"), [3, 4]))
    assert session.run(total, {"x:0": [1, 2]}).tolist() == [4, 9]
