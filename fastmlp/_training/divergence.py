"""The callbacks that back up weights: divergence detection, and restoring the best epoch."""

import math
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from fastmlp import _core
from fastmlp._data.dataset import Objective
from fastmlp._data.scalers import fit_dense_scaling
from fastmlp._model.losses import Loss
from fastmlp._model.model import Model
from fastmlp._training.callbacks import Callback, TrainerState
from fastmlp._utils.arrays import Array

DIVERGENCE_RATIO = 1000  # of the final loss to the initial one
_MAX_SAMPLING_RATIO = 4  # a larger increase of the loss is not sampling noise
_ROWS_BETWEEN_BACKUPS = 2**14  # keeps their cost near 1% of the training time
_MIN_ROWS_FOR_STD = 32  # fewer targets can be nearly equal by chance


class DivergenceError(ValueError):
    """Training diverged. The network holds the last weights that were known to be good."""

    diagnosis = ""  # the message without its suggested fix
    is_loss_finite = False


class DivergenceGuard(Callback):
    """Raises `DivergenceError` and restores a backup if the loss or the weights blow up.

    A custom loss has no known minimum, so it is only required to be finite.
    """

    def __init__(self, model: Model, objective: Objective, loss: Loss, is_periodic: bool) -> None:
        """If not `is_periodic`, only calls of `try_update_backup` renew the backup."""
        self.backup = _core.Backup(model)
        self.has_diverged = False
        self._model = model
        self._objective = objective
        self._loss = loss
        self._is_periodic = is_periodic
        self._initial_loss = 0.0 if loss.function else objective.estimate_loss()
        self._first_loss = self._last_loss = 0.0
        self._rows_since_backup = 0

    def on_epoch_end(self, state: TrainerState) -> None:
        self.check_loss(state, state.loss)
        epoch_number = len(state.history.loss)
        self._last_loss = state.loss
        if epoch_number == 1:
            self._first_loss = state.loss
        if self._is_periodic and epoch_number < state.epoch_count:
            self._rows_since_backup += state.row_count
            if self._rows_since_backup >= _ROWS_BETWEEN_BACKUPS:
                self._rows_since_backup = 0
                self.try_update_backup(state, max_ratio=1)

    def on_train_end(self, state: TrainerState) -> None:
        """Evaluate all rows only if the sample or the epochs' losses suggest divergence."""
        self._check_weights(state)
        initial = self._initial_loss
        if self._is_sample_loss_within_limit(DIVERGENCE_RATIO):
            if self._loss.function or self._last_loss <= _MAX_SAMPLING_RATIO * self._first_loss:
                return
            initial = max(initial, self._first_loss)  # the sample can miss the largest losses
        loss = self._objective.compute_loss()
        if self._exceeds_limit(loss, DIVERGENCE_RATIO * initial):
            self._raise_error(state, f"the loss rose from {initial:.3g} to {loss:.3g}", True)

    def close(self, state: TrainerState) -> None:
        if self.has_diverged or not _core.is_all_finite(self._model.parameters):
            self.backup.restore()

    def get_state(self) -> dict[str, Any]:
        return {"first_loss": self._first_loss, "last_loss": self._last_loss}

    def set_state(self, values: dict[str, Any]) -> None:
        self._first_loss = values["first_loss"]
        self._last_loss = values["last_loss"]
        self.backup.save()

    def check_loss(self, state: TrainerState, loss: float) -> None:
        if math.isfinite(loss):
            return
        if self._loss.function:
            self._raise_error(state, "the loss function returned NaN or infinity")
        self._raise_error(state, f"the loss is {loss}")

    def try_update_backup(self, state: TrainerState, max_ratio: float) -> bool:
        """Renew the backup if the loss is within `max_ratio` of its initial value; return if so."""
        self._check_weights(state)
        if is_within := self._is_sample_loss_within_limit(max_ratio):
            self.backup.save()
        return is_within

    def _check_weights(self, state: TrainerState) -> None:
        if not _core.is_all_finite(self._model.parameters):
            self._raise_error(state, "it produced non-finite parameter weights")

    def _is_sample_loss_within_limit(self, max_ratio: float) -> bool:
        return bool(self._loss.function) or not self._exceeds_limit(
            self._objective.estimate_loss(), max_ratio * self._initial_loss
        )

    def _exceeds_limit(self, loss: float, limit: float) -> bool:
        return not math.isfinite(loss) or (loss > limit and loss > self._constant_loss)

    @cached_property
    def _constant_loss(self) -> float:
        """The approximate loss of predicting the mean target."""
        data = self._objective.data.sample
        architecture = self._model.architecture
        if data.has_labels:
            return math.log(architecture.output_count)
        if self._loss.takes_probabilities:
            return architecture.output_count * math.log(2)
        std = fit_dense_scaling(data.targets, data, "y")[0].spread
        if scaling := architecture.output_scaling:
            std = std / scaling.spread
        if scaling or data.row_count < _MIN_ROWS_FOR_STD:  # one batch can understate the variance
            std = np.maximum(std, 1)
        return float(np.sum(std**2 / 2 if self._loss.is_least_squares else std))

    def _raise_error(
        self, state: TrainerState, cause: str, is_loss_finite: bool = False
    ) -> NoReturn:
        self.has_diverged = True
        diagnosis = f"training diverged at epoch {len(state.history.loss)}: {cause}"
        rate = state.base_learning_rate
        fix = f"Lower learning_rate from {rate:g}, or scale" if rate else "Scale"
        error = DivergenceError(
            f"{diagnosis}. {fix} the data (scale=True). The last good weights have been restored."
        )
        error.diagnosis = diagnosis
        error.is_loss_finite = is_loss_finite
        raise error


class BestWeights(Callback):
    """Restores the weights and solver state of the epoch with the lowest validation loss."""

    def __init__(self, model: Model, guard: DivergenceGuard) -> None:
        self._model = model
        self._guard = guard
        self._best_loss = math.inf
        self._backup: _core.Backup | None = None

    def on_epoch_end(self, state: TrainerState) -> None:
        assert state.validation_loss is not None
        self._guard.check_loss(state, state.validation_loss)
        if state.validation_loss < self._best_loss:
            self._best_loss = state.validation_loss
            # The guard's backup is shared, unless this epoch is too bad to recover to.
            is_shared = self._guard.try_update_backup(state, _MAX_SAMPLING_RATIO)
            self._backup = self._guard.backup if is_shared else _core.Backup(self._model)
            state.history.best_epoch = len(state.history.loss) - 1

    def close(self, state: TrainerState) -> None:
        if self._backup and not self._guard.has_diverged:
            self._backup.restore()

    def get_state(self) -> dict[str, Any]:
        return {"best_loss": self._best_loss, **self._get_saved_arrays()} if self._backup else {}

    def set_state(self, values: dict[str, Any]) -> None:
        self._best_loss = values["best_loss"]
        self._backup = _core.Backup(self._model)
        for name, array in self._get_saved_arrays().items():
            array[...] = values[name]

    def _get_saved_arrays(self) -> dict[str, Array]:
        assert self._backup
        names = ("parameters", *self._model.solver_state.arrays)
        return dict(zip(names, self._backup.saved, strict=True))
