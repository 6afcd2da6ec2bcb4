"""The progress bar."""

import sys
from threading import Lock
from time import perf_counter
from typing import Any

from fastmlp._history import History
from fastmlp._training.callbacks import Callback, TrainerState

_DISPLAY_DELAY_SECONDS = 1.0


class ProgressBar:
    """A thread-safe bar. If `enabled` is None, it appears after a delay in interactive use only."""

    def __init__(self, total: int, unit: str, enabled: bool | None = None) -> None:
        self._total = total
        self._unit = unit
        self._enabled = enabled
        self._start_time = perf_counter()
        self._count = 0
        self._lock = Lock()
        self._bar: Any = None

    def advance(self, history: History | None = None) -> None:
        if self._enabled is None and perf_counter() - self._start_time > _DISPLAY_DELAY_SECONDS:
            # tqdm's own check treats a stream that has no `isatty` as a terminal.
            self._enabled = "ipykernel" in sys.modules or getattr(sys.stderr, "isatty", bool)()
        with self._lock:
            self._count += 1
            if not self._enabled:
                return
            if self._bar is None:
                from tqdm import tqdm

                self._bar = tqdm(total=self._total, initial=self._count - 1, unit=self._unit)
            if history:
                text = "".join(f", validation_loss={v:.4g}" for v in history.validation_loss[-1:])
                self._bar.set_postfix_str(f"loss={history.loss[-1]:.4g}{text}", refresh=False)
            self._bar.update()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class EpochProgressBar(Callback):
    """Shows a bar over the remaining epochs of one training call."""

    def __init__(self, enabled: bool | None) -> None:
        self._enabled = enabled
        self._bar: ProgressBar | None = None

    def on_train_begin(self, state: TrainerState) -> None:
        remaining = state.epoch_count - len(state.history.loss)
        self._bar = ProgressBar(remaining, "epoch", self._enabled)

    def on_epoch_end(self, state: TrainerState) -> None:
        assert self._bar
        self._bar.advance(state.history)

    def close(self, state: TrainerState) -> None:
        if self._bar:
            self._bar.close()
