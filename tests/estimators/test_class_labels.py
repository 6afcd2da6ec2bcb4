"""Label types, multilabel targets and predicted probabilities of the classifier."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import assert_bitwise_equal, make_regression_data
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special

from fastmlp import MLPClassifier

X, Y = make_regression_data(600, 3, 3)
y = Y[:, 0]
class_indices = X.argmax(axis=1)
FAST_PARAMS = {"hidden_layer_sizes": 16, "max_iter": 30, "random_state": 0}


@pytest.mark.parametrize(
    "labels",
    [
        np.array([-5, 0, 2**60])[class_indices],
        np.array([1.0, 2.0, 7.0], np.float32)[class_indices],
        np.array(["a", "b", "é"])[class_indices],
        np.array([b"a", b"b", b"c"])[class_indices],
        np.array([1, 2, 3], object)[class_indices],
        np.array(["2020", "2021", "2022"], "datetime64[ns]")[class_indices],
        pd.Series(class_indices, dtype="Int8"),
        pd.Series(np.array(["a", "b", "c"])[class_indices], dtype="category"),
        pl.Series(np.array(["a", "b", "c"])[class_indices]),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_predict_preserves_label_type(labels):
    expected_indices = MLPClassifier(**FAST_PARAMS).fit(X, class_indices).predict(X)
    actual = MLPClassifier(**FAST_PARAMS).fit(X, labels).predict(X)
    assert_array_equal(actual, np.unique(np.asarray(labels))[expected_indices])
    assert np.mean(expected_indices == class_indices) > 0.95


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a", None] * 300, "missing"),
        (["a", np.nan] * 300, "missing"),
        (pd.Series([True, None] * 300, dtype="boolean"), "missing"),
        (y, "continuous"),
        (np.column_stack([class_indices, class_indices]), "MultiOutputClassifier"),
        (class_indices[1:], "inconsistent numbers of samples"),
    ],
)
def test_invalid_labels_raise_descriptive_error(labels, message):
    with pytest.raises(ValueError, match=message):
        MLPClassifier().fit(X, labels)


def test_dense_and_sparse_multilabel_targets_are_equivalent():
    model = MLPClassifier(**FAST_PARAMS, class_weight="balanced").fit(X, X > 0)
    assert model.predict(X).dtype == bool
    assert model.score(X, X > 0) > 0.9
    assert_allclose(model.predict_proba(X), special.expit(model.decision_function(X)))
    sparse_model = MLPClassifier(**FAST_PARAMS, class_weight="balanced").fit(
        X, sparse.csr_array(X > 0)
    )
    assert_bitwise_equal(sparse_model.predict_proba(X), model.predict_proba(X))


def test_probabilities_match_network_and_sum_to_one():
    model = MLPClassifier(**FAST_PARAMS).fit(X, class_indices)
    probabilities = model.predict_proba(X)
    assert_allclose(probabilities, model.network_.predict(X), atol=1e-6)
    assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-14)
    assert_bitwise_equal(np.vstack([model.predict_proba(row[None]) for row in X]), probabilities)


def test_fit_with_single_class():
    model = MLPClassifier(**FAST_PARAMS).fit(X, ["a"] * len(X))
    assert set(model.predict(9 * X)) == {"a"}
    assert_array_equal(model.predict_proba(X[:2]), [[1], [1]])


@pytest.mark.parametrize(
    "labels",
    [
        pd.cut(class_indices, 3),
        np.array([b"a", b"b", b"c"])[class_indices],
        pd.Series([(index, index) for index in class_indices]),
    ],
    ids=["intervals", "bytes", "tuples"],
)
def test_score_accepts_same_label_types_as_fit(labels):
    expected = MLPClassifier(**FAST_PARAMS).fit(X, class_indices).score(X, class_indices, abs(y))
    assert MLPClassifier(**FAST_PARAMS).fit(X, labels).score(X, labels, abs(y)) == expected
