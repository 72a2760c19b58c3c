"""Parquet's INT96 timestamps, as Spark, Hive and Impala write them.

They hold any date to the nanosecond. Arrow reads them as nanoseconds, which wrap around outside
the years 1677 to 2262, or else as microseconds, which drops three digits.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfc._data.tables import arrays

_MOST_MICROSECONDS = (2**63 - 1) // 1000 - 1


def far_columns(
    files: Iterable[Any], columns: Collection[str], open_file: Callable[[Any], Any] = pa.OSFile
) -> set[str]:
    """Return those of `columns` that must be read as microseconds, and lose nothing by it."""
    far, fine = set(), set()
    for file in files if columns else ():
        with open_file(file) as source:
            nano = pq.ParquetFile(source)
            micro = pq.ParquetFile(source, metadata=nano.metadata, coerce_int96_timestamp_unit="us")
            for one, other in zip(nano.schema_arrow, micro.schema_arrow, strict=True):
                if one.name not in columns or one.type == other.type:
                    continue
                reads = (_timestamps_of(parquet, one.name) for parquet in (nano, micro))
                for wrapped, cut in zip(*reads, strict=True):
                    if wrapped.type != cut.type:
                        counts = cut.cast(pa.int64()).to_numpy()
                        if (np.abs(counts) > _MOST_MICROSECONDS).any():
                            far.add(one.name)
                        if (counts * 1000 != wrapped.cast(pa.int64()).to_numpy()).any():
                            fine.add(one.name)
    if both := far & fine:
        raise ValueError(
            f"the kept column {min(both)!r} has both nanoseconds and dates outside the years 1677 "
            "to 2262, and no timestamp of Arrow holds both; store it as text, or do not keep it"
        )
    return far


def in_nanoseconds(schema: pa.Schema, columns: Collection[str]) -> set[str]:
    """Return those of `columns` that may have been INT96."""
    return {f.name for f in schema if f.name in columns and "timestamp[ns" in str(f.type)}


def check_dataset(dataset: Any, columns: Collection[str]) -> None:
    """Refuse a data set that was opened in such a way that it would change `columns`."""
    options = getattr(getattr(dataset, "format", None), "read_options", None)
    if getattr(options, "coerce_int96_timestamp_unit", None) != "ns" or not dataset.filesystem:
        return
    suspects = in_nanoseconds(dataset.schema, columns)
    if far := far_columns(dataset.files, suspects, dataset.filesystem.open_input_file):
        raise ValueError(
            f"the kept column {min(far)!r} has dates outside the years 1677 to 2262, which this "
            "data set reads wrongly. Open it with "
            "format=pyarrow.dataset.ParquetFileFormat(coerce_int96_timestamp_unit='us')"
        )


def _timestamps_of(parquet: pq.ParquetFile, column: str) -> Iterator[pa.Array]:
    for batch in parquet.iter_batches(columns=[column], use_threads=False):
        leaves = arrays.leaves_of(batch[column])
        yield from (leaf.drop_null() for leaf in leaves if pa.types.is_timestamp(leaf.type))
