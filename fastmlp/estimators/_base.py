"""`fit` for both estimators, and the conversion of its arguments to a dataset."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from fastmlp._data.array_dataset import ArrayDataset
from fastmlp._data.backends import SAMPLE_LOCATION, PartitionedTable, find_backend, locate_errors
from fastmlp._data.dataset import Dataset
from fastmlp._data.duplicates import should_group_duplicates
from fastmlp._data.validation import check_sample_weight, make_array_dataset
from fastmlp._io.atomic import FilePath
from fastmlp._io.checkpoint import open_checkpoint
from fastmlp._model.activations import parse_activations
from fastmlp._model.model import Model
from fastmlp._network import Network, copy_model, get_model, wrap_model
from fastmlp._training.divergence import DivergenceError
from fastmlp._utils.arrays import Array, as_real_array
from fastmlp._utils.checks import is_auto
from fastmlp.estimators._attributes import FittedAttributes
from fastmlp.estimators._fitted_state import FittedState
from fastmlp.estimators._fitting.context import FitContext, FitResult
from fastmlp.estimators._fitting.hyperparameters import Hyperparameters
from fastmlp.estimators._fitting.task import Task
from fastmlp.estimators._fitting.training_log import TrainingLog
from fastmlp.estimators._preprocessing.schema import Schema
from fastmlp.estimators._preprocessing.table_adapter import check_not_empty, wrap_table
from fastmlp.estimators._preprocessing.targets import (
    RegressionTargetEncoder,
    encode_groups,
    impute_zero_weight_targets,
    to_row_weights,
    validate_y,
)
from fastmlp.estimators._preprocessing.value_counts import refine_schema
from fastmlp.estimators._streaming.drift_monitor import DriftMonitor


class EncodedData(NamedTuple):
    """The training data as numbers, with the encodings that produced them."""

    data: Dataset
    task: Task
    schema: Schema
    target_encoder: Any
    groups: Array | None = None


class BaseMLP(FittedAttributes, ABC):
    @abstractmethod
    def _fit_target_encoder(self, y: Array, classes: Any) -> Any: ...

    @abstractmethod
    def _make_task(self, target_encoder: Any) -> Task:
        """Return the task, after validating the parameters that only this estimator has."""

    @abstractmethod
    def _encode_targets(
        self, target_encoder: Any, y: Array, weights: Array | None
    ) -> tuple[Array, Array | None]:
        """Return the targets and weights that the network trains on."""

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        checkpoint: FilePath | None = None,
    ) -> Self:
        """Train on a table. If the call fails, the estimator is unchanged.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Dask collection of shape (rows, columns)
        y : array-like of shape (rows,) or (rows, outputs)
        sample_weight : array-like of shape (rows,), optional
            Only the ratios matter, and a row of weight zero has no effect. The regressor also
            accepts a weight for each element of `y`, which can be missing where its weight is zero.
        groups : array-like of shape (rows,), optional
            The rows of a group stay on the same side of every split.
        X_val, y_val, sample_weight_val : optional
            Validation data, which replaces the validation split of X.
        checkpoint : path, optional
            A file that is updated during training. If the fit is interrupted, the same call
            resumes from it. The file is deleted when the fit completes.
        """
        start_time = perf_counter()
        previous = self._fitted if self.warm_start else None
        if previous and previous.warmup_buffer:  # its schema is provisional
            previous = None
        params = Hyperparameters.from_estimator(self)
        encoded = self._encode_training_data(X, y, sample_weight, groups, params, previous)
        encoded.schema.report_ignored_columns(previous.schema if previous else None)
        context = self._make_context(
            encoded,
            params,
            previous,
            validation=self._encode_validation_data(encoded, X_val, y_val, sample_weight_val),
            initial_model=copy_model(previous.network, include_solver=True) if previous else None,
            initial_weights=self._initial_weights if self.warm_start else {},
            deadline=start_time + params.max_seconds,
        )
        result, seed = self._run_strategy(context, checkpoint)
        # An interrupted fit does not replace an earlier model, unless it continues that model.
        if not result.interruption or previous or not self._fitted:
            fitted = self._make_fitted_state(encoded, result.model, result.params, seed, previous)
            self._set_fitted_state(fitted._replace(intervals=result.intervals), result.log)
        if result.interruption:
            raise result.interruption
        if result.reached_limit:
            message = (
                f"Maximum iterations reached and the optimization hasn't converged yet: "
                f"{result.reached_limit} ended it after {result.log.epoch_count} iterations"
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def _make_context(
        self,
        encoded: EncodedData,
        params: Hyperparameters,
        previous: FittedState | None,
        **fields: Any,
    ) -> FitContext:
        random_state = check_random_state(self.random_state)
        return FitContext(
            encoded.task,
            params,
            encoded.data,
            encoded.schema.get_category_counts(),
            encoded.schema.get_column_indices("date"),
            random_state,
            previous.seed if previous else self._get_strategy().draw_seed(random_state),
            self._log if previous else TrainingLog.make_empty(),
            groups=encoded.groups,
            **fields,
        )

    def _run_strategy(self, context: FitContext, path: FilePath | None) -> tuple[FitResult, int]:
        """Return the result and its seed, which a resumed fit takes from the checkpoint."""
        arguments = {name: getattr(context.params, name) for name in context.params.explicit}
        arguments |= {"loss": context.task.loss.name, "preprocessing": self.preprocessing}
        with open_checkpoint(path, arguments, context.data, context.validation) as checkpoint:
            seed = checkpoint.get_or_store("seed", context.seed)
            try:
                result = self._get_strategy().fit(
                    replace(context, seed=seed, checkpoint=checkpoint)
                )
            except DivergenceError as error:
                raise translate_divergence_error(error) from None
            checkpoint.is_unfinished = bool(result.interruption)
        return result, seed

    def _make_fitted_state(
        self,
        encoded: EncodedData,
        model: Model,
        params: Hyperparameters,
        seed: int,
        previous: FittedState | None = None,
    ) -> FittedState:
        network = wrap_model(model)
        return FittedState(
            self._get_strategy(),
            network,
            encoded.schema,
            encoded.target_encoder,
            seed,
            self._get_resolved_params(params, network),
            drift_monitor=previous.drift_monitor if previous else _make_monitor(encoded, model),
        )

    def _get_resolved_params(self, params: Hyperparameters, network: Network) -> dict[str, Any]:
        """Return the value of each parameter that was left at "auto"."""
        hidden = network.activation
        values = params._asdict() | {
            "hidden_layer_sizes": network.layer_sizes[1:-1],
            "activation": hidden[0] if len(set(hidden)) == 1 else params.activation,
            "dtype": network.dtype.name,
            "output_activation": network.output,
        }
        names = self.__dataclass_fields__
        return {n: values[n] for n in names if n in values and is_auto(getattr(self, n))}

    def _encode_training_data(
        self,
        X: Any,
        y: Any,
        weights: Any,
        groups: Any,
        params: Hyperparameters,
        previous: FittedState | None,
    ) -> EncodedData:
        if (backend := find_backend(type(X))) is None:
            encoded = self._encode_table(X, y, weights, params, previous)
            if groups is None:
                return encoded
            return encoded._replace(groups=encode_groups(groups, len(encoded.data.sample.targets)))
        table = backend.scan_partitions(X, y, weights, groups, is_classifier(self))
        X, y, weights, keys = table.sample
        unsampled = None if table.is_fully_sampled else table
        with locate_errors(SAMPLE_LOCATION):
            encoded = self._encode_table(X, y, weights, params, previous, partitions=unsampled)
        if table.has_groups:
            encoded = encoded._replace(groups=encode_groups(keys, len(keys)))
        if table.is_fully_sampled:
            return encoded
        sample = encoded.data.sample
        schema = encoded.schema
        target_encoder = encoded.target_encoder
        estimator = self._clone_for_partitions(target_encoder, validate_y(y, self), weights)
        group_duplicates = (
            schema.has_preprocessing
            and not table.has_groups
            and should_group_duplicates(sample, len(schema.category_parsers))
        )
        convert = partial(estimator._encode_dataset, schema, target_encoder)
        data = table.encode(sample, convert, schema.has_preprocessing, group_duplicates)
        return encoded._replace(data=data)

    def _encode_table(
        self,
        X: Any,
        y: Any,
        weights: Any,
        params: Hyperparameters,
        previous: FittedState | None,
        *,
        classes: Any = None,
        is_stream: bool = False,
        partitions: PartitionedTable | None = None,
    ) -> EncodedData:
        """Encode rows in memory. They are a sample of `partitions`, if that is given."""
        y = validate_y(y, self)
        if previous:
            self._check_continuation(previous, params)
            schema = previous.schema
            target_encoder = previous.target_encoder
            table = schema.parse_input(X, self)
            y, weights = self._check_targets(target_encoder, table, y, weights)
        else:
            source = wrap_table(X, preserve_dtypes=True)
            check_not_empty(source)
            target_encoder = self._fit_target_encoder(
                impute_zero_weight_targets(y, weights), classes
            )
            y, weights = self._check_targets(target_encoder, source, y, weights)
            row_mask = (
                None
                if weights is None
                else check_sample_weight(to_row_weights(weights), len(y)) != 0
            )
            has_preprocessing = self._get_strategy().has_preprocessing
            schema, table = Schema.infer_from_table(
                source, row_mask, has_preprocessing=has_preprocessing, is_stream=is_stream
            )
            if partitions:
                schema = refine_schema(schema, source, partitions)
                table = np.ascontiguousarray(schema.parse_table(source))
        task = self._make_task(target_encoder)
        return EncodedData(_make_dataset(task, table, y, weights), task, schema, target_encoder)

    def _encode_validation_data(
        self, encoded: EncodedData, X: Any, y: Any, weights: Any
    ) -> ArrayDataset | None:
        if (X is None) != (y is None) or (X is None and weights is not None):
            raise ValueError("X_val and y_val must be passed together")
        if X is None:
            return None
        if backend := find_backend(type(X)):
            table = backend.scan_partitions(X, y, weights, None, is_classifier(self), True)
            X, y, weights, _ = table.sample
        schema = encoded.schema
        return self._encode_dataset(schema, encoded.target_encoder, X, y, weights, "validation ")

    def _clone_for_partitions(self, target_encoder: Any, y: Array, weights: Array | None) -> Self:
        """Return an unfitted copy that encodes each partition as this one encodes the sample."""
        return clone(self)

    def _encode_dataset(
        self, schema: Schema, target_encoder: Any, X: Any, y: Any, weights: Any, prefix: str = ""
    ) -> ArrayDataset:
        table = schema.parse_input(X, self)
        y, weights = self._check_targets(target_encoder, table, y, weights, prefix)
        return _make_dataset(self._make_task(target_encoder), table, y, weights, prefix)

    def _check_targets(
        self, target_encoder: Any, table: Any, y: Any, weights: Any, prefix: str = ""
    ) -> tuple[Array, Array | None]:
        """Check `y` and `weights` against the rows of `table`, and return them encoded."""
        y = validate_y(y, self)
        row_count = table.shape[0]
        if len(y) != row_count:
            raise ValueError(
                f"Found input variables with inconsistent numbers of samples: {prefix}X has "
                f"{row_count} rows and {prefix}y has {len(y)}"
            )
        if weights is not None:
            weights = as_real_array(weights, f"{prefix}sample_weight")
            if (
                weights.ndim == 2
                and weights.shape == y.shape
                and isinstance(target_encoder, RegressionTargetEncoder)
            ):
                return self._encode_targets(
                    target_encoder, impute_zero_weight_targets(y, weights), weights
                )
            if weights.shape not in ((), (row_count,)):
                raise ValueError(
                    f"{prefix}sample_weight has shape {weights.shape}, but must have {(row_count,)}"
                )
            weights = np.full(row_count, weights, np.float64)
        return self._encode_targets(target_encoder, y, weights)

    def _check_continuation(self, fitted: FittedState, params: Hyperparameters) -> None:
        """Reject a parameter change that the existing network cannot follow."""
        network = fitted.network
        task = self._make_task(fitted.target_encoder)
        get_model(network).check_trainable()
        sizes = network.layer_sizes
        requested = params.get_explicit_param("hidden_layer_sizes", "auto")
        is_unchanged = {
            "preprocessing": self._get_strategy() is fitted.strategy,
            "hidden_layer_sizes": isinstance(requested, str) or requested == sizes[1:-1],
            "dtype": params.get_explicit_param("dtype", network.dtype) == network.dtype,
            "the outputs": (task.output_count, task.activation) == (sizes[-1], network.output),
        }
        if is_unchanged["hidden_layer_sizes"] and "activation" in params.explicit:
            hidden = parse_activations(params.activation, network.output, sizes)[:-1]
            is_unchanged["activation"] = hidden == network.activation
        if changed := [name for name, is_same in is_unchanged.items() if not is_same]:
            raise ValueError(
                f"{' and '.join(changed)} cannot change when training continues from {network}. "
                "Call fit with warm_start=False to reinitialize the weights"
            )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self._get_strategy().has_preprocessing
        return tags


def translate_divergence_error(error: DivergenceError) -> DivergenceError:
    """Return the error with a fix that names the estimator's parameters, not those of `Network`."""
    message = (
        f"{error.diagnosis}. Lower learning_rate_init, or scale X and y (preprocessing='auto')."
    )
    if not error.is_loss_finite:  # callers of scikit-learn match on this text
        message += (
            " Solver produced non-finite parameter weights. The input data may contain large "
            "values and need to be preprocessed."
        )
    return DivergenceError(message)


def _make_monitor(encoded: EncodedData, model: Model) -> DriftMonitor | None:
    architecture = model.architecture
    if architecture.encoder is None:
        return None
    encoder = encoded.target_encoder
    has_scaled_targets = (
        isinstance(encoder, RegressionTargetEncoder) and architecture.output_scaling
    )
    target_count = len(encoder.parsers) if has_scaled_targets else 0
    return DriftMonitor.from_dataset(encoded.data.sample, target_count)


def _make_dataset(
    task: Task, table: Any, y: Array, weights: Array | None, prefix: str = ""
) -> ArrayDataset:
    architecture = task.make_base_architecture(table.shape[1])
    return make_array_dataset(architecture, task.loss, table, y, weights, prefix)
