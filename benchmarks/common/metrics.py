"""Error metrics, ratios and their aggregation."""

import math
from collections.abc import Iterable

import numpy as np

# Added to both terms of an error ratio, so that errors near zero do not dominate a mean of ratios.
ERROR_OFFSET = 0.01
MIN_PROBABILITY = 1e-7


def compute_geometric_mean(values: Iterable[float]) -> float:
    """Return the geometric mean of `values`, or NaN if there are none."""
    logarithms = [math.log(value) for value in values]
    return math.exp(sum(logarithms) / len(logarithms)) if logarithms else math.nan


def compute_error_ratio(error: float, baseline_error: float) -> float:
    """Return `error` divided by `baseline_error`, after adding ERROR_OFFSET to both."""
    return (error + ERROR_OFFSET) / (baseline_error + ERROR_OFFSET)


def compute_rmse(predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the RMSE of each column of `y`, or a scalar if `y` is one-dimensional."""
    return np.sqrt(np.mean((predictions.reshape(y.shape) - y) ** 2, axis=0))


def compute_log_losses(probabilities: np.ndarray, class_indices: np.ndarray) -> np.ndarray:
    """Return the log loss of each row, with probabilities clipped at MIN_PROBABILITY."""
    true_class_probabilities = probabilities[np.arange(len(class_indices)), class_indices]
    return -np.log(np.maximum(true_class_probabilities, MIN_PROBABILITY))
