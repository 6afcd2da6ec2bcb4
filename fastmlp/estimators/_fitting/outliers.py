"""Limiting the influence of targets that lie far from the others."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from fastmlp._data.array_dataset import ArrayDataset
from fastmlp._data.dataset import Dataset
from fastmlp._model.model import Model
from fastmlp._utils.arrays import Array, check_finite
from fastmlp.estimators._fitting.predictions import apply_output_stage

# At most this fraction of the rows, or this many if that is more, can be outliers.
_OUTLIER_FRACTION = 0.002
_OUTLIER_COUNT = 2
_OUTLIER_FACTOR = 6  # times the extent of the other rows


def clip_extreme_targets(data: Dataset) -> Dataset:
    """Clip up to two targets at each end of each output to the range of the other targets.

    A target is clipped if it exceeds that range by 6 * sqrt(row_count) times its width, so that it
    alone would move the mean by many standard errors.
    """
    sample = data.sample
    check_finite(sample.targets, "y", sample.row_indices)
    extremes = np.sort(np.concatenate(data.map_reduce(_find_extreme_targets)), axis=0)
    rank = min(_OUTLIER_COUNT, data.row_count - 1)
    low = extremes[rank]
    high = extremes[-1 - rank]
    with np.errstate(over="ignore"):
        margin = _OUTLIER_FACTOR * math.sqrt(data.row_count) * (high - low)
        margin = np.where(low < high, margin, np.inf)
        clip = partial(_clip_targets, (low, high), (low - margin, high + margin))
    if np.array_equal(clip(replace(sample, targets=extremes)), extremes):
        return data
    return data.map_targets(clip)


def compute_residual_limit(data: ArrayDataset, linear: Model) -> Array:
    """Return, for each output, a multiple of the residual that all but a few rows are within."""
    rank = min(max(int(_OUTLIER_FRACTION * data.row_count), _OUTLIER_COUNT) + 1, data.row_count)
    magnitudes = abs(_compute_residuals(data, linear))
    return _OUTLIER_FACTOR * np.partition(magnitudes, -rank, axis=0)[-rank]


def winsorize_targets(linear: Model, limit: Array, data: ArrayDataset) -> Array:
    """Return the targets with their residuals clipped to ±`limit`; the same array if none is."""
    residuals = _compute_residuals(data, linear)
    excess = residuals - residuals.clip(-limit, limit)
    if not excess.any():
        return data.targets
    targets = data.targets.astype(np.float64)
    targets[data.get_row_indices()] -= excess
    return targets


def _compute_residuals(data: ArrayDataset, linear: Model) -> Array:
    rows = data.get_row_indices()
    predictions = apply_output_stage(linear.predict_raw(data.inputs, rows), linear.architecture)
    return (data.targets[rows] - predictions) * (data.get_target_weights(rows) > 0)


def _clip_targets(
    clip_range: tuple[Array, Array], valid_range: tuple[Array, Array], data: ArrayDataset
) -> Array:
    targets = data.targets
    return np.where(targets.clip(*valid_range) == targets, targets, targets.clip(*clip_range))


def _find_extreme_targets(data: ArrayDataset) -> list[Array]:
    ordered = np.sort(data.targets[data.get_row_indices()], axis=0)
    count = _OUTLIER_COUNT + 1
    return [ordered[:count].astype(float), ordered[count:][-count:].astype(float)]
