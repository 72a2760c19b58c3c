"""Running rows so that each gets a result of its own, whatever the other rows of its batch."""

from collections.abc import Iterator, Mapping
from typing import Any

from tfc import errors
from tfc._data.batching import Batch, Batcher, Cut, RowError
from tfc._data.stacking import batch_size_of, takes_any_batch
from tfc._formats.description import TensorSpec
from tfc._runtime.signature import Results
from tfc._runtime.signature.inputs import REFUSALS

_NOT_RUN_AGAIN = "\nThe model may change its state, so these rows were not run again one by one."


class RowsNotRerunError(RowError):
    """A batch of one row at a time would have told more."""


def score_rows(
    batcher: Batcher, cut: Cut, rows: range, most: int | None = None
) -> Iterator[tuple[range, Results, frozenset[str]]]:
    """Yield `rows` in order, with their results and the names of those that have no batch axis.

    Raises RowError at the first row that has no result.
    """
    if not all(map(takes_any_batch, batcher.runner.outputs.values())):
        most = 1
    for batch in batcher.batches(cut, rows, most):
        try:
            results = batcher.runner.run(batch.feeds)
        except (*REFUSALS, errors.Error) as error:
            has_run = isinstance(error, errors.Error)
            _check_rerun(batcher, batch, error, has_run)
            yield from score_rows(batcher, cut, batch.rows, (len(batch.rows) + 1) // 2)
            continue
        whole = _without_batch_axis(batcher.runner.outputs, results, batch)
        if whole and len(batch.rows) > 1:
            reason = ValueError(f"the output {min(whole)!r} has no batch axis")
            _check_rerun(batcher, batch, reason, has_run=True)
            yield from score_rows(batcher, cut, batch.rows, 1)
        else:
            yield batch.rows, results, whole


def _check_rerun(batcher: Batcher, batch: Batch, cause: Exception, has_run: bool) -> None:
    """Raise unless the rows of `batch` can be run again in smaller batches."""
    if len(batch.rows) == 1 or batch.fixed_size:
        raise RowError(batch.rows, cause) from None
    if has_run and batcher.runner.has_effects:
        raise RowsNotRerunError(batch.rows, cause, remark=_NOT_RUN_AGAIN) from None


def _without_batch_axis(
    specs: Mapping[str, TensorSpec], results: Mapping[str, Any], batch: Batch
) -> frozenset[str]:
    """The declared shape decides, since a fixed size may match the number of rows by chance."""
    if not batch.is_stacked:
        return frozenset(results)
    whole = set()
    for name, value in results.items():
        shape, size = getattr(value, "shape", ()), batch_size_of(specs[name])
        if not shape or size not in (None, 1, batch.fixed_size):
            whole.add(name)
        elif shape[0] != len(batch.rows):
            reason = (
                f"the output {name!r} has shape {shape}, with no batch axis to give each row its "
                "result; select other outputs"
            )
            raise RowError(batch.rows, ValueError(reason))
    return frozenset(whole)
