"""Training of candidate models. A `budget` is a multiplier of each solver's base epoch count."""

import math
from contextlib import suppress
from threading import Event
from time import perf_counter
from typing import Any, NamedTuple

from fastmlp._model.losses import Loss
from fastmlp._model.model import Model
from fastmlp._training.divergence import DivergenceError
from fastmlp._training.options import Options
from fastmlp._training.solvers.stochastic import SOAP, get_default_batch_size
from fastmlp._training.trainer import Trainer
from fastmlp.sizing._context import HiddenSizes, SearchContext

_BASE_SOAP_STEPS = 1000
_MIN_BASE_SOAP_EPOCHS = 2
_MIN_STEPS_PER_EPOCH = 10  # a shorter epoch counts as this many steps
_BASE_LM_EPOCHS = 15
_BASE_LBFGS_EPOCHS = 60
# Above this cost of a Levenberg-Marquardt step, SOAP converges faster than either `lm` or `lbfgs`.
_MAX_LM_MULTIPLY_ADDS = 5e8
# Without weight decay, each round would start from the overfitted weights of the previous one.
_MAX_WEIGHT_DECAY = 0.05
# Below this loss the decay shrinks proportionally, because it would prevent an accurate fit.
_FULL_DECAY_MIN_LOSS = 0.01
# SOAP is skipped in later rounds once a full-batch solver reduces the loss to this fraction.
_FULL_BATCH_ONLY_LOSS_RATIO = 0.95


class Candidate(NamedTuple):
    """A model with its validation loss and the training spent on it."""

    model: Model
    loss: float = math.inf  # infinite until the model has been trained
    round_count: int = 0
    seconds: float = 0.0
    needs_stochastic_solver: bool = True

    @property
    def hidden_sizes(self) -> HiddenSizes:
        return self.model.architecture.layer_sizes[1:-1]

    @property
    def parameter_count(self) -> int:
        return len(self.model.parameters)


def make_stochastic_options(row_count: int, budget: int) -> dict[str, Any]:
    step_count = max(math.ceil(row_count / get_default_batch_size(row_count)), _MIN_STEPS_PER_EPOCH)
    base_epoch_count = max(math.ceil(_BASE_SOAP_STEPS / step_count), _MIN_BASE_SOAP_EPOCHS)
    return {"solver": "soap", "epochs": budget * base_epoch_count, **SOAP.default_options}


def make_full_batch_options(
    model: Model, loss: Loss, row_count: int, budget: int
) -> dict[str, Any] | None:
    """Return the options of a full-batch solver, or None if `model` is too large to benefit."""
    parameter_count = len(model.parameters)
    residual_count = row_count * model.architecture.output_count
    if (residual_count + parameter_count) * parameter_count**2 > _MAX_LM_MULTIPLY_ADDS:
        return None
    if loss.is_least_squares:
        return {"solver": "lm", "epochs": budget * _BASE_LM_EPOCHS, "patience": _BASE_LM_EPOCHS}
    return {
        "solver": "lbfgs",
        "epochs": budget * _BASE_LBFGS_EPOCHS,
        "patience": _BASE_LBFGS_EPOCHS,
    }


def train_round(
    context: SearchContext, budget: int, candidate: Candidate, cancel_event: Event | None = None
) -> Candidate:
    """Return `candidate` after one more round of training. Its validation loss never increases.

    SOAP is best for noisy data and large networks, and the full-batch solvers for noise-free data,
    so a round runs SOAP and then a full-batch solver.
    """
    start_time = perf_counter()
    row_count = context.training.row_count
    best = candidate
    if candidate.needs_stochastic_solver:
        decay = _MAX_WEIGHT_DECAY * min(abs(candidate.loss) / _FULL_DECAY_MIN_LOSS, 1)
        soap_options = make_stochastic_options(row_count, budget)
        best = _train_and_keep_best(context, best, cancel_event, weight_decay=decay, **soap_options)
    loss_threshold = _FULL_BATCH_ONLY_LOSS_RATIO * best.loss
    if options := make_full_batch_options(best.model, context.loss, row_count, budget):
        best = _train_and_keep_best(context, best, cancel_event, **options)
    return best._replace(
        round_count=candidate.round_count + 1,
        seconds=candidate.seconds + perf_counter() - start_time,
        needs_stochastic_solver=candidate.needs_stochastic_solver and best.loss > loss_threshold,
    )


def refit_with_defaults(context: SearchContext, candidate: Candidate) -> Candidate:
    """Train a new model with the defaults of `Network.fit`, and use it if its loss is lower."""
    untrained = Candidate(context.make_model(candidate.hidden_sizes))
    refitted = _train_and_keep_best(context, untrained, None)
    return _replace_model_if_better(candidate, refitted.model, refitted.loss)


def _train_and_keep_best(
    context: SearchContext, candidate: Candidate, cancel_event: Event | None, **solver_options: Any
) -> Candidate:
    options = Options(
        context.loss,
        max_seconds=context.seconds_left,
        callback=None if cancel_event is None else lambda _: cancel_event.is_set(),
        progress=False,
        threads=1,
        **solver_options,
    )
    trainer = Trainer(candidate.model.copy(), context.training, options, context.validation)
    with suppress(DivergenceError):  # The trainer restores the best weights before it raises.
        trainer.train()
    loss = context.compute_validation_loss(trainer.model)
    return _replace_model_if_better(candidate, trainer.model, loss)


def _replace_model_if_better(candidate: Candidate, model: Model, loss: float) -> Candidate:
    return candidate._replace(model=model, loss=loss) if loss < candidate.loss else candidate
