"""Detection of small differences between nearly collinear columns that predict the target.

Clipping, binning and float32 would each erase such a difference, so it becomes a derived feature,
which is computed in float64.
"""

import numpy as np

from fastmlp._model.input_stage import DerivedFeature, Term
from fastmlp._utils.arrays import Array

_MAX_COLUMNS = 256
_MAX_ROWS = 4096
_MIN_ROWS_PER_COLUMN = 3
_MAX_MISSING_FRACTION = 0.2

# Bounds on a column's residual after regression on the earlier columns, in standard deviations.
_MAX_COLLINEAR_RESIDUAL = 0.03
_ROUNDING_RESIDUAL = 1e-12

_MIN_F_STATISTIC = 25
_MIN_EXPLAINED_FRACTION = 1e-4  # of a target's variance
_MIN_TERM_STD = 0.2  # relative to the derived feature's


def find_collinear_differences(z: Array, columns: Array, targets: Array) -> list[DerivedFeature]:
    """Return the predictive low-variance combinations of the standardized sample `z`.

    `columns` has the table index of each column of `z`, and `targets` one column per output.
    """
    is_dense = np.isnan(z).mean(axis=0) <= _MAX_MISSING_FRACTION
    if not 2 <= is_dense.sum() <= _MAX_COLUMNS:
        return []
    z = z[:, is_dense]
    columns = columns[is_dense]
    rows = np.flatnonzero(~np.isnan(z).any(axis=1))
    rows = rows[:: len(rows) // _MAX_ROWS + 1]
    if len(rows) < _MIN_ROWS_PER_COLUMN * len(columns):
        return []
    means = z[rows].mean(axis=0)
    targets = targets[rows] - targets[rows].mean(axis=0)
    norms = np.linalg.norm(z[rows] - means, axis=0).clip(min=np.finfo(float).tiny)
    normalized = (z[rows] - means) / norms
    residuals = abs(np.diagonal(np.linalg.qr(normalized, "r")))
    if not np.any((residuals > _ROUNDING_RESIDUAL) & (residuals < _MAX_COLLINEAR_RESIDUAL)):
        return []
    kept = np.flatnonzero(residuals > _ROUNDING_RESIDUAL)
    is_predictive = _test_directions(np.linalg.qr(normalized[:, kept])[0], targets)
    kept = kept[(residuals[kept] >= _MAX_COLLINEAR_RESIDUAL) | is_predictive]
    triangle = np.linalg.qr(normalized[:, kept], "r")
    is_collinear = abs(np.diagonal(triangle)) < _MAX_COLLINEAR_RESIDUAL
    features = [
        [
            Term(columns[j], coefficient * np.sqrt(len(rows)) / norms[j], means[j])
            for j, coefficient in zip(kept, coefficients, strict=True)
            if abs(coefficient) > _MIN_TERM_STD
        ]
        for coefficients in np.linalg.inv(triangle)[:, is_collinear].T
    ]
    return [terms for terms in features if terms]


def _test_directions(directions: Array, targets: Array) -> Array:
    """Return whether each orthonormal direction, or its absolute value, explains some target."""
    slopes = directions.T @ targets
    residuals = targets - directions @ slopes
    magnitudes = abs(directions) - abs(directions).mean(axis=0)
    magnitudes /= np.linalg.norm(magnitudes, axis=0).clip(min=np.finfo(float).tiny)
    explained = np.maximum(slopes**2, (magnitudes.T @ residuals) ** 2)
    noise = np.sum(residuals**2, axis=0) / (len(directions) - directions.shape[1])
    total = np.sum(targets**2, axis=0)
    threshold = np.maximum(_MIN_F_STATISTIC * noise, _MIN_EXPLAINED_FRACTION * total)
    return np.any(explained > threshold, axis=1)
