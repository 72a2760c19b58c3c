"""Hands XLA the parts of a body that it can compile once, for the shapes that the body has.

XLA compiles anew for each shape of an input, and for each value of an integer that it needs to
know, and it clamps an index that TensorFlow would refuse. So only floats and booleans of fixed
shapes enter a cluster, and the integers in one come from constants and shapes alone.
"""

from collections import defaultdict
from collections.abc import Callable

from tfc._formats import dtypes
from tfc._formats.dtypes import Kind, kind_of
from tfc._formats.protos import PartialShape
from tfc._optimize.ir import Body, Node, Ref
from tfc._optimize.ir.node import LOOPS, is_opaque
from tfc._optimize.ir.shapes import infer_shapes, is_static
from tfc._optimize.ir.writing import is_large_constant
from tfc._optimize.passes.join_products import join_products
from tfc._optimize.passes.match_kernels import can_match, left_to_grappler, match_kernels

_MEASURES = frozenset({"Shape", "ShapeN", "Size", "Rank", "TensorListLength"})
COMPILABLE = _MEASURES | frozenset(
    """
    Abs Add AddN AddV2 All Any AvgPool BatchMatMul BatchMatMulV2 BatchMatMulV3 BatchToSpaceND
    BiasAdd BroadcastTo Cast Ceil ClipByValue ConcatV2 Const Conv2D Conv2DBackpropInput Conv3D Cos
    Cumsum DepthToSpace DepthwiseConv2dNative DivNoNan Einsum Elu Equal Erf Erfc Exp ExpandDims
    Expm1 Fill Floor FloorDiv FloorMod FusedBatchNorm FusedBatchNormV3 GatherV2 Greater GreaterEqual
    Identity IdentityN If L2Loss LeakyRelu Less LessEqual Log Log1p LogSoftmax LogicalAnd LogicalNot
    LogicalOr MatMul MatrixBandPart Max MaxPool Maximum Mean Min Minimum MirrorPad Mul Neg NoOp
    NotEqual OnesLike Pack Pad PadV2 Placeholder Pow Prod RealDiv Reciprocal Relu Relu6 Reshape
    ReverseV2 Round Rsqrt Select SelectV2 Selu Sigmoid Sign Sin Slice Softmax Softplus Softsign
    SpaceToBatchND SpaceToDepth Split SplitV Sqrt Square SquaredDifference Squeeze StatelessIf
    StatelessWhile StridedSlice Sub Sum Tanh TensorListFromTensor TensorListGetItem
    TensorListReserve TensorListSetItem TensorListStack Tile Transpose Unpack While ZerosLike
    """.split()  # noqa: SIM905
)
"""The tests compare each of these with TensorFlow's own kernel."""
_IDLE = frozenset({"Const", "Identity", "NoOp"})
_CHECKING_INTEGERS = frozenset(
    {"FloorDiv", "FloorMod", "GatherV2", "Slice", "TensorListGetItem", "TensorListSetItem"}
)
_FLOATS = (dtypes.float32, dtypes.float64)
_FREE_TO_ENTER = (*_FLOATS, dtypes.bool_)
_DTYPES = (*_FREE_TO_ENTER, dtypes.int32, dtypes.int64, dtypes.variant)


def compile_clusters(body: Body, least_nodes: int = 1) -> None:
    """A cluster is compiled if it has `least_nodes`, or a loop or a branch."""
    shape_of, excluded = infer_shapes(body), left_to_grappler(body)
    for name in sorted(excluded):
        _state_shapes(body, name, shape_of, excluded)
    shape_of, excluded = infer_shapes(body) if excluded else shape_of, {*excluded, *body.arguments}
    while True:
        clusters = _assign(body, shape_of, excluded)
        if not (leaking := _leaking_lists(body, clusters)):
            break
        excluded |= leaking
    members = defaultdict(list)
    for name, cluster in clusters.items():
        members[cluster].append(name)
    for names in members.values():
        nodes = [body.nodes[name] for name in names]
        is_worth_it = len(nodes) >= least_nodes or any(node.functions for node in nodes)
        if is_worth_it and not all(node.op in _IDLE for node in nodes):
            _outline(body, names)


def _state_shapes(
    body: Body, name: str, shape_of: Callable[[Ref], PartialShape], among: set[str]
) -> None:
    """Grappler rewrites a node only if it knows the shapes that enter, which a cluster hides."""

    def stated(ref: Ref) -> Ref:
        if ref.node in among or body.value(ref) is not None:
            return ref
        ensure = Node.of("EnsureShape", ref, T=body.dtype(ref), shape=shape_of(ref))
        return body.add(f"{name}/shape", ensure)

    body.nodes[name] = body.nodes[name].replace(inputs=tuple(map(stated, body.nodes[name].inputs)))


def _can_compile(body: Body, node: Node) -> bool:
    inputs = [body.dtype(ref) for ref in node.inputs]
    if node.op not in COMPILABLE or not all(dtype in _DTYPES for dtype in (*inputs, *node.dtypes)):
        return False
    if not can_match(body, node):
        return False
    if node.functions:
        inner = (_can_compile(f, each) for f in node.bodies for each in f.nodes.values())
        is_rewritten = any(map(left_to_grappler, node.bodies))
        return all(inner) and not is_rewritten and not _values_steer_integers(node)
    reads_values = node.op not in _MEASURES and any(dtype in _FREE_TO_ENTER for dtype in inputs)
    return not (reads_values and any(kind_of(dtype) is Kind.INTEGER for dtype in node.dtypes))


def _values_steer_integers(node: Node) -> bool:
    """A loop that a value ends may count, and a branch that one chooses may give an index.

    It may also use an index that is wrong, which no sample need have shown.
    """
    if node.op not in LOOPS:
        inner = (each.op for branch in node.bodies for each in branch.all_nodes())
        gives_integers = not all(dtype in _FREE_TO_ENTER for dtype in node.dtypes)
        return gives_integers or not _CHECKING_INTEGERS.isdisjoint(inner)
    (condition,) = node.functions["cond"]
    return any(node.dtypes[i] in _FREE_TO_ENTER for i in condition.places_read(*condition.results))


def _assign(
    body: Body, shape_of: Callable[[Ref], PartialShape], excluded: set[str]
) -> dict[str, int]:
    """Number the clusters so that no path leaves one and comes back to it."""
    clusters: dict[str, int] = {}
    stages: dict[str, int] = {}  # The first cluster that a reader of each node could join.
    in_tf1_flow = body.tf1_flow()

    def can_enter(ref: Ref, stage: int) -> bool:
        if clusters.get(ref.node) == stage or body.value(ref) is not None:
            return True
        is_fixed = ref.node in clusters or is_static(shape_of(ref))
        return is_fixed and body.dtype(ref) in _FREE_TO_ENTER

    for name, node in body.in_order():
        stage = stages[name] = max((stages.get(source, 0) for source in node.sources), default=0)
        if name in in_tf1_flow or not node.sources:
            continue
        if (
            name not in excluded
            and _can_compile(body, node)
            and all(can_enter(ref, stage) for ref in node.inputs)
        ):
            clusters[name] = stage
        elif any(clusters.get(source) == stage for source in node.sources):
            stages[name] += 1
    return clusters


def _leaking_lists(body: Body, clusters: dict[str, int]) -> set[str]:
    """Return the nodes whose tensor lists are read outside: XLA has its own form for those."""
    return {
        ref.node
        for name, node in body.nodes.items()
        for ref in node.inputs
        if ref.node in clusters and name not in clusters and is_opaque(body.dtype(ref))
    }


def _outline(body: Body, names: list[str]) -> None:
    """Move the nodes into a function. Each leaves a NoOp behind, for whatever waits for it."""
    function = Body({name: body.nodes[name] for name in names})
    inside, passed = set(names), {}
    waits: dict[str, None] = {}
    for name in names:
        node = body.nodes[name]
        waits |= dict.fromkeys(control for control in node.controls if control not in inside)
        function.nodes[name] = node.replace(controls=())
        for ref in (ref for ref in node.inputs if ref.node not in inside and ref not in passed):
            source = body.nodes[ref.node]
            # XLA would reorder sums around a weight that it can see, as TensorFlow would.
            is_hidden = source.is_weight and body.dtype(ref) in _FLOATS
            if body.value(ref) is not None and not (is_hidden or is_large_constant(source)):
                function.nodes[ref.node] = source
            else:
                passed[ref] = Node.of("Placeholder", dtype=body.dtype(ref))
    arguments = {ref: function.add(f"{ref.node}/fed", node) for ref, node in passed.items()}
    function.arguments = [argument.node for argument in arguments.values()]
    function.redirect(arguments)

    outside = [node for name, node in body.nodes.items() if name not in inside]
    read = [*body.results, *(ref for node in outside for ref in node.inputs)]
    function.results = [ref for ref in dict.fromkeys(read) if ref.node in inside]
    join_products(function)
    match_kernels(function)
    _keep_control_flow_whole(function)
    call = function.called(*arguments).with_attrs(_XlaMustCompile=True)
    compiled = body.add("xla", call.replace(controls=tuple(waits))).node
    body.redirect({ref: Ref(compiled, port) for port, ref in enumerate(function.results)})
    for name in names:
        body.nodes[name] = Node.of("NoOp").replace(controls=(compiled,))
    body.prune()


def _keep_control_flow_whole(body: Body) -> None:
    """TensorFlow would turn it into TF1's nodes, which XLA then could not read."""
    body.rewrite_functions(_keep_control_flow_whole)
    for name, node in body.nodes.items():
        if node.functions:
            public = {attr: value for attr, value in node.attrs.items() if attr[0] != "_"}
            body.nodes[name] = node.replace(attrs=public)
