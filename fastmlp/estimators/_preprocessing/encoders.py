"""The choice of input encoders for the members and for the linear branch."""

from typing import NamedTuple

import numpy as np

from fastmlp._model.architecture import Architecture
from fastmlp._model.input_encoder import (
    CategoryEmbedding,
    FeatureKind,
    Features,
    InputEncoder,
    NumericEmbedding,
)
from fastmlp._utils.arrays import Array
from fastmlp.estimators._preprocessing.column_statistics import ColumnStatistics

# Distances are in interquartile ranges, the unit of a standardized column.
_SOFT_CLIP_LIMIT = 3
_LIGHT_TAILED_RANGE = 8
_MAX_LOG_LINK_EXTRAPOLATION = 2  # the range of a uniform column, such as time

# In multiples of a column's range. The next extreme of a skewed column can lie this far out.
_MAX_EXTRAPOLATION_FACTOR = 8

_MAX_EMBEDDED_COLUMNS = 128
_MAX_TOTAL_BINS = 1024
_MIN_RELATIVE_BIN_WIDTH = 1e-5  # as a fraction of the edge's magnitude
_MIN_EDGE_MAGNITUDE = 1e-12
_MAX_ONE_HOT_CATEGORIES = 12
_CATEGORY_EMBEDDING_DIM = 8
_MAX_CATEGORY_BIASES = 2**22  # categories times outputs, for one column of the linear branch

FeatureRecord = tuple[FeatureKind, int, float, float]
CategoryRecord = tuple[int, int, int]


class NumericEncoding(NamedTuple):
    max_bins: int = 0
    gain: float = 1.0  # multiplies the clipped value that accompanies the embedding


def make_member_encoder(
    statistics: ColumnStatistics, encoding: NumericEncoding
) -> InputEncoder | None:
    """Return soft-clipped and embedded columns, or None for a sparse table."""
    if statistics.samples is None:
        return None
    features, knots = _encode_numbers(statistics, encoding, len(statistics.samples))
    indicators, tables = _encode_categories(statistics, _CATEGORY_EMBEDDING_DIM)
    return _ensure_one_input(_make_encoder(features + indicators, tables, knots))


def make_encoder_extension(statistics: ColumnStatistics, encoding: NumericEncoding) -> InputEncoder:
    """Return inputs to add to trained members. Categories get tables, since those can grow."""
    features, knots = _encode_numbers(statistics, encoding, len(statistics.scaling.offset))
    indicators, tables = _encode_categories(statistics, _CATEGORY_EMBEDDING_DIM, max_one_hot=0)
    return _make_encoder(features + indicators, tables, knots)


def make_linear_encoder(
    statistics: ColumnStatistics, architecture: Architecture
) -> InputEncoder | None:
    """Return standardized columns, clipped only far beyond their range, and category biases."""
    if statistics.samples is None:
        return None
    features: list[FeatureRecord] = []
    for column, values in statistics.samples.items():
        if len(values) and (width := values[-1] - values[0]) > 0:
            extent = max(-values[0], values[-1])
            if architecture.output_activation == "exp":
                extent = min(extent, _SOFT_CLIP_LIMIT)
            factor = min(max(width / _LIGHT_TAILED_RANGE, 1), _MAX_EXTRAPOLATION_FACTOR)
            limit = extent + limit_extrapolation(width * factor, architecture)
            if std := width * np.std(values.clip(-limit, limit) / width):
                features.append((FeatureKind.LINEAR, column, limit, 1 / std))
    indicators, tables = _encode_categories(statistics, dim=0)
    tables = [t for t in tables if t[1] * architecture.output_count <= _MAX_CATEGORY_BIASES]
    return _ensure_one_input(_make_encoder(features + indicators, tables, {}))


def limit_extrapolation(distance: float, architecture: Architecture) -> float:
    """Return how far a linear trend continues past the data; less far if the output is "exp"."""
    if architecture.output_activation == "exp":
        return min(distance, _MAX_LOG_LINK_EXTRAPOLATION)
    return distance


def _make_encoder(
    features: list[FeatureRecord], tables: list[CategoryRecord], knots: dict[int, Array]
) -> InputEncoder:
    return InputEncoder(
        NumericEmbedding.from_knots(knots),
        CategoryEmbedding.from_records(tables),
        Features.from_records(features),
    )


def _ensure_one_input(encoder: InputEncoder) -> InputEncoder:
    """Add a constant zero if no column is usable, because a layer requires an input."""
    if encoder.input_count:
        return encoder
    return encoder._replace(features=Features.from_records([(FeatureKind.CLIPPED, 0, 0, 0)]))


def _encode_numbers(
    statistics: ColumnStatistics, encoding: NumericEncoding, column_count: int
) -> tuple[list[FeatureRecord], dict[int, Array]]:
    """Return soft-clipped features and embedding knots, within the limits for `column_count`."""
    if column_count > _MAX_EMBEDDED_COLUMNS:  # the sum of so many inputs needs no gain either
        encoding = NumericEncoding()
    samples = statistics.samples or {}
    bin_count = min(encoding.max_bins, _MAX_TOTAL_BINS // max(column_count, 1))
    knots = {}
    for column, values in samples.items() if bin_count > 1 else ():
        edges = _compute_bin_edges(values, bin_count)
        if len(edges) > 2:  # a single bin would duplicate the clipped feature
            knots[column] = edges
    slope = 1 / _SOFT_CLIP_LIMIT
    return [(FeatureKind.CLIPPED, column, slope, encoding.gain) for column in samples], knots


def _encode_categories(
    statistics: ColumnStatistics, dim: int, max_one_hot: int = _MAX_ONE_HOT_CATEGORIES
) -> tuple[list[FeatureRecord], list[CategoryRecord]]:
    """Return one-hot and missing-value indicators, and tables for the high-cardinality columns."""
    counts = statistics.category_counts.items()
    indicators: list[FeatureRecord] = [
        (FeatureKind.CATEGORY, column, code, 0)
        for column, count in counts
        if count <= max_one_hot
        for code in range(count)
    ]
    indicators += [(FeatureKind.MISSING, column, 0, 0) for column in statistics.incomplete_columns]
    return indicators, [(column, count, dim) for column, count in counts if count > max_one_hot]


def _compute_bin_edges(sorted_values: Array, bin_count: int) -> Array:
    """Return the distinct values, or quantiles in which no value counts for more than one bin."""
    last_indices = np.flatnonzero(np.diff(sorted_values, append=np.inf))
    edges = sorted_values[last_indices]
    if len(edges) > bin_count + 1:
        counts = np.diff(last_indices, prepend=-1)
        totals = np.minimum(counts, len(sorted_values) / bin_count).cumsum()
        levels = np.linspace(totals[0], totals[-1], bin_count + 1)
        edges = edges[np.unique(totals.searchsorted(levels))]
    # A bin must be wider than float32's rounding. The limit is relative because all ordinary
    # values lie near zero if a sentinel such as -999999 has determined the scale.
    min_widths = _MIN_RELATIVE_BIN_WIDTH * np.maximum(abs(edges), _MIN_EDGE_MAGNITUDE)
    return edges[np.diff(edges, prepend=-np.inf) > min_widths]
