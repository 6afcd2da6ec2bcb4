"""Validation and encoding of y: numbers, class labels, indicators or class probabilities."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import column_or_1d

from fastmlp._data.validation import impute_masked_targets
from fastmlp._utils.arrays import Array, as_array, as_real_array, check_finite, is_real
from fastmlp.estimators._preprocessing.parsers.numbers import NumberParser
from fastmlp.estimators._preprocessing.parsers.values import (
    ColumnTypeError,
    ValueParseError,
    as_value_list,
    is_missing,
    to_sorted_array,
)
from fastmlp.estimators._preprocessing.type_inference import infer_number_parser

_PROBABILITY_SUM_TOLERANCE = 1e-3  # for the sum of a row of soft labels


def validate_y(y: Any, estimator: object) -> Array:
    """Return y as an array with one dimension, or two if it has several columns."""
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None"
        )
    if type(y) is np.ndarray:
        array = y
    elif np.ma.isMaskedArray(y) and np.ma.is_masked(y):
        raise ValueError("y has masked values; drop those rows")
    else:
        array = y.toarray() if issparse(y) else as_array(y)
    if array.dtype.kind in "fV" and not is_real(array):  # an extension dtype, such as bfloat16
        array = as_real_array(array, "y")
    if array.ndim == 1:
        return array
    if array.ndim != 2 or not array.shape[1]:
        raise ValueError(f"y must have shape (rows,) or (rows, outputs), got {array.shape}")
    return column_or_1d(array, warn=True) if array.shape[1] == 1 else array


def impute_zero_weight_targets(y: Array, weights: Any) -> Array:
    """If `weights` has the shape of a 2-D y, impute the targets whose weight is zero."""
    if y.ndim < 2 or not len(y) or np.shape(weights) != y.shape:
        return y
    return impute_masked_targets(
        y if is_real(y) else y.astype(object), as_real_array(weights, "sample_weight")
    )


def to_row_weights(weights: Array) -> Array:
    return weights if weights.ndim == 1 else weights.mean(axis=1)


def encode_groups(groups: Any, row_count: int) -> Array:
    """Return group IDs in order of first appearance. All missing labels form one group."""
    labels = as_array(groups)
    if labels.shape not in ((row_count,), (row_count, 1)):
        raise ValueError(f"groups has shape {labels.shape}, but X has {row_count} rows")
    ids: dict[Any, int] = {}
    keys = (None if is_missing(label) else label for label in labels.ravel().tolist())
    return np.fromiter((ids.setdefault(key, len(ids)) for key in keys), np.intp, row_count)


@dataclass(frozen=True)
class RegressionTargetEncoder:
    """Converts a regressor's targets to numbers."""

    parsers: tuple[NumberParser, ...]  # one per column of y

    @classmethod
    def from_targets(cls, y: Array) -> Self:
        columns = y.reshape(len(y), -1).T if len(y) else np.empty((1, 0))
        if is_real(y):
            return cls((NumberParser(),) * len(columns))
        try:
            return cls(tuple(infer_number_parser(as_value_list(column)) for column in columns))
        except ValueParseError as error:
            raise error.to_column_error("y") from None

    def encode(self, y: Array) -> Array:
        if (y.shape[1] if y.ndim == 2 else 1) != len(self.parsers):
            raise ValueError(f"y has shape {y.shape}, but had {len(self.parsers)} column(s) in fit")
        if y.dtype.kind not in "OSUTmM":
            return as_real_array(y, "y")
        columns = zip(self.parsers, y.reshape(len(y), len(self.parsers)).T, strict=True)
        try:
            parsed = [
                parser.parse(column if column.dtype.kind in "mM" else column.tolist())
                for parser, column in columns
            ]
        except ValueParseError as error:
            raise error.to_column_error("y") from None
        values = np.array(parsed, np.float64).T
        for index in np.flatnonzero(np.isnan(values))[:1]:
            raise ValueError(
                f"y contains NaN or another missing value, {y.item(index)!r} in row "
                f"{index // len(self.parsers)}; drop those rows"
            )
        return values.reshape(y.shape)


@dataclass(frozen=True, eq=False)
class LabelEncoder:
    """Converts a classifier's targets to class indices, or to one column per output."""

    classes: Array
    kind: Literal["binary", "multiclass", "multilabel", "one_hot"]
    indicator_dtype: str = "int64"  # the dtype of an indicator matrix y, which predictions keep

    @classmethod
    def from_targets(cls, y: Array, classes: Any, detect_one_hot: bool) -> Self:
        classes = None if classes is None else _find_classes(as_array(classes))
        if y.ndim == 2:
            matrix = _parse_probability_matrix(y)
            if classes is None or len(classes) != y.shape[1]:
                classes = np.arange(y.shape[1])
            is_hard = np.all((matrix == 0) | (matrix == 1))
            if is_hard and detect_one_hot and np.all(matrix.sum(axis=1) == 1):
                return cls(classes, "one_hot", matrix.dtype.name)
            if is_hard or not np.allclose(matrix.sum(axis=1), 1, atol=_PROBABILITY_SUM_TOLERANCE):
                return cls(classes, "multilabel", matrix.dtype.name if is_hard else "int64")
        elif classes is None:
            classes = _find_classes(y)
        return cls(classes, "multiclass" if len(classes) > 2 else "binary")

    @property
    def output_count(self) -> int:
        return 1 if self.kind == "binary" else len(self.classes)

    @property
    def activation(self) -> str:
        return "softmax" if self.kind in ("multiclass", "one_hot") else "sigmoid"

    @property
    def is_indicator(self) -> bool:
        return self.kind in ("multilabel", "one_hot")

    @property
    def is_supported_by_metrics(self) -> bool:
        """Whether scikit-learn's metrics accept the classes, unlike bytes and most objects."""
        if self.classes.dtype == object:
            return all(isinstance(label, str) for label in self.classes)
        return self.classes.dtype.kind not in "ST"

    @cached_property
    def indices(self) -> dict[Any, int]:
        return {label: index for index, label in enumerate(self.classes.tolist())}

    def encode(self, y: Array) -> Array:
        """Return the training targets: class indices, or one column per output."""
        if y.ndim == 2 or self.is_indicator:
            if y.shape[1:] != self.classes.shape:
                raise ValueError(
                    f"y has shape {y.shape}, but the classifier is {self.kind} with "
                    f"{len(self.classes)} classes"
                )
            return _parse_probability_matrix(y)[:, -self.output_count :]
        if y.dtype.kind in "mM":
            y = y.astype(self.classes.dtype)
        try:
            return np.fromiter(map(self.indices.__getitem__, y.tolist()), np.intp, len(y))
        except KeyError:
            raise ValueError(
                "`y` has classes not in `self.classes_`. The output count is fixed, so "
                "y_val and partial_fit accept no new class, and warm_start can only be used where "
                "`y` has the same classes as in the previous call to fit. Previously got "
                f"{self.classes}, `y` has {_find_classes(y)}. Fewer classes are accepted"
            ) from None

    def to_class_probabilities(self, targets: Array) -> Array:
        """Return one probability column per class, given soft targets from `encode`."""
        return np.hstack([1 - targets, targets]) if self.kind == "binary" else targets


def _parse_probability_matrix(y: Array) -> Array:
    matrix = None
    with suppress(ColumnTypeError):
        matrix = RegressionTargetEncoder.from_targets(y).encode(y)
        check_finite(matrix, "y")
    if matrix is None or matrix.min() < 0 or matrix.max() > 1:
        raise ValueError(
            "Unknown label type: a y of several columns must contain 0 and 1 (multilabel) or "
            "probabilities. For several multiclass targets, use MultiOutputClassifier"
        )
    return matrix


def _find_classes(y: Array) -> Array:
    """Return the sorted distinct labels, after rejecting missing and continuous values."""
    classes = to_sorted_array(set(y.flat)) if y.dtype == object else np.unique(y)
    if any(map(is_missing, classes)):
        raise ValueError("y contains NaN or another missing label; drop those rows")
    if y.dtype.kind == "c" or any(map(_is_continuous, classes)):
        raise ValueError(
            "Unknown label type: continuous. y has non-integer or infinite values; for such "
            "targets use MLPRegressor, and for soft labels give one column for each class"
        )
    if y.dtype == object and all(isinstance(label, Real | np.bool_) for label in classes):
        return as_array(classes.tolist())  # scikit-learn's metrics reject numbers of object dtype
    return classes


def _is_continuous(label: Any) -> bool:
    # NumPy registers timedelta64 as Real, but `float` rejects most of its units.
    is_real_number = isinstance(label, Real) and not isinstance(label, np.timedelta64)
    return is_real_number and not float(label).is_integer()
