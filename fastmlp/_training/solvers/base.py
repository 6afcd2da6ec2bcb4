"""The interface between the trainer and a solver."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from fastmlp import _core
from fastmlp._data.dataset import Objective
from fastmlp._history import History
from fastmlp._model.model import Model
from fastmlp._utils.arrays import Array

if TYPE_CHECKING:
    from fastmlp._training.options import Options


class EpochProgress(NamedTuple):
    """The completed part of an epoch that is trained in several rounds."""

    fraction: float = 0
    total_loss: float = 0
    row_count: int = 0


@dataclass(slots=True, eq=False)
class RunState:
    """The solver state of a single training call. A checkpoint keeps it, but the model does not."""

    arrays: dict[str, Array]
    needs_reset: bool = False  # the model's solver state is new or does not apply
    progress: EpochProgress = EpochProgress()  # noqa: RUF009
    on_progress: Callable[[], object] | None = None  # called between the rounds of an epoch


class Solver(ABC):
    """The class attributes declare what a solver supports; no other code compares solver names."""

    #: The options that it accepts, among those that only some solvers accept.
    supported_options: ClassVar[frozenset[str]]
    default_options: ClassVar[dict[str, Any]] = {}
    is_stochastic: ClassVar[bool] = False  # it trains on minibatches
    is_adaptive: ClassVar[bool] = False  # it normalizes each parameter's step, as Adam does
    supports_bayes_l2: ClassVar[bool] = False
    supports_partitions: ClassVar[bool] = True

    epoch_count: int
    learning_rate: float | None = None
    batch_size = 0  # 0 means all rows
    stop_reason = ""  # set when the solver has converged or reached a limit of its own

    def __init__(self, model: Model, options: Options) -> None:
        self.model = model
        self.parameters = model.parameters
        self.options = options
        self.run_state = RunState({})

    def start(self, objective: Objective) -> None:
        """Validate the call and allocate the state, without modifying any existing array."""
        if objective.data.is_partitioned and not self.supports_partitions:
            raise ValueError(
                f"solver={self.options.solver!r} requires X and y in memory, got partitioned data; "
                "call their compute(), or use solver='lbfgs'"
            )
        self.objective = objective

    @abstractmethod
    def run_epoch(self, index: int, learning_rate: float, seconds_left: float) -> float | None:
        """Return the epoch's loss, or None if the time ran out before any update."""

    def update_history(self, history: History) -> None:  # noqa: B027
        """Add solver-specific results at the end of training."""

    def get_state_array(self, key: str, shape: tuple[int, ...] = (), dtype: Any = None) -> Array:
        """Return the array stored as `key`, zeroed if new. By default it matches the parameters."""
        shape = shape or self.parameters.shape
        dtype = np.dtype(dtype) if dtype else self.parameters.dtype
        arrays = self.model.solver_state.arrays
        array = arrays.get(key)
        if array is None or array.shape != shape or array.dtype != dtype:
            arrays[key] = array = _core.allocate_padded(math.prod(shape), dtype).reshape(shape)
            self.run_state.needs_reset = True
        return array
