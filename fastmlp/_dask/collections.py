"""A uniform view of Dask frames and arrays as partitions of complete rows."""

from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np

from fastmlp._utils.arrays import Array, as_array


def is_frame(collection: Any) -> bool:
    return not hasattr(collection, "chunks")


def to_partition_tasks(collection: Any) -> list[Any]:
    """Return a task per partition. Full optimization would merge the files of X and y unequally."""
    if is_frame(collection):
        return collection.simplify().to_delayed(optimize_graph=False)  # skips unused columns
    if any(count > 1 for count in collection.numblocks[1:]):
        collection = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return collection.to_delayed(optimize_graph=False).ravel().tolist()


def concatenate_tasks(tasks: Sequence[Any], row_counts: Sequence[float], meta: Array) -> Any:
    """Return a Dask array with one chunk per task. `meta` gives the dtype and the row shape."""
    chunks = [
        da.from_delayed(task, (row_count, *meta.shape[1:]), meta=meta)
        for task, row_count in zip(tasks, row_counts, strict=True)
    ]
    return da.concatenate(chunks, allow_unknown_chunksizes=True)


def align_partitions(X: Any, other: Any, name: str) -> Any:
    """Return the argument `other` as a collection that is partitioned like `X`."""
    if np.isscalar(other):
        raise TypeError(
            f"{name} must be an array, a Series or a Dask collection with one value per row, got "
            f"{other!r}"
        )
    count, row_counts = _get_partitioning(X)
    other_count, other_row_counts = _get_partitioning(other)
    are_known = row_counts is not None and other_row_counts is not None
    if count == other_count and (not are_known or row_counts == other_row_counts):
        return other
    expected = row_counts or _to_sized_array(X).chunks[0]
    other = _to_sized_array(other) if other_count else as_array(other)
    if len(other) != sum(expected):
        raise ValueError(f"{name} has {len(other)} rows, but X has {sum(expected)}")
    chunks = (expected, *other.shape[1:])
    return other.rechunk(chunks) if other_count else da.from_array(other, chunks, name=False)


def _get_partitioning(values: Any) -> tuple[int, tuple[int, ...] | None]:
    """Return the partition count, 0 for data in memory, and their row counts if known."""
    if not hasattr(type(values), "to_delayed"):
        return 0, None
    if is_frame(values):
        return values.npartitions, None
    return values.numblocks[0], None if np.isnan(values.shape[0]) else values.chunks[0]


def _to_sized_array(collection: Any) -> Any:
    """Return a Dask array with known chunk sizes, computing them if necessary."""
    if _get_partitioning(collection)[1]:
        return collection
    tasks = to_partition_tasks(collection)
    meta = np.empty((0, *collection.shape[1:]), np.asarray(collection._meta).dtype)
    row_counts = dask.compute(*map(dask.delayed(len), tasks))
    return concatenate_tasks([*map(dask.delayed(as_array), tasks)], row_counts, meta)
