import tracemalloc

import numpy as np
import pytest
import reference
from helpers import assert_bitwise_equal, make_random_network, make_regression_data
from sklearn.linear_model import BayesianRidge

from benchmarks.common.smooth_functions import FUNCTIONS
from fastmlp import Network


def compute_rmse(net, X, y):
    return np.sqrt(np.mean((net.predict(X)[:, 0] - y) ** 2))


@pytest.mark.parametrize("output", ["identity", "sigmoid", "softmax"])
def test_lm_first_step_solves_damped_normal_equations(output):
    X, y = make_regression_data(900, 2, 3)  # The rows span several blocks; the last is partial.
    weights = np.random.default_rng(0).uniform(0.5, 2, len(X))
    net, reference_net = (make_random_network([2, 4, 3, 3], output=output) for _ in range(2))
    initial_parameters = net.get_parameters()
    mask = reference.make_weight_mask(net)

    def compute_residuals(parameters):
        reference_net.set_parameters(parameters)
        return (
            (reference.predict(reference_net, X) - y).T * np.sqrt(weights / weights.sum())
        ).ravel()

    J = reference.compute_central_differences(compute_residuals, initial_parameters)
    curvature = J.T @ J + np.diag(0.01 * mask)
    curvature += 0.1 * curvature.diagonal().max() * np.eye(len(initial_parameters))
    expected_step = -np.linalg.solve(
        curvature, J.T @ compute_residuals(initial_parameters) + 0.01 * mask * initial_parameters
    )
    net.fit(X, y, solver="lm", loss="squared_error", l2=0.01, sample_weight=weights, epochs=1)
    np.testing.assert_allclose(net.get_parameters() - initial_parameters, expected_step, atol=1e-7)


@pytest.mark.parametrize(("dtype", "max_rmse"), [("float32", 1e-5), ("float64", 1e-12)])
def test_lm_recovers_teacher_network_to_rounding_error(dtype, max_rmse):
    X = make_regression_data(300, 3)[0]
    y = make_random_network([3, 2, 1], seed=1).predict(X)[:, 0]
    net = Network([3, 2, 1], dtype=dtype, seed=0)
    history = net.fit(X, y, solver="lm")
    assert history.stop_reason == "converged"
    assert np.all(np.diff(history.loss) <= 0)
    assert compute_rmse(net, X, y) < max_rmse


def test_lm_defaults_fit_franke_function():
    net = Network([2, 30, 1], seed=0)
    net.fit(*FUNCTIONS["Franke"].sample_dataset(1500, 1), solver="lm")
    assert compute_rmse(net, *FUNCTIONS["Franke"].sample_dataset(1500, 2)) < 0.007


def test_lm_memory_is_independent_of_row_count():
    def measure_peak_memory(row_count):
        X, y = make_regression_data(row_count)
        tracemalloc.start()
        try:
            Network([3, 20, 1], seed=0).fit(X, y, solver="lm", epochs=1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    measure_peak_memory(5000)  # This warm-up excludes one-time allocations from the comparison.
    assert measure_peak_memory(100_000) < 1.2 * measure_peak_memory(5000)


def test_lm_rejects_large_network_without_modifying_it():
    net = Network([3, 1000, 1], seed=0)
    initial_parameters = net.get_parameters()
    with pytest.raises(ValueError, match=r"at most 5,000 parameters.*has 5,001.*'lbfgs'"):
        net.fit(*make_regression_data(), solver="lm")
    assert_bitwise_equal(net.get_parameters(), initial_parameters)


def test_bayes_matches_bayesian_ridge_on_linear_model():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 20))
    y = X @ rng.normal(0, 0.2, 20) + rng.normal(size=200)
    history = make_random_network([20, 1]).fit(X, y, solver="lm", l2="bayes")
    reference_model = BayesianRidge(tol=1e-9).fit(X, y)
    assert history.l2 * len(X) == pytest.approx(
        reference_model.lambda_ / reference_model.alpha_, rel=0.05
    )
    gamma = 20 - reference_model.lambda_ * np.trace(reference_model.sigma_)
    # scikit-learn's gamma excludes the bias, which is one more effective parameter.
    assert history.effective_parameters == pytest.approx(gamma + 1, abs=0.3)


@pytest.mark.parametrize(
    ("name", "row_count", "width", "noise", "seed_count"),
    [("Forrester", 150, 50, 0.2, 1), ("Franke", 500, 40, 0.1, 3), ("Borehole", 500, 20, 0.1, 1)],
)
def test_bayes_prevents_overfitting_of_oversized_network(name, row_count, width, noise, seed_count):
    function = FUNCTIONS[name]
    X, y = function.sample_dataset(row_count, 2)
    y += np.random.default_rng(6).normal(0, noise, row_count)
    test_data = function.sample_dataset(2000, 9)

    def compute_noise_ratio(net):
        return np.hypot(compute_rmse(net, *test_data), noise) / noise

    net = Network([function.input_count, width, 1], seed=0)
    history = net.fit(X, y, solver="lm", l2="bayes", epochs=300)
    # The unregularized fit of Franke's function is sensitive to rounding, so it uses several seeds.
    unregularized_ratios = []
    for seed in range(seed_count):
        unregularized = Network(net.layer_sizes, seed=seed)
        unregularized.fit(X, y, solver="lm", l2=0, epochs=300)
        unregularized_ratios.append(compute_noise_ratio(unregularized))
    assert compute_noise_ratio(net) < 1.15 < np.median(unregularized_ratios)
    assert 5 < history.effective_parameters < net.n_parameters / 2


@pytest.mark.parametrize("noise", [0, 1])
def test_bayes_predicts_constant_for_targets_without_signal(noise, dtype):
    X = make_regression_data(300, 2)[0]
    y = 7 + noise * np.random.default_rng(5).normal(size=300)
    net = Network([2, 10, 1], dtype=dtype, seed=0)
    history = net.fit(X, y, solver="lm", l2="bayes")
    assert compute_rmse(net, X, 7) < 1e-4 + 0.25 * noise
    assert np.isfinite([history.l2, history.effective_parameters]).all()


def test_default_tanh_initialization_is_not_an_odd_function():
    X = make_regression_data()[0]
    net = Network([3, 20, 1], seed=0)
    assert np.std(net.predict(X) + net.predict(-X)) > 0.05


def test_bayes_effective_parameters_approximate_exact_count():
    X, y = make_regression_data(200, 2)
    y = y + np.random.default_rng(0).normal(0, 0.1, y.shape)
    net = Network([2, 6, 1], dtype="float64", scale=False, seed=0)
    history = net.fit(X, y, solver="lm", l2="bayes")
    initial_parameters = net.get_parameters()
    penalty = history.l2 * np.diag(reference.make_weight_mask(net))

    def compute_outputs(parameters):
        net.set_parameters(parameters)
        return net.predict(X)[:, 0]

    J = reference.compute_central_differences(compute_outputs, initial_parameters)
    curvature = J.T @ J / len(X)
    exact_count = np.trace(np.linalg.pinv(curvature + penalty, hermitian=True) @ curvature)
    # The solver's estimate may omit up to the 6 unpenalized hidden biases.
    assert -0.1 < exact_count - history.effective_parameters < 6
