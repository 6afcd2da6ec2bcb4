"""The attributes, pickles, files and exports of a fitted estimator."""

from __future__ import annotations

import copy
import json
import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, Self, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted

from fastmlp._data.backends import find_backend
from fastmlp._history import History
from fastmlp._io.atomic import FilePath
from fastmlp._io.exporters.export import ColumnInput, Export
from fastmlp._io.model_file import write_model
from fastmlp._io.serialization import check_serialized_model
from fastmlp._model.architecture import parse_dtype
from fastmlp._model.parameters import ParameterKind
from fastmlp._network import Network, copy_model, serialize_network
from fastmlp._utils.arrays import Array
from fastmlp._utils.checks import check_choice
from fastmlp._utils.extras import require_extra
from fastmlp.estimators._fitted_state import STRATEGIES, FittedState
from fastmlp.estimators._fitting.strategy import FitStrategy
from fastmlp.estimators._fitting.training_log import TrainingLog
from fastmlp.estimators._parameters import Parameters, check_parameters
from fastmlp.estimators._preprocessing.schema import Schema
from fastmlp.estimators._preprocessing.targets import LabelEncoder
from fastmlp.estimators._serialization.json_values import from_json, to_json
from fastmlp.estimators._serialization.metadata import (
    deserialize_fitted_state,
    serialize_fitted_state,
)
from fastmlp.estimators._serialization.migrations import upgrade_parameters

Method = TypeVar("Method", bound=Callable[..., Any])

_UNPICKLED_ATTRIBUTES = ("_fitted", "_log", "_initial_weights", "categories_", "columns_")
_CLASS_NAMES = {"classifier": "MLPClassifier", "regressor": "MLPRegressor"}  # by a file's "kind"


def accept_partitions(method: Method) -> Method:
    """Make a prediction method return a lazy array if X is a partitioned collection."""

    @wraps(method)
    def dispatch_call(self: FittedAttributes, X: Any, *args: Any, **kwargs: Any) -> Any:
        if (backend := find_backend(type(X))) is None:
            return method(self, X, *args, **kwargs) if args or kwargs else method(self, X)
        # The copy keeps later training from changing the result.
        predict = partial(_call_method, copy.deepcopy(self), method.__name__, args, kwargs)
        has_preprocessing = self._get_fitted_state().schema.has_preprocessing
        return backend.predict_lazily(predict, X, 0 if has_preprocessing else 1)

    return cast(Method, dispatch_call)


def _call_method(estimator: Any, name: str, args: Any, kwargs: Any, X: Any) -> Any:
    return getattr(estimator, name)(X, *args, **kwargs)


def _make_layer_property(name: str, kind: ParameterKind) -> property:
    """Return `coefs_` or `intercepts_`. Before a fit, they hold the initial weights."""

    def check_available(self: FittedAttributes) -> None:
        if (self._fitted.strategy if self._fitted else self._get_strategy()).has_preprocessing:
            raise AttributeError(
                f"{name} is only available with preprocessing=None: these weights act on encoded "
                f"inputs, so they would not reproduce predict on raw ones. See network_.{kind}"
            )

    def get_layers(self: FittedAttributes) -> Any:
        check_available(self)
        return self._initial_weights.get(kind) or getattr(self._get_fitted_state().network, kind)

    def set_layers(self: FittedAttributes, values: Any) -> None:
        check_available(self)
        if self._fitted:
            setattr(self._fitted.network, kind, values)
        else:
            self._initial_weights = self._initial_weights | {kind: list(values)}

    return property(get_layers, set_layers)


class FittedAttributes(Parameters, BaseEstimator):  # type: ignore[misc]
    _fitted: FittedState | None = None
    _log: TrainingLog
    _initial_weights: dict[ParameterKind, Any] = {}  # noqa: RUF012  (replaced, never modified)

    coefs_ = _make_layer_property("coefs_", "weights")
    intercepts_ = _make_layer_property("intercepts_", "biases")

    @property
    def history_(self) -> History:
        """The `History` of the last call. For an ensemble it is that of the first member."""
        self._get_fitted_state()
        return self._log.get_last_history()

    def save(self, path: FilePath, *, solver_state: bool = False) -> None:
        """Write a file that `fastmlp.load` opens. It contains no pickle.

        With `solver_state=True`, training that resumes from the file is bitwise identical.
        """
        fitted = self._get_fitted_state()
        fitted_values = serialize_fitted_state(fitted, self._log)
        metadata = {
            "kind": "classifier" if is_classifier(self) else "regressor",
            "parameters": {
                name: to_json(getattr(self, name)) for name in self.__dataclass_fields__
            },
            "fitted": {key: to_json(value) for key, value in fitted_values.items()},
        }
        serialized = serialize_network(fitted.network, solver_state)
        # Run the loader's checks, so that a file that cannot be loaded is never written.
        check_serialized_model(serialized)
        deserialize_estimator(fitted.network, json.loads(json.dumps(metadata)))
        serialized.metadata["estimator"] = metadata
        write_model(path, serialized)

    def quantize(self, precision: str = "int16") -> Self:
        """Return a copy for serving, whose network is `network_.quantize(precision)`.

        The copy cannot continue training, but `fit` trains it from scratch.
        """
        quantized = copy.deepcopy(self)
        fitted = quantized._get_fitted_state()
        network = fitted.network.quantize(precision)
        fitted = fitted._replace(network=network, warmup_buffer=None, drift_monitor=None)
        quantized._set_fitted_state(fitted, quantized._log)
        return quantized

    @accept_partitions
    def encode(self, X: Any) -> Array:
        """Return X as the float64 rows that `network_` and the exports take, column for column.

        A category is its index in `categories_`, or -1 if unseen. A date is seconds since 1970,
        and a duration is seconds. Missing values and ignored columns are NaN.
        """
        table = self._get_fitted_state().schema.parse_input(X, self)
        return table.astype(np.float64, copy=table is X or getattr(table, "base", X) is not None)

    def to_onnx(
        self, path: FilePath, *, io_dtype: DTypeLike | None = None, inputs: str = "matrix"
    ) -> None:
        """Export `network_` as an ONNX graph, with the column names, labels and categories.

        A classifier's outputs are probabilities; if it is binary, only that of `classes_[1]`.

        Parameters
        ----------
        io_dtype : "float32" or "float64"
            By default the network's dtype, or float64 if there are dates.
        inputs : "matrix" or "columns"
            "matrix" creates one input `X`, for the result of `encode`. "columns" creates an
            input of shape (rows,) for each column that is not ignored, under its name: strings
            for categories, empty if missing, and otherwise float64.
        """
        fitted = self._get_fitted_state()
        if check_choice(inputs, "inputs", ("matrix", "columns")) == "matrix":
            return fitted.network.to_onnx(path, **self._get_export_options(io_dtype))
        if io_dtype is not None and parse_dtype(io_dtype, "io_dtype") != np.float64:
            raise ValueError(f'inputs="columns" requires io_dtype="float64", got {io_dtype!r}')
        with require_extra("onnx", "to_onnx"):
            from fastmlp._io.exporters.onnx_graph import write_onnx
        export = Export(copy_model(fitted.network), **self._get_export_options(np.float64))
        return write_onnx(path, export, _make_column_inputs(fitted.schema))

    def to_c(
        self,
        path: FilePath,
        name: str = "model",
        *,
        io_dtype: DTypeLike | None = None,
        jacobian: bool = False,
    ) -> None:
        """Export `network_` as C99, with a header. It takes one row of the result of `encode`."""
        options = self._get_export_options(io_dtype)
        self._get_fitted_state().network.to_c(path, name, jacobian=jacobian, **options)

    def _get_export_options(self, io_dtype: DTypeLike | None) -> dict[str, Any]:
        schema = self._get_fitted_state().schema
        has_dates = bool(schema.get_column_indices("date"))
        return {
            # float32 would round a date by about a minute.
            "io_dtype": np.float64 if io_dtype is None and has_dates else io_dtype,
            "feature_names": schema.feature_names,
            "labels": getattr(self, "classes_", None),
            "categories": {j: parser.values for j, parser in schema.category_parsers.items()},
        }

    def _set_fitted_state(self, fitted: FittedState, log: TrainingLog) -> None:
        network = fitted.network
        schema = fitted.schema
        for name in ("feature_names_in_", "_initial_weights"):
            self.__dict__.pop(name, None)
        self.__dict__.update(log.get_attributes(), _fitted=fitted, _log=log)
        self.network_ = network
        self.resolved_params_ = dict(fitted.resolved_params)
        self.n_features_in_ = schema.column_count
        if schema.feature_names:
            self.feature_names_in_ = np.array(schema.feature_names, object)
        self.categories_ = schema.get_categories_by_key()
        self.columns_ = schema.get_column_kinds()
        self.hidden_layer_sizes_ = network.layer_sizes[1:-1]
        self.n_layers_ = len(network.layer_sizes)
        self.n_outputs_ = network.layer_sizes[-1]
        self.out_activation_ = "logistic" if network.output == "sigmoid" else network.output

    def _predict_for_scoring(self, X: Any, y: Any, weights: Any) -> tuple[Any, Any, Any]:
        """Return the predictions, y and the weights, in memory and in the same order."""
        if backend := find_backend(type(X)):
            return backend.gather_predictions(self.predict, X, y, weights)
        y, weights = (np.asarray(a) if find_backend(type(a)) else a for a in (y, weights))
        return self.predict(X), y, weights

    def _get_fitted_state(self) -> FittedState:
        """Return the fitted state, or raise scikit-learn's NotFittedError."""
        if self._fitted is None:
            check_is_fitted(self)
        assert self._fitted
        return self._fitted

    def _get_strategy(self) -> FitStrategy:
        return STRATEGIES[self.preprocessing is not None]

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __getstate__(self) -> dict[str, Any]:
        """Return a state without private classes, so that later versions can load the pickle."""
        state = dict(super().__getstate__())
        if self._fitted:
            state["_model"] = (
                self._fitted.network,
                serialize_fitted_state(self._fitted, self._log),
            )
        if self._initial_weights:
            state["_assigned"] = self._initial_weights
        return {name: value for name, value in state.items() if name not in _UNPICKLED_ATTRIBUTES}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if model := state.pop("_model", None):
            self._set_fitted_state(*deserialize_fitted_state(*model))
        if initial_weights := state.pop("_assigned", None):
            self._initial_weights = initial_weights
        super().__setstate__(state)


def _make_column_inputs(schema: Schema) -> list[ColumnInput | None]:
    names = schema.feature_names or [f"x{key}" for key in schema.column_keys]
    codes = {j: parser.make_export_codes() for j, parser in schema.category_parsers.items()}
    ignored = schema.get_column_indices("ignored")
    inputs = [None if j in ignored else ColumnInput(n, codes.get(j)) for j, n in enumerate(names)]
    if not any(inputs) or not all(column.name for column in inputs if column):
        raise ValueError(
            'inputs="columns" requires at least one non-ignored column and a non-empty name for '
            f"each; got names={names}, ignored={ignored}"
        )
    return inputs


def deserialize_estimator(network: Network, metadata: dict[str, Any]) -> FittedAttributes:
    """Validate the "estimator" entry of a model file, and rebuild the estimator."""
    kind = check_choice(metadata["kind"], "kind of estimator", _CLASS_NAMES)
    parameters, fitted_values = (
        {key: from_json(value) for key, value in metadata[part].items()}
        for part in ("parameters", "fitted")
    )
    estimator_type = getattr(sys.modules[__package__], _CLASS_NAMES[kind])
    estimator = estimator_type(**upgrade_parameters(parameters))
    check_parameters(estimator)
    fitted, log = deserialize_fitted_state(network, fitted_values)
    if is_classifier(estimator) != isinstance(fitted.target_encoder, LabelEncoder):
        raise ValueError(f"the stored target type is incompatible with the estimator kind {kind!r}")
    estimator._set_fitted_state(fitted, log)
    return estimator
