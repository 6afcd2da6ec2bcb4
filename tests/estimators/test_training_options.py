"""Scaling, schedules, dropout, activations, soft labels and access to the fitted network."""

import numpy as np
import pytest
from helpers import assert_bitwise_equal, make_regression_data
from numpy.testing import assert_allclose

from fastmlp import MLPClassifier, MLPRegressor, Network

X, Y = make_regression_data(1000, 3, 3)
y = Y[:, 0]
FAST_PARAMS = {"hidden_layer_sizes": 16, "max_iter": 30, "random_state": 0}
CONSTANT_RATE_PARAMS = FAST_PARAMS | {
    "learning_rate": "constant",
    "early_stopping": False,
    "max_iter": 3,
}


@pytest.mark.parametrize(("offset", "scale"), [(3e5, 1e5), (0, 1e-4), (1.7e9, 1), (0, 1e200)])
def test_fit_is_invariant_to_scale_and_offset(offset, scale):
    def fit_and_predict_rescaled(solver):
        model = MLPRegressor(**FAST_PARAMS, solver=solver).fit(
            offset + scale * X, offset + scale * y
        )
        return (model.predict(offset + scale * X) - offset) / scale

    expected = MLPRegressor(**FAST_PARAMS, solver="adam").fit(X, y).predict(X)
    assert_allclose(fit_and_predict_rescaled("adam"), expected, atol=1e-3)
    # Rounding can change the trajectory of SOAP, so only its final error is checked.
    for predicted in expected, fit_and_predict_rescaled("soap"):
        assert np.mean((predicted - y) ** 2) < 0.02 * y.var()


def test_invscaling_schedule_applies_to_adam():
    parameters = CONSTANT_RATE_PARAMS | {"solver": "adam", "power_t": 5}
    constant_curve, decaying_curve = (
        MLPRegressor(**parameters | {"learning_rate": schedule}).fit(X, y).loss_curve_
        for schedule in ("constant", "invscaling")
    )
    assert constant_curve[0] == decaying_curve[0]
    assert constant_curve[2] < 0.7 * constant_curve[1]
    assert decaying_curve[2] == pytest.approx(decaying_curve[1])


def test_fit_with_dropout_and_per_layer_activations():
    parameters = FAST_PARAMS | {"hidden_layer_sizes": (16, 8), "activation": ["tanh", "relu"]}
    without_dropout, with_dropout = (
        MLPRegressor(**parameters, dropout=rate).fit(X, y) for rate in (0, 0.3)
    )
    assert with_dropout.network_.activation == ("tanh", "relu")
    assert with_dropout.loss_ > 2 * without_dropout.loss_
    assert with_dropout.score(X, y) > 0.9


def test_sigmoid_output_activation_bounds_predictions():
    model = MLPRegressor(**FAST_PARAMS, output_activation="sigmoid").fit(X, (y + 1) / 2)
    assert model.score(X, (y + 1) / 2) > 0.95
    assert np.all(abs(model.predict(100 * X) - 0.5) <= 0.5)


@pytest.mark.parametrize("class_count", [2, 3])
def test_fit_soft_labels(class_count):
    odds = np.exp(X[:, :class_count])
    probabilities = odds / odds.sum(axis=1, keepdims=True)
    model = MLPClassifier(**FAST_PARAMS).fit(X, probabilities)
    assert abs(model.predict_proba(X) - probabilities).mean() < 0.02


def test_fitted_network_provides_jacobian_and_hidden_activations():
    model = MLPRegressor(**FAST_PARAMS, dtype="float64").fit(X, y)
    rows = X[:5] + 0.001
    step = np.array([1e-7, 0, 0])
    finite_differences = (model.predict(rows + step) - model.predict(rows - step)) / 2e-7
    assert_allclose(model.network_.jacobian(rows)[:, 0, 0], finite_differences, atol=1e-6)
    assert model.network_.activations(X, 1).shape == (len(X), 16)


def test_network_from_coefs_matches_estimator():
    model = MLPRegressor(**FAST_PARAMS, preprocessing=None).fit(X, Y)
    network = Network.from_weights(model.coefs_, model.intercepts_, "relu")
    assert_bitwise_equal(network.predict(X), model.predict(X))
