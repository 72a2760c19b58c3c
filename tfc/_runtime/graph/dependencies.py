"""What a run of a live graph needs, in nodes and in kernels, and what it changes."""

import functools
import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple, TypeAlias

from tfc._capi import graph as capi
from tfc._capi.fusion import may_be_grouped
from tfc._capi.graph import RawGraph, RawOperation, RawOutput, op_def
from tfc._formats import protos
from tfc._formats.dtypes import DType
from tfc._formats.graphs import PLACEHOLDERS, reach, with_bodies
from tfc._formats.protos import Message
from tfc.errors import NotFoundError

Ends: TypeAlias = Collection[RawOutput | RawOperation]


class Upstream(NamedTuple):
    """The part of a graph that a run needs."""

    operations: set[RawOperation]
    read: set[RawOutput]
    """All that they read or that is fetched, whether it is computed or fed."""


def upstream(ends: Ends, given: Iterable[RawOutput] = ()) -> Upstream:
    """Return the operations that must run for `ends` once `given` is fed."""
    fed, read = set(given), {end for end in ends if isinstance(end, tuple)}

    def sources(operation: RawOperation) -> list[RawOperation]:
        read.update(inputs := capi.inputs_of(operation))
        # TensorFlow skips a placeholder that is fed, even as a control input.
        controls = [raw for raw in capi.control_inputs_of(operation) if (raw, 0) not in fed]
        return [raw[0] for raw in inputs if raw not in fed] + controls

    targets = [end for end in ends if not isinstance(end, tuple)]
    return Upstream(reach([raw[0] for raw in read - fed] + targets, sources), read)


def must_be_fed(
    candidates: Iterable[RawOutput], ends: Ends, given: Collection[RawOutput]
) -> set[RawOutput]:
    """Return the `candidates` that `ends` read, and that cannot be computed from `given`."""
    if not (unfed := set(candidates).difference(given)):
        return unfed
    read = upstream(ends, given).read
    return {o for o in unfed if o in read and unfed_placeholders([o], given)}


def unfed_placeholders(ends: Ends, given: Iterable[RawOutput]) -> list[str]:
    """Return the names of the placeholders that `ends` need beside `given`."""
    needed = upstream(ends, given).operations
    return sorted(capi.name_of(raw) for raw in needed if capi.type_of(raw) in PLACEHOLDERS)


def node_defs(operations: Iterable[RawOperation]) -> list[Message]:
    """Return the NodeDefs of all but the constants, which do nothing and may be large."""
    kept = (raw for raw in operations if capi.type_of(raw) != "Const")
    return [protos.parse("NodeDef", capi.node_def_of(raw)) for raw in kept]


def function_defs(graph: RawGraph) -> dict[str, Message]:
    definitions = (protos.parse("FunctionDef", data) for data in graph.function_defs())
    return {definition.signature.name: definition for definition in definitions}


_HARMLESS = frozenset(
    """
    Assert CheckNumerics CheckNumericsV2 Case If While StatefulPartitionedCall
    RefEnter RefExit RefIdentity RefMerge RefSwitch
    DisableCopyOnRead ReadVariableOp ResourceGather ResourceGatherNd VarHandleOp VarIsInitializedOp
    Variable VariableShape VariableV2 HashTable HashTableV2 MutableDenseHashTableV2
    MutableHashTableOfTensorsV2 MutableHashTableV2 LookupTableExport LookupTableExportV2
    LookupTableFind LookupTableFindV2 LookupTableSize LookupTableSizeV2 ReadFile
    SentencepieceDetokenizeOp SentencepieceIdToStringOp SentencepieceOp SentencepieceStringToIdOp
    SentencepieceTokenizeOp SentencepieceTokenizeWithOffsetsOp SentencepieceVocabSizeOp
    WordpieceTokenizeWithOffsets
    """.split()  # noqa: SIM905
)
"""Ops that TensorFlow calls stateful, but that only read, or only call a function."""


def outline_of(nodes: Collection[Message]) -> set[str]:
    """Return the names of the ops and the functions that `nodes` use directly."""
    names = {node.op for node in nodes}
    if callers := {*filter(may_call, names)}:  # Attributes are slow to read, and few ops need it.
        values = (value for node in nodes if node.op in callers for value in node.attr.values())
        names.update(func.name for value in values for func in (value.func, *value.list.func))
    return names - {""}


@functools.cache
def may_call(op: str) -> bool:
    """Tell whether `op` may have a function among its attributes."""
    data = op_def(op)
    return data is None or any("func" in attr.type for attr in protos.parse("OpDef", data).attr)


def ops_run(graph: RawGraph, ends: Ends) -> set[str]:
    """Return the ops that computing `ends` may run, with whole function bodies."""
    nodes = node_defs(upstream(ends).operations)
    return {node.op for node in with_bodies(nodes, function_defs(graph))}


@functools.cache
def changes_state(op: str) -> bool:
    """Tell whether `op` is not known to leave all state alone."""
    if op in _HARMLESS or op.startswith("TensorArray"):  # A tensor array lasts for one run.
        return False
    if (data := op_def(op)) is None:
        return True
    definition = protos.parse("OpDef", data)
    return definition.is_stateful or any(argument.is_ref for argument in definition.input_arg)


_LEAVES_NOTHING = re.compile(
    r"""
      Print(V2)? | Timestamp | Abort | WriteFile | Save(V2|Slices)? | Restore(V2|Slice)?
    | MergeV2Checkpoints | LookupTableExport(V2)? | Mutable\w*HashTable\w*
    | IsVariableInitialized | Stack(Push|Pop|Close)?(V2)?
    | Random(Uniform(Int)?|StandardNormal|Gamma|Poisson(V2)?|Shuffle|Crop) | Multinomial
    | (Parameterized)?TruncatedNormal | SampleDistortedBoundingBox(V2)? | \w+CandidateSampler
    | Empty | RefNextIteration
    """,
    re.VERBOSE,
)
"""Ops with effects that do not outlast the run, lie outside the session, or only draw numbers."""

_ONLY_ACCUMULATES = re.compile(
    r"(Resource)?((Sparse)?Apply|Scatter)\w+|Assign(Add|Sub)(VariableOp)?"
)
"""Ops that compute into a variable's own memory, as those of a training step do."""


_WRITES_SAVEABLE = re.compile(
    rf"{_ONLY_ACCUMULATES.pattern}|Assign(VariableOp)?|(Resource)?(CountUpTo|StridedSliceAssign)"
    r"|LookupTable(Insert|Remove|Import)(V2)?|Rng(ReadAnd)?Skip"
)


def writes_saveable(op: str) -> bool:
    """Tell whether `op` writes to a variable or a table, which a checkpoint can hold."""
    return bool(_WRITES_SAVEABLE.fullmatch(op))


def changes_session(op: str) -> bool:
    """Tell whether later runs may answer differently once `op` has run."""
    return changes_state(op) and not _LEAVES_NOTHING.fullmatch(op)


def takes_memory(op: str) -> bool:
    """Tell whether `op` may write to the memory of an input, or hold it after the run."""
    return op.startswith("Inplace") or (changes_session(op) and not _ONLY_ACCUMULATES.fullmatch(op))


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
