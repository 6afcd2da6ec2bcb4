"""Fitting of the input and output scalings."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastmlp import _core
from fastmlp._data.array_dataset import ArrayDataset
from fastmlp._model.activations import get_unit_activations
from fastmlp._model.architecture import Architecture
from fastmlp._model.input_stage import Scaling
from fastmlp._utils.arrays import Array, SparseRows, check_finite

POSITIVE_OUTPUTS = ("exp", "relu", "softplus")

_MIN_SPARSE_ENTRIES = 5  # that give a usable estimate of a column's range
_MIN_RELATIVE_SCALE = 4e-16
_MIN_SCALE = 1e-300
_MIN_RELATIVE_VARIANCE = 1e-14  # as a fraction of the squared half-range


def exceeds_rounding(spread: Any, center: Any) -> Any:
    """Return whether `spread` is larger than the rounding error of values near `center`."""
    return spread > np.maximum(_MIN_RELATIVE_SCALE * abs(center), _MIN_SCALE)


def fit_scalers(
    architecture: Architecture, data: ArrayDataset, *, require_variation: bool = False
) -> Architecture:
    """Return `architecture` with its unfitted scalers fitted to `data`."""
    input_scaling = architecture.input_scaling
    output_scaling = architecture.output_scaling
    if "input_scaling" in architecture.unfitted_scalers:
        if isinstance(data.inputs, SparseRows):
            input_scaling = fit_sparse_scaling(data.inputs, data)
            has_variation = data.row_count > 1
        else:
            input_scaling, has_variation = fit_dense_scaling(data.inputs, data, "X")
        if require_variation and not has_variation:
            raise ValueError(
                f"X is constant over its {data.row_count} row(s), so the first partial_fit cannot "
                "learn a scaling from it. Start with more rows, call learn_scaling(X, y) on a "
                "sample first, or make the network with scale=False"
            )
    if "output_scaling" in architecture.unfitted_scalers:
        output_scaling = fit_target_scaling(architecture, data)
    return replace(
        architecture,
        unfitted_scalers=frozenset(),
        input_scaling=input_scaling,
        output_scaling=output_scaling,
    )


def fit_target_scaling(architecture: Architecture, data: ArrayDataset) -> Scaling | None:
    """Standardize linear outputs. Positive ones are not shifted, only divided by their mean."""
    names = np.array(
        get_unit_activations(architecture.output_activation, architecture.output_count)
    )
    is_linear = names == "identity"
    is_positive = np.isin(names, POSITIVE_OUTPUTS)
    if not (data.can_scale_targets and np.any(is_linear | is_positive)):
        return None
    parts = [data] if data.target_weights is None else data.split_outputs()
    mean, std = np.hstack([fit_dense_scaling(part.targets, part, "y")[0] for part in parts])
    positive_scale = np.where(is_positive & (mean > _MIN_SCALE), mean, 1.0)
    return Scaling(np.where(is_linear, mean, 0.0), np.where(is_linear, std, positive_scale))


def fit_dense_scaling(table: Array, data: ArrayDataset, name: str) -> tuple[Scaling, bool]:
    """Return the standardization of the columns of `table`, and whether any column varies."""
    mean, std = compute_mean_and_std(table, data, name)
    spread = np.where(std > 0, std, np.maximum(abs(mean), 1.0))
    return Scaling(mean, spread), bool(std.any())


def fit_sparse_scaling(table: SparseRows, data: ArrayDataset) -> Scaling:
    """Divide each column by its largest magnitude, which preserves sparsity."""
    check_finite(table, "X", data.row_indices)
    is_counted = (abs(table.values) > _MIN_SCALE) & table.make_entry_mask(data.row_indices)
    max_magnitudes = abs(_core.compute_column_ranges(table, data)[:2]).max(axis=0)
    # A few entries underestimate a column's range, so it gets at least the median column's.
    entry_counts = np.bincount(table.column_indices[is_counted], minlength=len(max_magnitudes))
    median = np.median(max_magnitudes[entry_counts > 0]) if entry_counts.any() else 1.0
    min_spreads = np.where(entry_counts < _MIN_SPARSE_ENTRIES, median, 0)
    return Scaling(np.zeros_like(max_magnitudes), np.maximum(max_magnitudes, min_spreads))


def compute_mean_and_std(table: Array, data: ArrayDataset, name: str) -> tuple[Array, Array]:
    """Return weighted column statistics. A column that varies only by rounding has std zero."""
    low, high, _ = _core.compute_column_ranges(table, data)
    with np.errstate(invalid="ignore"):  # NaN and infinity are rejected below
        # Moments about the midpoint of the range neither overflow nor cancel.
        center = low / 2 + high / 2
        half_range = high / 2 - low / 2
        has_variation = exceeds_rounding(half_range, center)
        half_range = np.where(has_variation, half_range, 1.0)
        mean, mean_square = _core.compute_column_moments(table, data, Scaling(center, half_range))
    if not np.isfinite(mean_square).all():
        check_finite(table, name, data.row_indices)
    std = np.sqrt(np.maximum(mean_square - mean**2, _MIN_RELATIVE_VARIANCE))
    return center + half_range * mean, half_range * std * has_variation
