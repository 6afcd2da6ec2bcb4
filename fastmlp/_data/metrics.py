"""Accuracy and R² of validated arrays. scikit-learn's input checks cost more than a small epoch."""

import numpy as np

from fastmlp._utils.arrays import Array


def find_correct_rows(outputs: Array, targets: Array, is_multilabel: bool) -> Array:
    """Return whether each row is classified correctly. `targets` are labels or probabilities."""
    if targets.shape != outputs.shape:
        return outputs.argmax(axis=1) == targets[:, 0]
    if is_multilabel:
        return np.all((outputs > 0.5) == (targets > 0.5), axis=1)
    return outputs.argmax(axis=1) == targets.argmax(axis=1)


def compute_accuracy(
    outputs: Array, targets: Array, weights: Array | None, is_multilabel: bool
) -> float:
    return float(np.average(find_correct_rows(outputs, targets, is_multilabel), weights=weights))


def compute_variances(targets: Array, weights: Array | None) -> Array:
    return np.average((targets - np.average(targets, 0, weights)) ** 2, 0, weights)


def compute_r2(outputs: Array, targets: Array, weights: Array | None) -> float:
    """Return R² averaged over outputs. `weights` has one value per row or per target."""
    if weights is not None and weights.ndim == 2:
        has_targets = weights.any(axis=0)
        outputs, targets, weights = (a[:, has_targets] for a in (outputs, targets, weights))
    errors = np.average((targets - outputs.astype(np.float64)) ** 2, 0, weights)
    variances = compute_variances(targets, weights)
    unexplained = np.divide(errors, variances, out=np.sign(errors), where=variances > 0)
    return float(1 - unexplained.mean())
