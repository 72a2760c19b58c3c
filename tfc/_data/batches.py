"""`Signature.batches`: running a table, for the results of each batch as they come."""

import functools
from collections.abc import Iterator

from tfc import errors
from tfc._data.batching import Batcher, Cut, RowError
from tfc._data.columns import Columns
from tfc._data.selection import Sources
from tfc._data.stacking import may_be_oversized, takes_any_batch
from tfc._runtime.signature import Results
from tfc._runtime.signature.inputs import REFUSALS


def run_batches(
    batcher: Batcher, columns: Columns, sources: Sources, size: int
) -> Iterator[Results]:
    """A bad row is refused before any row of its batch has run."""
    rows, cut = range(len(columns.place.numbers)), functools.partial(columns.cut, sources)
    is_plain = all(s.spec.kind == "dense" and takes_any_batch(s.spec) for s in sources.values())
    is_plain = is_plain and batcher.mixing(sources, sources).never_mixes()
    columns.limit_padding(batcher, sources)
    try:
        for start in rows[::size]:
            running = rows[start : start + size]
            if is_plain and (results := _run_unstacked(batcher, cut, running)) is not None:
                yield results
                continue
            is_plain = False
            for batch in list(batcher.batches(cut, running)):
                running = batch.rows
                yield batcher.runner.run(batch.feeds)
    except RowError as error:
        raise columns.located(error, sources) from None
    except errors.Error as error:
        raise columns.located(RowError(running, error), sources) from None


def _run_unstacked(batcher: Batcher, cut: Cut, rows: range) -> Results | None:
    """Most columns suit a call as they are, and stacking would take as long as a small run."""
    try:
        feeds = cut(rows)
        if any(map(may_be_oversized, feeds.values())):
            return None
        return batcher.runner.run({**feeds, **batcher.shared})
    except (RowError, *REFUSALS):
        return None
