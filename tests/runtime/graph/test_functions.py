"""Functions made from a piece of a graph."""

import pickle

import pytest

import tfc
from tests.runtime.ops.helpers import evaluate, function
from tests.support import tf


def call(callee, *args):
    """Return the results, which must be the same in both modes."""
    eager = tfc.ops.StatefulPartitionedCall(args, callee.output_dtypes, callee)
    outputs = tfc.Graph().ops.StatefulPartitionedCall(args, callee.output_dtypes, callee)
    results = [result.tolist() for result in eager]
    assert [result.tolist() for result in evaluate(outputs)] == results
    return results


def test_a_function_is_cut_from_the_middle_of_a_graph():
    graph = tfc.Graph()
    middle = -graph.ops.Placeholder("int32")
    made = graph.to_function("f", [middle], [middle + 1, middle, graph.ops.AsString(middle)])
    assert (made.input_dtypes, made.output_dtypes) == (["int32"], ["int32", "int32", "string"])
    assert repr(made) == f"<tfc.Function {made.name!r} (int32) -> (int32, int32, string)>"
    assert call(made, 4) == call(pickle.loads(pickle.dumps(made)), 4) == [5, 4, b"4"]


@pytest.mark.parametrize("name", ["f", "Add", "1.a/b-"])
def test_functions_of_one_name_do_not_clash(name):
    made = [function(lambda _, x, n=n: x + n, "int32", name=name) for n in (1, 2)]
    assert [call(each, 10) for each in made] == [[11], [12]]


def test_a_function_brings_those_that_it_calls():
    small = function(lambda _, x: x < 100, "int32")
    triple = function(lambda _, x: x * 3, "int32")
    loop = function(lambda ops, x: ops.While([x], small, triple), "int32")
    outer = function(lambda ops, x: ops.Case(0, [x], ["int32"], [loop]), "int32")
    assert call(outer, 2) == [162]


def test_control_inputs_are_part_of_a_function():
    def checked(ops, x):
        return ops.Neg(x, control_inputs=[x, ops.Assert(x > 0, ["not positive"])])

    assert call(function(checked, "int32"), 1) == [-1]
    with pytest.raises(tfc.errors.InvalidArgumentError, match="not positive"):
        call(function(checked, "int32"), 0)


def test_a_graph_takes_its_own_functions_by_name():
    add = tfc.Graph().ops
    (first,) = add.PartitionedCall([1], ["int32"], function(lambda _, x: x * 3, "int32"))
    name = first.operation.attrs["f"]
    assert evaluate(add.Case(0, [first], ["int32"], [name])) == [9]
    with pytest.raises(ValueError, match=f"no function 'g'; the functions are '{name}'"):
        add.PartitionedCall([1], ["int32"], "g")


def test_a_function_that_asks_for_an_absent_device_runs():
    assert call(function(lambda ops, x: ops.Neg(x, device="/gpu:9"), "float32"), 1.0) == [-1]


def test_the_functions_of_an_imported_graph_can_be_called(oracle):
    def graph_with_a_function():
        @tf.function
        def halve(x):
            return x / 2

        outer = tf.function(lambda x: halve(x)).get_concrete_function(tf.TensorSpec([]))
        return outer.graph.as_graph_def().SerializeToString()

    graph = tfc.Graph.from_graph_def(oracle(graph_with_a_function))
    name = graph.operation("PartitionedCall").attrs["f"]
    assert list(graph.functions) == [name]
    assert call(graph.functions[name], 3.0) == [1.5]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (lambda o, x: ("f", [], [-x]), ValueError, "also depend on 'x'"),
        (lambda o, x: ("f", [x, x], [x]), tfc.errors.InvalidArgumentError, "more than once"),
        (lambda o, x: ("f", [x], ["x:1"]), ValueError, "no output 1"),
        (lambda o, x: ("f", [x], [tfc.Graph().ops.Neg(1)]), ValueError, "another graph"),
        (lambda o, x: ("f", [], o.VariableV2([], "int32")), tfc.errors.Error, "reference type"),
        (lambda o, x: ("", [x], [x]), ValueError, "not a valid name"),
        (lambda o, x: ("f\0", [x], [x]), ValueError, "not a valid name"),
    ],
)
def test_a_bad_function_is_refused(arguments, error, message):
    graph = tfc.Graph()
    with pytest.raises(error, match=message):
        graph.to_function(*arguments(graph.ops, graph.ops.Placeholder("int32", name="x")))
