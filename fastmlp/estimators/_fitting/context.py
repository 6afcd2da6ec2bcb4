"""The input and the output of a fit."""

import math
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from fastmlp._data.array_dataset import ArrayDataset
from fastmlp._data.dataset import Dataset
from fastmlp._io.checkpoint import Checkpoint
from fastmlp._model.model import Model
from fastmlp._model.parameters import ParameterKind
from fastmlp._utils.arrays import Array, SparseRows
from fastmlp.estimators._fitting.hyperparameters import Hyperparameters
from fastmlp.estimators._fitting.intervals import Intervals
from fastmlp.estimators._fitting.task import Task
from fastmlp.estimators._fitting.training_log import TrainingLog


@dataclass(frozen=True, eq=False)
class FitContext:
    """The validated arguments of a call of `fit`, or of a first `partial_fit`."""

    task: Task
    params: Hyperparameters  # before any "auto" is resolved
    data: Dataset
    category_counts: dict[int, int]  # by column
    date_columns: list[int]
    random_state: np.random.RandomState
    seed: int
    log: TrainingLog  # of the earlier calls
    initial_model: Model | None = None  # a copy, for a warm start
    initial_weights: dict[ParameterKind, Any] = field(default_factory=dict)  # assigned by the user
    validation: ArrayDataset | None = None  # X_val and y_val
    groups: Array | None = None  # an integer for each row of `data.sample`
    is_stream: bool = False
    deadline: float = math.inf  # a value of `perf_counter`
    checkpoint: Checkpoint = field(default_factory=Checkpoint)

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.data.sample.inputs, SparseRows)

    def get_time_budget(self, fraction: float = 1) -> float:
        """Return a `fraction` of the seconds that remain until the deadline."""
        return fraction * max(self.deadline - perf_counter(), 0)


class FitResult(NamedTuple):
    model: Model
    log: TrainingLog
    params: Hyperparameters  # with every "auto" resolved
    intervals: Intervals | None = None
    reached_limit: str = ""  # the parameter that ended training before convergence
    interruption: KeyboardInterrupt | None = None  # to raise after the model has been stored
