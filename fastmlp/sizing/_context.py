"""The data split, loss and deadline that all candidates of `search` or `grow` share."""

from __future__ import annotations

import math
import time
from typing import Any, NamedTuple

import numpy as np

from fastmlp._data.array_dataset import ArrayDataset, Split
from fastmlp._data.metrics import compute_variances, find_correct_rows
from fastmlp._data.scalers import fit_scalers
from fastmlp._data.splitters import split_randomly
from fastmlp._data.validation import check_sample_weight, make_array_dataset
from fastmlp._model.architecture import Architecture
from fastmlp._model.losses import Loss, parse_loss
from fastmlp._model.model import Model
from fastmlp._network import Network, get_model
from fastmlp._utils.arrays import Array, as_array, as_real_array
from fastmlp._utils.checks import check_choice, check_number, check_seed

HiddenSizes = tuple[int, ...]

_TASKS = ("regression", "classification")
_MAX_HIDDEN_UNITS = 256  # summed over the layers
_MIN_WIDTH_LIMIT = 4  # allowed for any number of rows
_STANDARD_ERROR_GROUP_COUNT = 40


class ErrorEstimate(NamedTuple):
    """A validation error in the units of `target_error`."""

    value: float
    upper_bound: float  # one standard error above `value`


class SearchContext:
    """Creates and evaluates candidate models. It is picklable, for joblib's worker processes."""

    def __init__(
        self,
        architecture: Architecture,
        data: ArrayDataset,
        loss: Loss,
        *,
        activation: str,
        is_classification: bool,
        seed: int | np.random.Generator | None,
        validation_fraction: float,
        max_seconds: float | None,
        split: Split | None = None,
        classes: Array | None = None,
        target_error: float | None = None,
    ) -> None:
        """Candidates replace the hidden layers of `architecture`. `split` is random by default."""
        if not isinstance(activation, str):
            raise TypeError(f"activation must be a single name, got {activation!r}")
        self.loss = loss
        self.classes = classes
        self._activation = activation
        self._is_classification = is_classification
        seconds = math.inf if max_seconds is None else max_seconds
        # The deadline uses the wall clock, because workers on other machines also check it.
        self._deadline = time.time() + check_number(seconds, "max_seconds", brackets="[]")
        self._seed = int(np.random.default_rng(check_seed(seed)).integers(2**63))
        fraction = check_number(validation_fraction, "validation", 0, 1, "()")
        self.target_error = (
            None if target_error is None else check_number(target_error, "target_error")
        )
        training, validation = split or split_randomly(
            data, fraction, is_classification, self._seed
        )
        if architecture.unfitted_scalers:
            architecture = fit_scalers(architecture, training)
        self.architecture = architecture
        self.training = training.ensure_weights()
        self.validation = validation.ensure_weights()
        # Creating an objective validates the rows, so that errors precede the parallel work.
        data.make_objective(self.make_model((1,)), loss, 1)

    @property
    def seconds_left(self) -> float:
        return max(self._deadline - time.time(), 0)

    def make_architecture(self, hidden_sizes: HiddenSizes) -> Architecture:
        return self.architecture.replace_hidden_layers(hidden_sizes, self._activation)

    def make_model(self, hidden_sizes: HiddenSizes, restart_index: int = 0) -> Model:
        """Return a model whose initial weights depend only on the seed and on the arguments."""
        rng = np.random.default_rng([self._seed, restart_index, *hidden_sizes])
        architecture = self.make_architecture(hidden_sizes)
        model = Model.from_architecture(architecture, int(rng.integers(2**63)))
        model.initialize_parameters("auto", rng)
        return model

    def compute_max_width(self, depth: int) -> int:
        """Return the largest width of `depth` layers with no more parameters than targets."""
        is_softmax = self.architecture.output_activation == "softmax"
        target_count = self.training.row_count * (self.architecture.output_count - is_softmax)
        width = _MAX_HIDDEN_UNITS // depth
        while (
            width > _MIN_WIDTH_LIMIT
            and self.make_architecture((width,) * depth).parameter_count > target_count
        ):
            width -= 1
        return width

    def compute_validation_loss(self, model: Model) -> float:
        return self.validation.make_objective(model, self.loss, 1).compute_loss()

    def estimate_error(self, model: Model) -> ErrorEstimate:
        """Return the misclassification rate, or the RMSE relative to the targets' deviation."""
        data = self.validation
        row_indices = data.get_row_indices()
        outputs = model.predict(data.inputs[row_indices], threads=1)
        targets = data.targets[row_indices]
        if self._is_classification:
            is_multilabel = self.architecture.output_activation == "sigmoid"
            row_errors = ~find_correct_rows(outputs, targets, is_multilabel)
        else:
            weights = data.get_target_weights(row_indices)
            variances = compute_variances(targets, weights)
            squares = weights * (outputs - targets) ** 2 / np.where(variances > 0, variances, 1)
            row_errors = squares.sum(axis=1) / weights.sum(axis=1)
        mean = np.average(row_errors, weights=data.get_row_weights(row_indices))
        bounds = np.array([mean, mean + np.std(row_errors) / math.sqrt(len(row_indices))])
        return ErrorEstimate(*(bounds if self._is_classification else np.sqrt(bounds)))

    def is_within_target_error(self, model: Model) -> bool:
        target_error = self.target_error
        return target_error is not None and self.estimate_error(model).upper_bound <= target_error

    def estimate_standard_error(self, model: Model) -> float:
        """Return the validation loss's standard error, from its variance over groups of rows."""
        data = self.validation
        row_indices = data.get_row_indices()
        group_count = min(_STANDARD_ERROR_GROUP_COUNT, data.row_count)
        groups = [data.select_rows(row_indices[i::group_count]) for i in range(group_count)]
        losses = np.array(
            [group.make_objective(model, self.loss, 1).compute_loss() for group in groups]
        )
        fractions = np.array(
            [group.get_row_weights(group.get_row_indices()).sum() for group in groups]
        )
        fractions /= fractions.sum()
        sum_of_squares = np.sum((fractions * (losses - fractions @ losses)) ** 2)
        variance = sum_of_squares * group_count / max(group_count - 1, 1)
        # With no misclassified row the variance is near zero, so one row's weight is the minimum.
        minimum = 1 / len(row_indices) if self.loss.takes_probabilities else 0
        return max(math.sqrt(variance), minimum)


def make_search_context(
    X: Any,
    y: Any,
    sample_weight: Any,
    *,
    task: str,
    like: Network | None,
    loss_options: dict[str, Any],
    **context_options: Any,
) -> SearchContext:
    """Validate the arguments of `search` or `grow`. `context_options` go to `SearchContext`."""
    is_classification = check_choice(task, "task", _TASKS) == "classification"
    classes = None
    if like is None:
        X = X if hasattr(X, "tocsr") else as_real_array(X, "X")
        if is_classification:
            y, classes = _encode_labels(y, sample_weight)
        like = _make_base_network(X, as_real_array(y, "y"), classes, is_classification)
    elif not isinstance(like, Network):
        raise TypeError(f"like must be a Network, got {like!r}")
    architecture = get_model(like).architecture
    defaults: dict[str, Any] = {"loss": "cross_entropy" if is_classification else "auto"}
    loss = parse_loss(architecture, **defaults | loss_options)
    data = make_array_dataset(architecture, loss, X, y, sample_weight)
    return SearchContext(
        architecture,
        data,
        loss,
        is_classification=is_classification,
        classes=classes,
        **context_options,
    )


def _encode_labels(y: Any, sample_weight: Any) -> tuple[Any, Array | None]:
    """Return class indices and classes, or `(y, None)` if `y` has columns of probabilities."""
    labels = as_array(y)
    if labels.ndim > 1 and labels.shape[1:] != (1,):
        return y, None
    class_indices = np.zeros(labels.size, np.intp)
    weighted_rows = (
        slice(None)
        if sample_weight is None
        else check_sample_weight(sample_weight, labels.size) > 0
    )
    labels = labels.ravel()[weighted_rows]
    if labels.dtype.kind == "f":
        invalid = labels[~np.isfinite(labels) | (labels != labels.round())]
        if invalid.size:
            raise ValueError(
                f"y contains non-integer values such as {invalid[0]:g}, which are not labels "
                "for task='classification'"
            )
    try:
        classes, class_indices[weighted_rows] = np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise ValueError(f"y contains missing labels or labels of mixed types: {error}") from None
    if len(classes) < 2:
        raise ValueError(
            f"y must have at least two classes for task='classification', got {len(classes)}"
        )
    return class_indices, classes


def _make_base_network(X: Any, y: Array, classes: Array | None, is_classification: bool) -> Network:
    """Return the default for `like`: a network without hidden layers that matches X and y."""
    for name, shape in (("X", X.shape), ("y", y.shape)):
        if len(shape) not in (1, 2) or 0 in shape:
            raise ValueError(f"{name} must have shape (rows, columns), got {shape}")
    input_count = math.prod(X.shape[1:])
    output_count = math.prod(y.shape[1:])
    if classes is not None:
        return Network([input_count, len(classes)], output="softmax")
    if is_classification:
        is_exclusive = np.allclose(y.sum(axis=1), 1)
        return Network([input_count, output_count], output="softmax" if is_exclusive else "sigmoid")
    return Network([input_count, output_count])
