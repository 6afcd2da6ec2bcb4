"""Estimation of a table's irreducible error by briefly training a small network."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import entr

from fastmlp._data.array_dataset import ArrayDataset, Split
from fastmlp._model.model import Model
from fastmlp._training.options import Options
from fastmlp._training.solvers.stochastic import get_default_batch_size
from fastmlp._training.trainer import Trainer
from fastmlp.estimators._fitting.linear import compute_validation_loss
from fastmlp.estimators._fitting.preset import Preset
from fastmlp.estimators._fitting.task import Task

_MIN_EPOCHS = 3
_MAX_EPOCHS = 60

# A high error without overfitting can be a hard pattern instead of noise, so training continues.
_MIN_RETRY_NOISE_RATIO = 0.5
_MAX_RETRY_LOSS_RATIO = 1.15  # validation loss over training loss
_RETRY_EPOCH_FACTOR = 3


def estimate_noise_ratio(
    preset: Preset, model: Model, fold: Split, task: Task, options: Options
) -> float:
    """Train `model`, which starts as a constant, and return its relative validation error."""
    constant = model.copy()
    row_count = fold.training.row_count
    epochs = math.ceil(preset.noise_step_count * get_default_batch_size(row_count) / row_count)
    epochs = min(max(epochs, _MIN_EPOCHS), _MAX_EPOCHS)
    options = replace(
        options,
        solver="soap",
        learning_rate=preset.noise_learning_rate,
        schedule="warmup_linear",
        beta2=preset.noise_beta_2,
        weight_decay=preset.noise_weight_decay,
    )
    ratio = 1.0
    for epoch_count in (epochs, epochs * _RETRY_EPOCH_FACTOR):
        trainer = Trainer(
            model, fold.training, replace(options, epochs=epoch_count), fold.validation
        )
        history = trainer.train()
        model = trainer.model
        ratio = min(ratio, compute_error_ratio([model], constant, [fold], task))
        if ratio < _MIN_RETRY_NOISE_RATIO or history.stop_reason != "epochs":
            break
        if history.validation_loss[-1] > _MAX_RETRY_LOSS_RATIO * history.loss[-1]:
            break
    return ratio


def compute_error_ratio(
    models: list[Model], constant: Model, folds: list[Split], task: Task
) -> float:
    """Return the validation error of `models` over that of `constant`, on the scale of an RMSE."""
    data = folds[0].validation
    min_loss = _compute_label_entropy(data, task)
    baseline = compute_validation_loss([constant] * len(folds), folds, task.loss) - min_loss
    excess = compute_validation_loss(models, folds, task.loss) - min_loss
    ratio = max(excess / baseline, 0) if baseline > 0 else 0
    ratio = ratio if task.loss.has_linear_growth else math.sqrt(ratio)
    if task.is_classification or task.predicts_mean or task.activation != "identity":
        return ratio
    # Outliers can dominate a robust loss even though the model fits the other rows well.
    return min(ratio, _compute_clipped_error_ratio(models[0], data))


def _compute_label_entropy(data: ArrayDataset, task: Task) -> float:
    """Return the cross-entropy of an exact fit, which is positive for soft labels."""
    if not task.is_classification or data.has_labels:
        return 0.0
    rows = data.get_row_indices()
    p = data.targets[rows].astype(np.float64)
    terms = entr(p) if task.activation == "softmax" else entr(p) + entr(1 - p)
    return float(np.average(terms.sum(axis=1), weights=data.get_row_weights(rows)))


def _compute_clipped_error_ratio(model: Model, data: ArrayDataset) -> float:
    """Return the ratio of mean absolute deviations, clipped at the targets' interquartile range."""
    ratios = []
    for j, output in enumerate(data.split_outputs()):
        rows = output.sample_by_weight(output.row_count)
        targets = output.targets[rows, 0]
        out = np.empty((len(rows), model.architecture.output_count))
        errors = targets - model.predict(data.inputs[rows], out=out, threads=1)[:, j]
        limit = np.ptp(np.quantile(targets, (0.25, 0.75)))
        residual, total = (abs(a - np.median(a)).clip(max=limit).mean() for a in (errors, targets))
        ratios.append(residual / total if total else 1.0)
    return float(np.mean(ratios))
