"""Early stopping, validation data, and class and sample weights."""

import numpy as np
import pytest
from helpers import assert_bitwise_equal, make_regression_data
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.metrics import log_loss, recall_score, roc_auc_score

from fastmlp import MLPClassifier, MLPRegressor

X, Y = make_regression_data(1000, 3, 3)
y = Y[:, 0]
FAST_PARAMS = {"hidden_layer_sizes": 16, "max_iter": 30, "random_state": 0}


def make_imbalanced_labels(noise_scale):
    """Return binary labels for X, of which 5% are positive."""
    score = X[:, 0] + X[:, 1] + noise_scale * np.random.default_rng(1).normal(size=len(X))
    return score > np.quantile(score, 0.95)


@pytest.mark.parametrize("preprocessing", ["auto", None])
def test_early_stopping_monitors_loss_on_imbalanced_classes(preprocessing):
    labels = make_imbalanced_labels(0)
    model = MLPClassifier(100, preprocessing=preprocessing, early_stopping=True, random_state=0)
    model.fit(X[:700], labels[:700])
    assert roc_auc_score(labels[700:], model.decision_function(X[700:])) > 0.99


def test_class_weight_equals_sample_weight_in_training_and_validation():
    labels = make_imbalanced_labels(1)
    weights = np.where(labels, 19.0, 1.0)
    unweighted, class_weighted, balanced = (
        MLPClassifier(**FAST_PARAMS, label_smoothing=0, class_weight=class_weight).fit(
            X, labels, X_val=X[::2], y_val=labels[::2]
        )
        for class_weight in (None, {True: 19}, "balanced")
    )
    sample_weighted = MLPClassifier(**FAST_PARAMS, label_smoothing=0).fit(
        X, labels, weights, X_val=X[::2], y_val=labels[::2], sample_weight_val=weights[::2]
    )
    assert_bitwise_equal(class_weighted.predict_proba(X), sample_weighted.predict_proba(X))
    # With preprocessing=None, the fitted model is the network whose validation loss is recorded.
    single_network = clone(class_weighted).set_params(preprocessing=None)
    single_network.fit(X, labels, X_val=X[::2], y_val=labels[::2])
    expected_loss = log_loss(
        labels[::2], single_network.predict_proba(X[::2]), sample_weight=weights[::2]
    )
    assert min(single_network.validation_loss_curve_) == pytest.approx(expected_loss, rel=1e-4)
    unweighted_recall = recall_score(labels, unweighted.predict(X))
    assert recall_score(labels, balanced.predict(X)) > unweighted_recall + 0.3


@pytest.mark.parametrize("early_stopping", ["auto", False])
@pytest.mark.parametrize("preprocessing", ["auto", None])
def test_explicit_validation_set_is_used_and_both_curves_are_recorded(
    early_stopping, preprocessing
):
    model = MLPRegressor(**FAST_PARAMS, early_stopping=early_stopping, preprocessing=preprocessing)
    model.fit(X, y, X_val=X[:99], y_val=-y[:99])  # training increases this validation loss
    assert len(model.loss_curve_) == len(model.validation_loss_curve_) == model.n_iter_
    assert model.t_ == model.n_iter_ * len(X)
    selected_epoch = np.argmin(model.validation_loss_curve_) if early_stopping else -1
    recorded_score = model.validation_scores_[selected_epoch]
    if preprocessing:  # stacking on X_val favors the constant model over the members
        assert model.score(X[:99], -y[:99]) > max(recorded_score, -0.05)
    else:
        assert model.score(X[:99], -y[:99]) == pytest.approx(recorded_score)


def test_zero_weight_rows_are_equivalent_to_dropped_rows(table):
    frame, target = table
    is_used = np.arange(len(frame)) % 5 == 0
    frame = frame.assign(
        colour=frame.colour.where(is_used, "unused"), size=frame["size"].where(is_used, 1e20)
    )
    weighted = MLPRegressor(**FAST_PARAMS).fit(frame, np.where(is_used, target, 1e9), 3 * is_used)
    dropped = MLPRegressor(**FAST_PARAMS).fit(frame[is_used], target[is_used])
    assert_allclose(weighted.predict(frame), dropped.predict(frame), atol=1e-4)


def test_early_stopping_with_lbfgs_reduces_overfitting():
    y_noisy = y[:150] + np.random.default_rng(0).normal(0, 0.5, 150)
    parameters = {"solver": "lbfgs", "preprocessing": None, "max_iter": 300, "random_state": 0}
    early_stopped, fully_trained = (
        MLPRegressor(32, early_stopping=early_stopping, **parameters).fit(X[:150], y_noisy)
        for early_stopping in (True, False)
    )
    assert len(early_stopped.validation_scores_) == early_stopped.n_iter_ < fully_trained.n_iter_
    assert early_stopped.score(X, y) > fully_trained.score(X, y) + 0.1
