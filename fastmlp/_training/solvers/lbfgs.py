"""Limited-memory BFGS."""

import math

import numpy as np

from fastmlp import _core
from fastmlp._data.dataset import Objective
from fastmlp._training.solvers.full_batch import FullBatchSolver
from fastmlp._training.solvers.line_search import Point, search_wolfe_step
from fastmlp._utils.arrays import Array

# More pairs save iterations, and cost little while they fit in the cache.
_MIN_PAIRS = 10
_MAX_PAIRS = 50
_MAX_CACHED_PARAMETER_COUNT = 2**15


class LBFGS(FullBatchSolver):
    """Estimates the inverse Hessian from recent pairs of a step and its gradient change."""

    supported_options = FullBatchSolver.supported_options | {"max_evaluations"}

    def start(self, objective: Objective) -> None:
        super().start(objective)
        size = len(self.parameters)
        capacity = min(max(_MAX_CACHED_PARAMETER_COUNT // size, _MIN_PAIRS), _MAX_PAIRS)
        self._pairs = self.get_state_array("pairs", (capacity, 2, size))
        self._scalars = self.get_state_array("pair_scalars", (capacity, 2), np.float64)
        self._count = self.get_state_array("pair_count", (1,), np.float64)

    def reset_state(self) -> None:
        self._count[0] = 0

    def take_step(self) -> bool:
        penalized_loss = self.penalized_loss
        gradient = self.gradient.copy()
        count = int(self._count[0])
        if count > 0:
            direction = -gradient
            _core.apply_inverse_hessian(direction, self._pairs, self._scalars, count)
            if self._run_line_search(direction, 1, penalized_loss, gradient):
                return True
            self.reset_state()  # the stored pairs can be the cause of the failure
        norm = math.sqrt(_core.compute_dot(gradient, gradient))
        return norm > 0 and self._run_line_search(-gradient, 1 / norm, penalized_loss, gradient)

    def _run_line_search(
        self, direction: Array, length: float, penalized_loss: float, gradient: Array
    ) -> bool:
        def evaluate_point(length: float) -> Point:
            self.try_step(length * direction)
            return Point(length, self.penalized_loss, _core.compute_dot(self.gradient, direction))

        start = Point(0, penalized_loss, _core.compute_dot(gradient, direction))
        if not (start.slope < 0 and search_wolfe_step(evaluate_point, start, length)):
            return False
        self._store_pair(self.parameters - self.origin, self.gradient - gradient)
        return True

    def _store_pair(self, step: Array, gradient_change: Array) -> None:
        curvature = _core.compute_dot(step, gradient_change)
        if 0 < curvature < math.inf:  # keeps the estimate positive definite
            slot = int(self._count[0]) % len(self._pairs)
            self._pairs[slot, 0], self._pairs[slot, 1] = step, gradient_change
            self._scalars[slot, 0] = curvature
            self._count[0] += 1
