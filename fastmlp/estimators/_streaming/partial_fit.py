"""`partial_fit` for both estimators."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from operator import attrgetter
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse

from fastmlp._history import History
from fastmlp._model.model import Model
from fastmlp._network import get_model, train_incrementally, wrap_model
from fastmlp._training.divergence import DivergenceError
from fastmlp._training.incremental import IncrementalTrainer
from fastmlp._training.solvers import SOLVERS
from fastmlp._training.trainer import Trainer
from fastmlp._utils.arrays import Array
from fastmlp.estimators._base import BaseMLP, translate_divergence_error
from fastmlp.estimators._fitted_state import FittedState
from fastmlp.estimators._fitting.callbacks import Scheduler, make_callbacks
from fastmlp.estimators._fitting.hyperparameters import Hyperparameters
from fastmlp.estimators._fitting.task import Task
from fastmlp.estimators._fitting.training_log import TrainingLog
from fastmlp.estimators._preprocessing.encoders import NumericEncoding
from fastmlp.estimators._preprocessing.schema import Schema
from fastmlp.estimators._preprocessing.table_adapter import wrap_table
from fastmlp.estimators._preprocessing.targets import (
    impute_zero_weight_targets,
    to_row_weights,
    validate_y,
)
from fastmlp.estimators._streaming.drift_monitor import WINDOW_SIZE, DriftMonitor
from fastmlp.estimators._streaming.encoder_updates import ColumnTypes, adapt_model
from fastmlp.estimators._streaming.schema_updates import update_schema
from fastmlp.estimators._streaming.warmup import (
    MIN_FIRST_BATCH_SIZE,
    WARMUP_ROW_COUNT,
    WarmupBuffer,
)

_STREAM_SOLVERS = ("auto", *(name for name, solver in SOLVERS.items() if solver.is_stochastic))

#: The state to continue from, and X, y and weights. A NamedTuple would slow one-row calls.
_Batch = tuple[FittedState, TrainingLog, tuple[Any, Any, Any]]


class _StreamTrainer(IncrementalTrainer):
    """Continues a `TrainingLog` with each pass."""

    def __init__(self, arguments: tuple[Any, ...], params: Hyperparameters, task: Task) -> None:
        self._scheduler = Scheduler(params)
        callbacks = make_callbacks(params, task, self._scheduler)
        super().__init__(arguments, params.to_options(task), callbacks)

    def continue_log(
        self, model: Model, run_trainer: Callable[[Trainer], History], batch: _Batch
    ) -> TrainingLog:
        _, log, arrays = batch
        scheduler = self._scheduler
        scheduler.load_state(log.scheduler_state)
        history = self.train(model, run_trainer, arrays)
        return log.append_pass(history, scheduler.copy_state())


class StreamingMLP(BaseMLP):
    def _check_can_stream(self) -> bool:
        if self.solver not in _STREAM_SOLVERS:
            raise AttributeError(
                "partial_fit is only available for stochastic optimizers, 'sgd', 'adam' and "
                f"'soap', not {self.solver!r}"
            )
        return True

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        previous = self._fitted
        if previous is None or previous.warmup_buffer:
            return self._start_stream(X, y, sample_weight, classes)
        fitted = previous
        schema = previous.schema
        monitor = previous.drift_monitor
        is_mutable = monitor and schema.mutable_columns
        table = schema.wrap_input(X, self) if is_mutable else schema.parse_input(X, self)
        y, weights = self._check_targets(fitted.target_encoder, table, y, sample_weight)
        if not len(y) or not (weights is None or weights.any()):  # a stream can have empty batches
            return self
        row_weights = None if weights is None else to_row_weights(weights)
        if monitor and weights is not None and weights.ndim == 2:
            y = monitor.impute_targets(y, weights != 0)
        if is_mutable:
            schema = update_schema(schema, table, y, row_weights)
            table = schema.parse_table(table)
        rows = None  # to buffer for a later drift check
        if monitor and type(table) is np.ndarray:
            rows = (
                (table, y)
                if row_weights is None
                else (table[row_weights != 0], y[row_weights != 0])
            )
            if schema is not fitted.schema or monitor.should_check(len(rows[1])):
                trained_rows = self._log.scheduler_state.row_count
                fitted = self._adapt_encoder(
                    fitted, schema, monitor.make_window(*rows), trained_rows
                )
                rows = None
        log = self._train_pass((fitted, self._log, (table, y, weights)))

        # The estimator changes only from here on, so that a failed call leaves it intact.
        if monitor and rows:
            monitor.append_rows(*rows)
        if fitted is not previous or fitted.intervals:  # intervals are invalid for new weights
            self._fitted = fitted = fitted._replace(intervals=None)
        if fitted.network is previous.network and schema is previous.schema:
            self.__dict__.update(log.get_attributes(), _log=log)
        else:
            self._set_fitted_state(fitted, log)
        return self

    def _start_stream(self, X: Any, y: Any, weights: Any, classes: Any) -> Self:
        """Fit the schema and a new model to this batch, together with any buffered rows."""
        previous = self._fitted
        strategy = self._get_strategy()
        params = Hyperparameters.from_estimator(self)
        y = validate_y(y, self)
        if previous:
            self._check_continuation(previous, params)
            source = previous.schema.wrap_input(X, self, preserve_dtypes=True)
            classes = getattr(self, "classes_", None)
        else:
            source = wrap_table(X, preserve_dtypes=True)
        new_row_count = source.shape[0]
        buffer = None
        is_short = (
            strategy.has_preprocessing and not issparse(X) and new_row_count < MIN_FIRST_BATCH_SIZE
        )
        if previous or is_short:
            buffer = self._buffer_rows(source, y, weights, classes)
            labels = (previous and previous.schema.feature_names) or source.labels
            source = buffer.to_table(
                labels, (previous.schema if previous else source).optional_keys
            )
            y = buffer.y
            weights = buffer.weights
        encoded = self._encode_table(
            source, y, weights, params, None, classes=classes, is_stream=True
        )
        if buffer is None or len(y) >= WARMUP_ROW_COUNT:
            buffer = None
            encoded.schema.report_ignored_columns()
        context = self._make_context(
            encoded, params, None, initial_weights=self._initial_weights, is_stream=True
        )
        if previous:
            context = replace(context, seed=previous.seed, log=self._log)
        params = strategy.resolve_stream_params(params, context.task, bool(context.date_columns))
        model = strategy.make_model(context, params)
        fitted = self._make_fitted_state(encoded, model, params, context.seed)
        fitted = fitted._replace(warmup_buffer=buffer)
        data = encoded.data.sample
        if monitor := fitted.drift_monitor:  # a categorical dtype can list categories without rows
            targets, _ = self._check_targets(encoded.target_encoder, source, y, weights)
            schema = update_schema(encoded.schema, source, targets, data.weights)
            if schema is not fitted.schema:
                fitted = self._adapt_encoder(fitted, schema, monitor.ranges[:0], 0)
        weights = data.weights
        if data.target_weights is not None:
            weights = data.get_target_weights(np.arange(len(y)))
        log = self._train_pass((fitted, context.log, (data.inputs, data.targets, weights)))
        row_count = (
            context.log.scheduler_state.row_count + new_row_count
        )  # buffered rows count once
        state = log.scheduler_state._replace(row_count=row_count)
        self._set_fitted_state(fitted, log._replace(scheduler_state=state))
        return self

    def _buffer_rows(self, source: Any, y: Array, weights: Any, classes: Any) -> WarmupBuffer:
        """Validate a batch, and return it appended to the warmup buffer."""
        previous = self._fitted
        if previous:
            target_encoder = previous.target_encoder
        else:
            target_encoder = self._fit_target_encoder(
                impute_zero_weight_targets(y, weights), classes
            )
        self._check_targets(target_encoder, source, y, weights)
        return WarmupBuffer.from_batch(
            previous.warmup_buffer if previous else None, source, y, weights
        )

    def _adapt_encoder(
        self, fitted: FittedState, schema: Schema, window: Array, trained_rows: int
    ) -> FittedState:
        """Return the state with an encoder that covers `schema` and the rows of `window`."""
        monitor = fitted.drift_monitor
        assert monitor
        types = ColumnTypes(
            schema.get_category_counts(),
            schema.get_column_indices("date"),
            schema.get_column_indices("ignored"),
        )
        old = get_model(fitted.network)
        get_encoding = partial(self._get_numeric_encoding, fitted)
        model, ranges = adapt_model(old, monitor, window, types, get_encoding)
        network = fitted.network if model is old else wrap_model(model)
        extended_at = monitor.extended_at if model is old else trained_rows
        pending = window if len(window) < WINDOW_SIZE else window[:0]
        monitor = DriftMonitor(ranges, schema.column_count, len(pending), pending, extended_at)
        return fitted._replace(network=network, schema=schema, drift_monitor=monitor)

    def _get_numeric_encoding(self, fitted: FittedState) -> NumericEncoding:
        task = self._make_task(fitted.target_encoder)
        return fitted.strategy.get_numeric_encoding(self._resolve_stream_params(fitted, task), task)

    def _resolve_stream_params(self, fitted: FittedState, task: Task) -> Hyperparameters:
        has_dates = bool(fitted.schema.get_column_indices("date"))
        params = Hyperparameters.from_estimator(self)
        return fitted.strategy.resolve_stream_params(params, task, has_dates)

    def _train_pass(self, batch: _Batch) -> TrainingLog:
        arguments = _make_parameter_getter(type(self))(self)
        make_trainer = self._make_stream_trainer
        try:
            return train_incrementally(
                batch[0].network, arguments, make_trainer, batch, _StreamTrainer.continue_log
            )
        except DivergenceError as error:
            raise translate_divergence_error(error) from None

    def _make_stream_trainer(self, arguments: tuple[Any, ...], batch: _Batch) -> _StreamTrainer:
        fitted = batch[0]
        task = self._make_task(fitted.target_encoder)
        params = self._resolve_stream_params(fitted, task)
        self._check_continuation(fitted, params)
        if params.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True")
        if not params.has_sklearn_schedule:
            raise ValueError(
                "partial_fit requires learning_rate='auto', 'constant', 'invscaling' or "
                f"'adaptive', got {params.learning_rate!r}, which is a schedule over max_iter"
            )
        architecture = get_model(fitted.network).architecture
        extended_at = fitted.drift_monitor.extended_at if fitted.drift_monitor else 0
        params = fitted.strategy.adapt_stream_learning_rate(params, architecture, extended_at)
        return _StreamTrainer(arguments, params, task)


@cache
def _make_parameter_getter(estimator_type: Any) -> Callable[[Any], tuple[Any, ...]]:
    return attrgetter(*estimator_type.__dataclass_fields__)
