"""The classifier."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import expit
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.metaestimators import available_if

from fastmlp import _core
from fastmlp._utils.arrays import Array, as_array
from fastmlp._utils.checks import check_number
from fastmlp.estimators._attributes import accept_partitions
from fastmlp.estimators._fitted_state import FittedState
from fastmlp.estimators._fitting.task import Task, make_task
from fastmlp.estimators._fitting.training_log import TrainingLog
from fastmlp.estimators._parameters import Auto, ParameterError, insert_shared_docs, parse_n_jobs
from fastmlp.estimators._preprocessing.targets import LabelEncoder, validate_y
from fastmlp.estimators._streaming.partial_fit import StreamingMLP


@insert_shared_docs
@dataclass(eq=False, repr=False, kw_only=True)
class MLPClassifier(ClassifierMixin, StreamingMLP):  # type: ignore[misc]
    """A multilayer perceptron for binary, multiclass and multilabel targets.

    `y` holds labels of any type, or has a column for each class: 0 and 1 for
    multilabel or one-hot targets, or probabilities for soft labels.

    Parameters
    ----------
    {parameters}
    class_weight : dict, "balanced" or None
        Multiplies `sample_weight`, in validation too. "balanced" gives each class the
        same total. For multilabel targets, a list has a dict for each column.
    label_smoothing : float or "auto"
        The fraction of each target that is distributed evenly over the classes.

    Attributes
    ----------
    classes_ : ndarray
    {attributes}

    Examples
    --------
    >>> X = [[150, "red"], [170, "red"], [120, "yellow"], [None, "yellow"]]
    >>> model = MLPClassifier(random_state=0).fit(X, ["apple", "apple", "lemon", "lemon"])
    >>> model.predict([[110, "yellow"]]).tolist()
    ['lemon']
    """

    loss = "log_loss"  # scikit-learn has this attribute, but not as a parameter

    class_weight: Any = None
    label_smoothing: float | Auto = "auto"

    @available_if(StreamingMLP._check_can_stream)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Make one pass over these rows. The first call requires all `classes` of the stream."""
        if self._fitted is None:
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit")
        elif classes is not None:
            known = self._fitted.target_encoder.indices.keys()
            if known != set(as_array(classes).tolist()):
                raise ValueError(
                    f"`classes={classes!r}` is not the same as on last call to partial_fit, "
                    f"was: {self.classes_!r}"
                )
        return self._partial_fit(X, y, sample_weight, classes)

    @accept_partitions
    def predict(self, X: Any) -> Array:
        """Return each row's most probable class, or for multilabel targets a 0 or 1 for each."""
        fitted = self._fitted or self._get_fitted_state()
        logits = self._predict_logits(fitted, X, False)
        encoder = fitted.target_encoder
        if encoder.kind == "multiclass":
            return encoder.classes.take(logits.argmax(1))
        if encoder.kind == "binary":
            return encoder.classes.take(logits[:, 0] > 0, mode="clip")  # y can have a single class
        if encoder.kind == "one_hot":
            return (logits.argmax(1)[:, None] == range(encoder.output_count)).astype(
                encoder.indicator_dtype
            )
        return (logits > 0).astype(encoder.indicator_dtype)

    @accept_partitions
    def decision_function(self, X: Any) -> Array:
        """Return the logits: (rows,) for `classes_[1]` if binary, else (rows, classes)."""
        fitted = self._fitted or self._get_fitted_state()
        logits = self._predict_logits(fitted, X, True)
        return logits[:, 0] if fitted.target_encoder.kind == "binary" else logits

    @accept_partitions
    def predict_proba(self, X: Any) -> Array:
        """Return each class's probability, in the order of `classes_`."""
        # Probabilities come from the logits, because in float32 they would not sum to 1.
        fitted = self._fitted or self._get_fitted_state()
        logits = self._predict_logits(fitted, X, True)
        encoder = fitted.target_encoder
        if encoder.activation == "softmax":
            logits -= logits.max(axis=1, keepdims=True)
            probabilities = np.exp(logits, out=logits)
            probabilities /= probabilities.sum(axis=1, keepdims=True)
            return probabilities
        if encoder.kind == "multilabel":
            return expit(logits, out=logits)
        if len(encoder.classes) == 1:
            return np.ones_like(logits)
        return expit(logits * np.array([-1, 1], logits.dtype))

    @accept_partitions
    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of `predict`."""
        encoder = self._get_fitted_state().target_encoder
        predicted, expected, sample_weight = self._predict_for_scoring(X, y, sample_weight)
        if not (encoder.is_indicator or encoder.is_supported_by_metrics):
            expected = [
                encoder.indices.get(label, -1) for label in validate_y(expected, self).tolist()
            ]
            predicted = [encoder.indices[label] for label in predicted.tolist()]
        return accuracy_score(expected, predicted, sample_weight=sample_weight)

    def _predict_logits(self, fitted: FittedState, X: Any, is_returned: bool) -> Array:
        table = fitted.schema.parse_input(X, self)
        if not table.shape[0]:
            return np.empty((0, fitted.target_encoder.output_count))
        out = (
            fitted.strategy.allocate_output(table.shape[0], fitted.target_encoder.output_count)
            if is_returned
            else None
        )
        return _core.run_layers(fitted.network, table, -1, True, out, parse_n_jobs(self.n_jobs))

    def _fit_target_encoder(self, y: Array, classes: Any) -> LabelEncoder:
        detect_one_hot = classes is None and self._get_strategy().has_preprocessing
        return LabelEncoder.from_targets(y, classes, detect_one_hot)

    def _make_task(self, encoder: LabelEncoder) -> Task:
        # Levenberg-Marquardt needs residuals, so it minimizes the Brier score.
        loss = "squared_error" if self.solver == "lm" else "cross_entropy"
        return make_task(True, encoder.output_count, encoder.activation, loss=loss)

    def _encode_targets(
        self, encoder: LabelEncoder, y: Array, weights: Array | None
    ) -> tuple[Array, Array | None]:
        encoded = encoder.encode(y)
        if self.class_weight is None:
            return encoded, weights
        weights = np.ones(len(y)) if weights is None else weights
        if encoder.kind == "multilabel" or (
            encoder.is_indicator and isinstance(self.class_weight, list)
        ):
            return encoded, weights * compute_sample_weight(self.class_weight, encoded > 0.5)
        class_weights = self._compute_class_weights(
            encoder, _sum_class_weights(encoder, encoded, weights)
        )
        if encoded.ndim == 1:
            return encoded, weights * class_weights[encoded]
        return encoded, weights * (encoder.to_class_probabilities(encoded) @ class_weights)

    def _clone_for_partitions(self, encoder: LabelEncoder, y: Array, weights: Array | None) -> Self:
        """Return a copy with explicit "balanced" weights, so that all partitions share them."""
        estimator = super()._clone_for_partitions(encoder, y, weights)
        if not (isinstance(self.class_weight, str) and self.class_weight == "balanced"):
            return estimator
        encoded = encoder.encode(y)
        if encoder.kind == "multilabel":
            fractions = np.mean(encoded > 0.5, axis=0).clip(1 / len(y), 1 - 1 / len(y))
            return estimator.set_params(
                class_weight=[{0: 0.5 / (1 - p), 1: 0.5 / p} for p in fractions]
            )
        totals = _sum_class_weights(
            encoder, encoded, np.ones(len(y)) if weights is None else weights
        )
        balanced = self._compute_class_weights(encoder, totals)
        return estimator.set_params(class_weight=dict(zip(encoder.indices, balanced, strict=True)))

    def _compute_class_weights(self, encoder: LabelEncoder, totals: Array) -> Array:
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            return totals.mean() / np.where(totals != 0, totals, np.inf)
        if not isinstance(self.class_weight, Mapping):
            raise ParameterError(
                f"class_weight must be a dict, 'balanced' or None, got {self.class_weight!r}"
            )
        # A fold can lack a class, so an unknown key is an error only if a class has no weight.
        unknown = self.class_weight.keys() - encoder.indices.keys()
        if unknown and encoder.indices.keys() - self.class_weight.keys():
            raise ValueError(
                f"class_weight has the keys {list(unknown)}, but the classes are {encoder.classes}"
            )
        return np.array(
            [
                check_number(self.class_weight.get(label, 1), f"class_weight[{label!r}]")
                for label in encoder.indices
            ]
        )

    def _set_fitted_state(self, fitted: FittedState, log: TrainingLog) -> None:
        super()._set_fitted_state(fitted, log)
        self.classes_ = fitted.target_encoder.classes

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _sum_class_weights(encoder: LabelEncoder, encoded: Array, weights: Array) -> Array:
    if encoded.ndim == 1:
        return np.bincount(encoded, weights, len(encoder.classes))
    return weights @ encoder.to_class_probabilities(encoded)
