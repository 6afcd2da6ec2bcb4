"""The arguments of a fit as aligned partitions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastmlp._dask.collections import align_partitions, is_frame, to_partition_tasks
from fastmlp._dask.fusion import FusedPartitions
from fastmlp._data.backends import locate_errors
from fastmlp._utils.arrays import Array, as_array, as_real_array

_ROW_INDEX_BITS = 40  # of a key; the remaining bits hold the partition index
_SIGNATURE_ROWS = 16


class Rows(NamedTuple):
    """Unencoded rows, excluding those of weight zero."""

    X: Any
    y: Array
    weights: Array | None
    keys: Array  # uint64; equal within a group and otherwise distinct

    @classmethod
    def from_partition(
        cls, index: int, needs_keys: bool, X: Any, y: Any, weights: Any, groups: Any
    ) -> Rows:
        """With `needs_keys`, a row's key does not depend on the order of the partition's rows."""
        if hasattr(X, "tocsr"):
            raise TypeError("X has sparse partitions, which are not supported; pass X.compute()")
        for name, other in {"y": y, "sample_weight": weights, "groups": groups}.items():
            if other is not None and len(other) != len(X):
                raise ValueError(
                    f"X has {len(X)} rows and {name} has {len(other)}. Take both from one "
                    "collection, after any filter"
                )
        keys = np.arange(len(X), dtype=np.uint64) + np.uint64(index << _ROW_INDEX_BITS)
        if groups is not None:
            keys = _hash_groups(as_array(groups).reshape(len(X)))
        elif needs_keys and hasattr(X, "iloc"):  # after a merge, the order varies between passes
            keys[np.lexsort([_hash_rows(y), _hash_rows(X)])] = keys.copy()
        if weights is None or not len(X):
            return cls(X, as_array(y), None, keys)
        weights = as_real_array(weights, "sample_weight")
        rows = cls(X, as_array(y), weights, keys)
        is_used = weights.reshape(len(X), -1).any(axis=1)
        return rows if is_used.all() else rows.take(np.flatnonzero(is_used))

    @classmethod
    def concatenate(cls, parts: Sequence[Rows]) -> Rows:
        from dask.dataframe.dispatch import concat  # unlike pandas', it unions the categories

        X, *others = zip(*parts, strict=True)
        table = concat(list(X), ignore_index=True) if hasattr(X[0], "iloc") else np.concatenate(X)
        arrays: Any = (None if each[0] is None else np.concatenate(each) for each in others)
        return cls(table, *arrays)

    def compute_signature(self) -> bytes:
        """Return a hash of a few rows that changes if the rows are reordered."""
        subset = self.take(np.arange(0, len(self.y), len(self.y) // _SIGNATURE_ROWS + 1))
        return _hash_rows(subset.X).tobytes() + _hash_rows(subset.y).tobytes()

    def take(self, indices: Array) -> Rows:
        weights = None if self.weights is None else self.weights[indices]
        return Rows(self.X.take(indices, axis=0), self.y[indices], weights, self.keys[indices])


class Partitions:
    """X, y, weights and groups, partitioned at the same rows. Any except X can be in memory."""

    def __init__(self, X: Any, y: Any, weights: Any, groups: Any) -> None:
        if y is None:
            raise ValueError("fit requires y to be passed, but the target y is None")
        if weights is not None and not np.ndim(weights):
            weights = None  # only their ratios matter
        self.X = X
        self.column_count = X.shape[1] if X.ndim > 1 else 1
        self.has_groups = groups is not None
        collections = {"X": X}
        for name, values in {"y": y, "sample_weight": weights, "groups": groups}.items():
            if values is not None:
                collections[name] = align_partitions(X, values, name)
        frames = {name: each for name, each in collections.items() if is_frame(each)}
        self._array_names = [name for name in collections if name not in frames]
        self.has_only_frames = not self._array_names
        tasks = [to_partition_tasks(collections[name]) for name in self._array_names]
        if frames:
            tasks.append(_make_frame_tasks(frames))
        self._partition_count = len(tasks[0])
        self._fused = FusedPartitions(list(zip(*tasks, strict=True)))

    def map_rows(
        self, function: Callable[..., Any], *sequences: Sequence[Any], needs_keys: bool = False
    ) -> list[Any]:
        """Return a task per partition that calls `function` on its `Rows` and sequence items."""
        task = partial(_apply_to_rows, function, needs_keys, self._array_names)
        arguments = zip(range(self._partition_count), *sequences, strict=True)
        return self._fused.map_values(task, list(arguments))


def _apply_to_rows(
    function: Callable[..., Any],
    needs_keys: bool,
    array_names: list[str],
    values: Sequence[Any],
    index: int,
    *items: Any,
) -> Any:
    """Call `function`. `values` are the named arrays, followed by a dict of frames if any."""
    by_name = dict(zip(array_names, values, strict=False))
    if len(values) > len(array_names):
        by_name |= values[-1]
    arguments = map(by_name.get, ("X", "y", "sample_weight", "groups"))
    with locate_errors(f"partition {index}"):
        return function(Rows.from_partition(index, needs_keys, *arguments), *items)


def _make_frame_tasks(frames: dict[str, Any]) -> list[Any]:
    """Return tasks that each give a dict of partitions. One expression reads a source only once."""
    from dask.dataframe import map_partitions

    combine = partial(_name_partitions, list(frames))
    options = {"meta": (None, object), "enforce_metadata": False, "align_dataframes": False}
    return to_partition_tasks(map_partitions(combine, *frames.values(), **options))


def _name_partitions(names: list[str], *partitions: Any) -> dict[str, Any]:
    return dict(zip(names, partitions, strict=True))


def _hash_groups(groups: Array) -> Array:
    """Return hashes that are equal in every process, and for a number in any dtype."""
    from pandas.util import hash_array

    return hash_array(groups + 0.0 if groups.dtype.kind in "biuf" else groups.astype(object))


def _hash_rows(values: Any) -> Array:
    from pandas import DataFrame
    from pandas.util import hash_pandas_object

    return hash_pandas_object(DataFrame(values), index=False, categorize=False).to_numpy()
