"""`Signature.batches` and `Signature.score`. pyarrow is imported only for what needs it."""

import operator
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from tfc._data.batches import run_batches
from tfc._data.batching import Batcher
from tfc._data.selection import Selection, as_names
from tfc._data.table import Table
from tfc._data.totals import check_table
from tfc._runtime.signature import Results, Runner

Columns: TypeAlias = Mapping[str, str | Iterable[str] | None] | None


def batches_of(
    runner: Runner, table: object, chosen: Columns, batch_size: int, allow_totals: bool
) -> Iterator[Results]:
    """A bad table is refused at once."""
    size, selection = _checked(batch_size), Selection(runner, (), chosen)
    if not allow_totals:
        check_table(table)
    if _has(table, "keys") or not _is_stream(table):
        columns = Table(selection, table)
        return run_batches(Batcher(runner, columns.scalars), columns, columns.sources, size)
    from tfc._data.arrow.scoring import StreamScorer
    from tfc._data.arrow.streams import stream_of

    return StreamScorer(stream_of(table), selection, {}, size).batches()


def scores_of(
    runner: Runner,
    table: object,
    keep: str | Iterable[str],
    chosen: Columns,
    batch_size: int | None,
    binary: str | Iterable[str],
    allow_totals: bool,
) -> Any:
    from tfc._data.arrow.layout import Layout, reader_of
    from tfc._data.arrow.scoring import StreamScorer, score_mapping
    from tfc._data.arrow.streams import check_kept, stream_if_arrow

    size = None if batch_size is None else _checked(batch_size)
    selection = Selection(runner, keep, chosen)
    if not allow_totals:
        check_table(table)
    table = _with_kept_index(table, selection.keep)
    check_kept(table, selection.keep)
    if stream := stream_if_arrow(table, _is_stream(table)):
        scorer = StreamScorer(stream, selection, {}, size)
        parts, kept = scorer.parts(), scorer.kept_fields
    else:
        parts, kept = score_mapping(table, selection, size)
    return reader_of(parts, Layout(runner, kept, as_names(binary)))


def _with_kept_index(table: Any, keep: Collection[str]) -> Any:
    """Arrow would leave out a DataFrame's index that is a range."""
    if not hasattr(type(table), "reset_index") or not hasattr(type(table), "columns"):
        return table
    kept = [name for name in table.index.names if name in keep and name not in table.columns]
    return table.reset_index(kept) if kept else table


def _checked(batch_size: int) -> int:
    if (size := operator.index(batch_size)) < 1:
        raise ValueError(f"batch_size must be at least 1, not {size}")
    return size


def _has(table: object, method: str) -> bool:
    """Ask the class, since some tables give a column for any attribute."""
    return hasattr(type(table), method)


def _is_stream(table: object) -> bool:
    """Tell an Arrow stream or a dataset from a mapping, and refuse anything else."""
    if _has(table, "__arrow_c_stream__") or _has(table, "to_batches"):
        return True
    if _has(table, "keys"):
        return False
    raise TypeError(
        "a table is a mapping, a pyarrow dataset or anything with __arrow_c_stream__, such as a "
        f"DataFrame or an Arrow table, not {type(table).__name__}"
    )
