"""Solvers, hidden layer sizes, partial_fit and parameter validation of the estimators."""

import numpy as np
import pytest
from helpers import assert_bitwise_equal, make_regression_data
from sklearn.exceptions import ConvergenceWarning

from fastmlp import MLPClassifier, MLPRegressor, sizing

X, Y = make_regression_data(600, 3, 3)
y = Y[:, 0]
class_indices = X.argmax(axis=1)
FAST_PARAMS = {"hidden_layer_sizes": 16, "max_iter": 30, "random_state": 0}


@pytest.mark.parametrize(
    "parameters",
    [
        *({"solver": solver, "max_iter": 40} for solver in ("sgd", "lbfgs", "rprop", "lm")),
        {"hidden_layer_sizes": (100,), "max_iter": 500, "alpha": 1e-4, "early_stopping": True}
        | {"learning_rate_init": 1e-3},
        {"hidden_layer_sizes": 20, "solver": "sgd", "learning_rate": "adaptive"},
    ],
    ids=str,
)
def test_typical_sklearn_parameters_fit_mixed_type_frame(table, parameters):
    frame, target = table
    for estimator_class, task_target, min_score in (
        (MLPRegressor, 1e5 * target, 0.97),
        (MLPClassifier, np.digitize(target, [0, 2]), 0.85),
    ):
        model = estimator_class(**parameters, random_state=0).fit(frame[:500], task_target[:500])
        assert model.score(frame[500:], task_target[500:]) > min_score


def test_fractal_sizes_use_raw_column_count_and_output_count(table):
    frame, target = table
    model = MLPClassifier("fractal", max_iter=1).fit(frame, target > 0)
    assert model.hidden_layer_sizes_ == sizing.fractal(7, 1)


@pytest.mark.parametrize("estimator_class", [MLPClassifier, MLPRegressor])
def test_search_finds_small_accurate_network(table, estimator_class):
    frame, target = table[0][:200], table[1][:200]
    if estimator_class is MLPClassifier:
        target = target > 1
    model = estimator_class("search", random_state=0).fit(frame, target)
    assert sum(model.hidden_layer_sizes_) <= 16
    assert model.score(frame, target) > 0.9


def test_partial_fit_on_single_rows_learns_categories(table):
    frame, target = table
    labels = np.where(target > 1, "high", "low")
    model = MLPClassifier(16, random_state=0)
    for i in range(110):
        model.partial_fit(frame[i : i + 1], labels[i : i + 1], classes=["low", "high"])
    assert model.categories_["grade"].tolist() == [10, 20, 30]
    for _ in range(20):
        model.partial_fit(frame, labels)
    assert model.score(frame, labels) > 0.95


def test_convergence_warning_only_if_max_iter_truncates_training(recwarn):
    MLPRegressor(4, random_state=0).fit(X, y)
    assert not recwarn.list
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        MLPRegressor(4, learning_rate="constant", max_iter=2).fit(X, y)


def test_predictions_are_bitwise_identical_for_any_n_jobs():
    serial, parallel = (
        MLPRegressor(max_iter=2, random_state=0, n_jobs=n_jobs).fit(X, Y) for n_jobs in (1, 2)
    )
    assert_bitwise_equal(serial.predict(X), parallel.set_params(n_jobs=-1).predict(X))


@pytest.mark.parametrize(
    "invalid_params",
    [
        {"hidden_layer_sizes": (3, 0)},
        {"hidden_layer_sizes": 2.5},
        {"activation": "swish"},
        {"preprocessing": "scale"},
        {"dtype": "int8"},
        {"solver": "newton"},
        *({name: "auto"} for name in ("momentum", "shuffle", "max_fun", "verbose")),
        {"alpha": -1},
        {"max_iter": "many"},
        {"early_stopping": "yes"},
        {"learning_rate": 0.01},
        {"dropout": 0.5, "solver": "lbfgs"},
        {"n_bins": 4, "preprocessing": None},
        {"n_jobs": 0},
        {"class_weight": {"unknown_class": 2}},
        {"class_weight": {0: -1}},
        {"class_weight": "even"},
    ],
    ids=str,
)
def test_invalid_parameter_is_named_in_error_and_fitted_state_is_preserved(invalid_params):
    model = MLPClassifier(4, max_iter=1).fit(X, class_indices)
    expected = model.predict_proba(X)
    valid_params = model.get_params()
    with pytest.raises(ValueError, match=next(iter(invalid_params))):
        model.set_params(**invalid_params).fit(X[:, :2], class_indices > 0)
    assert_bitwise_equal(model.set_params(**valid_params).predict_proba(X), expected)


def test_partial_fit_with_zero_weights_leaves_model_unchanged():
    model = MLPRegressor(**FAST_PARAMS).partial_fit(X, y)
    expected = model.predict(X)
    assert_bitwise_equal(model.partial_fit(X[:2], y[:2], [0, 0]).predict(X), expected)


@pytest.mark.parametrize("sizing_method", ["fractal", "search"])
def test_sizing_method_matches_fit_with_explicit_sizes(sizing_method):
    y_noisy = y[:200] + np.random.default_rng(0).normal(size=200)
    auto_sized = MLPRegressor(sizing_method, random_state=0).fit(X[:200], y_noisy)
    explicitly_sized = MLPRegressor(auto_sized.hidden_layer_sizes_, random_state=0).fit(
        X[:200], y_noisy
    )
    assert_bitwise_equal(auto_sized.predict(X), explicitly_sized.predict(X))


def test_predictions_ignore_modified_n_layers_attribute():
    model = MLPClassifier(**FAST_PARAMS).fit(X, class_indices)
    expected = model.decision_function(X)
    model.n_layers_ = 4
    assert_bitwise_equal(model.decision_function(X), expected)
