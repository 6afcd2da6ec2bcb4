"""The typed hyperparameters of a fit, and their translation to the trainer's options."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from fastmlp._training.options import OptimizerTuning, Options
from fastmlp._training.solvers import SOLVERS
from fastmlp._training.solvers.base import Solver
from fastmlp.estimators._fitting.task import Task
from fastmlp.estimators._parameters import (
    OPTION_NAMES,
    SKLEARN_SCHEDULES,
    Parameters,
    check_parameters,
)

# As in scikit-learn, a solver ignores the parameters of other solvers. These are always passed on,
# so that a solver that does not support one rejects it.
_ALWAYS_FORWARDED_OPTIONS = frozenset(
    {"solver", "l2", "epochs", "l1", "dropout", "weight_decay", "threads", "precision"}
)


class LearningRateRestart(NamedTuple):
    """A factor on a stream's learning rate that decays to 1 after each extension of the encoder."""

    initial_factor: float
    decay_rows: float
    start_row: int


class Hyperparameters(NamedTuple):
    """An estimator's validated parameters. An unresolved "auto" has scikit-learn's default."""

    explicit: frozenset[str] = frozenset()  # the names that `set_defaults` does not change

    hidden_layer_sizes: Any = (100,)  # or "fractal" or "search"
    activation: Any = "relu"
    dtype: Any = None  # that of X
    precision: str = "full"
    solver: str = "adam"
    alpha: float = 1e-4
    batch_size: int = 200
    learning_rate: str | Callable[[float], float] = "constant"
    learning_rate_init: float = 1e-3
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    tol: float = 1e-4
    verbose: bool = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15_000
    dropout: float = 0
    weight_decay: float = 0
    l1: float = 0
    n_bins: int = 0
    members: int = 1
    max_seconds: float = math.inf
    n_jobs: int | None = None
    label_smoothing: float = 0

    # These have no estimator parameter. Two-sided SOAP is slower and no better on noisy tables.
    tuning: OptimizerTuning = OptimizerTuning(two_sided_soap=False, l2_per_batch=True)
    lr_restart: LearningRateRestart | None = None

    @classmethod
    def from_estimator(cls, estimator: Parameters) -> Hyperparameters:
        values = check_parameters(estimator)
        return cls(frozenset(values), **values)

    @property
    def solver_type(self) -> type[Solver]:
        return SOLVERS[self.solver]

    @property
    def has_sklearn_schedule(self) -> bool:
        """Whether `learning_rate` is a scikit-learn rule, not a schedule over `max_iter`."""
        return self.learning_rate in SKLEARN_SCHEDULES

    def get_explicit_param(self, name: str, default: Any = None) -> Any:
        return getattr(self, name) if name in self.explicit else default

    def set_defaults(self, **values: Any) -> Hyperparameters:
        """Return a copy with those `values` whose parameters were left at "auto"."""
        return self._replace(**{k: v for k, v in values.items() if k not in self.explicit})

    def set_explicit_params(self, **values: Any) -> Hyperparameters:
        """Return a copy that treats `values` as if the user had set them."""
        return self._replace(explicit=self.explicit.union(values), **values)

    def to_options(self, task: Task) -> Options:
        solver = self.solver_type
        passed = _ALWAYS_FORWARDED_OPTIONS | solver.supported_options
        options = {
            option: getattr(self, name) for name, option in OPTION_NAMES.items() if option in passed
        }
        if "nesterov" in options:
            options["nesterov"] &= self.momentum > 0
        if solver.is_stochastic and not self.has_sklearn_schedule:
            options["schedule"] = self.learning_rate
        loss = task.get_training_loss(self.label_smoothing)
        return Options(loss, progress=False, tuning=self.tuning, **options)
