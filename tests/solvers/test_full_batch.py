"""Tests of the behavior that the rprop, lbfgs and lm solvers share."""

import pickle

import numpy as np
import pytest
import reference
from helpers import assert_bitwise_equal, make_random_network, make_regression_data
from scipy import sparse
from sklearn.linear_model import Ridge

from fastmlp import DivergenceError, MLPRegressor, Network
from fastmlp._training.solvers.full_batch import FullBatchSolver

parametrize_solvers = pytest.mark.parametrize("solver", ["rprop", "lbfgs", "lm"])
X, y = make_regression_data(300, 3, 2)


def make_network(dtype="float32"):
    return Network([3, 8, 2], dtype=dtype, seed=0)


@parametrize_solvers
def test_linear_network_matches_weighted_ridge(solver):
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    net = make_random_network([3, 2])
    history = net.fit(X, y, solver=solver, l2=0.1, sample_weight=weights)
    ridge = Ridge(alpha=0.1 * weights.sum()).fit(X, y, weights)
    np.testing.assert_allclose(net.predict(X), ridge.predict(X), atol=1e-5)
    loss = reference.compute_loss_and_gradient(net, X, y, sample_weight=weights)[0]
    assert history.loss[-1] == pytest.approx(loss)


@parametrize_solvers
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_estimator_alpha_is_divided_by_row_count_and_included_in_loss(solver):
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    alpha = 0.1 * np.count_nonzero(weights)
    model = MLPRegressor((), preprocessing=None, solver=solver, alpha=alpha, tol=0, max_iter=1000)
    model.set_params(random_state=0).fit(X, y, weights)
    ridge = Ridge(alpha=0.1 * weights.sum()).fit(X, y, weights)
    np.testing.assert_allclose(model.predict(X), ridge.predict(X), atol=1e-5)
    loss = reference.compute_loss_and_gradient(model.network_, X, y, sample_weight=weights)[0]
    assert model.loss_ == pytest.approx(loss / 2 + 0.05 * np.sum(model.coefs_[0] ** 2))


@pytest.mark.parametrize(
    ("solver", "l2"), [("rprop", 1e-4), ("lbfgs", 1e-4), ("lm", 1e-4), ("lm", "bayes")]
)
def test_fit_resumes_exactly_after_pickling(solver, l2, dtype):
    uninterrupted = make_network(dtype)
    resumed = make_network(dtype)
    losses = uninterrupted.fit(X, y, solver=solver, l2=l2, epochs=60).loss
    first_losses = resumed.fit(X, y, solver=solver, l2=l2, epochs=23).loss
    resumed = pickle.loads(pickle.dumps(resumed))
    assert first_losses + resumed.fit(X, y, solver=solver, l2=l2, epochs=37).loss == losses
    assert_bitwise_equal(resumed.get_parameters(), uninterrupted.get_parameters())


@parametrize_solvers
@pytest.mark.parametrize("change", ["data", "weights", "l2"])
def test_changed_objective_resets_solver_state(solver, change):
    net = make_random_network([3, 8, 2])
    net.fit(X, y, solver=solver, epochs=40)
    if change == "weights":
        net.weights[0][:] *= 0.5
    new_net = Network.from_weights(net.weights, net.biases, "tanh")
    for network in (net, new_net):
        network.fit(
            X, -y if change == "data" else y, solver=solver, l2=1e-3 * (change == "l2"), epochs=9
        )
    assert_bitwise_equal(net.get_parameters(), new_net.get_parameters())


@pytest.mark.parametrize("solver", ["rprop", "lbfgs"])
def test_fit_is_bitwise_identical_across_thread_counts(solver):
    X, y = make_regression_data(2000, 10)
    nets = [Network([10, 40, 1], seed=0) for _ in range(2)]
    for net, threads in zip(nets, (1, 3), strict=True):
        net.fit(X, y, solver=solver, epochs=10, threads=threads)
    assert_bitwise_equal(*(net.get_parameters() for net in nets))


@parametrize_solvers
def test_interrupt_during_trial_step_restores_accepted_weights(solver, monkeypatch):
    net = make_network()
    accepted_parameters = []
    evaluate_loss = FullBatchSolver.evaluate_loss

    def evaluate_or_interrupt(self):
        if len(accepted_parameters) == 4:
            assert not np.array_equal(self.parameters, accepted_parameters[-1])
            raise KeyboardInterrupt
        evaluate_loss(self)

    with monkeypatch.context() as patch:
        patch.setattr(FullBatchSolver, "evaluate_loss", evaluate_or_interrupt)
        with pytest.raises(KeyboardInterrupt):
            net.fit(
                X,
                y,
                solver=solver,
                callback=lambda _: accepted_parameters.append(net.get_parameters()),
            )
    assert_bitwise_equal(net.get_parameters(), accepted_parameters[-1])
    net.fit(X, y, solver=solver, epochs=3)
    uninterrupted = make_network()
    uninterrupted.fit(X, y, solver=solver, epochs=7)
    assert_bitwise_equal(net.get_parameters(), uninterrupted.get_parameters())


@parametrize_solvers
def test_validation_restores_best_weights(solver):
    noisy_y = y + np.random.default_rng(0).normal(size=y.shape)
    net = Network([3, 20, 2], seed=0)
    validation = X[60:], noisy_y[60:]
    history = net.fit(X[:60], noisy_y[:60], solver=solver, validation=validation, patience=8)
    assert history.stop_reason == "patience"
    assert net.loss(*validation) == min(history.validation_loss) < history.validation_loss[-1]


@parametrize_solvers
def test_fit_stops_at_target_loss_max_seconds_and_tolerance(solver):
    history = make_network().fit(X, y, solver=solver, target_loss=0.05)
    assert history.stop_reason == "target_loss"
    assert history.loss[-1] <= 0.05 < history.loss[-2]

    net = make_network()
    history = net.fit(X, y, solver=solver, max_seconds=0)
    assert (history.stop_reason, history.loss) == ("max_seconds", [])
    assert_bitwise_equal(net.get_parameters(), make_network().get_parameters())

    assert net.fit(X, y, solver=solver, tolerance=0.01).stop_reason == "converged"
    assert 1e-4 < abs(net.loss_and_gradient(X, y)[1]).max() <= 0.01


@parametrize_solvers
def test_fit_at_zero_loss_leaves_parameters_unchanged(solver):
    net = make_random_network([3, 4, 2])
    initial_parameters = net.get_parameters()
    history = net.fit(X, net.predict(X), solver=solver)
    assert (history.stop_reason, history.loss) == ("converged", [0])
    assert_bitwise_equal(net.get_parameters(), initial_parameters)


@parametrize_solvers
def test_sparse_input_matches_dense_input(solver):
    dense_X = np.where(X > 0, X, 0)
    losses = [
        make_random_network([3, 5, 2]).fit(table, y, solver=solver, epochs=8).loss
        for table in (dense_X, sparse.csr_array(dense_X))
    ]
    np.testing.assert_allclose(*losses, rtol=1e-8)


@parametrize_solvers
def test_initial_overflow_raises_divergence_error(solver):
    net = Network.from_weights([np.full((3, 2), 500.0)], [np.zeros(2)], [], "exp")
    with pytest.raises(DivergenceError):
        net.fit(X, y, solver=solver, loss="squared_error")


@pytest.mark.parametrize("solver", ["rprop", "lbfgs"])
def test_overflowing_step_is_shortened(solver):
    inputs = np.linspace(0, 20_000, 50)
    net = Network.from_weights([np.zeros((1, 1), "float32")], [np.zeros(1)], [], "exp")
    net.fit(inputs, np.exp(inputs / 5000), solver=solver)
    assert net.weights[0][0, 0] == pytest.approx(1 / 5000, rel=0.05)


@parametrize_solvers
@pytest.mark.parametrize(
    "option",
    [
        {"batch_size": 32},
        {"learning_rate": 0.1},
        {"schedule": "cosine"},
        {"momentum": 0.9},
        {"dropout": 0.1},
        {"l1": 0.1},
        {"weight_decay": 0.1},
    ],
)
def test_fit_rejects_minibatch_options(solver, option):
    with pytest.raises(ValueError, match=f"does not support {next(iter(option))}"):
        make_network().fit(X, y, solver=solver, **option)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "adam", "tolerance": 1e-4}, "does not support tolerance"),
        ({"solver": "lm", "max_evaluations": 9}, "does not support max_evaluations"),
        ({"solver": "lbfgs", "l2": "bayes"}, "which is for 'lm'"),
        ({"solver": "adam", "l2": "bayes"}, "which is for 'lm'"),
        ({"solver": "lm", "l2": "evidence"}, "a number or 'bayes'"),
        ({"solver": "lm", "loss": "huber"}, "requires loss='squared_error'"),
        ({"solver": "lbfgs", "tolerance": -1}, "tolerance must be"),
    ],
)
def test_fit_rejects_unsupported_or_invalid_options(options, message):
    with pytest.raises(ValueError, match=message):
        make_network().fit(X, y, **options)


@parametrize_solvers
def test_fit_continues_from_weights_modified_by_callback(solver):
    net = make_network("float64")

    def shrink_weights(epoch):
        if epoch.number == 10:
            net.weights[0] *= 0.5

    history = net.fit(X, y, solver=solver, epochs=60, callback=shrink_weights)
    assert history.stop_reason == "epochs"
    assert history.loss[-1] < history.loss[9]
