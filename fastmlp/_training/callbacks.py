"""The callback interface of the trainer, and the callbacks that monitor losses."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fastmlp._data.dataset import Objective
from fastmlp._history import Epoch, History
from fastmlp._model.model import Model
from fastmlp._utils.checks import check_number


@dataclass(slots=True, eq=False)
class TrainerState:
    """The state of a training call that callbacks read and modify."""

    model: Model
    row_count: int  # in one epoch
    epoch_count: int  # the planned total
    base_learning_rate: float | None  # None if the solver has no learning rate
    history: History = field(default_factory=History)
    learning_rate: float = 0.0  # of the current epoch; `on_epoch_begin` can replace it
    loss: float = math.nan  # of the current epoch
    validation_loss: float | None = None
    # These convert each loss to its entry in `history`. `on_train_begin` can replace them.
    convert_loss: Callable[[float], float] = float
    convert_validation_loss: Callable[[float], float] = float


class Callback:
    """Hooks that the trainer calls in the order of its callback list."""

    def on_train_begin(self, state: TrainerState) -> None: ...

    def on_epoch_begin(self, state: TrainerState) -> None: ...

    def on_epoch_end(self, state: TrainerState) -> str | None:
        """Return a `stop_reason` to end training. That of a later callback takes precedence."""

    def on_train_end(self, state: TrainerState) -> None:
        """Run after the last epoch, unless training raised an exception."""

    def close(self, state: TrainerState) -> None:
        """Run last, even after an exception."""

    def get_state(self) -> dict[str, Any]:
        """Return what a checkpoint must hold, as arrays or new JSON-compatible values."""
        return {}

    def set_state(self, values: dict[str, Any]) -> None:
        """Restore the result of `get_state`. The model has been restored already."""


class ValidationLoss(Callback):
    def __init__(self, objective: Objective, batch_size: int) -> None:
        self._objective = objective
        self._batch_size = batch_size

    def on_epoch_end(self, state: TrainerState) -> None:
        state.validation_loss = self._objective.compute_loss(None, self._batch_size)
        state.history.validation_loss.append(state.convert_validation_loss(state.validation_loss))


class EarlyStopping(Callback):
    """Stops after `patience` epochs in which the monitored loss did not improve.

    An improvement is a decrease by at least `min_delta`, or any decrease if that is None.
    """

    def __init__(
        self, patience: float, monitors_validation: bool, min_delta: float | None = None
    ) -> None:
        self.patience = patience
        self.monitors_validation = monitors_validation
        self.min_delta = min_delta
        self.best_loss = math.inf
        self.no_improvement_count = 0

    def on_epoch_end(self, state: TrainerState) -> str | None:
        history = state.history
        loss = history.validation_loss[-1] if self.monitors_validation else history.loss[-1]
        best = self.best_loss
        has_improved = loss < best if self.min_delta is None else loss <= best - self.min_delta
        self.no_improvement_count = 0 if has_improved else self.no_improvement_count + 1
        if loss < best:
            self.best_loss = loss
        return "patience" if self.no_improvement_count >= self.patience else None

    def get_state(self) -> dict[str, Any]:
        return {"best_loss": self.best_loss, "no_improvement_count": self.no_improvement_count}

    def set_state(self, values: dict[str, Any]) -> None:
        self.best_loss = values["best_loss"]
        self.no_improvement_count = values["no_improvement_count"]


class TargetLoss(Callback):
    def __init__(self, target_loss: float) -> None:
        self._target_loss = target_loss

    def on_epoch_end(self, state: TrainerState) -> str | None:
        return "target_loss" if state.loss <= self._target_loss else None


class UserCallback(Callback):
    """Calls the `callback` argument of `Network.fit` with an `Epoch`."""

    def __init__(self, function: Callable[[Epoch], object], solver_name: str) -> None:
        self._function = function
        self._solver_name = solver_name

    def on_epoch_end(self, state: TrainerState) -> str | None:
        history = state.history
        rate = state.base_learning_rate
        epoch = Epoch(len(history.loss), history.loss[-1], state.validation_loss, history, rate)
        should_stop = bool(self._function(epoch))
        if epoch.learning_rate != rate:
            if rate is None:
                raise ValueError(f"solver={self._solver_name!r} has no learning_rate to set")
            state.base_learning_rate = check_number(epoch.learning_rate, "learning_rate")
        return "callback" if should_stop else None
