"""Repeated small training calls, `partial_fit` and `step`, whose options are validated once."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from fastmlp import _core
from fastmlp._data.scalers import fit_scalers
from fastmlp._data.validation import get_target_range, make_array_dataset
from fastmlp._history import History
from fastmlp._model.architecture import Architecture
from fastmlp._model.model import Model
from fastmlp._training.callbacks import Callback, TrainerState
from fastmlp._training.divergence import DIVERGENCE_RATIO
from fastmlp._training.options import Options, OptionsCache, get_solver_type, parse_options
from fastmlp._training.solvers.stochastic import StochasticSolver
from fastmlp._training.trainer import Trainer
from fastmlp._utils.arrays import SparseRows, as_real_array
from fastmlp._utils.checks import check_positive, is_auto

_MAX_FAST_PATH_ROWS = 32
_MULTI_EPOCH_OPTIONS = frozenset({"epochs", "schedule", "validation", "patience", "target_loss"})
_STEP_OPTIONS = frozenset(
    {
        *("solver", "momentum", "nesterov", "beta1", "beta2", "epsilon"),
        *("l1", "l2", "weight_decay", "max_gradient_norm", "frozen"),
    }
)


def parse_partial_fit_options(architecture: Architecture, arguments: dict[str, Any]) -> Options:
    arguments = {
        name: value
        for name, value in arguments.items()
        if value is not None or name not in _MULTI_EPOCH_OPTIONS
    }
    if invalid := _MULTI_EPOCH_OPTIONS.intersection(arguments):
        raise ValueError(
            f"partial_fit does not accept {min(invalid)}, because it trains for one epoch; use fit"
        )
    return parse_options(architecture, arguments)


class IncrementalTrainer(OptionsCache):
    """Trains for one epoch per call, at a constant learning rate.

    After a small dense call, one of the same shape takes a compiled fast path. That either
    succeeds, or changes nothing and falls back to a `Trainer`.
    """

    def __init__(
        self, arguments: tuple[Any, ...], options: Options, callbacks: Sequence[Callback] = ()
    ) -> None:
        """The fast path calls only the `on_train_begin` and epoch hooks of `callbacks`."""
        super().__init__(arguments)
        schedule = "constant" if get_solver_type(options).is_stochastic else None
        # An automatic bar would appear only after the single epoch has ended.
        self._options = replace(
            options, epochs=1, schedule=schedule, progress=bool(options.progress)
        )
        self._callbacks = callbacks
        self._fast_pass: _core.IncrementalPass | None = None
        self._state: TrainerState  # of the call that created the fast path

    def train(
        self, model: Model, run_trainer: Callable[[Trainer], History], arrays: tuple[Any, Any, Any]
    ) -> History:
        """Make one pass over X, y and weights. `run_trainer` installs and trains a new model."""
        X, y, weights = arrays
        if self._fast_pass and weights is None:
            start_time = perf_counter()
            state = self._state
            for callback in self._callbacks:
                callback.on_train_begin(state)
                callback.on_epoch_begin(state)
            if (loss := self._fast_pass.train(X, y, state.learning_rate)) is not None:
                seconds = perf_counter() - start_time
                history = History([state.convert_loss(loss)], [], "epochs", None, seconds)
                for callback in self._callbacks:
                    state.history = history
                    state.loss = loss
                    callback.on_epoch_end(state)
                return history
        return self._train_with_trainer(model, run_trainer, X, y, weights)

    def _train_with_trainer(
        self, model: Model, run_trainer: Callable[[Trainer], History], X: Any, y: Any, weights: Any
    ) -> History:
        self._fast_pass = None
        options = self._options
        data = make_array_dataset(model.architecture, options.loss, X, y, weights)
        if model.architecture.unfitted_scalers:
            architecture = fit_scalers(model.architecture, data, require_variation=True)
            model = model.replace_architecture(architecture)
        trainer = Trainer(model, data, options, None, self._callbacks)
        history = run_trainer(trainer)
        solver = trainer.solver
        if (
            isinstance(solver, StochasticSolver)
            and data.row_count <= _MAX_FAST_PATH_ROWS
            and weights is None
            and options.max_seconds is None
            and not isinstance(data.inputs, SparseRows)
            and not (options.loss.function or options.frozen)
            and not (options.callback or options.progress)
        ):
            self._state = trainer.state
            self._fast_pass = _core.IncrementalPass(
                solver.objective,
                solver.optimizer,
                trainer.guard.backup,
                get_target_range(data, model.architecture, options.loss),
                DIVERGENCE_RATIO,
            )
        return history


class GradientStepper(OptionsCache):
    """Applies the caller's gradients to `self.model`. The constructor modifies nothing."""

    def __init__(self, arguments: tuple[Any, ...], model: Model, keywords: dict[str, Any]) -> None:
        super().__init__(arguments)
        model.check_trainable()
        if unknown := keywords.keys() - _STEP_OPTIONS:
            supported = ", ".join(sorted(_STEP_OPTIONS))
            raise TypeError(f"step does not accept {min(unknown)!r}; its options are {supported}")
        self._options = options = parse_options(model.architecture, keywords)
        solver_type = get_solver_type(options)
        if not issubclass(solver_type, StochasticSolver):
            raise ValueError(
                f"step requires solver='sgd', 'adam' or 'soap', got {options.solver!r}"
            )
        if model.architecture.unfitted_scalers:  # fitting them later would invalidate these steps
            architecture = replace(model.architecture, unfitted_scalers=frozenset())
            model = model.replace_architecture(architecture)
        self.model = model.select_solver(options.solver)
        solver = solver_type(self.model, options)
        self._optimizer = solver.compile_optimizer()
        self._default_rate = solver.get_default_learning_rate(is_constant=True)
        self._gradient = model.architecture.allocate_parameters()
        self._max_norm = math.sqrt(np.finfo(self._gradient.dtype).max) / 2  # Adam squares it

    def apply_gradient(self, gradient: Any, rate: Any) -> None:
        rate = self._default_rate if is_auto(rate) else check_positive(rate, "learning_rate")
        if isinstance(gradient, tuple) and np.ndim(gradient[0]):
            raise TypeError(
                f"gradient must be an array of shape {self._gradient.shape}, got a tuple. backward "
                "returns (parameter_gradient, input_gradient); pass parameter_gradient."
            )
        gradient = as_real_array(gradient, "gradient")
        if gradient.shape != self._gradient.shape:
            raise ValueError(
                f"gradient has shape {gradient.shape}, but must have {self._gradient.shape}"
            )
        self._gradient[...] = gradient
        norm = math.sqrt(_core.compute_dot(self._gradient, self._gradient))
        if not math.isfinite(norm):
            raise ValueError("gradient contains NaN or infinity")
        options = self._options
        if min(norm, options.max_gradient_norm or norm) * max(rate, 1) > self._max_norm:
            raise ValueError(f"a gradient of norm {norm:.3g} would overflow; set max_gradient_norm")
        self._optimizer.apply(self.model.compiled, self._gradient, rate, options.frozen)
