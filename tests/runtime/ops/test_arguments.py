"""The checks and conversions of a call, which both modes share."""

import numpy as np
import pytest

import tfc
from tests.runtime.ops.helpers import evaluate, function
from tests.support import tf
from tfc._formats import protos
from tfc._runtime.ops import attributes

NEGATE = function(lambda ops, x: -x, "int32")
ROW = np.array([1, 2], np.float32)


@pytest.fixture(params=["eager", "graph"])
def ops(request):
    return tfc.ops if request.param == "eager" else tfc.Graph().ops


def value_of(result):
    return (evaluate(result) if isinstance(result, tfc.Output) else result).tolist()


@pytest.mark.parametrize(
    ("call", "dtype", "value"),
    [
        (lambda o: o.AddV2(1, 2), "int32", 3),
        (lambda o: o.AddV2(1, 2.5), "float32", 3.5),
        (lambda o: o.AddV2(2.5, 1), "float32", 3.5),
        (lambda o: o.AddV2(1, 2**40), "int64", 2**40 + 1),
        (lambda o: o.AddV2(0.1, o.Const(0, "float64")), "float64", 0.1),
        (lambda o: o.AddV2(1e300, np.float64(0)), "float64", 1e300),
        (lambda o: o.AddV2(np.int8(1), 2), "int8", 3),
        (lambda o: o.AddV2(np.float32(1), np.float64(2)), "float64", 3),
        (lambda o: o.AddV2(o.Const(1, "int16"), np.int64(2)), "int16", 3),
        (lambda o: o.AddV2(o.Const(1, "float64"), tfc.Tensor(2.0)), "float64", 3),
        (lambda o: o.AddN([1, o.Const(1, "float16"), 1]), "float16", 3),
        (lambda o: o.Sqrt(4), "float32", 2),
        (lambda o: o.Sum([1, 2], []), "int32", [1, 2]),
        (lambda o: o.ConcatV2([[], [1]], 0), "int32", [1]),
        (lambda o: o.StringJoin([[], []]), "string", []),
        (lambda o: o.Range(0, 1, 0.5), "float32", [0, 0.5]),
        (lambda o: o.Tile([1], np.array([2], np.uint8)), "int32", [1, 1]),
        (lambda o: o.DecodeCSV(",", [[1], [np.float64(2)]])[1], "float64", 2),
        (lambda o: o.ParseSingleExample(b"", [7], 0, [], ["n"], [], [[]])[3][0], "int64", 7),
        (lambda o: o.Const([1, 2], "float64"), "float64", [1, 2]),
        (lambda o: o.Cast(1, np.int64), "int64", 1),
        (lambda o: o.Shape([1], out_type=None), "int32", [1]),
    ],
)
def test_plain_values_take_the_dtype_that_the_call_implies(ops, call, dtype, value):
    result = call(ops)
    assert (result.dtype.name, value_of(result)) == (dtype, value)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda o: o.Neg(), TypeError, "Neg is missing 'x'"),
        (lambda o: o.Neg(1, "n", 3), TypeError, "3 positional"),
        (lambda o: o.Neg(1, x=1), TypeError, "two values for 'x'"),
        (lambda o: o.Neg(1, T="int32"), TypeError, "no argument 'T'; the arguments are 'x'"),
        (lambda o: o.Neg(None), TypeError, "Neg: x is None"),
        (lambda o: o.Neg("a"), TypeError, "Neg: x: string is not one of .*float32"),
        (lambda o: o.Neg([[1], []]), ValueError, r"Neg: x\[1\]"),
        (lambda o: o.Sub(o.Neg(1), 0.5), TypeError, "Sub: y is 0.5"),
        (lambda o: o.Sub(o.Neg(1), 2**40), OverflowError, "Sub: y"),
        (lambda o: o.Sub(o.Neg(1), o.Neg(1.0)), TypeError, "y is float32, but must be int32"),
        (lambda o: o.AddN(ROW), TypeError, "takes a list of tensors"),
        (lambda o: o.AddN([1.0, None]), TypeError, r"inputs\[1\] is None"),
        (lambda o: o.DynamicStitch([[0]], [ROW, ROW]), ValueError, "makes N 2, but an earlier"),
        (lambda o: o.ReadVariableOp(1, "float32"), TypeError, "takes a resource"),
        (lambda o: o.Cast(1, "float"), TypeError, "Cast: DstT: 'float' is not a dtype"),
        (lambda o: o.Const(1, None), TypeError, "Const: dtype"),
        (lambda o: o.Const(1.5, "int32"), TypeError, "Const: value"),
        (lambda o: o.Shape(1, "float32"), TypeError, "float32 is not one of int32, int64"),
        (lambda o: o.MirrorPad(ROW, [[1, 1]], "WRAP"), ValueError, "'WRAP' is not one of"),
        (lambda o: o.StringJoin(["a"], 3), TypeError, "separator: expected a string"),
        (lambda o: o.Sum(ROW, 0, keep_dims=1), TypeError, "expected True or False"),
        (lambda o: o.Pack([1], axis=0.0), TypeError, "Pack: axis"),
        (lambda o: o.Pack([1], axis=True), TypeError, "expected an integer"),
        (lambda o: o.Pack([1], axis=2**63), OverflowError, "range of int64"),
        (lambda o: o.LeakyRelu(ROW, "1"), TypeError, "expected a number"),
        (lambda o: o.LeakyRelu(ROW, 1e60), OverflowError, "LeakyRelu: alpha"),
        (lambda o: o.Split(0, ROW, 0), ValueError, "expected at least 1, not 0"),
        (lambda o: o.Squeeze(ROW, 0), TypeError, "axis: expected a list"),
        (lambda o: o.AvgPool(ROW, [1], [1], "SAME"), ValueError, "a list of at least 4"),
        (lambda o: o.EnsureShape(ROW, [-2]), ValueError, "negative size other than -1"),
        (lambda o: o.PartitionedCall([1], ["int32"], len), TypeError, "expected a tfc.Function"),
        (lambda o: o.If(True, [1], ["bool"], NEGATE, NEGATE), TypeError, "Tout is .* returns"),
    ],
)
def test_a_bad_call_names_its_fault(ops, call, error, message):
    with pytest.raises(error, match=message):
        call(ops)


def test_a_count_is_read_once(ops):
    class Rising:
        count = 1

        def __index__(self):
            self.count += 1
            return self.count

    assert [value_of(half) for half in ops.Split(0, ROW, Rising())] == [[1], [2]]


def test_variables_are_separate_unless_they_share_a_name(ops):
    handles = [ops.VarHandleOp("int32", [], shared_name=name) for name in ("", "", "one", "one")]
    writes = [ops.AssignVariableOp(handle, n) for n, handle in enumerate(handles[:3])]
    after = {"control_inputs": writes} if ops is not tfc.ops else {}
    reads = [ops.ReadVariableOp(handle, "int32", **after) for handle in handles]
    assert value_of(ops.Pack(reads)) == [0, 1, 2, 2]


def test_the_kinds_of_attribute_that_only_custom_ops_take(oracle):
    def read(bools, tensors):
        bools, tensors = (tf.compat.v1.AttrValue.FromString(data).list for data in (bools, tensors))
        return list(bools.b), [tf.make_ndarray(tensor).tolist() for tensor in tensors.tensor]

    values = {"list(bool)": [False, True], "list(tensor)": [ROW, "a"]}
    encoded = [attributes.encode(protos.new("AttrDef", type=k), v) for k, v in values.items()]
    assert oracle(read, *encoded) == ([False, True], [[1, 2], b"a"])
