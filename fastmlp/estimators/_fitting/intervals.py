"""Prediction intervals from validation residuals (split conformal prediction)."""

from typing import NamedTuple, Self

import numpy as np

from fastmlp._utils.arrays import Array

_QUANTILE_LEVELS = np.linspace(0, 1, 401)
_MAX_BIN_COUNT = 5
_MIN_ROWS_PER_BIN = 80
_POOLED_SCALE_FRACTION = 0.25  # of the mean scale, added to each bin's


def compute_weighted_quantiles(values: Array, weights: Array, levels: Array) -> Array:
    """Return quantiles at which the k-th of n equally weighted values has the level k / (n + 1)."""
    order = np.argsort(values)
    weights = weights[order] / weights.mean()
    positions = (weights.cumsum() - (weights - 1) / 2) / (len(values) + 1)
    return np.interp(levels, positions, values[order])


class Intervals(NamedTuple):
    """Residual quantiles whose scale depends on the prediction. Arrays have one row per output."""

    bin_centers: Array  # of the predictions
    residual_scales: Array  # in each bin
    quantiles: Array  # of the scaled residuals, at evenly spaced levels from 0 to 1

    @classmethod
    def from_residuals(cls, predictions: Array, residuals: Array, target_weights: Array) -> Self:
        row_count = np.count_nonzero(target_weights, axis=0).min()
        bin_count = min(max(row_count // _MIN_ROWS_PER_BIN, 1), _MAX_BIN_COUNT)
        outputs = []
        for columns in zip(predictions.T, residuals.T, target_weights.T, strict=True):
            predicted, errors, weights = (column[columns[2] > 0] for column in columns)
            bins = np.array_split(np.argsort(predicted), bin_count)
            centers = np.array([np.median(predicted[rows]) for rows in bins])
            scales = np.array(
                [np.average(abs(errors[rows]), weights=weights[rows]) for rows in bins]
            )
            scales += _POOLED_SCALE_FRACTION * scales.mean() + np.finfo(float).tiny
            scaled = errors / np.interp(predicted, centers, scales)
            quantiles = compute_weighted_quantiles(scaled, weights, _QUANTILE_LEVELS)
            outputs.append((centers, scales, quantiles))
        return cls(*map(np.array, zip(*outputs, strict=True)))

    def compute_bounds(self, predictions: Array, coverage: float) -> Array:
        """Return equal-tailed bounds of shape (rows, outputs, 2)."""
        levels = [(1 - coverage) / 2, (1 + coverage) / 2]
        offsets = [
            np.interp(predicted, centers, scales)[:, None]
            * np.interp(levels, np.linspace(0, 1, len(quantiles)), quantiles)
            for predicted, centers, scales, quantiles in zip(predictions.T, *self, strict=True)
        ]
        return predictions[..., None] + np.stack(offsets, axis=1)
