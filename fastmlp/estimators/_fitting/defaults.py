"""The rules that resolve each "auto" with preprocessing. docs/default_fit.md gives the reasons."""

import math

from fastmlp._data.splitters import MAX_FOLD_FRACTION
from fastmlp._model.activations import compute_mean_slope
from fastmlp._model.architecture import Architecture
from fastmlp._training.solvers.levenberg_marquardt import LevenbergMarquardt
from fastmlp._training.solvers.stochastic import SOAP, get_default_batch_size
from fastmlp.estimators._fitting.context import FitContext
from fastmlp.estimators._fitting.hyperparameters import Hyperparameters, LearningRateRestart
from fastmlp.estimators._fitting.preset import Preset
from fastmlp.estimators._fitting.task import Task
from fastmlp.estimators._parameters import SKLEARN_SCHEDULES
from fastmlp.estimators._preprocessing.encoders import NumericEncoding


def get_numeric_encoding(preset: Preset, params: Hyperparameters, task: Task) -> NumericEncoding:
    gain = preset.get_task_defaults(task).input_gain if params.solver_type.is_adaptive else 1
    return NumericEncoding(params.n_bins, gain)


def should_estimate_noise(context: FitContext, params: Hyperparameters) -> bool:
    """Return whether the regularization follows a noise estimate, instead of early stopping."""
    has_schedule = params.get_explicit_param("learning_rate") not in SKLEARN_SCHEDULES
    return params.solver_type.is_adaptive and has_schedule and not context.is_sparse


def get_initial_params(
    preset: Preset, context: FitContext, effective_rows: float
) -> Hyperparameters:
    """Resolve the parameters that the splits and the baselines depend on."""
    params = context.params.set_defaults(solver="adam" if context.is_sparse else "soap")
    params = _resolve_structure(preset, params, context.task)
    estimates_noise = should_estimate_noise(context, params)
    table_rows, column_count = context.data.sample.inputs.shape
    is_large = max(context.data.row_count, table_rows) * column_count >= preset.large_table_size
    member_count = preset.large_table_member_count if is_large else preset.member_count
    params = params.set_defaults(members=member_count if estimates_noise else 1)
    needs_stopping = not estimates_noise and effective_rows >= preset.min_early_stopping_rows
    return params.set_defaults(
        validation_fraction=_compute_fold_fraction(preset, effective_rows, params.members, 1),
        early_stopping=context.validation is not None
        or params.get_explicit_param("validation_fraction", needs_stopping) > 0,
    )


def resolve_params(
    preset: Preset,
    context: FitContext,
    initial: Hyperparameters,
    effective_rows: float,
    noise_ratio: float | None,
) -> Hyperparameters:
    """Resolve the remaining parameters. `noise_ratio` is None if it was not estimated."""
    if not initial.solver_type.is_stochastic:
        return initial.set_defaults(
            alpha=preset.full_batch_alpha,
            max_iter=preset.full_batch_max_iter,
            tol=preset.full_batch_tol,
            n_iter_no_change=preset.full_batch_patience,
        )
    task = context.task
    strength: float = 1
    if noise_ratio is not None:
        relative_noise = noise_ratio / preset.full_strength_noise_ratio
        strength = min(max(relative_noise, preset.min_regularization_strength), 1)
    params = _resolve_training_length(preset, context, initial, strength)
    # Calibrating a quantile takes many rows even if the table is clean.
    fold_strength = strength if task.loss.quantiles is None else 1
    fraction = _compute_fold_fraction(preset, effective_rows, params.members, fold_strength)
    params = params.set_defaults(validation_fraction=fraction)
    if params.dtype == "float32":  # a user who selects float64 needs its precision
        is_noisy = (noise_ratio or 0) >= preset.min_int8_noise_ratio
        params = params.set_defaults(precision="int8" if is_noisy else "int16")
    # A sigmoid is a tanh with larger weights, so penalties and rates are scaled by the slope.
    slope = compute_mean_slope(params.activation)
    if params.solver_type.is_adaptive:
        reference = math.sqrt(
            preset.reference_rows / max(effective_rows, preset.min_reference_rows)
        )
        rows_per_bin = preset.min_rows_per_bin + preset.noisy_rows_per_bin * strength**4
        params = params.set_defaults(
            weight_decay=strength * preset.get_task_defaults(task).weight_decay * reference * slope,
            n_bins=min(preset.max_bin_count, int(effective_rows / rows_per_bin)),
        )
    if noise_ratio is not None and not isinstance(params.hidden_layer_sizes, str):
        params = _resolve_l1_and_dropout(preset, context, params, effective_rows, strength, slope)
    rate = params.learning_rate_init / math.sqrt(slope)
    if task.has_log_link:  # batches with only zero targets would push the logarithms to -inf
        sample = context.data.sample
        nonzero_fraction = max(sample.count_nonzero_targets(), 1) / sample.row_count
        rate *= math.sqrt(min(nonzero_fraction * params.batch_size, 1))
    return params.set_defaults(learning_rate_init=rate)


def get_member_params(
    preset: Preset, params: Hyperparameters, index: int, architecture: Architecture
) -> Hyperparameters:
    """Return one member's parameters. Some get smoother embeddings, to decorrelate errors."""
    is_smooth = index % preset.member_count == preset.member_count - 1
    embedding_rate = preset.smooth_embedding_rate if is_smooth else preset.embedding_rate
    if architecture.encoder and architecture.encoder.numeric_embedding.input_count:
        embedding_rate *= architecture.encoder.numeric_embedding.increment_scale
    tuning = params.tuning._replace(
        embedding_rate=embedding_rate,
        embedding_decay=preset.smooth_embedding_decay if is_smooth else preset.embedding_decay,
        deep_l1_factor=preset.deep_l1_factor,
        l1_warmup_fraction=preset.l1_warmup_fraction,
    )
    return params._replace(tuning=tuning)


def resolve_stream_params(
    preset: Preset, params: Hyperparameters, task: Task, has_dates: bool
) -> Hyperparameters:
    params = _resolve_structure(preset, params, task).set_defaults(
        hidden_layer_sizes=preset.stream_layer_sizes,
        batch_size=preset.stream_batch_size,
        learning_rate_init=preset.stream_learning_rate,
    )
    if not params.solver_type.is_adaptive:
        return params
    if has_dates:
        params = params.set_defaults(
            beta_1=preset.dated_stream_beta_1, beta_2=preset.dated_stream_beta_2
        )
    rate = preset.dated_stream_embedding_rate if has_dates else preset.stream_embedding_rate
    tuning = params.tuning._replace(embedding_rate=rate)
    return params.set_defaults(n_bins=preset.stream_bin_count, tuning=tuning)


def adapt_stream_learning_rate(
    preset: Preset, params: Hyperparameters, architecture: Architecture, extended_at: int
) -> Hyperparameters:
    """Lower the rate for many branches or inputs, and restart it after new inputs are added."""
    if "learning_rate_init" in params.explicit:
        return params
    input_factor = max(architecture.layer_sizes[0] / preset.stream_reference_inputs, 1)
    rate = preset.stream_learning_rate / math.sqrt(len(architecture.branches) * input_factor)
    restart = None
    if params.solver_type.is_adaptive and params.learning_rate == "constant":
        restart = LearningRateRestart(
            preset.stream_restart_factor, preset.stream_restart_rows, extended_at
        )
    return params._replace(learning_rate_init=rate, lr_restart=restart)


def _resolve_structure(preset: Preset, params: Hyperparameters, task: Task) -> Hyperparameters:
    defaults = preset.get_task_defaults(task)
    solver = params.solver_type
    sizes = preset.lm_layer_sizes if solver is LevenbergMarquardt else preset.full_batch_layer_sizes
    return params.set_defaults(
        hidden_layer_sizes=(defaults.width,) * defaults.depth if solver.is_stochastic else sizes,
        activation=defaults.activation if solver.is_adaptive else "gelu",
        dtype="float32" if solver.is_stochastic else "float64",
        alpha=0.0,
    )


def _compute_fold_fraction(
    preset: Preset, row_count: float, member_count: int, strength: float
) -> float:
    """Return one fold's fraction. A clean table needs fewer validation rows than a noisy one."""
    total = max(preset.validation_fraction * row_count, preset.min_validation_rows)
    factor = preset.noiseless_validation_factor
    total = min(total, preset.max_validation_rows) * (factor + (1 - factor) * strength**2)
    return min(total / row_count / member_count, 1 / member_count, MAX_FOLD_FRACTION)


def _resolve_training_length(
    preset: Preset, context: FitContext, params: Hyperparameters, strength: float
) -> Hyperparameters:
    """Resolve the batch size, the epoch count, the learning rate and the stopping rule."""
    defaults = preset.get_task_defaults(context.task)
    row_count = context.data.row_count
    base_batch_size = get_default_batch_size(row_count)
    batch_size = min(preset.batch_size_factor * base_batch_size, preset.max_batch_size)
    if (
        params.get_explicit_param("max_iter", math.inf) * row_count / batch_size
        < preset.min_step_count
    ):
        batch_size = min(base_batch_size, preset.max_batch_size)  # a short run needs more steps
    params = params.set_defaults(batch_size=batch_size, beta_2=defaults.beta_2)
    steps_per_epoch = max(math.ceil(row_count / params.batch_size), preset.min_steps_per_epoch)
    max_epochs = max(preset.max_total_rows / row_count, preset.min_epoch_count)
    epochs = max(min(defaults.epoch_count, max_epochs), preset.min_step_count / steps_per_epoch)
    epochs *= preset.noiseless_epoch_factor + (1 - preset.noiseless_epoch_factor) * strength
    if params.get_explicit_param("learning_rate") in SKLEARN_SCHEDULES:
        return params.set_defaults(
            learning_rate_init=preset.constant_learning_rate,
            max_iter=max(math.ceil(epochs), preset.min_sklearn_schedule_epochs),
        )
    rate = preset.peak_learning_rate
    if params.solver_type is not SOAP:
        rate *= preset.unpreconditioned_rate_factor
    params = params.set_defaults(learning_rate="warmup_linear", learning_rate_init=rate, tol=0.0)
    # A lower rate needs more epochs to make the same progress.
    low_rate_factor = max(math.sqrt(preset.peak_learning_rate / params.learning_rate_init), 1)
    low_rate_factor = min(low_rate_factor, preset.max_low_rate_epoch_factor)
    params = params.set_defaults(max_iter=math.ceil(epochs * low_rate_factor))
    # Most of the improvement comes as the rate decays, so only a long plateau ends training.
    patience = max(
        int(min(epochs, params.max_iter) * preset.patience_fraction), preset.min_patience
    )
    should_stop = params.get_explicit_param("early_stopping") or "tol" in params.explicit
    return params.set_defaults(n_iter_no_change=patience if should_stop else math.inf)


def _resolve_l1_and_dropout(
    preset: Preset,
    context: FitContext,
    params: Hyperparameters,
    effective_rows: float,
    strength: float,
    slope: float,
) -> Hyperparameters:
    # Narrow layers have no redundant units, and a short run has no time to overfit.
    defaults = preset.get_task_defaults(context.task)
    width = min((*params.hidden_layer_sizes, defaults.width))
    step_count = math.ceil(context.data.row_count / params.batch_size) * params.max_iter
    strength = strength**2 * width / defaults.width * min(step_count / preset.min_step_count, 1)
    l1 = min(strength * defaults.l1 / effective_rows, preset.max_l1)
    params = params.set_defaults(l1=l1 * slope)
    if context.task.loss.quantiles is not None:  # dropout's noise would widen the quantiles
        return params
    size_factor = min(math.sqrt(preset.full_dropout_rows / effective_rows), 1)
    return params.set_defaults(dropout=strength * defaults.dropout * size_factor)
