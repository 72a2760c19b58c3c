"""Which rows share a run.

Rows are tried together. Those that cannot be stacked are halved until their parts can, which both
separates rows of different shapes and finds a bad row, at no cost to the rows that are in order.
Rows that might affect each other's results run one at a time.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from tfc._data.mixing import Mixing, mixing_of
from tfc._data.stacking import common_value, fixed_batch_size, for_each_row, is_stacked, stack
from tfc._formats.description.composite_inputs import Input
from tfc._runtime.signature import Runner
from tfc._runtime.signature.inputs import REFUSALS, remark_on

Cut: TypeAlias = Callable[[range], Mapping[str, Any]]
"""Gives the columns of some rows by input, or raises ValueError if they cannot share a run."""


class RowError(Exception):
    """Some rows were refused, by tfc or by TensorFlow. Each caller names them in its own terms."""

    def __init__(
        self, rows: range, cause: Exception, column: str | None = None, remark: str = ""
    ) -> None:
        super().__init__(f"{cause}{remark}")
        self.rows, self.cause, self.column = rows, cause, column


class Batch(NamedTuple):
    rows: range
    feeds: dict[str, Any]
    is_stacked: bool
    """Whether any input has an item for each row. If not, there is one row."""
    fixed_size: int | None
    """The number of rows that the inputs insist on, if they do."""


class Batcher:
    """Encodes rows for `runner`, and runs nothing. The `shared` inputs go with every row."""

    def __init__(self, runner: Runner, shared: Mapping[str, Any]) -> None:
        self.runner, self.shared = runner, shared
        self._mixings: dict[tuple[tuple[str, ...], ...], Mixing] = {}

    def mixing(self, names: Collection[str], joined: Collection[str]) -> Mixing:
        """Return whether rows may share a run, if they give `names` and stack those in `joined`."""
        if (key := (tuple(names), tuple(joined))) not in self._mixings:
            self._mixings[key] = mixing_of(self.runner, [*names, *self.shared], joined)
        return self._mixings[key]

    def describe(self, names: Collection[str]) -> Mapping[str, Input]:
        if repeated := [name for name in names if name in self.shared]:
            raise ValueError(f"the input {repeated[0]!r} is given both here and for all rows")
        return self.runner.describe([*names, *self.shared])

    def batches(self, cut: Cut, rows: range, most: int | None = None) -> Iterator[Batch]:
        """Yield `rows` in order, up to `most` at a time. A bad row raises RowError."""
        pending = [rows]
        while pending:
            part = pending.pop()
            try:
                found = self._batch(cut, part, most)
            except RowError:
                if len(part) == 1:
                    raise
                found = (len(part) + 1) // 2
            if isinstance(found, Batch):
                yield found
            else:
                pending += reversed([part[i : i + found] for i in range(0, len(part), found)])

    def _batch(self, cut: Cut, rows: range, most: int | None) -> Batch | int:
        """Return the rows as one batch, or the smaller number of them that one run can take."""
        name, remark = None, ""
        try:
            columns = cut(rows)
            inputs = self.describe(columns)
            stacked = {key for key in columns if is_stacked(columns[key], inputs[key].spec)}
            fixed = fixed_batch_size(inputs[key].spec for key in stacked)
            if (limit := (fixed or most) if stacked else 1) and len(rows) > limit:
                return limit
            feeds = {}
            for name, column in columns.items():
                remark = remark_on(inputs[name])
                feeds[name] = (stack if name in stacked else common_value)(
                    column, inputs[name].spec
                )
            for name, value in self.shared.items():
                remark = ""
                feeds[name] = for_each_row(value, inputs[name].spec, len(rows))
        except REFUSALS as error:
            raise RowError(rows, error, name, remark) from None
        if len(rows) > 1 and not fixed:
            repeated = [name for name, value in self.shared.items() if feeds[name] is not value]
            if self.mixing(columns, [*stacked, *repeated]).mixes(feeds):
                return 1
        return Batch(rows, feeds, bool(stacked), fixed)
