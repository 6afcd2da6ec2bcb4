"""SGD, Adam and SOAP, whose epochs run entirely in compiled code."""

import math
import sys
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from fastmlp import _core
from fastmlp._data.dataset import Objective
from fastmlp._training.schedules import WARMUP_FRACTION, Schedule, tabulate_schedule
from fastmlp._training.solvers.base import Solver
from fastmlp._utils.arrays import Array

# The stored names of the state arrays
COUNTERS_KEY = "counters"
FIRST_MOMENT_KEY = "velocity"
SECOND_MOMENT_KEY = "variance"
ROTATIONS_KEY = "rotations"
MOMENT_KEYS = (FIRST_MOMENT_KEY, SECOND_MOMENT_KEY)

_INITIAL_COUNTERS = (0.0, 0.0, 1.0, 1.0)  # step count, epoch count, and the powers of both betas

# The default epoch count
_DEFAULT_EPOCHS = 100
_MIN_STEPS = 4000
_MAX_TOTAL_ROWS = 10_000_000

# The default batch size
_TARGET_STEPS_PER_EPOCH = 64
_MIN_BATCH_SIZE = 32
_MAX_BATCH_SIZE = 256

# The default learning rate of SGD
_MIN_MOMENTUM_FACTOR = 0.01
_MIN_FULL_RATE_BATCH_SIZE = 8


class StochasticSolver(Solver):
    supported_options = frozenset(
        {
            *("batch_size", "learning_rate", "schedule", "shuffle", "precision"),
            *("l1", "weight_decay", "dropout", "max_gradient_norm"),
        }
    )
    is_stochastic = True
    update_rule: ClassVar[str]  # selects the engine's optimizer
    default_epoch_count: ClassVar[int] = _DEFAULT_EPOCHS

    # The default learning rate is min(max_rate, rate_per_fan_in / the largest fan-in).
    max_rate: ClassVar[float]
    rate_per_fan_in: ClassVar[float]
    constant_rate_divisor: ClassVar[float]  # a rate that does not decay must start lower

    learning_rate: float
    schedule: Schedule = "constant"

    def start(self, objective: Objective) -> None:
        super().start(objective)
        options = self.options
        row_count = objective.data.row_count
        self.batch_size = min(options.batch_size or get_default_batch_size(row_count), row_count)
        self.epoch_count = min(options.epochs or self._count_default_epochs(row_count), sys.maxsize)
        self._warmup_epochs = 1
        if options.schedule is not None:
            self.schedule = options.schedule
        elif not options.learning_rate:  # an explicit rate stays constant
            self.schedule = "warmup_linear"
            # The warmup is capped, because a large `epochs` is only a bound for early stopping.
            max_warmup_epochs = max(self._count_default_epochs(row_count), _DEFAULT_EPOCHS)
            if WARMUP_FRACTION * self.epoch_count > max_warmup_epochs:
                self.schedule = "linear"
                self._warmup_epochs = max_warmup_epochs
        is_constant = self.schedule == "constant"
        self.learning_rate = options.learning_rate or self.get_default_learning_rate(is_constant)
        self.optimizer = objective.make_optimizer(self)

    def compile_optimizer(self) -> _core.CompiledOptimizer:
        """Return an optimizer that updates the model's solver state in place."""
        state = self.model.solver_state
        counters = state.arrays.setdefault(COUNTERS_KEY, np.array(_INITIAL_COUNTERS))
        moments = self._get_moments()
        schedule = tabulate_schedule(self.schedule)
        return _core.CompiledOptimizer(
            self.update_rule,
            self.options,
            self.batch_size,
            schedule,
            state.seed,
            counters,
            *moments,
        )

    def run_epoch(self, index: int, learning_rate: float, seconds_left: float) -> float | None:
        learning_rate *= min((index + 1) / self._warmup_epochs, 1)
        loss, row_count = self.objective.train_epoch(
            self.optimizer, learning_rate, index, self.epoch_count, seconds_left
        )
        return loss if row_count else None

    def get_default_learning_rate(self, is_constant: bool) -> float:
        rate = self._get_peak_learning_rate()
        return rate / self.constant_rate_divisor if is_constant else rate

    def _count_default_epochs(self, row_count: int) -> int:
        min_epochs = math.ceil(_MIN_STEPS / math.ceil(row_count / self.batch_size))
        return max(
            min_epochs, min(self.default_epoch_count, math.ceil(_MAX_TOTAL_ROWS / row_count))
        )

    def _get_peak_learning_rate(self) -> float:
        # A layer's curvature, and the effect of a step on its units, grow with its fan-in.
        fan_in = max(self.model.architecture.layer_sizes[:-1])
        return min(self.max_rate, self.rate_per_fan_in / fan_in)

    @abstractmethod
    def _get_moments(self) -> tuple[Array, ...]:
        """Return those of the first moment, the second moment and the rotations that it uses."""


class SGD(StochasticSolver):
    supported_options = StochasticSolver.supported_options | {"momentum", "nesterov"}
    update_rule = "sgd"
    max_rate = 0.1
    rate_per_fan_in = 2
    constant_rate_divisor = 2

    def _get_peak_learning_rate(self) -> float:
        # Momentum lengthens the effective step, and very small batches add gradient noise.
        rate = super()._get_peak_learning_rate()
        rate *= max(1 - self.options.momentum, _MIN_MOMENTUM_FACTOR)
        batch_size = self.options.batch_size or _MIN_FULL_RATE_BATCH_SIZE
        return rate * min(1, batch_size / _MIN_FULL_RATE_BATCH_SIZE)

    def _get_moments(self) -> tuple[Array, ...]:
        if self.options.nesterov and not self.options.momentum:
            raise ValueError("nesterov=True requires momentum > 0")
        return (self.get_state_array(FIRST_MOMENT_KEY),) if self.options.momentum else ()


class Adam(StochasticSolver):
    supported_options = StochasticSolver.supported_options | {"beta1", "beta2", "epsilon"}
    is_adaptive = True
    update_rule = "adam"
    max_rate = 0.03
    rate_per_fan_in = 1.5
    constant_rate_divisor = 5

    def _get_moments(self) -> tuple[Array, ...]:
        if self.options.epsilon < float(np.finfo(self.parameters.dtype).tiny):
            raise ValueError(
                f"epsilon={self.options.epsilon:g} is zero in {self.parameters.dtype} arithmetic"
            )
        return self.get_state_array(FIRST_MOMENT_KEY), self.get_state_array(SECOND_MOMENT_KEY)


class SOAP(Adam):
    """Adam in the eigenbasis of each layer's gradient covariance."""

    # The basis changes during training, which invalidates a long moving average.
    default_options: ClassVar[dict[str, Any]] = {"beta1": 0.95, "beta2": 0.98}
    update_rule = "soap"
    default_epoch_count = 50

    def _get_moments(self) -> tuple[Array, ...]:
        count = self.model.compiled.rotation_count  # zero if every layer is too wide to rotate
        rotations = (self.get_state_array(ROTATIONS_KEY, (count,)),) if count else ()
        return *super()._get_moments(), *rotations


def get_default_batch_size(row_count: int) -> int:
    """Return the power of two that gives about `_TARGET_STEPS_PER_EPOCH` steps, within limits."""
    batch_size = 1 << (row_count // _TARGET_STEPS_PER_EPOCH).bit_length()
    return min(max(batch_size, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
