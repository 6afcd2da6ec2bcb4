"""Weighted statistics of a table's columns and targets, from which the encoders are chosen."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fastmlp import _core
from fastmlp._data.array_dataset import ArrayDataset
from fastmlp._data.scalers import exceeds_rounding, fit_sparse_scaling, fit_target_scaling
from fastmlp._model.architecture import Architecture
from fastmlp._model.input_stage import DerivedFeature, Scaling
from fastmlp._utils.arrays import Array, SparseRows, check_finite
from fastmlp.estimators._preprocessing.collinearity import find_collinear_differences
from fastmlp.estimators._preprocessing.datetime_features import (
    make_cyclical_features,
    make_date_differences,
)

_MAX_STANDARDIZED_VALUE = 1e12  # its square is finite in float32
_OUTLIER_FACTOR = 20  # times the median distance from the value that fills most of a column
_MIN_SAMPLE_ROWS = 512
_MAX_SAMPLE_ROWS = 2**13
_MAX_SAMPLE_VALUES = 2**22
_MAX_TESTED_CLASSES = 32  # in the search for predictive differences of collinear columns


class ColumnStatistics(NamedTuple):
    scaling: Scaling
    #: A sorted, standardized sample of each numeric column and derived feature; None if sparse.
    samples: dict[int, Array] | None = None
    category_counts: Mapping[int, int] = {}
    incomplete_columns: tuple[int, ...] = ()  # those with missing values
    derived_features: tuple[DerivedFeature, ...] = ()


def compute_column_statistics(
    data: ArrayDataset,
    category_counts: dict[int, int],
    date_columns: list[int],
    is_stream: bool,
    previous: Architecture | None,
) -> ColumnStatistics:
    """Summarize the columns, keeping the scaling and derived features of a `previous` model.

    If `is_stream`, constant columns are kept, because they can vary in later rows.
    """
    table = data.inputs
    column_count = table.shape[1]
    scaling = previous.input_scaling if previous else None
    if isinstance(table, SparseRows) or (previous and previous.encoder is None):
        return ColumnStatistics(scaling or fit_sparse_scaling(table, data))  # type: ignore[arg-type]
    low, high, non_finite = data.input_ranges
    if np.isneginf(low).any() or np.isposinf(high).any():
        check_finite(table, "X", data.row_indices, allow_nan=True)
    is_numeric = (low < high) | (low == high) & is_stream | (previous is not None)
    is_numeric[list(category_counts)] = False
    numeric = np.flatnonzero(is_numeric)
    sample_size = min(max(_MAX_SAMPLE_VALUES // column_count, _MIN_SAMPLE_ROWS), _MAX_SAMPLE_ROWS)
    rows = data.sample_by_weight(sample_size)
    z = np.ascontiguousarray(table[rows].T[numeric], np.float64)
    z_by_column = dict(zip(numeric.tolist(), z, strict=True))
    offset, spread = scaling or (np.zeros(column_count), np.ones(column_count))
    samples = {}
    for j, values in z_by_column.items():
        samples[j] = _sort_numbers(values)
        if not scaling:
            offset[j], spread[j] = _compute_robust_scale(samples[j], low[j], high[j])
        _standardize(samples[j], offset[j], spread[j])
        _standardize(values, offset[j], spread[j])
    if previous:
        derived = list(previous.derived_features)
    else:
        dates = {j: z_by_column[j] for j in date_columns if j in z_by_column}
        derived = [
            feature
            for j, values in dates.items()
            for feature in make_cyclical_features(j, values, offset[j], spread[j])
        ]
        derived += make_date_differences(dates, spread, is_stream)
        if not is_stream:
            is_plain = ~np.isin(numeric, date_columns)
            plain = z[is_plain] if dates else z
            targets = _encode_targets(data, rows)
            derived += find_collinear_differences(plain.T, numeric[is_plain], targets)
    for j, feature in enumerate(derived, column_count):
        samples[j] = _sort_numbers(evaluate_derived_feature(feature, z_by_column))
    incomplete = tuple(np.flatnonzero(np.isnan(non_finite) & (low <= high)).tolist())
    scaling = Scaling(offset, spread)
    return ColumnStatistics(scaling, samples, category_counts, incomplete, tuple(derived))


def evaluate_derived_feature(feature: DerivedFeature, z: dict[int, Array]) -> Array:
    """Return the feature's values. Sines are rounded so that equal phases give equal values."""
    terms = []
    for column, coefficient, origin, is_sine in feature:
        values = coefficient * (z[column] - origin)
        terms.append(np.sin(values).round(6) if is_sine else values)
    return np.sum(terms, axis=0)


def fit_output_scaling(
    architecture: Architecture, data: ArrayDataset, is_robust: bool
) -> Scaling | None:
    """Return the target scaling; if `is_robust`, by the median and the interquartile range."""
    scaling = fit_target_scaling(architecture, data)
    if scaling and architecture.output_activation == "identity" and is_robust:
        for j, output in enumerate(data.split_outputs()):
            values = _sort_numbers(output.targets[output.sample_by_weight(_MAX_SAMPLE_ROWS), 0])
            scale = _compute_robust_scale(values, values[0], values[-1])
            scaling.offset[j], scaling.spread[j] = scale
    return scaling


def compute_class_fractions(data: ArrayDataset, class_count: int) -> Array:
    if not data.has_labels:
        return _compute_target_means(data)
    totals = np.bincount(data.targets[:, 0], data.weights, class_count)
    return totals / totals.sum()


def _compute_target_means(data: ArrayDataset) -> Array:
    if data.target_weights is not None:
        return np.hstack([_compute_target_means(output) for output in data.split_outputs()])
    target_count = data.targets.shape[1]
    identity = Scaling(np.zeros(target_count), np.ones(target_count))
    return _core.compute_column_moments(data.targets, data, identity)[0]


def _encode_targets(data: ArrayDataset, row_indices: Array) -> Array:
    """Return the targets as floats, with class labels one-hot encoded."""
    targets = data.targets[row_indices] * 1.0
    if data.has_labels:
        return (targets == np.unique(targets)[:_MAX_TESTED_CLASSES]) * 1.0
    return targets


def _standardize(values: Array, offset: float, spread: float) -> None:
    with np.errstate(over="ignore"):
        z = (values - offset) / spread
        np.clip(z, -_MAX_STANDARDIZED_VALUE, _MAX_STANDARDIZED_VALUE, out=values)


def _sort_numbers(column: Array) -> Array:
    """Return the values in ascending order, without NaN."""
    values = np.sort(column.astype(np.float64))
    return values[: np.searchsorted(values, np.nan)]


def _compute_robust_scale(sorted_values: Array, low: float, high: float) -> tuple[float, float]:
    """Return the median, and the interquartile range or, if that is zero, half of the range."""
    if not len(sorted_values):
        return (low, max(high - low, abs(low), 1)) if low <= high else (0, 1)
    indices = np.rint(np.array([0.25, 0.5, 0.75]) * (len(sorted_values) - 1)).astype(np.intp)
    first, median, third = sorted_values[indices].tolist()
    half_range = high / 2 - low / 2
    if first == third and len(distances := abs(sorted_values[sorted_values != median] - median)):
        limit = _OUTLIER_FACTOR * float(np.median(distances))
        if half_range > limit:
            half_range = distances[distances <= limit].max() / 2
    for spread in (third - first, half_range):
        if exceeds_rounding(spread, median) and spread < np.inf:
            return median, spread
    return median, max(abs(median), 1)
