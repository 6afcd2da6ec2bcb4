"""Losses and output activations of the regressor."""

import numpy as np
import pytest
from helpers import make_regression_data
from numpy.testing import assert_allclose

from fastmlp import MLPRegressor

X, Y = make_regression_data(600, 3, 3)
y = Y[:, 0]
FAST_PARAMS = {"hidden_layer_sizes": 16, "max_iter": 30, "random_state": 0}


def test_multiple_quantiles_have_nominal_coverage():
    X, Y = make_regression_data(4800, 3, 3)
    y = Y[:, 0]
    y_noisy = 100 * (y + np.random.default_rng(0).exponential(size=len(y)))
    model = MLPRegressor(
        **FAST_PARAMS, loss="quantile", quantile=[0.1, 0.5, 0.9], early_stopping=True
    )
    predicted = model.fit(X, y_noisy).predict(X)
    assert_allclose((y_noisy[:, None] < predicted).mean(axis=0), [0.1, 0.5, 0.9], atol=0.05)
    mean_squared_error = np.mean((predicted[:, 1] - y_noisy) ** 2)
    assert model.score(X, y_noisy) == pytest.approx(1 - mean_squared_error / y_noisy.var())
    with pytest.raises(ValueError, match="one column"):
        model.fit(X, Y)


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
def test_robust_loss_ignores_target_outliers(loss):
    X, Y = make_regression_data(2400, 3, 3)
    y = Y[:, 0]
    y_with_outliers = np.where(np.arange(len(y)) % 25, y, 1e4)
    assert MLPRegressor(**FAST_PARAMS, loss=loss).fit(X, y_with_outliers).score(X, y) > 0.95
    assert MLPRegressor(**FAST_PARAMS).fit(X, y_with_outliers).score(X, y) < -1000


@pytest.mark.parametrize("scale", [3, 1e6])
def test_poisson_loss_recovers_rate_at_any_scale(scale):
    rate = scale * np.exp(y)
    counts = np.random.default_rng(0).poisson(rate)
    model = MLPRegressor(**FAST_PARAMS, loss="poisson").fit(X, counts)
    assert model.score(X, rate) > 0.85
    with pytest.raises(ValueError, match="negative"):
        model.fit(X, y)


@pytest.mark.parametrize("scale", [1e-4, 1e6])
@pytest.mark.parametrize("activation", ["relu", "softplus", "exp"])
def test_positive_output_activation_fits_any_target_scale(activation, scale):
    y_positive = scale * np.exp(X[:, 0] / 2)
    model = MLPRegressor(output_activation=activation, **FAST_PARAMS).fit(X, y_positive)
    assert model.score(X, y_positive) > 0.9
    assert model.predict(-10 * X).min() >= 0
