"""Score a Spark DataFrame on its executors. It needs the extra ``spark``."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Literal

from tfc import Signature

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

__all__ = ["score"]


def score(
    signature: Signature,
    frame: "DataFrame",
    *,
    keep: str | Iterable[str] = (),
    columns: Mapping[str, str | Iterable[str] | None] | None = None,
    batch_size: int | None = None,
    binary: str | Iterable[str] = (),
    allow_totals: bool = False,
    on_error: Literal["stop", "keep"] = "stop",
    pixel_range: tuple[float, float] | None = None,
) -> "DataFrame":
    """Return a DataFrame with a row of results for each row of `frame`.

    The keywords are those of `Signature.score`. The model goes to the executors now, and each
    Python worker loads it once, with a thread for each of ``spark.task.cpus``. No row runs until
    the result is used, unless the model leaves the rank of an output open: then a few run now.

    Raises:
        ModuleNotFoundError: The extra ``[spark]`` is not installed.
        TypeError: `frame` has no column for an input, or one of a type that cannot feed it.
        ValueError: A named column is absent or repeated, or a kept one clashes with an output.
        pickle.PicklingError: The model's state has changed since it was loaded or saved.
        errors.FailedPreconditionError: Its files have.
    """
    from tfc._data.selection import Selection, as_names
    from tfc._model.signature import runner_of
    from tfc._model.spark.frames import Options, scores_of_frame

    if not isinstance(signature, Signature):
        raise TypeError(
            f"expected a Signature, such as model.default_signature, not {type(signature).__name__}"
        )
    selection = Selection(
        runner_of(signature), keep, columns, on_error=on_error, pixel_range=pixel_range
    )
    options = Options(batch_size, as_names(binary), allow_totals)
    return scores_of_frame(signature, frame, selection, options)
