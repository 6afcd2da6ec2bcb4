"""The callback that captures a training call's state, and resumes from an earlier one."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastmlp._training.callbacks import Callback, TrainerState
from fastmlp._training.solvers.base import EpochProgress, RunState
from fastmlp._utils.arrays import Array


class SavedRun(NamedTuple):
    values: dict[str, Any]  # JSON-compatible
    arrays: dict[str, Array]


class CheckpointEntry(NamedTuple):
    """One training call's part of a checkpoint file."""

    saved: SavedRun | None
    save: Callable[[SavedRun], None]


class Checkpointer(Callback):
    """Saves the state of `callbacks` by class name. It must precede them, to restore them first."""

    def __init__(
        self, entry: CheckpointEntry, run_state: RunState, callbacks: Sequence[Callback]
    ) -> None:
        self._entry = entry
        self._run_state = run_state
        self._callbacks = {type(callback).__name__: callback for callback in callbacks}

    def on_train_begin(self, state: TrainerState) -> None:
        if self._entry.saved:
            self._restore_run(state, self._entry.saved)
        self._run_state.on_progress = partial(self._save_run, state)

    def on_epoch_begin(self, state: TrainerState) -> None:
        self._save_run(state)

    def on_train_end(self, state: TrainerState) -> None:
        if state.history.stop_reason != "max_seconds":  # that epoch is incomplete
            self._save_run(state)

    def close(self, state: TrainerState) -> None:
        self._run_state.on_progress = None  # the reference cycle would keep the dataset alive

    def _get_live_arrays(self, state: TrainerState) -> dict[str, Array]:
        arrays = state.model.solver_state.arrays | self._run_state.arrays
        return {"parameters": state.model.parameters, **arrays}

    def _save_run(self, state: TrainerState) -> None:
        items = {
            "history": asdict(state.history),
            "learning_rate": state.base_learning_rate,
            "progress": self._run_state.progress,
            **self._get_live_arrays(state),
        }
        for name, callback in self._callbacks.items():
            items |= {f"{name}.{key}": value for key, value in callback.get_state().items()}
        arrays = {key: item.copy() for key, item in items.items() if isinstance(item, np.ndarray)}
        values = {key: item for key, item in items.items() if key not in arrays}
        self._entry.save(SavedRun(values, arrays))

    def _restore_run(self, state: TrainerState, saved: SavedRun) -> None:
        items: dict[str, Any] = saved.values | saved.arrays
        for name, array in self._get_live_arrays(state).items():
            array[...] = items[name]
        for name, value in items["history"].items():
            setattr(state.history, name, value)
        state.base_learning_rate = items["learning_rate"]
        self._run_state.progress = EpochProgress(*items["progress"])
        self._run_state.needs_reset = False
        for name, callback in self._callbacks.items():
            prefix = f"{name}."
            if own := {k.removeprefix(prefix): v for k, v in items.items() if k.startswith(prefix)}:
                callback.set_state(own)
