"""Assignment of partitions to shards. A shard is the data that one worker thread trains on."""

from typing import Any

import numpy as np

from fastmlp._dask.executors import Executor
from fastmlp._dask.summary import PartitionSummary
from fastmlp._data.array_dataset import ArrayDataset
from fastmlp._utils.arrays import Array

_MIN_SHARD_ROWS = 2000
_MAX_LOAD_RATIO = 1.3  # of the largest shard to the mean
_MAX_Z_SCORE = 5
_CLASS_COUNT_TOLERANCE = 0.25  # relative to the expected count of a class in a shard


def assign_shards(summary: PartitionSummary, executor: Executor, X: Any) -> tuple[Array, int]:
    """Return each partition's shard and the shard count. A persisted partition stays local."""
    row_counts = summary.class_counts.sum(axis=1).tolist()
    shard_count = executor.open_shards(sum(row_counts) // _MIN_SHARD_ROWS)
    local_shards = executor.find_local_shards(X)
    if local_shards is None or len(local_shards) != len(row_counts):
        local_shards = [[]] * len(row_counts)
    shard_indices = []
    loads = [0] * shard_count
    for row_count, candidates in zip(row_counts, local_shards, strict=True):
        shard_indices.append(min(candidates or range(shard_count), key=loads.__getitem__))
        loads[shard_indices[-1]] += row_count
    return np.array(shard_indices), shard_count


def are_shards_balanced(
    summary: PartitionSummary, sample: ArrayDataset, shard_indices: Array, shard_count: int
) -> bool:
    """Return whether the shards have similar row counts, class counts and column distributions."""
    by_partition = summary.class_counts
    counts = np.array([by_partition[shard_indices == i].sum(axis=0) for i in range(shard_count)])
    fractions = counts.sum(axis=1) / counts.sum()
    if fractions.max() * shard_count > _MAX_LOAD_RATIO or not fractions.all():
        return False
    expected = np.outer(fractions, counts.sum(axis=0))
    tolerance = np.maximum(_MAX_Z_SCORE * np.sqrt(expected), _CLASS_COUNT_TOLERANCE * expected)
    if np.any(abs(counts - expected) > tolerance):
        return False
    order = np.random.default_rng(0).permutation(sample.row_count)  # breaks ties at random
    row_shards = shard_indices[summary.sample_partitions][order]
    columns = (*np.asarray(sample.inputs).T, *sample.targets.T)
    return shard_count == 1 or not any(
        _is_clustered(row_shards[column[order].argsort(kind="stable")]) for column in columns
    )


def _is_clustered(row_shards: Array) -> bool:
    """Return whether adjacent rows share a shard more often than by chance, by the runs test."""
    expected = np.sum((np.bincount(row_shards) / len(row_shards)) ** 2)
    excess = np.mean(row_shards[1:] == row_shards[:-1]) - expected
    return bool(excess > _MAX_Z_SCORE * np.sqrt(expected * (1 - expected) / len(row_shards)))
