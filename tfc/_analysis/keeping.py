"""What a run leaves behind: a change to its session, or a hold on the memory that it was fed."""

import re

from tfc._analysis.effects import changes_state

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
