"""Each op that XLA may be given, and each pair that it might merge, agrees with TensorFlow.

All of them meet every pair of some awkward values.
"""

import itertools

import numpy as np
import pytest

import tfc
from tests.optimize.bodies import body_of, ops_in, random, run
from tests.optimize.routes import kernels_alone
from tests.optimize.test_passes import after, compiling, outside_clusters
from tfc._capi.library import onednn_is_on
from tfc._optimize.backends.xla import COMPILABLE
from tfc._optimize.ir import rewritten

pytestmark = pytest.mark.library("2.15")

MAGNITUDES = [0, 1e-30, 1e-10, 1e-3, 0.5, 1, 1.5, 2.5, 3, 20, 80, 200, 1e10, 1e30, 3e38, np.inf]
VALUES = [np.nan, *MAGNITUDES, *(-value for value in MAGNITUDES[1:])]
SIZE = len(VALUES)

UNARY = """
    Abs Ceil Cos Elu Erf Erfc Exp Expm1 Floor LeakyRelu Log Log1p Neg OnesLike Reciprocal Relu Relu6
    Round Rsqrt Selu Sigmoid Sign Sin Softplus Softsign Sqrt Square Tanh ZerosLike
""".split()  # noqa: SIM905
BINARY = """
    Add AddV2 DivNoNan Equal FloorDiv FloorMod Greater GreaterEqual Less LessEqual Maximum Minimum
    Mul NotEqual RealDiv SquaredDifference Sub
""".split()  # noqa: SIM905
MOVING = """
    BatchToSpaceND BroadcastTo ConcatV2 Const DepthToSpace ExpandDims Fill GatherV2 Identity
    IdentityN If MirrorPad NoOp Pack Pad PadV2 Placeholder Rank Reshape ReverseV2 Shape ShapeN Size
    Slice SpaceToBatchND SpaceToDepth Split SplitV Squeeze StatelessIf StatelessWhile StridedSlice
    TensorListFromTensor TensorListGetItem TensorListLength TensorListReserve TensorListSetItem
    TensorListStack Tile Transpose Unpack While
""".split()  # noqa: SIM905
"""These compute no value."""


def single_ops(ops, a, b, real):
    yield from ((op, getattr(ops, op)(a)) for op in UNARY if (op, real) != ("Erf", np.float64))
    yield from ((op, getattr(ops, op)(a, b)) for op in BINARY)
    yield from ((f"Pow {exponent}", ops.Pow(a, real(exponent))) for exponent in (2, 3))
    yield "ClipByValue", ops.ClipByValue(a, real(-1), real(2))
    yield "AddN", ops.AddN([a, b])
    yield "MatrixBandPart", ops.MatrixBandPart(a, 0, 1)
    yield "Cast", ops.Cast(ops.Cast(a, np.float64), np.float32)
    flags = ops.Cast(a, np.bool_), ops.LogicalNot(ops.Cast(b, np.bool_))
    yield from ((op, getattr(ops, op)(*flags)) for op in ("LogicalAnd", "LogicalOr"))
    yield from ((op, getattr(ops, op)(flags[0], [0])) for op in ("All", "Any"))
    yield from ((op, getattr(ops, op)(flags[0], a, b)) for op in ("Select", "SelectV2"))

    pairs = ops.Reshape(ops.Pack([a, b], axis=2), [-1, 2])
    yield from ((op, getattr(ops, op)(pairs, [1])) for op in ("Max", "Mean", "Min", "Prod", "Sum"))
    yield from ((op, getattr(ops, op)(pairs)) for op in ("Softmax", "LogSoftmax"))
    yield "Cumsum", ops.Cumsum(pairs, 1)
    yield "BiasAdd", ops.BiasAdd(pairs, real([1, -2]))
    for value in (np.nan, 3, 3e38):
        row = int(np.flatnonzero(np.isclose(VALUES, value, equal_nan=True))[0])
        yield f"L2Loss {value}", ops.L2Loss(ops.GatherV2(b, row, 0))
    weights = real([[0, 0.25, 0.5], [1, 0, -0.25]])
    for op in ("MatMul", "BatchMatMul", "BatchMatMulV2"):
        yield op, getattr(ops, op)(pairs, weights)
    yield "BatchMatMulV3", ops.BatchMatMulV3(pairs, weights, real)
    yield "Einsum", ops.Einsum([pairs, weights], "ij,jk->ik")

    images, window = ops.Reshape(pairs, [1, -1, 2, 1]), real([0.5, 0, 0.25, -0.25])
    for op, channels in itertools.product(("MaxPool", "AvgPool"), (1, 19)):
        wide = ops.Tile(images, [1, 1, 1, channels])
        yield f"{op} {channels}", getattr(ops, op)(wide, [1, 1, 2, 1], [1] * 4, "SAME")
    for op in ("Conv2D", "DepthwiseConv2dNative"):
        yield op, getattr(ops, op)(images, window.reshape(1, 2, 1, 2), [1] * 4, "SAME")
    volumes = ops.ExpandDims(images, 0)
    yield "Conv3D", ops.Conv3D(volumes, window.reshape(1, 1, 2, 1, 2), [1] * 5, "SAME")
    sizes, taps = [1, SIZE**2, 4, 1], window[:3].reshape(1, 3, 1, 1)
    yield "Conv2DBackpropInput", ops.Conv2DBackpropInput(sizes, taps, images, [1, 1, 2, 1], "SAME")
    statistics = real([[0.1], [7], [2], [0.25]])
    for op in ("FusedBatchNorm", "FusedBatchNormV3") if real is np.float32 else ():
        yield op, getattr(ops, op)(images, *statistics, is_training=False).y


def pairs_of_ops(ops, a, b, real):
    """Each is simpler in real numbers."""
    yield "log of exp", ops.Log(ops.Exp(a))
    yield "log of a root", ops.Log(ops.Sqrt(a))
    yield "exp times exp", ops.Exp(a) * ops.Exp(b)
    yield "exp over exp", ops.Exp(a) / ops.Exp(b)
    yield "root of a square", ops.Sqrt(a * a)
    yield "square of a root", ops.Rsqrt(a) * ops.Rsqrt(a)
    yield "a divisor that is broadcast", a / ops.Max(b, [1], keep_dims=True)
    yield "one that may be zero", ops.DivNoNan(a, ops.Max(b, [1], keep_dims=True))
    yield "two divisions", (a / b) / b
    yield "a fraction as divisor", a / (b / a)
    yield "a difference of squares", a * a - b * b


def compared(cases, real):
    """Return the ops that were compiled, and the first difference of each case that has one."""
    x, y = (grid.astype(real) for grid in np.meshgrid(VALUES, VALUES))
    graph = tfc.Graph()
    a, b = (graph.ops.Placeholder(real, x.shape) for _ in range(2))
    outputs = dict(cases(graph.ops, a, b, real))
    with tfc.Session(graph, kernels_alone()) as session:
        expected = session.run([*outputs.values()], {a: x, b: y})
        body = body_of(session, [a, b], [*outputs.values()])
    compiled = rewritten(body, *compiling(x, y))
    assert outside_clusters(compiled) == {"StatefulPartitionedCall"}
    differences = {}
    for name, ours, theirs in zip(outputs, run(compiled, x, y), expected, strict=True):
        # Below the least normal number, some kernels give zero and some do not.
        if (is_off := ~np.isclose(ours, theirs, 1e-4, 2e-38, equal_nan=True)).any():
            differences[name] = ours[is_off][0], np.asarray(theirs)[is_off][0]
    return ops_in(body).keys(), differences


@pytest.mark.skipif(onednn_is_on(), reason="TensorFlow would put oneDNN's kernels for its own")
@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_each_op_that_may_be_compiled_agrees_with_its_kernel(real):
    tried, differences = compared(single_ops, real)
    assert not differences
    assert real is np.float64 or {*tried, *MOVING} >= COMPILABLE


@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_xla_does_not_simplify_what_overflows_or_rounds(real):
    assert not compared(pairs_of_ops, real)[1]


def test_the_uses_of_an_op_on_which_xla_differs_stay_outside():
    def build(ops, x):
        return [ops.Pow(x, x), ops.ClipByValue(x, x, -x), ops.Erf(ops.Cast(x, np.float64))]

    body = after(compiling(x := np.abs(random(4))), build, x)
    assert outside_clusters(body) >= {"Pow", "ClipByValue", "Erf"}
