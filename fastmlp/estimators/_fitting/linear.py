"""The linear branch: a ridge model with the estimator's loss, and a cross-validated penalty."""

import math
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

import numpy as np

from fastmlp._data.array_dataset import Split
from fastmlp._data.dataset import Dataset
from fastmlp._model.losses import Loss
from fastmlp._model.model import Model
from fastmlp._training.options import Options
from fastmlp._training.trainer import Trainer

_PENALTIES = (3000, 300, 30, 3, 0.1, 0.001)  # l2 times the row count
_IMPROVEMENT_RATIO = 0.9995  # a lower relative validation loss selects the penalty
_DETERIORATION_RATIO = 1.002  # a higher one ends the search

# L-BFGS steps, and gradient tolerances relative to the initial gradient
_SEARCH_STEPS = 12
_SEARCH_TOLERANCE = 2e-3
_FINAL_STEPS = 40
_FINAL_TOLERANCE = 2e-6

_MAX_RUNS = 6
_CONTINUATION_RATIO = 0.85  # training continues if the loss fell this much in a run's second half
_MIN_SECONDS = 0.03  # per fit, because a fit with a tight time budget relies on this model


class LinearBaseline(NamedTuple):
    folds: list[Split]
    fold_models: list[Model]
    options: Options  # with the selected penalty

    def refit(self, data: Dataset, thread_count: int | None, max_seconds: float) -> Model:
        options = replace(self.options, threads=thread_count, max_seconds=max_seconds)
        return _fit_model(self.fold_models[0], data, options, _FINAL_STEPS, _FINAL_TOLERANCE)


def fit_linear_baseline(
    constant: Model, folds: list[Split], effective_rows: float, options: Options
) -> LinearBaseline:
    """Follow the regularization path from the strongest penalty, starting at `constant`."""
    gradient = constant.architecture.allocate_parameters()
    folds[0].training.make_objective(constant, options.loss, 1).compute_loss(gradient)
    options = replace(options, tolerance=float(abs(gradient).max()))
    models = [constant] * len(folds)
    best = LinearBaseline(folds, models, options)
    best_loss = math.inf
    for penalty in _PENALTIES:
        options = replace(options, l2=penalty / effective_rows)
        models = [
            _fit_model(model, fold.training, options, _SEARCH_STEPS, _SEARCH_TOLERANCE)
            for model, fold in zip(models, folds, strict=True)
        ]
        loss = compute_validation_loss(models, folds, options.loss)
        if loss < _IMPROVEMENT_RATIO * best_loss:
            best = LinearBaseline(folds, models, options)
            best_loss = loss
        elif loss > _DETERIORATION_RATIO * best_loss:
            break
    return best


def compute_validation_loss(models: list[Model], folds: list[Split], loss: Loss) -> float:
    """Return the weighted mean of each model's loss on the validation rows of its fold."""
    datasets = [fold.validation for fold in folds]
    pairs = zip(models, datasets, strict=True)
    losses = [data.make_objective(model, loss, 1).compute_loss() for model, data in pairs]
    weights = [data.row_count * data.mean_weight for data in datasets]
    return float(np.average(losses, weights=weights))


def _fit_model(
    initial: Model, data: Dataset, options: Options, step_count: int, relative_tolerance: float
) -> Model:
    """Run L-BFGS repeatedly: one run of `step_count` suits a noisy table, but not a clean one."""
    model = initial.copy()
    deadline = perf_counter() + max(options.max_seconds or 0, _MIN_SECONDS)
    step_count = min(step_count, options.epochs or step_count)
    tolerance = relative_tolerance * options.tolerance
    options = replace(options, solver="lbfgs", epochs=step_count, tolerance=tolerance)
    for _ in range(_MAX_RUNS):
        trainer = Trainer(
            model, data, replace(options, max_seconds=max(deadline - perf_counter(), 0))
        )
        history = trainer.train()
        model = trainer.model
        if history.stop_reason != "epochs":
            break
        if history.loss[-1] > _CONTINUATION_RATIO * history.loss[step_count // 2]:
            break
    return model
