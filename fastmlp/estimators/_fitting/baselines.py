"""The baselines of the default fit: a linear model and the noise estimator."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import call
from typing import Any, NamedTuple

from fastmlp import _core
from fastmlp._data.array_dataset import Split
from fastmlp._training.options import OptimizerTuning, Options
from fastmlp._utils.parallel import map_in_threads
from fastmlp.estimators._fitting.context import FitContext
from fastmlp.estimators._fitting.defaults import should_estimate_noise
from fastmlp.estimators._fitting.hyperparameters import Hyperparameters
from fastmlp.estimators._fitting.linear import LinearBaseline, fit_linear_baseline
from fastmlp.estimators._fitting.model_factory import ModelFactory
from fastmlp.estimators._fitting.noise import compute_error_ratio, estimate_noise_ratio
from fastmlp.estimators._fitting.preset import Preset

_MAX_TRAINING_ROWS = 20_000
_TIME_FRACTION = 0.1  # of the remaining budget
_LINEAR_FIT_COUNT = 8  # approximate; they share that time


class BaselineResult(NamedTuple):
    linear: LinearBaseline | None  # None if the table is too small to split
    noise_ratio: float | None  # the lower validation error over a constant's; None if unused


def fit_baselines(
    preset: Preset,
    context: FitContext,
    params: Hyperparameters,
    factory: ModelFactory,
    folds: list[Split],
    effective_rows: float,
) -> BaselineResult:
    task = context.task
    estimates_noise = should_estimate_noise(context, params)
    fallback_ratio = preset.fallback_noise_ratio if estimates_noise else None
    if not folds:
        return BaselineResult(None, fallback_ratio)
    folds = [Split(fold.training.subsample(_MAX_TRAINING_ROWS), fold.validation) for fold in folds]
    seconds = context.get_time_budget(_TIME_FRACTION)
    max_iter = params.get_explicit_param("max_iter")
    tuning = OptimizerTuning(two_sided_soap=False)
    options = Options(task.loss, progress=False, threads=1, max_seconds=seconds, tuning=tuning)
    linear_options = replace(options, epochs=max_iter, max_seconds=seconds / _LINEAR_FIT_COUNT)
    constant = factory.make_linear_model()
    jobs: list[Callable[[], Any]] = [
        partial(fit_linear_baseline, constant, folds, effective_rows, linear_options)
    ]
    # The estimate would take longer than a very short fit, which has little time to overfit.
    if estimates_noise and (max_iter or math.inf) >= preset.min_epoch_count:
        network_params = params._replace(
            solver="soap",
            hidden_layer_sizes=preset.noise_layer_sizes,
            activation=preset.get_task_defaults(task).activation,
            n_bins=preset.noise_bin_count,
            dtype="float32",
        )
        network = factory.make_member(network_params, params.members)
        options = replace(options, precision=params.get_explicit_param("precision", "int8"))
        jobs.append(partial(estimate_noise_ratio, preset, network, folds[0], task, options))
    linear, *ratios = map_in_threads(call, jobs, params.n_jobs or _core.get_thread_limit())
    if not ratios:
        return BaselineResult(linear, fallback_ratio)
    linear_ratio = compute_error_ratio(linear.fold_models, constant, folds, task)
    return BaselineResult(linear, min(*ratios, linear_ratio))
