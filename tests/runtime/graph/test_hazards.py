"""What crashes the C API's graph calls, or spoils a graph. Each runs in a child process."""

import pytest

from tests.runtime.ops.helpers import outcomes_in_child

HAZARDS = {
    # Bad output indices, and null operations.
    "tfc.Output(x.operation, 1).shape": "ValueError",
    "tfc.Output(x.operation, -1).dtype": "ValueError",
    "tfc.Output(x.operation, 2**32)": "ValueError",
    "tfc.Output(None, 0)": "TypeError",
    "tfc.Operation()": "TypeError",
    "object.__new__(tfc.Operation).name": "AttributeError",
    "add.Neg(object.__new__(tfc.Output))": "AttributeError",
    "graph.gradients('x:99', x)": "ValueError",
    "graph.gradients(x, x, 'x:99')": "ValueError",
    "graph.gradients(add.StopGradient(x), x)": "gives [None]",
    "add.NoOp(control_inputs=[None])": "TypeError",
    "add.NoOp(control_inputs=[x, x]).control_inputs[0].name": "gives x",
    "graph.__init__() or x.operation.attrs['shape']": "gives (2,)",
    # Shapes and counts.
    "add.Placeholder('float32', [2**62, 2**62])": "ValueError",
    "add.Placeholder('float32', [1] * 255)": "ValueError",
    "add.Placeholder('float32', [-2])": "ValueError",
    "add.Placeholder('float32', [1] * 254)[None]": "IndexError",
    "add.Split(0, x, 2**31)": "ValueError",
    "add.AddN([])": "ValueError",
    "add.Unpack(np.zeros(0), 0)": "gives []",
    # Opaque values that no op made.
    "add.Const(0, 'variant')": "TypeError",
    "add.TensorListLength(evaluate(add.TensorListFromTensor([1], [])))": "TypeError",
    "evaluate(add.Identity(p := add.Placeholder('variant')), {p: 0})": "TypeError",
    # What TensorFlow accepts, only to fail every later run.
    "add.Neg(tfc.Graph().ops.Neg(1))": "ValueError",
    "add.Neg(x, name='a b')": "ValueError",
    "add.Neg(x, device='CPU:0').operation.device": "gives /device:CPU:0",
    "evaluate(add.Neg([1.0], device='GPU:9'))": "gives [-1.]",
    # Gradients and functions.
    "graph.gradients(add.Exit(x), x)": "UnimplementedError",
    "len(graph.gradients((end := add.Exit(x)) * 2, end))": "gives 1",
    "graph.gradients(add.VarHandleOp('float32', []), x)": "TypeError",
    "graph.to_function('f', [], []).output_dtypes": "gives []",
    "add.PartitionedCall([x], [], graph.to_function('f', x, x))": "TypeError",
}


@pytest.fixture(scope="module")
def outcomes():
    return outcomes_in_child(HAZARDS)


@pytest.mark.parametrize("expression", HAZARDS)
def test_a_hazard_is_harmless(expression, outcomes):
    assert outcomes[expression].startswith(HAZARDS[expression])
