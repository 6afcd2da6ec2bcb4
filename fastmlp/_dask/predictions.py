"""Prediction on each partition, in the process that holds it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import numpy as np

from fastmlp._dask.collections import concatenate_tasks, is_frame, to_partition_tasks
from fastmlp._dask.partitions import Partitions, Rows
from fastmlp._utils.arrays import Array


def predict_lazily(predict: Callable[[Any], Array], X: Any, probe_row_count: int) -> Any:
    """Return a Dask array with one chunk per partition.

    A call on `probe_row_count` rows of zeros validates the columns and gives the result's dtype.
    """
    if is_frame(X):
        probe = (
            X._meta.reindex(range(probe_row_count), fill_value=0) if probe_row_count else X._meta
        )
    else:
        probe = np.zeros((probe_row_count, *X.shape[1:]), X.dtype)
    meta = predict(probe)[:0]
    shared = dask.delayed([predict], traverse=False)
    # These tasks are not fused: a nondeterministic source must be read once for them and for y.
    tasks = [dask.delayed(_predict_partition)(shared, task, meta) for task in to_partition_tasks(X)]
    return concatenate_tasks(tasks, [np.nan] * len(tasks) if is_frame(X) else X.chunks[0], meta)


def gather_predictions(
    predict: Callable[[Any], Array], X: Any, y: Any, weights: Any
) -> tuple[Array, Array, Array | None]:
    """Return the predictions, y and the weights, in memory and in the same order."""
    tasks = Partitions(X, y, weights, None).map_rows(partial(_predict_rows, predict))
    return Rows.concatenate([*filter(None, dask.compute(*tasks))])[:3]


def _predict_partition(shared: list[Callable[[Any], Array]], X: Any, meta: Array) -> Array:
    return shared[0](X).astype(meta.dtype, copy=False) if X.shape[0] else meta


def _predict_rows(predict: Callable[[Any], Array], rows: Rows) -> Rows | None:
    return rows._replace(X=predict(rows.X)) if len(rows.y) else None
