"""The trainer callbacks that implement scikit-learn's conventions."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastmlp._data.array_dataset import ArrayDataset
from fastmlp._training.callbacks import Callback, EarlyStopping, TrainerState
from fastmlp.estimators._fitting.hyperparameters import Hyperparameters
from fastmlp.estimators._fitting.task import Task

_ADAPTIVE_DIVISOR = 5
_MIN_ADAPTIVE_RATE = 1e-6


class SchedulerState(NamedTuple):
    """The state that a `Scheduler` carries from one call to the next."""

    row_count: int = 0  # trained on in all calls
    best_loss: float = math.inf
    no_improvement_count: int = 0
    lr_divisor: float = 1  # of the "adaptive" rule


class Scheduler(EarlyStopping):
    """Applies `tol`, `n_iter_no_change` and the `learning_rate` rule."""

    def __init__(self, params: Hyperparameters, monitors_validation: bool = False) -> None:
        is_stochastic = params.solver_type.is_stochastic
        # A full-batch solver detects the convergence of its training loss itself.
        has_patience = is_stochastic or monitors_validation
        patience = params.n_iter_no_change + 1 if has_patience else math.inf
        super().__init__(patience, monitors_validation, params.tol)
        self._params = params
        self._rule = params.learning_rate if is_stochastic else "constant"
        self.row_count = 0
        self.lr_divisor: float = 1

    def copy_state(self) -> SchedulerState:
        return SchedulerState(
            self.row_count, self.best_loss, self.no_improvement_count, self.lr_divisor
        )

    def load_state(self, state: SchedulerState) -> None:
        self.row_count, self.best_loss, self.no_improvement_count, self.lr_divisor = state

    def on_epoch_begin(self, state: TrainerState) -> None:
        params = self._params
        rate = state.base_learning_rate or 0
        if restart := params.lr_restart:
            if state.row_count < params.batch_size:  # a step on fewer rows is noisier
                rate *= math.sqrt(state.row_count / params.batch_size)
            age = max(self.row_count - restart.start_row, 0) / restart.decay_rows
            rate *= max(restart.initial_factor / math.sqrt(1 + age), 1)
        elif self._rule == "invscaling":
            rate *= (self.row_count + 1.0) ** -params.power_t
        elif self._rule == "adaptive":
            rate /= self.lr_divisor
        state.learning_rate = rate

    def on_epoch_end(self, state: TrainerState) -> str | None:
        self.row_count += state.row_count
        stop_reason = EarlyStopping.on_epoch_end(self, state)
        if stop_reason and self._rule == "adaptive" and state.learning_rate > _MIN_ADAPTIVE_RATE:
            self.no_improvement_count = 0
            self.lr_divisor *= _ADAPTIVE_DIVISOR
            return None
        return stop_reason

    def get_state(self) -> dict[str, Any]:
        return {"state": self.copy_state()}

    def set_state(self, values: dict[str, Any]) -> None:
        self.load_state(SchedulerState(*values["state"]))


class OutputAveraging(Callback):
    """Reports losses as means over the outputs instead of sums. The L2 penalty is not divided."""

    def __init__(self, params: Hyperparameters, output_count: int) -> None:
        self._alpha = params.alpha
        self._batch_size = params.batch_size if params.solver_type.is_stochastic else None
        self._output_count = output_count

    def on_train_begin(self, state: TrainerState) -> None:
        step_count = math.ceil(state.row_count / (self._batch_size or state.row_count))
        self._penalty_factor = self._alpha * step_count / (2 * state.row_count)
        # Interpolating between an epoch's first and last penalty approximates its mean over steps.
        self._end_weight = (step_count - 1) / (2 * step_count) if self._batch_size else 1
        self._weights = state.model.weights
        self._penalty = self._compute_penalty()
        state.convert_loss = self._average_penalized_loss
        state.convert_validation_loss = self._average_loss

    def _average_loss(self, loss: float) -> float:
        return loss / self._output_count

    def _average_penalized_loss(self, loss: float) -> float:
        initial = self._penalty
        self._penalty = self._compute_penalty()
        penalty = initial + (self._penalty - initial) * self._end_weight
        return self._average_loss(loss - penalty) + penalty

    def _compute_penalty(self) -> float:
        if not self._penalty_factor:
            return 0.0
        return self._penalty_factor * sum(float(np.vdot(w, w)) for w in self._weights)


class ValidationScore(Callback):
    """Records the accuracy or R² of each epoch."""

    def __init__(self, task: Task, data: ArrayDataset) -> None:
        self._task = task
        self._data = data
        self.scores: list[float] = []

    def on_epoch_end(self, state: TrainerState) -> None:
        data = self._data
        rows = data.get_row_indices()
        outputs = state.model.predict(data.inputs[rows], threads=1)
        weights = data.get_sample_weight(rows)
        self.scores.append(self._task.compute_score(outputs, data.targets[rows], weights))

    def get_state(self) -> dict[str, Any]:
        return {"scores": list(self.scores)}

    def set_state(self, values: dict[str, Any]) -> None:
        self.scores[:] = values["scores"]


class EpochPrinter(Callback):
    """Prints each epoch's losses, and the last of `scores`, for `verbose=True`."""

    def __init__(self, scores: list[float]) -> None:
        self._scores = scores

    def on_epoch_end(self, state: TrainerState) -> None:
        history = state.history
        print(f"Iteration {len(history.loss)}, loss = {history.loss[-1]:.8f}")
        for loss in history.validation_loss[-1:]:
            print(f"Validation loss: {loss:.8f}")
        for score in self._scores[-1:]:
            print(f"Validation score: {score:f}")


def make_callbacks(
    params: Hyperparameters, task: Task, scheduler: Scheduler, score: ValidationScore | None = None
) -> list[Callback]:
    """Return the callbacks of one training call, in the order in which they must run."""
    callbacks: list[Callback] = []
    if task.output_count > 1 and not (task.is_classification or task.loss.link):
        callbacks.append(OutputAveraging(params, task.output_count))
    if score:
        callbacks.append(score)
    callbacks.append(scheduler)
    if params.verbose:
        callbacks.append(EpochPrinter(score.scores if score else []))
    return callbacks
