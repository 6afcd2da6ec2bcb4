"""Extension of a model's encoder as a stream drifts, with inputs that initially have no effect.

A column that leaves its covered range gains a rescaled feature: a derived feature with a new center
and scale, encoded like any other column. Each at least doubles the range, so few are needed.
"""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmlp._data.scalers import POSITIVE_OUTPUTS, exceeds_rounding
from fastmlp._model.activations import get_unit_activations
from fastmlp._model.architecture import Architecture
from fastmlp._model.input_encoder import FeatureKind
from fastmlp._model.input_stage import DerivedFeature, Scaling, Term
from fastmlp._model.model import Model
from fastmlp._utils.arrays import Array
from fastmlp.estimators._preprocessing.column_statistics import (
    ColumnStatistics,
    evaluate_derived_feature,
)
from fastmlp.estimators._preprocessing.datetime_features import (
    make_cyclical_features,
    make_date_differences,
)
from fastmlp.estimators._preprocessing.encoders import NumericEncoding, make_encoder_extension
from fastmlp.estimators._streaming.drift_monitor import DriftMonitor, compute_trimmed_ranges
from fastmlp.estimators._streaming.extension import extend_encoder, rescale_outputs

# A column has drifted if a window has at least this many outliers, and this fraction.
_MIN_OUTLIER_COUNT = 4
_MIN_OUTLIER_FRACTION = 0.02

# A constant column is binary if its new value differs by between the reciprocal of this limit and
# the limit itself, in standardized units.
_MAX_BINARY_DIFFERENCE = 4
_MIN_POSITIVE_SCALE_RATIO = 10
_MAX_RESCALED_FEATURES = 12  # per column
_GRID_SIZE = 32  # the points from which a new feature's bins are chosen


class ColumnTypes(NamedTuple):
    category_counts: dict[int, int]
    date_columns: list[int]
    ignored_columns: list[int]


class _NewFeature(NamedTuple):
    terms: DerivedFeature
    sample: dict[int, Array]  # standardized values of the columns that it reads


def adapt_model(
    model: Model,
    monitor: DriftMonitor,
    window: Array,
    types: ColumnTypes,
    get_encoding: Callable[[], NumericEncoding],
) -> tuple[Model, Array]:
    """Return the model, extended if the rows of `window` require it, and the ranges it covers."""
    architecture = model.architecture
    column_count = architecture.column_count
    old_low, old_high = monitor.ranges
    is_outlier = monitor.find_outliers(window)
    is_outlier[:, [*types.category_counts, *types.ignored_columns]] = False
    min_count = max(_MIN_OUTLIER_FRACTION * len(window), _MIN_OUTLIER_COUNT)
    has_drifted = is_outlier.sum(axis=0) >= np.where(old_low < old_high, min_count, 1)
    drifted = np.flatnonzero(has_drifted).tolist()
    outliers = {j: window[is_outlier[:, j], j] for j in drifted}
    ranges = monitor.ranges.copy()
    for j, values in outliers.items():
        low, high = compute_trimmed_ranges(values[:, None])[:, 0]
        ranges[:, j] = np.fmin(low, ranges[0, j]), np.fmax(high, ranges[1, j])
    if targets := {j - column_count: outliers.pop(j) for j in drifted if j >= column_count}:
        was_constant = (old_low == old_high)[column_count:]
        target_ranges = ranges[:, column_count:]
        model = _adapt_output_scaling(model, targets, len(window), target_ranges, was_constant)
    features = [
        feature
        for j, values in outliers.items()
        if not _is_binary_flag(architecture, j, values, monitor.ranges[:, j])
        for feature in _make_rescaled_features(
            architecture, j, values, ranges[:, j], j in types.date_columns
        )
    ]
    previously_empty = [j for j in outliers if np.isnan(old_low[j])]
    features += _make_new_differences(architecture, window, types.date_columns, previously_empty)
    has_nan = np.isnan(window[:, :column_count]).any(axis=0)
    incomplete = {*previously_empty, *np.flatnonzero(has_nan).tolist()}
    if incomplete:
        incomplete = {
            j for j in incomplete if j in types.category_counts or not np.isnan(ranges[0, j])
        }
        incomplete -= {*types.ignored_columns, *_find_columns(architecture, FeatureKind.MISSING)}
    return _add_inputs(model, features, sorted(incomplete), types, get_encoding), ranges


def _adapt_output_scaling(
    model: Model, outliers: dict[int, Array], row_count: int, ranges: Array, was_constant: Array
) -> Model:
    """Rescale the targets that have `outliers` among `row_count` rows to their new `ranges`."""
    architecture = model.architecture
    assert architecture.output_scaling
    offset, spread = architecture.output_scaling
    low, high = ranges
    center = low / 2 + high / 2
    names = get_unit_activations(architecture.output_activation, architecture.output_count)
    is_linear = np.equal(names, "identity")
    means = np.full_like(low, np.nan)
    for j, values in outliers.items():
        means[j] = max(np.median(values) * len(values) / row_count, low[j])
    scale = np.where(is_linear, high / 3 - low / 3, means)
    # A heavy tail also gives outliers, so a positive output is rescaled only after a large jump.
    has_jumped = was_constant | (scale > _MIN_POSITIVE_SCALE_RATIO * spread)
    is_eligible = is_linear | np.isin(names, POSITIVE_OUTPUTS) & has_jumped
    is_changed = ~np.isnan(means) & is_eligible & exceeds_rounding(scale, center)
    if not is_changed.any():
        return model
    scaling = Scaling(
        np.where(is_changed & is_linear, center, offset), np.where(is_changed, scale, spread)
    )
    return rescale_outputs(model, scaling, is_changed & was_constant)


def _make_rescaled_features(
    architecture: Architecture, column: int, outliers: Array, bounds: Array, is_date: bool
) -> list[_NewFeature]:
    """Return a feature that covers the new `bounds`, and any new cycles of a date column."""
    assert architecture.input_scaling
    offset, spread = (values[column] for values in architecture.input_scaling)
    terms = [t for feature in architecture.derived_features for t in feature if t.column == column]
    if sum(not term.is_sine for term in terms) >= _MAX_RESCALED_FEATURES:
        return []
    low, high = (bounds - offset) / spread
    z = (outliers - offset) / spread
    center = low / 2 + high / 2
    scale = high / 2 - low / 2 if low < high else max(abs(bounds[0]), 1) / spread
    grid = np.linspace(low, high, _GRID_SIZE)
    quantiles = np.quantile(z, np.linspace(0, 1, _GRID_SIZE), method="nearest")
    features = [_NewFeature([Term(column, 1 / scale, center)], {column: np.r_[grid, quantiles]})]
    if not is_date:
        return features
    existing = {(term.coefficient, term.origin) for term in terms}
    for (sine,) in make_cyclical_features(column, np.r_[z, low, high], offset, spread):
        if (sine.coefficient, sine.origin) not in existing:
            period = np.linspace(0, 2 * np.pi / sine.coefficient, _GRID_SIZE)
            features.append(_NewFeature([sine], {column: period}))
    return features


def _is_binary_flag(
    architecture: Architecture, column: int, outliers: Array, bounds: Array
) -> bool:
    """Return whether a constant column gained one value that its existing input represents well."""
    assert architecture.input_scaling
    step = abs(outliers[0] - bounds[0]) / architecture.input_scaling.spread[column]
    return (
        bool(bounds[0] == bounds[1] and np.ptp(outliers) == 0)
        and 1 / _MAX_BINARY_DIFFERENCE < step < _MAX_BINARY_DIFFERENCE
        and column in _find_columns(architecture, FeatureKind.CLIPPED)
    )


def _make_new_differences(
    architecture: Architecture, window: Array, date_columns: list[int], previously_empty: list[int]
) -> list[_NewFeature]:
    """Return the date differences that involve a column of `previously_empty`."""
    if not previously_empty:
        return []
    assert architecture.input_scaling
    offset, spread = architecture.input_scaling
    z = {j: (window[:, j] - offset[j]) / spread[j] for j in date_columns}
    features = []
    for terms in make_date_differences(z, spread, is_stream=True):
        i, j = (term.column for term in terms)
        if i in previously_empty or j in previously_empty:
            has_both = ~np.isnan(z[i] + z[j])
            features.append(_NewFeature(terms, {i: z[i][has_both], j: z[j][has_both]}))
    return features


def _add_inputs(
    model: Model,
    features: list[_NewFeature],
    incomplete_columns: list[int],
    types: ColumnTypes,
    get_encoding: Callable[[], NumericEncoding],
) -> Model:
    """Add `features`, missing-value indicators and new categories; return `model` if none."""
    architecture = model.architecture
    if not (features or incomplete_columns or types.category_counts):
        return model
    assert architecture.encoder
    assert architecture.input_scaling
    tables = architecture.encoder.category_embedding.records.tolist()
    table_sizes = {column: category_count for column, category_count, _ in tables}
    capacities = dict(Counter(_find_columns(architecture, FeatureKind.CATEGORY))) | table_sizes
    # Doubling amortizes the cost. Unused rows are zero, like the embedding of an unseen category.
    required = {j: 2 * n for j, n in types.category_counts.items() if n > capacities.get(j, 0)}
    if not (features or incomplete_columns or required):
        return model
    first_index = architecture.column_count + len(architecture.derived_features)
    statistics = ColumnStatistics(
        architecture.input_scaling,
        {j: np.sort(evaluate_derived_feature(*f)) for j, f in enumerate(features, first_index)},
        {j: count for j, count in required.items() if j not in table_sizes},
        tuple(incomplete_columns),
    )
    derived = (*architecture.derived_features, *(feature.terms for feature in features))
    extension = make_encoder_extension(statistics, get_encoding())
    return extend_encoder(model, extension, required, derived)


def _find_columns(architecture: Architecture, kind: FeatureKind) -> list[int]:
    assert architecture.encoder
    return architecture.encoder.features.find_columns(kind)
