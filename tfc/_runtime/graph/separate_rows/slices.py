"""What a StridedSlice takes from each axis."""

from typing import Any, NamedTuple

from tfc._runtime.graph.separate_rows.steps import Step
from tfc._runtime.graph.separate_rows.values import Size, Value, leave_alone, require, same


class Cut(NamedTuple):
    index: Any
    """As NumPy has it: None for a new axis, a number or a slice."""
    is_known: bool = True

    def sizes(self, size: Size) -> tuple[Size, ...]:
        """Return what is left of an axis of this size."""
        if not isinstance(cut := self.index, slice):
            leave_alone(size, cut)
            return ()
        is_to_end = cut.stop is None or same(cut.stop, size)
        if self.is_known and not cut.start and is_to_end and cut.step == 1:
            return (size,)
        leave_alone(size, cut.start, cut.stop, cut.step)
        return (len(range(size)[cut]) if self.is_known and isinstance(size, int) else None,)


WHOLE = Cut(slice(None, None, 1))


def index_of(step: Step, rank: int, begin: Value, end: Value, strides: Value) -> list[Cut]:
    """Return a cut for each axis of a tensor of this `rank`, with the new axes among them."""
    masks = {
        kind: step[f"{kind}_mask"].i
        for kind in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    }
    cuts: list[Cut] = []
    gap = None
    for place, bounds in enumerate(
        zip(begin.listed(), end.listed(), strides.listed(), strict=True)
    ):
        has = {kind for kind, mask in masks.items() if mask >> place & 1}
        if "ellipsis" in has:
            gap = len(cuts)
        elif "new_axis" in has:
            cuts.append(Cut(None))
        elif "shrink_axis" in has:
            require("begin" not in has)
            cuts.append(Cut(bounds[0] or 0, bounds[0] is not None))
        else:
            given = {
                k: b for k, b in zip(("begin", "end", "step"), bounds, strict=True) if k not in has
            }
            index = slice(given.get("begin"), given.get("end"), given["step"])
            cuts.append(Cut(index, None not in given.values()))
    missing = rank - sum(cut.index is not None for cut in cuts)
    require(missing >= 0)
    gap = len(cuts) if gap is None else gap
    return [*cuts[:gap], *[WHOLE] * missing, *cuts[gap:]]
