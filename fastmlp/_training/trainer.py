"""The epoch loop. Validation, stopping, backups, checkpoints and progress are its callbacks."""

import math
from collections.abc import Sequence
from time import perf_counter

from fastmlp._data.dataset import Dataset
from fastmlp._data.scalers import fit_scalers
from fastmlp._history import History
from fastmlp._model.model import Model
from fastmlp._training.callbacks import (
    Callback,
    EarlyStopping,
    TargetLoss,
    TrainerState,
    UserCallback,
    ValidationLoss,
)
from fastmlp._training.checkpoint import CheckpointEntry, Checkpointer
from fastmlp._training.divergence import BestWeights, DivergenceGuard
from fastmlp._training.options import Options, get_solver_type
from fastmlp._training.progress import EpochProgressBar


class Trainer:
    """One training call. The constructor validates the call and modifies nothing.

    `train` updates `self.model`, which shares its parameters with the given `model`.
    """

    def __init__(
        self,
        model: Model,
        data: Dataset,
        options: Options,
        validation: Dataset | None = None,
        callbacks: Sequence[Callback] = (),
        *,
        restore_best: bool = True,
        checkpoint: CheckpointEntry | None = None,
    ) -> None:
        self._start_time = perf_counter()
        self._max_seconds = math.inf if options.max_seconds is None else options.max_seconds
        model.check_trainable()
        solver_type = get_solver_type(options)
        if model.architecture.unfitted_scalers:
            architecture = fit_scalers(model.architecture, data.get_moment_matched_sample())
            model = model.replace_architecture(architecture)
        model.check_parameters()
        self.model = model = model.select_solver(options.solver)
        objective = data.make_objective(model, options.loss, options.threads, options.frozen)
        self.solver = solver = solver_type(model, options)
        solver.start(objective)
        self.state = TrainerState(model, data.row_count, solver.epoch_count, solver.learning_rate)

        restore_best = restore_best and validation is not None
        self.guard = DivergenceGuard(model, objective, options.loss, is_periodic=not restore_best)
        self._callbacks: list[Callback] = [self.guard]
        if validation:
            validation_objective = validation.make_objective(model, options.loss, options.threads)
            self._callbacks.append(ValidationLoss(validation_objective, solver.batch_size))
        if restore_best:
            self._callbacks.append(BestWeights(model, self.guard))
        self._callbacks += [*callbacks, *_make_option_callbacks(options, validation is not None)]
        if checkpoint:
            self._callbacks.insert(0, Checkpointer(checkpoint, solver.run_state, self._callbacks))
        # On a few rows, calls of the inherited empty hook would be a measurable part of an epoch.
        self._epoch_begin_callbacks = [
            callback
            for callback in self._callbacks
            if type(callback).on_epoch_begin is not Callback.on_epoch_begin
        ]

    def train(self) -> History:
        state = self.state
        history = state.history
        try:
            for callback in self._callbacks:
                callback.on_train_begin(state)
            while not history.stop_reason:
                history.stop_reason = self._train_epoch()
            for callback in self._callbacks:
                callback.on_train_end(state)
        finally:
            for callback in self._callbacks:
                callback.close(state)
        self.solver.update_history(history)
        return history

    def cancel(self) -> None:
        """Make `train`, running on another thread, return as if `max_seconds` had elapsed."""
        self._max_seconds = 0
        self.solver.objective.cancel()

    def _train_epoch(self) -> str:
        """Return the stop reason, or "" to continue."""
        state = self.state
        history = state.history
        state.learning_rate = state.base_learning_rate or 0
        for callback in self._epoch_begin_callbacks:
            callback.on_epoch_begin(state)
        seconds_left = self._start_time + self._max_seconds - perf_counter()
        loss = self.solver.run_epoch(len(history.loss), state.learning_rate, seconds_left)
        history.seconds = perf_counter() - self._start_time
        if loss is None:
            return "max_seconds"
        state.loss = loss
        history.loss.append(state.convert_loss(loss))
        stop_reason = self.solver.stop_reason
        for callback in self._callbacks:
            stop_reason = callback.on_epoch_end(state) or stop_reason
        history.seconds = perf_counter() - self._start_time  # now including validation
        if not stop_reason and history.seconds >= self._max_seconds:
            stop_reason = "max_seconds"
        return stop_reason or ("epochs" if len(history.loss) == state.epoch_count else "")


def _make_option_callbacks(options: Options, has_validation: bool) -> list[Callback]:
    callbacks: list[Callback] = []
    if options.patience:
        callbacks.append(EarlyStopping(options.patience, has_validation))
    if options.target_loss is not None:
        callbacks.append(TargetLoss(options.target_loss))
    if options.progress is not False:
        callbacks.append(EpochProgressBar(options.progress))
    if options.callback:
        callbacks.append(UserCallback(options.callback, options.solver))
    return callbacks
