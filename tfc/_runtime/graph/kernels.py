"""Which nodes have no kernel here, or none once TensorFlow has fused them."""

from collections.abc import Collection, Iterable, Mapping

from tfc._capi import graph as capi
from tfc._capi.fusion import may_be_grouped
from tfc._formats import protos
from tfc._formats.dtypes import DType
from tfc._formats.graphs import with_bodies
from tfc._formats.protos import Message
from tfc.errors import NotFoundError

PYTHON_CALLBACKS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
INLINED_BEFORE_PLACEMENT = frozenset(
    f"{prefix}{op}" for prefix in ("", "Stateless") for op in ("If", "While", "Case")
)
_ALWAYS_PLACED = frozenset(
    """
    AccumulateNV2 Const Identity NoOp Placeholder PlaceholderWithDefault PartitionedCall Reshape
    StatefulPartitionedCall VarHandleOp VarIsInitializedOp ReadVariableOp RestoreV2 SaveV2 Shape
    AssignVariableOp MergeV2Checkpoints ShardedFilename StaticRegexFullMatch StringJoin
    """.split()  # noqa: SIM905
)
"""The first is rewritten beforehand. The rest take any dtype, and looking would slow each load."""
_COMPILED_DEVICES = ("XLA_", "TPU")

# Only what was found is kept: an op library may yet add a kernel.
_placeable: set[tuple[str, frozenset[tuple[str, int]], frozenset[str] | None]] = set()


def kernels_of(op: str) -> list[Message]:
    listed = protos.parse("KernelList", capi.kernel_list(op)).kernel
    return [kernel for kernel in listed if not kernel.device_type.startswith(_COMPILED_DEVICES)]


def check_kernel(op: str, dtypes: Mapping[str, DType]) -> None:
    """Refuse dtypes that the op's definition allows, but that none of its kernels takes.

    An op with no kernels at all passes: it is rewritten before a run, or is for another runtime.
    """
    codes = {name: dtype.as_datatype_enum for name, dtype in dtypes.items()}
    if not _has_kernel(op, frozenset(codes.items()), None) and kernels_of(op):
        given = ", ".join(f"{name}={dtype}" for name, dtype in dtypes.items())
        raise NotFoundError(f"{op} has no kernel for {given} in this libtensorflow; use Cast")


def unplaceable_ops(
    nodes: Collection[Message], functions: Mapping[str, Message], device_types: Iterable[str]
) -> set[str]:
    """Return the ops among a graph's `nodes` that have no kernel for any of these devices."""
    inlined = with_bodies((n for n in nodes if n.op in INLINED_BEFORE_PLACEMENT), functions)
    uses = {(n.op, _dtype_codes(n)) for n in (*nodes, *inlined) if n.op not in _ALWAYS_PLACED}
    devices = frozenset(["DEFAULT", *device_types])
    return {op for op, codes in uses if op not in functions and not _has_kernel(op, codes, devices)}


def _dtype_codes(node: Message) -> frozenset[tuple[str, int]]:
    return frozenset((name, code) for name in node.attr if (code := node.attr[name].type))


def _has_kernel(op: str, codes: frozenset[tuple[str, int]], devices: frozenset[str] | None) -> bool:
    if (key := (op, codes, devices)) not in _placeable:
        kernels = (k for k in kernels_of(op) if devices is None or k.device_type in devices)
        if any(_takes(kernel, dict(codes)) for kernel in kernels):
            _placeable.add(key)
    return key in _placeable


def _takes(kernel: Message, codes: Mapping[str, int]) -> bool:
    return all(
        codes[constraint.name] in constraint.allowed_values.list.type
        for constraint in kernel.constraint
        if constraint.name in codes
    )


class GroupedConvolutions:
    """Finds the convolutions of a growing graph that may be grouped, and so must not be fused."""

    def __init__(self, graph: capi.RawGraph) -> None:
        self._graph, self._unseen = graph, graph.cursor()
        self._names: frozenset[str] = frozenset()

    def names(self) -> frozenset[str]:
        """Return those found so far, after a look at any new nodes. One thread at a time."""
        for raw in self._unseen():
            if capi.type_of(raw) == "Conv2D":
                node = protos.parse("NodeDef", capi.node_def_of(raw))
                if may_be_grouped(node, *map(self._graph.shape_of, capi.inputs_of(raw))):
                    self._names |= {node.name}
        return self._names
