"""Stacking: weighting the members, the linear branch and a constant by their validation loss."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from fastmlp._data.array_dataset import ArrayDataset
from fastmlp._data.validation import make_array_dataset
from fastmlp._model.architecture import Architecture
from fastmlp._model.input_stage import Scaling
from fastmlp._model.model import Model
from fastmlp._utils.arrays import Array
from fastmlp.estimators._fitting.ensembles import StackingWeights
from fastmlp.estimators._fitting.task import Task

_MAX_COEFFICIENT = 2.0

# The prior. The constant gets the weight that the coefficients leave.
_COEFFICIENT_SUM_MEAN = 0.5
_COEFFICIENT_SUM_STD = 0.5
_INTERCEPT_STD = 0.5
_MEMBER_PENALTY = 1.0  # in nats; with little evidence it favors the simpler models

# The linear branch is used alone if stacking gains little over it and much over the constant.
_MAX_GAIN_OVER_LINEAR = 2.5  # nats in total
_MIN_GAIN_OVER_CONSTANT = 0.5  # nats per row

_MIN_EFFECTIVE_ROWS = 0.1
_ROWS_PER_NONZERO_TARGET = 8  # among many zeros, Tweedie's deviance over its dispersion
_MAX_TARGET_DISTANCE = 2  # from a base prediction, in interquartile ranges or Huber deltas

_MAX_MULTIPLY_ADDS = 5e7  # in one evaluation
_MAX_ITERATIONS = 40
_MAX_RUNS = 20
_MIN_RESTART_GAIN = 0.1  # in nats


def fit_weights(
    base_predictions: Array,
    constant: Model,
    validation: ArrayDataset,
    task: Task,
    effective_rows: float,
) -> StackingWeights:
    """Return the maximum a posteriori weights for `base_predictions` (rows, models, outputs).

    The engine evaluates the loss, as that of one layer whose weights are diagonal blocks.
    """
    _, model_count, output_count = base_predictions.shape
    center = constant.biases[-1].astype(np.float64)
    stride = int(base_predictions.size * output_count / _MAX_MULTIPLY_ADDS) + 1
    base_predictions = base_predictions[::stride]
    rows = validation.get_row_indices()[::stride]
    targets = validation.targets[rows]
    scaling = constant.architecture.output_scaling
    if scaling and task.activation == "identity":
        base_predictions, targets = _clip_inputs(base_predictions, targets, scaling, task)
    row_count = _adjust_row_count(effective_rows, model_count, targets, validation, task)
    if not row_count:  # zero targets alone would drive every prediction to zero
        return StackingWeights(np.zeros((model_count, output_count)), center)

    sizes = (model_count * output_count, output_count)
    layer = Architecture.from_layer_sizes(sizes, (task.activation,), float, output_scaling=scaling)
    model = Model.from_architecture(layer)
    inputs = (base_predictions - center).reshape(-1, sizes[0])
    data = make_array_dataset(layer, task.loss, inputs, targets, validation.get_sample_weight(rows))
    objective = data.make_objective(model, task.loss, 1)
    gradient = layer.allocate_parameters()
    diagonals, diagonal_gradients = (
        np.einsum("koo->ko", vector[:-output_count].reshape(model_count, output_count, -1))
        for vector in (model.parameters, gradient)
    )
    tied_count = 1 if task.activation == "softmax" else output_count  # coefficients per model
    shape = (model_count, tied_count)
    size = model_count * tied_count

    def evaluate_posterior(x: Array) -> tuple[float, Array]:
        """Return the negative log posterior per row, and its gradient."""
        coefficients = x[:size].reshape(shape)
        shift = x[size:]
        diagonals[...] = coefficients
        model.biases[0][...] = center + shift
        value = objective.compute_loss(gradient)
        scale = 1.0
        if not task.loss.takes_probabilities:  # profile out the unknown scale of the residuals
            scale = 2 * value / output_count + 1e-12
            value = np.log(scale) * output_count / 2
        z = (coefficients.sum(axis=0) - _COEFFICIENT_SUM_MEAN) / _COEFFICIENT_SUM_STD
        prior = (z @ z + shift @ shift / _INTERCEPT_STD**2) / 2
        prior += _MEMBER_PENALTY * coefficients[0].sum()
        slopes = diagonal_gradients
        slopes = slopes.sum(axis=1, keepdims=True) if tied_count == 1 else slopes
        slopes = slopes / scale + z / _COEFFICIENT_SUM_STD / row_count
        slopes[0] += _MEMBER_PENALTY / row_count
        shift_slopes = gradient[-output_count:] / scale + shift / _INTERCEPT_STD**2 / row_count
        return value + prior / row_count, np.r_[slopes.ravel(), shift_slopes]

    initial = np.r_[np.full(size, 1 / model_count), np.zeros(output_count)]
    # An intercept would drive the probability of a class without validation rows to zero.
    lacks_class = task.is_classification and not _has_every_class(validation, task)
    bounds = [(0.0, _MAX_COEFFICIENT)] * size
    bounds += [(0, 0) if lacks_class else (-math.inf, math.inf)] * output_count
    best = _minimize_with_restarts(
        evaluate_posterior, initial, bounds, _MIN_RESTART_GAIN / row_count
    )
    x = best.x
    if not task.loss.takes_probabilities:  # probabilities always need their temperature scaling
        # The per-fold linear models were trained on fewer rows than the refitted one, so a small
        # gain over `linear_only` does not transfer to it.
        linear_only = np.r_[
            np.zeros(size - tied_count), np.ones(tied_count), np.zeros(output_count)
        ]
        over_linear = evaluate_posterior(linear_only)[0] - best.fun
        over_constant = evaluate_posterior(0 * linear_only)[0] - best.fun
        if (
            row_count * over_linear < _MAX_GAIN_OVER_LINEAR
            and over_constant > _MIN_GAIN_OVER_CONSTANT
        ):
            x = linear_only
    coefficients = np.broadcast_to(x[:size].reshape(shape), (model_count, output_count))
    return StackingWeights(coefficients, center * (1 - coefficients.sum(axis=0)) + x[size:])


def _adjust_row_count(
    effective_rows: float, model_count: int, targets: Array, validation: ArrayDataset, task: Task
) -> float:
    """Return the number of independent rows that the validation targets are equivalent to."""
    row_count = max(effective_rows - model_count - 1, _MIN_EFFECTIVE_ROWS)  # degrees of freedom
    if task.is_classification and not validation.has_labels:  # soft labels have less variance
        means = targets.mean(axis=0, dtype=float)
        variance = targets.var(axis=0, dtype=float).sum()
        row_count *= (means @ (1 - means) + 1e-12) / (variance + 1e-12)
    if task.is_classification and (targets == targets[0]).all():
        return _MIN_EFFECTIVE_ROWS  # a single class would favor any model that is biased toward it
    if task.has_log_link:  # zero targets carry little information
        return min(row_count, _ROWS_PER_NONZERO_TARGET * validation.count_nonzero_targets())
    return row_count


def _minimize_with_restarts(
    function: Callable[[Array], tuple[float, Array]],
    initial: Array,
    bounds: list[tuple[float, float]],
    min_gain: float,
) -> OptimizeResult:
    """Restart L-BFGS-B while that helps: the logarithm of a small loss is not convex."""
    options = {"maxiter": _MAX_ITERATIONS}
    search = partial(minimize, function, jac=True, bounds=bounds, options=options)
    best = search(initial)
    for _ in range(_MAX_RUNS - 1):
        if not (result := search(best.x)).fun < best.fun - min_gain:
            break
        best = result
    return best


def _has_every_class(data: ArrayDataset, task: Task) -> bool:
    targets = data.targets[data.get_row_indices()]
    if data.has_labels:
        return len(np.unique(targets)) == task.output_count
    return bool(np.all(targets.max(axis=0) > 0) and np.all(targets.min(axis=0) < 1))


def _clip_inputs(
    base_predictions: Array, targets: Array, scaling: Scaling, task: Task
) -> tuple[Array, Array]:
    """Clip predictions and targets, so that one extreme row cannot dominate the loss."""
    offset, spread = scaling
    scaled = (targets - offset) / spread
    # The linear branch is unbounded on new rows too, so only the members' predictions are clipped.
    predictions = base_predictions.copy()
    predictions[:, 0] = predictions[:, 0].clip(scaled.min(axis=0), scaled.max(axis=0))
    if task.loss.is_least_squares:
        return predictions, targets
    # Beyond this distance, the gradient of a robust loss is constant.
    distance = _MAX_TARGET_DISTANCE * max(task.loss.huber_delta, 1)
    scaled = scaled.clip(predictions.min(axis=1) - distance, predictions.max(axis=1) + distance)
    return predictions, offset + spread * scaled
