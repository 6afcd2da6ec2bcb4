"""Calibration of a regressor's quantiles, intervals and intercept."""

from functools import partial

import numpy as np

from fastmlp._data.array_dataset import ArrayDataset
from fastmlp._data.dataset import Dataset
from fastmlp._data.scalers import POSITIVE_OUTPUTS
from fastmlp._data.splitters import MIN_VALIDATION_ROWS
from fastmlp._model.architecture import Architecture
from fastmlp._model.model import Model
from fastmlp._utils.arrays import Array
from fastmlp.estimators._fitting.context import FitResult
from fastmlp.estimators._fitting.intervals import Intervals, compute_weighted_quantiles
from fastmlp.estimators._fitting.predictions import apply_output_stage
from fastmlp.estimators._fitting.task import Task

_BLOCK_ROWS = 2**14
_MIN_POSITIVE_MEAN = 1e-6  # replaces a mean of zero, which an exponential cannot reach

# The secant method
_INITIAL_SHIFT = 1e-3
_SHIFT_TOLERANCE = 1e-8
_MAX_ITERATIONS = 20
_STEP_LIMIT_GROWTH = 4


def compute_quantile_shifts(
    raw_predictions: Array, validation: ArrayDataset, architecture: Architecture, task: Task
) -> Array:
    """Return the shift of each raw prediction that gives the nominal coverage on `validation`."""
    assert task.loss.quantiles is not None
    rows = validation.get_row_indices()
    offset, spread = architecture.output_scaling or (0, 1)
    residuals = (validation.targets[rows] - offset) / spread - raw_predictions
    outputs = zip(
        residuals.T, validation.get_target_weights(rows).T, task.loss.quantiles, strict=True
    )
    return np.array(
        [compute_weighted_quantiles(r[w > 0], w[w > 0], q) if w.any() else 0 for r, w, q in outputs]
    )


def fit_intervals(predictions: Array, validation: ArrayDataset) -> Intervals | None:
    """Return the intervals, or None if an output has too few validation targets."""
    rows = validation.get_row_indices()
    weights = validation.get_target_weights(rows)
    if np.count_nonzero(weights, axis=0).min() < MIN_VALIDATION_ROWS:
        return None
    return Intervals.from_residuals(predictions, validation.targets[rows] - predictions, weights)


def add_validation_intervals(
    result: FitResult, task: Task, validation: ArrayDataset | None
) -> FitResult:
    """Add intervals to the result of a regressor that has not trained on `validation`."""
    if task.is_classification or validation is None or result.interruption:
        return result
    predictions = result.model.predict(validation.inputs[validation.get_row_indices()])
    return result._replace(intervals=fit_intervals(predictions, validation))


def calibrate_intercept(model: Model, data: Dataset, thread_count: int | None) -> None:
    """Shift the output biases in place, so that the predictions sum to the targets."""
    architecture = model.architecture
    if architecture.output_scaling is None:  # a bounded output cannot always reach the targets
        return
    raw = None
    if not data.is_partitioned:  # then one forward pass serves every iteration
        raw = model.predict_raw(data.sample.inputs, data.sample.get_row_indices(), thread_count)
    origin = architecture.output_scaling.offset

    def compute_excess(*shifts: Array) -> Array:
        # For a positive output, the logarithm makes the excess nearly linear in the shift.
        sums = data.map_reduce(partial(_sum_targets_and_predictions, model, origin, shifts, raw))
        if architecture.output_activation in POSITIVE_OUTPUTS:
            sums[0, sums[0] == 0] = _MIN_POSITIVE_MEAN * data.row_count
            sums = np.log(sums)
        return sums[1:] - sums[0]

    with np.errstate(all="ignore"):
        shift = step = np.full(architecture.output_count, _INITIAL_SHIFT)
        previous, current = compute_excess(0 * step, step)
        for max_step in _STEP_LIMIT_GROWTH ** np.arange(float(_MAX_ITERATIONS)):
            step = np.where(previous == current, 0, current * step / (previous - current))
            step = step.clip(-max_step, max_step)
            if not np.any(abs(step) >= _SHIFT_TOLERANCE):
                break
            previous = current
            shift = shift + np.nan_to_num(step)
            (current,) = compute_excess(shift)
    biases = model.biases[len(architecture.layer_sizes) - 2]
    biases += np.where(np.isfinite(current) & (abs(step) < _SHIFT_TOLERANCE), shift, 0)


def _sum_targets_and_predictions(
    model: Model, origin: Array, shifts: tuple[Array, ...], raw: Array | None, data: ArrayDataset
) -> Array:
    """Return weighted sums relative to `origin`: the targets', then the predictions' per shift."""
    architecture = model.architecture
    rows = data.get_row_indices()
    raw = model.predict_raw(data.inputs, rows) if raw is None else raw
    sums = np.zeros((len(shifts) + 1, architecture.output_count))
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        predictions = (apply_output_stage(raw[block] + shift, architecture) for shift in shifts)
        values = [data.targets[rows[block]], *predictions]
        sums += np.sum(data.get_target_weights(rows[block]) * (values - origin), axis=1)
    return sums
