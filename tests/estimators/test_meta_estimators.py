"""The estimators inside scikit-learn's meta-estimators and inspection tools."""

import numpy as np
import pytest
import sklearn
from helpers import assert_bitwise_equal, make_regression_data
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, BaggingRegressor, VotingClassifier, VotingRegressor
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from fastmlp import MLPClassifier, MLPRegressor

FAST_PARAMS = {"hidden_layer_sizes": 16, "max_iter": 20, "random_state": 0}


def test_grid_search_in_worker_processes(table):
    frame, target = table
    # The linear branch would fit a linear target regardless of learning_rate_init.
    nonlinear_target = target + abs(frame["size"] - 1e6) / 1e3
    param_grid = {"learning_rate_init": [1e-7, 1e-2]}
    search = GridSearchCV(MLPRegressor(**FAST_PARAMS), param_grid, cv=2, n_jobs=2).fit(
        frame, nonlinear_target
    )
    assert search.best_params_ == {"learning_rate_init": 1e-2}
    assert search.best_score_ > 0.95


@pytest.mark.parametrize(
    "wrap_classifier",
    [
        lambda model: CalibratedClassifierCV(model, cv=2),
        lambda model: VotingClassifier([("a", model), ("b", model)], voting="soft"),
    ],
)
def test_meta_classifier_accepts_mixed_type_frame(table, wrap_classifier):
    X, target = table
    labels = np.where(target > 1, "high", "low")
    assert wrap_classifier(MLPClassifier(**FAST_PARAMS)).fit(X, labels).score(X, labels) > 0.93


def test_bagging_and_voting_accept_missing_values():
    X, Y = make_regression_data(500)
    X[::50, 0] = np.nan
    y = Y[:, 0]
    regressor = MLPRegressor(**FAST_PARAMS)
    for model, target in (
        (BaggingClassifier(MLPClassifier(**FAST_PARAMS), 3, random_state=0), y > 0),
        (BaggingRegressor(regressor, 3, random_state=0), y),
        (VotingRegressor([("a", regressor), ("b", regressor)]), y),
    ):
        assert model.fit(X, target).score(X, target) > 0.93


def test_inspection_recovers_feature_effects(table):
    X, y = table
    model = MLPRegressor(**FAST_PARAMS).fit(X, y)
    importance = permutation_importance(model, X, y, n_repeats=1, random_state=0).importances_mean
    assert (importance > 0.1).tolist() == [True] * 5 + [False] * 2
    dependence = partial_dependence(model, X, ["colour"], categorical_features=["colour"])
    blue, green, red = dependence["average"][0]
    assert (green - blue, red - blue) == pytest.approx((0, 2), abs=0.15)


def test_metadata_routing_passes_sample_weight_and_validation_data():
    X, Y = make_regression_data()
    fit_params = {"sample_weight": np.arange(200.0), "y_val": Y[:50, 0]}
    X_scaled = StandardScaler().fit_transform(X)
    reference_model = MLPRegressor(**FAST_PARAMS).fit(
        X_scaled, Y[:, 0], X_val=X_scaled[:50], **fit_params
    )
    with sklearn.config_context(enable_metadata_routing=True):
        model = MLPRegressor(**FAST_PARAMS).set_fit_request(
            sample_weight=True, X_val=True, y_val=True
        )
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        pipeline = Pipeline([("scale", scaler), ("mlp", model)], transform_input=["X_val"])
        pipeline.fit(X, Y[:, 0], X_val=X[:50], **fit_params)
    assert_bitwise_equal(pipeline.predict(X), reference_model.predict(X_scaled))
    assert model.validation_loss_curve_ == reference_model.validation_loss_curve_
