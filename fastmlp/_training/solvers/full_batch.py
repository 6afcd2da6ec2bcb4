"""The base of the solvers that evaluate every row in each step."""

import math
from abc import abstractmethod
from itertools import zip_longest
from time import perf_counter
from typing import ClassVar

import numpy as np

from fastmlp import _core
from fastmlp._data.dataset import Objective
from fastmlp._training.solvers.base import Solver
from fastmlp._utils.arrays import Array

_LOSS_TOLERANCE_ULPS = 32  # by which instruction sets can differ


class _DeadlineExceeded(Exception):
    pass


class FullBatchSolver(Solver):
    """Minimizes the penalized loss, loss + ½·l2·Σw², with one step per epoch.

    Between steps, `loss`, `penalized_loss` and `gradient` are those of the current parameters.
    """

    supported_options = frozenset({"tolerance"})
    default_epoch_count: ClassVar[int] = 1000

    loss: float
    penalized_loss: float

    def start(self, objective: Objective) -> None:
        super().start(objective)
        options = self.options
        architecture = self.model.architecture
        self.epoch_count = options.epochs or self.default_epoch_count
        self.l2 = 0.0 if options.l2 == "bayes" else options.l2
        if options.tuning.l2_per_batch:
            self.l2 /= objective.data.row_count
        self.evaluation_count = 0
        self.gradient = architecture.allocate_parameters()
        self.origin = self.parameters.copy()  # the parameters before the current step
        self.is_penalized = np.zeros_like(self.parameters)
        self.is_trainable = np.ones_like(self.parameters)
        for segment, is_frozen in zip_longest(architecture.segments, options.frozen):
            segment.get_view(self.is_penalized)[...] = segment.spec.is_penalized
            segment.get_view(self.is_trainable)[...] = not is_frozen
        self.is_penalized *= self.is_trainable
        self.run_state.needs_reset |= bool(options.frozen)  # the state can refer to frozen layers
        # The loss and l2 after the last step. If a later call finds other values, the data,
        # weights or options have changed, and the state is invalid.
        self._signature = self.get_state_array("signature", (2,), np.float64)
        self._l2_option = -1.0 if options.l2 == "bayes" else self.l2
        self._deadline = math.inf

    @abstractmethod
    def reset_state(self) -> None:
        """Set the state to its value before the first step."""

    @abstractmethod
    def take_step(self) -> bool:
        """Move to new parameters and evaluate them. Return False if no better ones were found."""

    def evaluate_loss(self) -> None:
        self.evaluation_count += 1
        self.penalized_loss = self.loss = self.objective.compute_loss(self.gradient)
        if self.l2:
            weights = self.parameters * self.is_penalized
            self.penalized_loss += self.l2 / 2 * _core.compute_dot(weights, weights)
            self.gradient += self.l2 * weights

    def try_step(self, step: Array) -> None:
        """Set the parameters to `origin + step` and evaluate them."""
        self.check_deadline()
        np.add(self.origin, step, out=self.parameters)
        self.evaluate_loss()

    def check_deadline(self) -> None:
        if perf_counter() >= self._deadline:
            raise _DeadlineExceeded

    def run_epoch(self, index: int, learning_rate: float, seconds_left: float) -> float | None:
        self._deadline = perf_counter() + seconds_left
        has_callback = self.options.callback is not None  # which can modify the weights
        was_modified = has_callback and not np.array_equal(self.origin, self.parameters)
        self.origin[...] = self.parameters
        try:
            with np.errstate(all="ignore"):  # a step that overflows is rejected by its loss
                if not self.evaluation_count:
                    self._validate_state()
                elif was_modified:
                    self.evaluate_loss()
                if math.isfinite(self.penalized_loss):
                    self._step_and_check_convergence()
        except BaseException as error:  # including Ctrl-C: discard the trial parameters
            self.parameters[...] = self.origin
            if isinstance(error, _DeadlineExceeded):
                return None
            raise
        if has_callback:
            self.origin[...] = self.parameters
        return self.penalized_loss if self.options.tuning.l2_per_batch else self.loss

    def _validate_state(self) -> None:
        """Reset the state unless the last call ended at the same loss and penalty."""
        self.evaluate_loss()
        loss, l2_option = self._signature
        tolerance = _LOSS_TOLERANCE_ULPS * float(np.finfo(self.parameters.dtype).eps)
        is_valid = math.isclose(loss, self.loss, rel_tol=tolerance) and l2_option == self._l2_option
        if self.run_state.needs_reset or not is_valid:
            self.reset_state()

    def _step_and_check_convergence(self) -> None:
        if not self.take_step():
            self.parameters[...] = self.origin
            self.evaluate_loss()
            self.stop_reason = "converged"
        elif self.options.tolerance and abs(self.gradient).max() <= self.options.tolerance:
            self.stop_reason = "converged"
        elif self.evaluation_count >= (self.options.max_evaluations or math.inf):
            self.stop_reason = "max_evaluations"
        self._signature[:] = self.loss, self._l2_option
