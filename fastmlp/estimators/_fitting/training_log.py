"""The cumulative `History` of an estimator, from which scikit-learn's attributes are derived."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

from fastmlp._history import History
from fastmlp.estimators._fitting.callbacks import SchedulerState

_MAX_STREAM_LOSSES = 1000


class TrainingLog(NamedTuple):
    history: History  # its losses cover all calls, and its other fields describe the last
    scores: list[float]
    scheduler_state: SchedulerState = SchedulerState()
    epoch_count: int = 0  # of the last call
    validation_count: int = 0  # of the last call

    @classmethod
    def make_empty(cls) -> TrainingLog:
        return cls(History(stop_reason="epochs"), [])

    def append_fit(
        self, history: History, scores: list[float], scheduler_state: SchedulerState
    ) -> TrainingLog:
        cumulative = History(
            self.history.loss + history.loss,
            self.history.validation_loss + history.validation_loss,
            history.stop_reason,
            history.best_epoch,
            history.seconds,
        )
        counts = len(history.loss), len(history.validation_loss)
        return TrainingLog(cumulative, self.scores + scores, scheduler_state, *counts)

    def append_pass(self, history: History, scheduler_state: SchedulerState) -> TrainingLog:
        """Reuse `history` and this log's list of losses, because copies cost as much as a step."""
        losses = self.history.loss
        losses += history.loss
        del losses[:-_MAX_STREAM_LOSSES]
        history.loss = losses
        history.validation_loss = self.history.validation_loss
        history.stop_reason = "epochs"
        history.seconds = 0.0  # equal streams then give equal files
        return TrainingLog(history, self.scores, scheduler_state, 1)

    def get_last_history(self) -> History:
        history = self.history
        validation = history.validation_loss
        return replace(
            history,
            loss=history.loss[len(history.loss) - self.epoch_count :],
            validation_loss=validation[len(validation) - self.validation_count :],
        )

    def get_attributes(self) -> dict[str, Any]:
        losses = self.history.loss
        state = self.scheduler_state
        return {
            "n_iter_": self.epoch_count,
            "t_": state.row_count,
            "loss_": losses[-1] if losses else math.nan,
            "loss_curve_": losses,
            "best_loss_": state.best_loss if state.best_loss < math.inf else None,
            "validation_loss_curve_": self.history.validation_loss or None,
            "validation_scores_": self.scores or None,
            "best_validation_score_": max(self.scores) if self.scores else None,
            "_no_improvement_count": state.no_improvement_count,
        }
