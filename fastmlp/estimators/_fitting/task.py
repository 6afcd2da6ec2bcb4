"""The learning task of an estimator: its kind, outputs and loss."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastmlp._data.metrics import compute_accuracy, compute_r2
from fastmlp._model.activations import LayerActivation, parse_activations
from fastmlp._model.architecture import Architecture
from fastmlp._model.losses import Loss, parse_loss
from fastmlp._utils.arrays import Array


class Task(NamedTuple):
    is_classification: bool
    output_count: int
    activation: LayerActivation
    loss: Loss
    scored_output: int | None = None  # the output index to score if a target has several quantiles

    @property
    def has_log_link(self) -> bool:
        return not self.is_classification and bool(self.loss.link)

    @property
    def predicts_mean(self) -> bool:
        return self.has_log_link or (not self.is_classification and self.loss.is_least_squares)

    def make_base_architecture(self, column_count: int, dtype: DTypeLike = "f8") -> Architecture:
        """Return an architecture without hidden layers."""
        sizes = (column_count, self.output_count)
        return Architecture.from_layer_sizes(sizes, (self.activation,), dtype)

    def get_training_loss(self, label_smoothing: float) -> Loss:
        if not label_smoothing:
            return self.loss
        architecture = self.make_base_architecture(1)
        return parse_loss(architecture, self.loss.name, label_smoothing=label_smoothing)

    def compute_score(self, outputs: Array, targets: Array, weights: Array | None) -> float:
        """Return the accuracy or R²."""
        if self.is_classification:
            return compute_accuracy(outputs, targets, weights, self.activation == "sigmoid")
        if self.scored_output is not None:
            return compute_r2(outputs[:, [self.scored_output]], targets[:, :1], weights)
        return compute_r2(outputs, targets, weights)


def make_task(
    is_classification: bool, output_count: int, output: object, **loss_options: Any
) -> Task:
    """Validate the `output` activation and the loss."""
    activations = parse_activations((), output, (1, output_count))
    architecture = Architecture.from_layer_sizes((1, output_count), activations, np.float64)
    loss = parse_loss(architecture, **loss_options)
    return Task(is_classification, output_count, activations[0], loss)
