import numpy as np
import pytest
from helpers import assert_close, make_random_network, make_regression_data
from scipy import optimize, stats
from sklearn.linear_model import LogisticRegression, PoissonRegressor, QuantileRegressor

from fastmlp import Network, _core

X, y = make_regression_data(300, 4)


@pytest.mark.parametrize("pair_count", [1, 3, 4, 11])
def test_two_loop_recursion_matches_dense_bfgs_update(pair_count, dtype):
    rng = np.random.default_rng(0)
    size = 19
    capacity = 4
    pairs = np.zeros((capacity, 2, size), dtype)
    scalars = np.zeros((capacity, 2))
    steps = rng.normal(size=(pair_count, size))
    gradient_changes = steps * rng.uniform(0.5, 2, size)
    for i, (step, change) in enumerate(zip(steps, gradient_changes, strict=True)):
        pairs[i % capacity] = step, change
        scalars[i % capacity, 0] = step @ change
    inverse_hessian = (
        np.eye(size)
        * (steps[-1] @ gradient_changes[-1])
        / (gradient_changes[-1] @ gradient_changes[-1])
    )
    for step, change in zip(steps[-capacity:], gradient_changes[-capacity:], strict=True):
        projection = np.eye(size) - np.outer(step, change) / (step @ change)
        inverse_hessian = projection @ inverse_hessian @ projection.T + np.outer(step, step) / (
            step @ change
        )
    vector = rng.normal(size=size).astype(dtype)
    expected = inverse_hessian @ vector
    _core.apply_inverse_hessian(vector, pairs, scalars, pair_count)
    assert_close(vector, expected, dtype)


def test_lbfgs_matches_logistic_regression(dtype):
    labels = np.digitize(y[:, 0] + X[:, 0] ** 2, [0.3, 1.2])
    net = make_random_network([4, 3], output="softmax", dtype=dtype)
    assert net.fit(X, labels, solver="lbfgs", l2=0.01).stop_reason == "converged"
    reference_model = LogisticRegression(C=1 / (0.01 * len(X)), tol=1e-10).fit(X, labels)
    np.testing.assert_allclose(net.predict(X), reference_model.predict_proba(X), atol=1e-3)


def test_lbfgs_matches_poisson_regression():
    counts = np.random.default_rng(0).poisson(np.exp(y[:, 0]))
    net = make_random_network([4, 1], output="exp")
    net.fit(X, counts, solver="lbfgs", l2=0.01)
    reference_model = PoissonRegressor(alpha=0.01, tol=1e-10).fit(X, counts)
    np.testing.assert_allclose(net.predict(X)[:, 0], reference_model.predict(X), rtol=1e-5)


def minimize_with_scipy(net, iteration_count):
    """Return the loss that SciPy's L-BFGS-B reaches from the parameters of `net`."""

    def compute_loss_and_gradient(parameters):
        net.set_parameters(parameters)
        return net.loss_and_gradient(X, y)

    options = {"maxiter": iteration_count, "ftol": 0, "gtol": 0}
    return optimize.minimize(
        compute_loss_and_gradient,
        net.get_parameters(),
        jac=True,
        method="L-BFGS-B",
        options=options,
    ).fun


def test_lbfgs_converges_faster_than_scipy():
    loss_ratios = []
    for seed in range(5):
        scipy_loss = minimize_with_scipy(make_random_network([4, 10, 1], seed=seed), 200)
        losses = (
            make_random_network([4, 10, 1], seed=seed).fit(X, y, solver="lbfgs", epochs=200).loss
        )
        assert np.all(np.diff(losses) < 0)
        loss_ratios.append(losses[-1] / scipy_loss)
    # Rounding differences grow over 200 iterations, so a single ratio depends on the platform.
    assert stats.gmean(loss_ratios) < 1


def test_lbfgs_with_nonsmooth_loss_matches_median_regression():
    history = make_random_network([4, 1]).fit(X, y, solver="lbfgs", loss="absolute_error")
    reference_model = QuantileRegressor(alpha=0).fit(X, y[:, 0])
    assert history.loss[-1] == pytest.approx(
        np.mean(abs(reference_model.predict(X) - y[:, 0])), rel=1e-6
    )


def test_lbfgs_stops_at_max_evaluations():
    history = Network([4, 8, 1], seed=0).fit(X, y, solver="lbfgs", max_evaluations=20)
    assert history.stop_reason == "max_evaluations"
    assert 10 < len(history.loss) < 20
