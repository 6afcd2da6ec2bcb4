"""Constructive sizing: units are added to a trained hidden layer."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmlp._model.model import Model
from fastmlp._network import Network
from fastmlp._utils.checks import check_integer
from fastmlp.sizing._candidates import Candidate, train_round
from fastmlp.sizing._context import make_search_context
from fastmlp.sizing._trials import Selection, make_selection

_STEP_BUDGET = 3
_IMPROVEMENT_LOSS_RATIO = 0.99
# Small outgoing weights preserve the fit, whereas zeros would give the new units no gradient.
_NEW_WEIGHT_SCALE = 0.01


def grow(
    X: ArrayLike,
    y: ArrayLike,
    *,
    task: str = "regression",
    seed: int | np.random.Generator | None = None,
    sample_weight: ArrayLike | None = None,
    activation: str = "tanh",
    validation: float = 0.2,
    max_seconds: float | None = None,
    max_width: int | None = None,
    patience: int = 3,
    like: Network | None = None,
    **loss_options: Any,
) -> Selection:
    """Widen one hidden layer, starting from a single unit, while the validation loss decreases.

    Each step keeps the trained units, adds 25% more (at least one), and trains all of them.
    Growth stops after `patience` consecutive steps that do not lower the loss by 1%, or at
    `max_width`, which defaults to the width limit of `search`. The other arguments and the
    selection among the steps are the same as in `search`.
    """
    patience = check_integer(patience, "patience")
    context = make_search_context(
        X,
        y,
        sample_weight,
        task=task,
        like=like,
        loss_options=loss_options,
        activation=activation,
        seed=seed,
        validation_fraction=validation,
        max_seconds=max_seconds,
    )
    if max_width is None:
        max_width = context.compute_max_width(depth=1)
    max_width = check_integer(max_width, "max_width")
    width = 1
    candidates = [train_round(context, _STEP_BUDGET, Candidate(context.make_model((width,))))]
    best_loss = candidates[0].loss
    no_improvement_count = 0
    while width < max_width and no_improvement_count < patience and context.seconds_left:
        width = min(width + max(1, width // 4), max_width)
        model = context.make_model((width,))
        _copy_trained_units(candidates[-1].model, model)
        candidates.append(train_round(context, _STEP_BUDGET, Candidate(model)))
        no_improvement_count += 1
        if candidates[-1].loss < _IMPROVEMENT_LOSS_RATIO * best_loss:
            best_loss = candidates[-1].loss
            no_improvement_count = 0
    return make_selection(context, candidates)


def _copy_trained_units(source: Model, destination: Model) -> None:
    """Copy `source` into the first units of the wider `destination`, and scale down the rest."""
    width = len(source.biases[0])
    destination.weights[0][:, :width] = source.weights[0]
    destination.biases[0][:width] = source.biases[0]
    destination.weights[1][:width] = source.weights[1]
    destination.weights[1][width:] *= _NEW_WEIGHT_SCALE
    destination.biases[1][:] = source.biases[1]
