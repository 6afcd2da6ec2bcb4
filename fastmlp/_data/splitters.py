"""Stratified splits of a dataset into training and validation rows."""

from dataclasses import replace

import numpy as np

from fastmlp._data.array_dataset import ArrayDataset, Split
from fastmlp._data.duplicates import group_duplicates
from fastmlp._utils.arrays import Array, iterate_row_blocks

MAX_FOLD_FRACTION = 0.25  # of the rows, and of each class
MIN_VALIDATION_ROWS = 8  # with fewer, a validation error is uninformative

_MAX_MERGED_FOLD_FRACTION = 0.3
_MAX_DUPLICATE_FRACTION = 0.1  # a more frequent row, such as a default, always stays in training
_MIN_VALIDATION_GROUPS_PER_CLASS = 40  # over all folds, if the class has enough


def split_randomly(
    data: ArrayDataset, fraction: float, is_classification: bool, seed: int
) -> Split:
    """Return a stratified split in which every class keeps a training row."""
    rows = np.random.default_rng(seed).permutation(data.get_row_indices())
    strata = _compute_strata(data, rows, is_classification)
    rows = rows[np.argsort(strata, kind="stable")]
    sizes = np.unique(strata, return_counts=True)[1]
    # Rounding the cumulative sum gives small classes the right fraction on average.
    quotas = np.diff(np.ceil(np.cumsum(sizes) * fraction - 1e-9), prepend=0).astype(np.intp)
    quotas = np.minimum(quotas, sizes - 1)
    if not quotas.any():
        quotas[np.argmax(sizes)] = sizes.max() > 1
    if not quotas.any():
        raise ValueError(
            f"validation={fraction} requires a class with at least 2 rows, because each class must "
            f"keep one row for training; got {data.row_count} rows"
        )
    is_validation = _mask_first_of_each_stratum(sizes, quotas)
    training = data.select_rows(np.sort(rows[~is_validation]))
    return Split(training, data.select_rows(np.sort(rows[is_validation])))


class FoldSplitter:
    """Assigns groups of rows to validation folds. By default, duplicate rows form a group."""

    def __init__(
        self,
        data: ArrayDataset,
        groups: Array | None,
        is_classification: bool,
        categorical_count: int = 0,
    ) -> None:
        self.data = data
        rows = data.get_row_indices()
        first_rows, group_ids = group_duplicates(data, categorical_count)
        sizes = np.bincount(group_ids)
        weights = np.bincount(group_ids, data.get_row_weights(rows) / data.mean_weight) / sizes
        #: Kish's effective sample size, with duplicates counted once.
        self.effective_row_count = float(weights.sum() ** 2 / (weights @ weights))
        self._is_candidate = (sizes == 1) | (sizes < _MAX_DUPLICATE_FRACTION * len(rows))
        if groups is not None:
            _, first_rows, group_ids = np.unique(
                groups[rows], return_index=True, return_inverse=True
            )
            if len(first_rows) == 1:
                raise ValueError("groups has one value, but a validation split needs at least two")
            self._is_candidate = np.ones(len(first_rows), bool)
        self._group_ids = group_ids.astype(np.int32)  # one per selected row
        self._strata = _compute_strata(data, rows[first_rows], is_classification).astype(np.int32)

    def assign_folds(
        self, fold_count: int, fraction: float, seed: int, validation: ArrayDataset | None = None
    ) -> None:
        """Assign about `fraction` of the groups to each fold, stratified by class.

        Rare classes are oversampled. If `validation` is given, every fold uses it instead.
        """
        self._fold_count = fold_count
        self._validation = validation
        strata = self._strata
        total_fraction = min(fold_count * fraction, 1)
        order = np.random.default_rng(seed).permutation(np.flatnonzero(self._is_candidate))
        order = order[np.argsort(strata[order], kind="stable")]
        sizes = np.unique(strata[order], return_counts=True)[1]
        min_quota = min(_MIN_VALIDATION_GROUPS_PER_CLASS, total_fraction * len(strata))
        max_quotas = sizes * min(1.0, fold_count * max(fraction, MAX_FOLD_FRACTION))
        quotas = np.ceil(np.minimum(np.maximum(sizes * total_fraction, min_quota), max_quotas))
        quotas *= (sizes > 1) * (self.data.row_count >= MIN_VALIDATION_ROWS)
        self._max_class_fraction = max((quotas / sizes).max(initial=0), total_fraction)
        selected = order[_mask_first_of_each_stratum(sizes, quotas)]
        self._fold_ids = np.full(len(strata), -1, np.int32)  # of each group
        self._fold_ids[selected] = np.arange(len(selected)) % fold_count
        self._validation_weights = self._compute_validation_weights()

    def get_folds(self) -> list[Split]:
        """Return the folds that have rows."""
        return self._merge_folds(1)

    def get_merged_folds(self) -> list[Split]:
        """Return the same validation rows in as few folds as leave enough training rows."""
        if self._validation or self._max_class_fraction <= _MAX_MERGED_FOLD_FRACTION:
            return self._merge_folds(self._fold_count)
        step = int(self._fold_count * _MAX_MERGED_FOLD_FRACTION / self._max_class_fraction)
        return self._merge_folds(max(step, 1))

    def get_validation_data(self) -> ArrayDataset:
        """Return the validation rows of all folds, weighted to represent the whole dataset."""
        return self._validation or self._select_validation((self._fold_ids >= 0)[self._group_ids])

    def _merge_folds(self, step: int) -> list[Split]:
        if self._validation:
            return [Split(self.data, self._validation)] * (self._fold_count // step)
        rows = self.data.get_row_indices()
        fold_ids = (self._fold_ids // step)[self._group_ids]
        return [
            Split(self.data.select_rows(rows[~mask]), self._select_validation(mask))
            for mask in (fold_ids == index for index in range(fold_ids.max() + 1))
            if not mask.all()
        ]

    def _select_validation(self, mask: Array) -> ArrayDataset:
        weighted = replace(self.data, weights=self._validation_weights)
        return weighted.select_rows(self.data.get_row_indices()[mask])

    def _compute_validation_weights(self) -> Array:
        """Return row weights that compensate for the oversampling of rare classes."""
        data = self.data
        strata = self._strata
        is_selected = self._fold_ids >= 0
        mask = is_selected[self._group_ids]
        rows = data.get_row_indices()[mask]
        selected_counts = np.bincount(strata, is_selected).clip(min=1)
        factors = np.bincount(strata, self._is_candidate) / selected_counts
        weights = np.zeros(len(data.targets), np.float32)
        row_factors = factors[strata[self._group_ids[mask]]]
        weights[rows] = data.get_row_weights(rows) / data.mean_weight * row_factors
        return weights


def _mask_first_of_each_stratum(sizes: Array, quotas: Array) -> Array:
    """Return a mask of the first `quotas[k]` items of each consecutive run of `sizes[k]`."""
    ranks = np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)
    return ranks < np.repeat(quotas, sizes)


def _compute_strata(data: ArrayDataset, row_indices: Array, is_classification: bool) -> Array:
    """Return each row's class. If most regression targets are zero, the others form a class."""
    blocks = (block for _, block in iterate_row_blocks(data.targets, row_indices))
    if not is_classification:
        is_nonzero = np.concatenate([block.any(axis=1) for block in blocks])
        return (is_nonzero & (is_nonzero.mean() < 0.5)).view(np.int8)
    if data.targets.shape[1] == 1:
        return np.concatenate([np.round(block[:, 0] * 1.0) for block in blocks])
    return np.concatenate([block.argmax(axis=1) for block in blocks])
