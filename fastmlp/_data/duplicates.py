"""Detection of duplicate rows, which would leak across a split into validation."""

import numpy as np

from fastmlp._data.array_dataset import ArrayDataset
from fastmlp._data.hashing import HASH_MULTIPLIER, hash_rows
from fastmlp._utils.arrays import Array, SparseRows

_MAX_DISCRETE_INPUTS = 32  # up to this many distinct rows, duplicates are coincidental
_MAX_EXCESS_ENTROPY = 3  # in nats, beyond the entropy of the distinct rows
_MIN_TARGETS_PER_INPUT = 1.15
_MIN_ROWS_PER_INPUT = 8
_MAX_GRID_SPARSITY = 8  # grid points per observed value
_MAX_SAMPLE_ROWS = 2048


def group_duplicates(data: ArrayDataset, categorical_count: int) -> tuple[Array, Array]:
    """Return each group's first row and each row's group, as positions among the rows in use.

    Duplicates form a group unless new data would contain such duplicates too.
    """
    rows = data.get_row_indices()
    hashes = hash_rows(data.inputs, rows)
    singletons = np.arange(len(rows))
    if np.diff(np.sort(hashes)).all():
        return singletons, singletons
    _, first_rows, group_ids = np.unique(hashes, return_index=True, return_inverse=True)
    targets = hash_rows(data.targets, rows)
    pairs, first_pairs = np.unique(hashes * HASH_MULTIPLIER + targets, return_index=True)
    has_varying_targets = len(pairs) > _MIN_TARGETS_PER_INPUT * len(first_rows)
    is_discrete = categorical_count == data.inputs.shape[1] or len(
        rows
    ) >= _MIN_ROWS_PER_INPUT * len(first_rows)
    if not ((has_varying_targets and is_discrete) or _has_low_entropy(data, rows[first_rows])):
        return first_rows, group_ids
    if not has_varying_targets or data.has_labels:
        return singletons, singletons
    # New rows will repeat these inputs, but not a target that occurs with only one of them.
    values, counts = np.unique(targets[first_pairs], return_counts=True)
    keys = np.where(np.isin(targets, values[counts == 1]), targets, singletons.astype(np.uint64))
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def should_group_duplicates(data: ArrayDataset, categorical_count: int) -> bool:
    """Return whether `group_duplicates` makes one group of each distinct row."""
    first_rows, _ = group_duplicates(data, categorical_count)
    return len(first_rows) == len(np.unique(hash_rows(data.inputs, data.get_row_indices())))


def _has_low_entropy(data: ArrayDataset, distinct_rows: Array) -> bool:
    """Return whether the columns have such low cardinality that rows repeat by chance."""
    if len(distinct_rows) <= _MAX_DISCRETE_INPUTS:
        return True
    if isinstance(data.inputs, SparseRows):
        return False
    entropy = 0.0
    for column in data.inputs[distinct_rows[:_MAX_SAMPLE_ROWS]].T:
        values, counts = np.unique(column, return_counts=True)
        entropy -= float(counts @ np.log(counts / len(column))) / len(column)
        if entropy > np.log(len(distinct_rows)) + _MAX_EXCESS_ENTROPY:
            return False
        steps = np.diff(values[~np.isnan(values)].astype(np.float64))
        if 2 * len(values) > len(column) and steps.mean() > _MAX_GRID_SPARSITY * steps.min():
            return False  # a continuous column
    return True
