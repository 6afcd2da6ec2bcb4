"""Detection of stream values outside the ranges that a model's encoder covers."""

from typing import Any, Self

import numpy as np

from fastmlp._data.array_dataset import ArrayDataset
from fastmlp._utils.arrays import Array

WINDOW_SIZE = 64  # rows between drift checks
_TAIL_FRACTION = 0.06  # that a range excludes at each end
_MAX_SAMPLE_ROWS = 1024


class DriftMonitor:
    """The covered range of each column and then each target, and a buffer of recent rows."""

    def __init__(
        self,
        ranges: Array,
        column_count: int,
        buffered_count: int = 0,
        outlier_rows: Any = (),
        extended_at: int = 0,
    ) -> None:
        """Buffer the `outlier_rows`, followed by in-range rows up to `buffered_count`."""
        self.ranges = ranges  # two rows: the lower and the upper bounds
        self.buffered_count = buffered_count
        self.extended_at = extended_at  # the trained row count at the last change of the encoder
        self._buffer = np.tile(ranges[0], (WINDOW_SIZE, 1))
        self._buffer[: len(outlier_rows)] = np.reshape(outlier_rows, (-1, ranges.shape[1]))
        self._has_targets = ranges.shape[1] > column_count
        low, high = ranges[:, column_count:]
        self._has_constant_target = bool(np.any(low == high))

    @classmethod
    def from_dataset(cls, data: ArrayDataset, target_count: int) -> Self:
        rows = data.sample_by_weight(_MAX_SAMPLE_ROWS)
        values = np.hstack([np.asarray(data.inputs[rows]), data.targets[rows, :target_count]])
        return cls(compute_trimmed_ranges(values), data.inputs.shape[1])

    def impute_targets(self, y: Array, is_present: Array) -> Array:
        """Replace the other targets by in-range values, so that they cannot extend a range."""
        return np.where(is_present, y, self.ranges[0, -y.shape[1] :] if self._has_targets else y)

    def should_check(self, new_row_count: int) -> bool:
        """Return whether a drift check is due. A target that has been constant has no scale yet."""
        return self.buffered_count + new_row_count >= WINDOW_SIZE or self._has_constant_target

    def append_rows(self, table: Array, y: Array) -> None:
        """Buffer rows for which `should_check` was false."""
        start = self.buffered_count
        self.buffered_count = stop = start + len(y)
        column_count = table.shape[1]
        self._buffer[start:stop, :column_count] = table
        if self._has_targets:
            columns = column_count if y.ndim == 1 else slice(column_count, None)
            self._buffer[start:stop, columns] = y

    def make_window(self, table: Array, y: Array) -> Array:
        """Return the buffered rows, followed by a sample of these new ones."""
        step = len(y) // _MAX_SAMPLE_ROWS + 1
        rows = np.column_stack([table[::step], y[::step]]) if self._has_targets else table[::step]
        return np.vstack([self._buffer[: self.buffered_count], rows])

    def find_outliers(self, rows: Array) -> Array:
        """Return a mask of the values that lie outside their range by more than its width."""
        low, high = self.ranges
        with np.errstate(over="ignore", invalid="ignore"):
            return np.isfinite(rows) & ~((rows >= 2 * low - high) & (rows <= 2 * high - low))

    def get_outlier_and_missing_rows(self) -> Array:
        """Return only the buffered outliers and NaNs, so that a file holds no complete row."""
        rows = self._buffer[: self.buffered_count]
        is_stored = self.find_outliers(rows) | np.isnan(rows)
        return np.sort(np.where(is_stored, rows, self.ranges[0])[is_stored.any(axis=1)], axis=0)


def compute_trimmed_ranges(rows: Array) -> Array:
    """Return each column's range, without its tails unless that is a point. NaN if it is empty."""
    ordered = np.sort(rows, axis=0).astype(float)
    last_indices = (~np.isnan(rows)).sum(axis=0) - 1
    levels = [0, _TAIL_FRACTION, 1 - _TAIL_FRACTION, 1]
    indices = np.outer(levels, last_indices).round().astype(np.intp)
    quantiles = np.take_along_axis(ordered, indices, axis=0)
    return np.where(quantiles[1] < quantiles[2], quantiles[1:3], quantiles[::3])
