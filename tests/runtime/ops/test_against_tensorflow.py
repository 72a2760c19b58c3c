"""Ops give what ``tf.raw_ops`` gives, in both modes."""

import numpy as np
import pytest

import tfc
from tests.runtime.ops.cases import CASES
from tests.runtime.ops.helpers import assert_same, function
from tests.support import tf
from tfc._runtime.ops.registry import definition_of


def official_results(cases):
    def argument(value):
        if isinstance(value, list):
            return [argument(item) for item in value]
        if not isinstance(value, dict):
            return value
        body = tf.function(lambda x: getattr(tf.raw_ops, value["op"])(x=x, y=value["constant"]))
        return body.get_concrete_function(tf.TensorSpec(None, tf.int32))

    def result(name, arguments):
        arguments = {key: argument(value) for key, value in arguments.items()}
        op = getattr(tf.raw_ops, name)
        if name == "Const":  # Its wrapper works only in a graph.
            arguments["value"] = tf.make_tensor_proto(arguments["value"])
            return None, tf.function(lambda: op(**arguments))()
        outputs = op(**arguments)
        return getattr(outputs, "_fields", None), list(outputs) if isinstance(
            outputs, tuple
        ) else outputs

    return {name: result(name, arguments) for name, arguments in cases.items()}


@pytest.fixture(scope="module")
def official(oracle):
    return oracle(official_results, CASES)


def arguments_for(name, convert_array):
    def argument(value):
        if isinstance(value, list):
            return [argument(item) for item in value]
        if isinstance(value, dict):
            return function(lambda ops, x: getattr(ops, value["op"])(x, value["constant"]), "int32")
        return convert_array(value) if isinstance(value, np.ndarray) and name != "Const" else value

    return {key: argument(value) for key, value in CASES[name].items()}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("convert", [np.asarray, tfc.EagerTensor], ids=["arrays", "tensors"])
def test_eager_result(name, convert, official):
    fields, expected = official[name]
    op, arguments = getattr(tfc.ops, name), arguments_for(name, convert)
    for result in op(**arguments), op(**arguments):  # The second call may be remembered.
        assert getattr(result, "_fields", None) == fields
        if expected is None:
            assert result is None
        else:
            assert_same(result, expected)


@pytest.mark.parametrize("name", CASES)
def test_graph_result(name, official):
    graph, feeds = tfc.Graph(), {}

    def placeholder(array):
        output = graph.ops.Placeholder(array.dtype, array.shape)
        feeds[output] = array
        return output

    fields, expected = official[name]
    outputs = getattr(graph.ops, name)(**arguments_for(name, placeholder))
    assert getattr(outputs, "_fields", None) == fields
    with tfc.Session(graph) as session:
        result = session.run(outputs, feeds)
    if expected is None:
        assert (outputs.type, result) == (name, None)
    else:
        assert_same(result, expected)


def test_the_cases_cover_every_kind_of_attribute_that_a_kernel_takes():
    kinds = {
        op.attrs[attr].type
        for op in map(definition_of, CASES)
        for parameter, attr in op.attr_parameters.items()
        if parameter in CASES[op.name]
    }
    listed = {"string", "int", "float", "type", "shape", "func"}
    assert kinds == {"bool", "tensor", *listed, *(f"list({kind})" for kind in listed)}
    assert len(CASES) >= 60
