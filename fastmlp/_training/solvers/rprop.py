"""Resilient backpropagation, in the form iRprop− of Igel and Hüsken."""

import math

import numpy as np

from fastmlp._data.dataset import Objective
from fastmlp._training.solvers.full_batch import FullBatchSolver

_INITIAL_STEP = 0.01
_MIN_STEP = 1e-6
_MAX_STEP = 50.0
_STEP_INCREASE_FACTOR = 1.2
_STEP_DECREASE_FACTOR = 0.5


class Rprop(FullBatchSolver):
    """Each parameter has a step size, which grows while its gradient keeps its sign."""

    def start(self, objective: Objective) -> None:
        super().start(objective)
        self._sizes = self.get_state_array("step_sizes")
        self._signs = self.get_state_array("signs")

    def reset_state(self) -> None:
        self._sizes[...], self._signs[...] = _INITIAL_STEP, 0

    def take_step(self) -> bool:
        signs = np.sign(self.gradient)
        if not signs.any():
            return False
        agreement = signs * self._signs
        has_flipped = agreement < 0
        sizes = self._sizes.copy()
        sizes *= np.where(
            has_flipped, _STEP_DECREASE_FACTOR, np.where(agreement > 0, _STEP_INCREASE_FACTOR, 1)
        )
        np.minimum(np.maximum(sizes, _MIN_STEP, out=sizes), _MAX_STEP, out=sizes)
        signs[has_flipped] = 0  # the parameter passed a minimum, so it skips this step
        self.try_step(-signs * sizes)
        while not math.isfinite(self.penalized_loss) and sizes.max() > _MIN_STEP:
            sizes *= _STEP_DECREASE_FACTOR
            self.try_step(-signs * sizes)
        self._sizes[...], self._signs[...] = sizes, signs
        return True
