"""The tuned constants of the default fit. benchmarks/accuracy/tune.py scores a change to them."""

from dataclasses import dataclass, replace

from fastmlp.estimators._fitting.task import Task


@dataclass(frozen=True)
class TaskDefaults:
    """The constants that differ between tasks. Penalties are those at full strength."""

    width: int
    depth: int
    activation: str
    epoch_count: float
    beta_2: float
    weight_decay: float  # at `Preset.reference_rows`
    l1: float  # times the row count
    dropout: float
    input_gain: float


_REGRESSION = TaskDefaults(
    width=48,
    depth=3,
    activation="gelu",
    epoch_count=34,
    beta_2=0.95,
    weight_decay=0.065,
    l1=0.1,
    dropout=0.2,
    input_gain=1.4,
)
_BINARY = TaskDefaults(
    width=48,
    depth=2,
    activation="relu",
    epoch_count=34,
    beta_2=0.97,
    weight_decay=0.2,
    l1=0.28,
    dropout=0.25,
    input_gain=2.5,
)
_MULTICLASS = replace(_BINARY, width=80, epoch_count=27)


@dataclass(frozen=True)
class Preset:
    regression: TaskDefaults = _REGRESSION
    binary: TaskDefaults = _BINARY
    multiclass: TaskDefaults = _MULTICLASS

    # Members and their folds. Validation rows are totals over all members.
    member_count: int = 4
    large_table_member_count: int = 2
    large_table_size: int = 2_000_000  # rows times columns
    validation_fraction: float = 0.2
    min_validation_rows: int = 400
    max_validation_rows: int = 8000
    noiseless_validation_factor: float = 0.4
    min_early_stopping_rows: int = 100  # applies if the noise is not estimated

    # The noise ratio is the validation error relative to that of a constant.
    full_strength_noise_ratio: float = 0.6  # at which the regularization strength reaches 1
    min_regularization_strength: float = 0.04
    fallback_noise_ratio: float = 0.2
    min_int8_noise_ratio: float = 0.12  # at which int8's error of about 0.01 is negligible

    # The network that estimates the noise ratio
    noise_layer_sizes: tuple[int, ...] = (48, 48)
    noise_bin_count: int = 12
    noise_step_count: int = 400
    noise_learning_rate: float = 0.025
    noise_beta_2: float = 0.95
    noise_weight_decay: float = 0.05

    # Training length and learning rate
    peak_learning_rate: float = 0.025
    constant_learning_rate: float = 0.002
    unpreconditioned_rate_factor: float = 0.4  # for solvers other than SOAP
    batch_size_factor: int = 2  # times the default of `Network`
    max_batch_size: int = 256
    min_step_count: int = 560
    min_steps_per_epoch: int = 4
    min_epoch_count: int = 8
    min_sklearn_schedule_epochs: int = 200
    max_total_rows: int = 6_000_000  # over all epochs
    noiseless_epoch_factor: float = 1.7  # more steps help clean tables but overfit noisy ones
    max_low_rate_epoch_factor: float = 4
    patience_fraction: float = 1 / 3
    min_patience: int = 10

    # Penalties
    reference_rows: int = 5000
    min_reference_rows: int = 200
    full_dropout_rows: int = 20_000
    max_l1: float = 1e-3
    deep_l1_factor: float = 0.25
    l1_warmup_fraction: float = 0.3  # lets the network find a weak pattern before it is penalized

    # Embeddings. Their learning rates and decays are relative to those of the weights.
    max_bin_count: int = 40
    min_rows_per_bin: int = 10
    noisy_rows_per_bin: int = 100  # added at full strength
    embedding_rate: float = 0.5
    embedding_decay: float = 1.5
    smooth_embedding_rate: float = 0.25
    smooth_embedding_decay: float = 2.5

    # Streams
    stream_layer_sizes: tuple[int, ...] = (64, 64)
    stream_bin_count: int = 16
    stream_batch_size: int = 16
    stream_learning_rate: float = 0.0012
    stream_reference_inputs: int = 64  # more inputs lower the learning rate
    stream_restart_factor: float = 5
    stream_restart_rows: float = 600
    stream_embedding_rate: float = 2
    # Dates usually arrive in order. The lag of momentum then causes oscillation, and only the
    # embeddings can learn one season without changing the others.
    dated_stream_beta_1: float = 0.3
    dated_stream_beta_2: float = 0.98
    dated_stream_embedding_rate: float = 6

    # Full-batch solvers
    full_batch_layer_sizes: tuple[int, ...] = (64, 64)
    lm_layer_sizes: tuple[int, ...] = (16,)
    full_batch_alpha: float = 0.01
    full_batch_max_iter: int = 500
    full_batch_tol: float = 1e-6
    full_batch_patience: int = 50

    def get_task_defaults(self, task: Task) -> TaskDefaults:
        if not task.is_classification:
            return self.regression
        return self.multiclass if task.output_count > 2 else self.binary
