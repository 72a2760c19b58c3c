"""What the proof knows of a tensor: how its value in a joint run follows from the runs alone.

A *part* is what would be run alone: one caller's rows, or one row of a table. It has a row or more.
"""

import enum
import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

MOST_ELEMENTS = 64
"""The elements of larger tensors are not followed. Shapes and axes are never that long."""


class UnprovenError(Exception):
    """A rule does not cover these inputs."""


class MixingError(UnprovenError):
    """An op works across the rows."""


@dataclass(frozen=True)
class Count:
    """A size that is the sum of each part's own: `factor` for each `unit`, and then `extra`.

    The unit is a row, or something of which rows have any number, such as words. A factor of None
    is not known, but is the same in every run.
    """

    unit: Hashable
    factor: int | None = 1
    extra: int = 0

    def times(self, factor: int | None) -> "Count":
        require(not self.extra)
        return Count(self.unit, product([self.factor, factor]))

    def plus(self, extra: int) -> "Count":
        return Count(self.unit, self.factor, self.extra + extra)


ROWS = Count("row")

Size: TypeAlias = int | Count | None
"""None is not known, but is the same in every run."""
Shape: TypeAlias = tuple[Size, ...]


class Role(enum.Enum):
    PLAIN = enum.auto()
    """The parts' tensors, end to end along the axis whose size is a Count. With no such axis, the
    tensor is *shared*: the same in every run."""
    SIZES = enum.auto()
    """A few numbers, some of which are Counts or Mixed."""
    ALL = enum.auto()
    """Booleans that are all true only if they are for every part."""
    POSITIONS = enum.auto()
    """As PLAIN, but its numbers count among `into`, and each part's point at its own share."""
    SPLITS = enum.auto()
    """The row splits that divide `into`."""
    STARTS = enum.auto()
    """All of those but the last."""
    LIMITS = enum.auto()
    """All of those but the first."""
    INDICES = enum.auto()
    """Those of a sparse tensor: a column of POSITIONS, and then plain ones."""
    POINTS = enum.auto()
    """As INDICES, but the plain columns may be out of range."""
    UNSET = enum.auto()
    """A tensor list with no elements yet. Any other list counts as the stack of its elements."""
    TURN = enum.auto()
    """The counter of a loop that has a turn for each of `into`."""
    NEXT_TURN = enum.auto()
    HAS_TURN = enum.auto()
    """Whether that counter is less than `into`."""
    OWN = enum.auto()
    """Computed in such a turn from its own row, and from what is shared."""
    OWN_LIST = enum.auto()
    """A list in which each turn has put something of its own."""


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor that keeps the parts apart. Its shape is None if the rank is not known.

    One object stands for one tensor, so rules may compare them with ``is``.
    """

    shape: Shape | None = None
    role: Role = Role.PLAIN
    into: Count | None = None
    """What the role refers to. For plain row lengths, it is their sum."""
    known: NDArray[Any] | None = None
    """The elements of a small tensor, each a Size, a bool or Mixed."""

    @property
    def sizes(self) -> Shape:
        if self.shape is None:
            raise UnprovenError
        return self.shape

    @property
    def axis(self) -> int | None:
        """The axis along which the parts are joined."""
        return next((i for i, size in enumerate(self.shape or ()) if isinstance(size, Count)), None)

    @property
    def is_shared(self) -> bool:
        return self.role is Role.PLAIN and self.axis is None

    @property
    def tells_of_batch(self) -> bool:
        """Whether its very numbers are sure to depend on the other parts."""
        if self.role is Role.SIZES:
            return any(isinstance(n, Count) and n.factor for n in self.listed())
        return self.role in (Role.ALL, Role.POSITIONS)

    @property
    def is_small(self) -> bool:
        if self.known is not None:
            return True
        size = product(self.shape) if self.is_shared and self.shape is not None else None
        return size is not None and size <= MOST_ELEMENTS

    @property
    def elements(self) -> NDArray[Any]:
        require(self.is_small)
        return np.full([*map(fixed, self.sizes)], None) if self.known is None else self.known

    def listed(self) -> list[Any]:
        return [*self.elements.flat]

    def integers(self) -> list[int]:
        require(all(isinstance(number, int) for number in self.listed()))
        return self.listed()

    def integer(self) -> int:
        (number,) = self.integers()
        return number

    def is_only(self, number: Size) -> bool:
        """Tell whether it has one element, which is sure to be `number`."""
        return self.known is not None and self.known.size == 1 and same(self.known.item(), number)


class Origin(NamedTuple):
    """An op that the proof could not pass."""

    op: str
    name: str
    is_sure: bool = False
    is_unknown: bool = False
    """Whether there is no rule for the op, as opposed to one whose condition fails."""

    def __str__(self) -> str:
        node = f"its {self.op} {self.name!r}"
        if self.is_sure:
            return f"{node} works across the rows of a batch"
        return f"the graph does not show that {node} works on each row alone"


@dataclass(frozen=True, eq=False)
class Mixed:
    """A tensor that may depend on several parts, with the op and the inputs that gave it."""

    op: str
    inputs: Sequence["Value | Mixed"]
    origin: Origin
    is_unreachable: bool = False
    """No run that succeeds computes it: it follows a failed assertion, or is in a dead branch."""


Fact: TypeAlias = Value | Mixed


def require(condition: object, error: type[UnprovenError] = UnprovenError) -> None:
    if not condition:
        raise error


def require_shared(*inputs: Value) -> None:
    require(all(x.is_shared for x in inputs))


def to_blame(origins: Iterable[Origin]) -> Origin:
    """Return the first that is sure to mix rows, or else that fails a rule, or else the first."""
    return max(origins, key=lambda origin: (origin.is_sure, not origin.is_unknown))


def fixed(size: Size) -> int:
    if not isinstance(size, int):
        raise UnprovenError
    return size


def leave_alone(*sizes: Any) -> None:
    """Raise unless an op that works along axes of these `sizes` stays within each row."""
    require(not any(isinstance(size, Count | Mixed) for size in sizes), MixingError)


def same(first: object, second: object) -> bool:
    """Tell whether two sizes are sure to be equal."""
    is_known = first.factor is not None if isinstance(first, Count) else first is not None
    return is_known and first == second


def product(sizes: Iterable[Any]) -> int | None:
    leave_alone(*(sizes := list(sizes)))
    return None if None in sizes else math.prod(sizes)


def shaped(sizes: Iterable[Any], role: Role = Role.PLAIN, into: Count | None = None) -> Value:
    """Return a tensor of these sizes, of which at most one may depend on the parts."""
    shape = tuple(sizes)
    counts = [size for size in shape if isinstance(size, Count)]
    leave_alone(*counts[1:], *(size for size in shape if isinstance(size, Mixed)))
    require(all(count.extra == (role is Role.SPLITS) for count in counts))
    return Value(shape, role, into)


def holding(elements: object) -> Value:
    """Return a small tensor with these elements."""
    known = np.asarray(elements, object)
    is_shared = not any(isinstance(element, Count | Mixed) for element in known.flat)
    return Value(known.shape, Role.PLAIN if is_shared else Role.SIZES, known=known)


def splits_of(rows: Size, values: Count) -> Value:
    if not isinstance(rows, Count):
        raise UnprovenError
    return shaped([rows.plus(1)], Role.SPLITS, values)


def common_shape(shapes: Sequence[Shape]) -> Shape:
    """Return the shape of tensors that an op needs to be alike."""
    return tuple(map(_common_size, zip(*shapes, strict=True)))


def _common_size(sizes: Sequence[Size]) -> Size:
    if any(isinstance(size, Count) for size in sizes):
        require(all(size is sizes[0] or same(size, sizes[0]) for size in sizes))
    return next((size for size in sizes if size is not None), None)


def broadcast(shapes: Sequence[Shape]) -> Shape:
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return tuple(_common_size([size for size in column if size != 1] or [1]) for column in columns)


def either(first: Value, second: Value) -> Value:
    """Return what holds of a tensor that is one of two, by a choice that all parts share."""
    if first is second or second.role is Role.UNSET:
        return first
    if first.role is Role.UNSET:
        return second
    if first.known is not None and second.known is not None and first.shape == second.shape:
        pairs = zip(first.listed(), second.listed(), strict=True)
        elements = np.array([_either(*pair) for pair in pairs], object)
        return holding(elements.reshape(first.known.shape))
    require(first.role is second.role and first.role is not Role.SIZES)
    into = first.into if same(first.into, second.into) else None
    require(into or first.role in (Role.PLAIN, Role.ALL, Role.OWN))
    if first.shape is None or second.shape is None or len(first.shape) != len(second.shape):
        require(first.axis is None and second.axis is None)
        return Value(None, first.role, into)
    return Value(tuple(map(_either, first.shape, second.shape)), first.role, into)


def _either(first: Any, second: Any) -> Any:
    if first == second:
        return first
    require(not isinstance(first, Count | Mixed) and not isinstance(second, Count | Mixed))
    return None
