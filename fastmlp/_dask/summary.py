"""The class counts of all partitions, and a stratified sample of their rows."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastmlp._dask.executors import Executor
from fastmlp._dask.partitions import Partitions, Rows
from fastmlp._utils.arrays import Array, is_real

_MIN_SAMPLE_ROWS = 5000
_MAX_SAMPLE_ROWS = 28_000
_MAX_SAMPLE_VALUES = 2**21
_MIN_ROWS_PER_CLASS = 200
_MAX_OVERSAMPLING_FRACTION = 0.25  # of the sample size, that rare classes can add


class PartitionSummary(NamedTuple):
    class_counts: Array  # (partitions, classes); a regression has one class
    sample: Rows  # its weights compensate for the oversampling of rare classes
    sample_partitions: Array  # the partition index of each sampled row


def summarize_partitions(
    partitions: Partitions, executor: Executor, has_classes: bool, sample_fraction: float
) -> PartitionSummary:
    """Count the rows in one pass and sample them in a second."""
    tasks = partitions.map_rows(
        partial(_call_with_row_signature, partial(_count_classes, has_classes))
    )
    counters, first_signatures = zip(*executor.compute_tasks(tasks), strict=True)
    names = np.array(sorted({name for counter in counters for name in counter}))
    class_counts = np.array([[counter[name] for name in names] for counter in counters], np.int64)
    if not class_counts.sum():
        raise ValueError("X has no rows, or none whose sample_weight is above zero")
    totals = class_counts.sum(axis=0)
    sizes = _compute_sample_sizes(totals, partitions.column_count, sample_fraction)
    quotas = np.diff(class_counts.cumsum(axis=0) * sizes // totals, axis=0, prepend=0)
    own_quotas = [row[counts > 0] for row, counts in zip(quotas, class_counts, strict=True)]
    task = partial(_call_with_row_signature, partial(_sample_rows, has_classes))
    tasks = partitions.map_rows(task, own_quotas, needs_keys=True)
    samples, second_signatures = zip(*executor.compute_tasks(tasks), strict=True)
    if first_signatures != second_signatures and not partitions.has_only_frames:
        raise ValueError(
            "the rows or row order of X or y are nondeterministic, as after a merge or a shuffle, "
            "so X and y can be misaligned. Pass columns of one Dask DataFrame, or write it to "
            "Parquet first"
        )
    sample = Rows.concatenate([rows for rows in samples if rows])
    if len(names) > 1 and quotas.sum() < totals.sum():
        classes, codes = _encode_classes(True, sample.y)
        factors = (totals / sizes)[names.searchsorted(classes)][codes]
        weights = factors if sample.weights is None else (sample.weights.T * factors).T
        sample = sample._replace(weights=weights)
    sample_partitions = np.repeat(np.arange(len(quotas)), quotas.sum(axis=1))
    return PartitionSummary(class_counts, sample, sample_partitions)


def _call_with_row_signature(
    function: Callable[..., Any], rows: Rows, *items: Any
) -> tuple[Any, bytes]:
    return function(rows, *items), rows.compute_signature()


def _compute_sample_sizes(class_totals: Array, column_count: int, fraction: float) -> Array:
    """Return the number of rows to sample from each class."""
    max_size = min(_MAX_SAMPLE_ROWS, _MAX_SAMPLE_VALUES / column_count)
    size = max(min(fraction * class_totals.sum(), max_size), _MIN_SAMPLE_ROWS)
    min_per_class = min(_MIN_ROWS_PER_CLASS, _MAX_OVERSAMPLING_FRACTION * size / len(class_totals))
    proportional = class_totals * size / class_totals.sum()
    return np.ceil(proportional.clip(min_per_class, None).clip(None, class_totals)).astype(int)


def _encode_classes(has_classes: bool, y: Array) -> tuple[Array, Array]:
    """Return the sorted class names, and each row's index among them."""
    if has_classes and y.size > len(y) and is_real(y):  # stratify indicators by their row sums
        y = y.sum(axis=1, dtype=float).round()
    if not (has_classes and y.size == len(y)):
        return np.array([""]), np.zeros(len(y), np.intp)
    y = y.ravel()
    if y.dtype.kind == "f":  # all soft labels form one class
        y = np.where(y == y.round(), y + 0.0, np.nan)
    values, codes = np.unique(y.astype(str) if y.dtype == object else y, return_inverse=True)
    names = (values.astype(float) if values.dtype.kind in "biuf" else values).astype(str)
    names, name_indices = np.unique(names, return_inverse=True)
    return names, name_indices[codes]


def _count_classes(has_classes: bool, rows: Rows) -> Counter[str]:
    names, codes = _encode_classes(has_classes, rows.y)
    return Counter(dict(zip(names.tolist(), np.bincount(codes).tolist(), strict=False)))


def _sample_rows(has_classes: bool, rows: Rows, quotas: Array) -> Rows | None:
    if not len(rows.y):
        return None
    if quotas.sum() == len(rows.y):
        return rows
    codes = _encode_classes(has_classes, rows.y)[1]
    rng = np.random.default_rng(int(rows.keys.min()))
    by_class = np.split(np.lexsort([rows.keys, codes]), np.bincount(codes).cumsum()[:-1])
    indices = np.concatenate(
        [rng.choice(own, quota, replace=False) for own, quota in zip(by_class, quotas, strict=True)]
    )
    return rows.take(indices[rows.keys[indices].argsort(kind="stable")])
