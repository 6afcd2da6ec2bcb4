"""Calibration of the default fit: target totals, small probabilities and quantile coverage."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import mean_tweedie_deviance

from fastmlp import MLPClassifier, MLPRegressor


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def make_regressor(**parameters):
    return MLPRegressor(random_state=7, **parameters)


def make_classifier(**parameters):
    return MLPClassifier(random_state=7, **parameters)


def test_small_probabilities_are_not_overestimated(rng):
    X = rng.normal(size=(16_000, 3))
    probabilities = expit(6 * X[:, 0])
    model = make_classifier().fit(X[:8000], rng.random(8000) < probabilities[:8000])
    is_unlikely = probabilities < 1e-3
    assert model.predict_proba(X[is_unlikely])[:, 1].mean() < 3 * probabilities[is_unlikely].mean()


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "gamma", "tweedie"])
def test_predictions_sum_to_weighted_target_total(rng, loss):
    X = rng.normal(size=(1000, 3))
    weights = rng.exponential(size=1000)
    mean = 500 * np.exp(0.6 * X[:, 0])
    y = mean * rng.gamma(2, 0.5, 1000)
    predicted = make_regressor(loss=loss).fit(X, y, weights).predict(X)
    assert weights @ predicted == pytest.approx(weights @ y, rel=1e-4)
    assert np.corrcoef(predicted, mean)[0, 1] > 0.9


@pytest.mark.parametrize("nonzero_count", [2, 4, 10])
@pytest.mark.parametrize(("loss", "power"), [("poisson", 1), ("tweedie", 1.5)])
def test_deviance_with_few_nonzero_targets_is_close_to_constant_model(
    rng, loss, power, nonzero_count
):
    X = rng.normal(size=(40_000, 6))
    y = np.zeros((8, 5000))
    for replicate in y:
        replicate[rng.choice(5000, nonzero_count, replace=False)] = rng.gamma(2, 500, nonzero_count)
    predicted = make_regressor(loss=loss).fit(X[:5000], y[0]).predict(X[5000:])
    model_deviance, constant_deviance = (
        mean_tweedie_deviance(y[1:].ravel(), predictions, power=power)
        for predictions in (predicted, np.full(35_000, y[0].mean()))
    )
    assert model_deviance < 1.6 * constant_deviance


def test_quantiles_do_not_cross_and_have_nominal_coverage(rng):
    X = pd.DataFrame(rng.normal(size=(3500, 8))).add_prefix("x")
    X["irrelevant"] = rng.integers(100, size=3500).astype(str)
    y = (X.x0 + np.exp(X.x1 / 2) * rng.normal(size=3500)).to_numpy()
    levels = [0.95, 0.05, 0.5, 0.55]
    predicted = (
        make_regressor(loss="quantile", quantile=levels).fit(X[:500], y[:500]).predict(X[500:])
    )
    assert np.all(np.diff(predicted[:, np.argsort(levels)]) >= 0)
    assert np.mean(y[500:, None] <= predicted, axis=0) == pytest.approx(levels, abs=0.05)


@pytest.mark.parametrize("activation", ["identity", "relu", "softplus", "exp"])
def test_predictions_sum_to_target_total_for_any_output_activation(activation):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    y = np.maximum(X[:, 0] + rng.normal(size=300), 0)
    model = MLPRegressor(output_activation=activation, random_state=0).fit(X, y)
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=1e-5)


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "tweedie"])
@pytest.mark.parametrize("nonzero_count", [2, 6])
def test_predictions_sum_to_total_of_few_nonzero_targets(rng, loss, nonzero_count):
    X = rng.normal(size=(6000, 3))
    y = 100.0 * (np.arange(6000) < nonzero_count)
    predicted = make_regressor(loss=loss).fit(X, y).predict(X)
    assert predicted.sum() == pytest.approx(y.sum(), rel=1e-3)
