"""Tests that compare SOAP with a NumPy implementation of its equations, and with Adam."""

import numpy as np
import pytest
from helpers import assert_bitwise_equal, make_random_network, make_regression_data

from fastmlp import Network


def update_eigenbasis(basis, covariance):
    """Return `basis` after one step of orthogonal iteration on `covariance`."""
    Z = (covariance / covariance.trace() + 1e-6 * np.eye(len(basis))) @ basis
    return np.linalg.qr(Z[:, np.argsort(-np.diag(basis.T @ Z), kind="stable")])[0]


def apply_reference_soap(net, X, y, step_count, learning_rate, l2, weight_decay):
    """Update `net` in place with full-batch SOAP steps.

    Q and R are the eigenbases of the gradient covariances S and T. m and v are Adam's moments.
    """
    layers = [np.vstack(pair) for pair in zip(net.weights, net.biases, strict=True)]
    states = [[np.eye(len(w)), np.eye(len(w.T)), 0, 0, 0, 0] for w in layers]
    for t in range(1, step_count + 1):
        flat_gradient = net.loss_and_gradient(X, y)[1]
        gradients = np.split(flat_gradient, np.cumsum([w.size for w in layers])[:-1])
        for w, g, state in zip(layers, gradients, states, strict=True):
            Q, R, S, T, m, v = state
            g = g.reshape(w.shape)
            g[:-1] += l2 * w[:-1]
            if t in (1, 2) or t % 4 == 0:
                S, T = 0.95 * S + g @ g.T, 0.95 * T + g.T @ g
            m, v = 0.9 * m + 0.1 * Q.T @ g @ R, 0.999 * v + 0.001 * (Q.T @ g @ R) ** 2
            w[:-1] *= 1 - learning_rate * weight_decay
            step_size = learning_rate * np.sqrt(1 - 0.999**t) / (1 - 0.9**t)
            w -= step_size * Q @ (m / (np.sqrt(v) + 1e-8)) @ R.T
            if t in (1, 2, 4, 8) or t % 40 == 0:
                new_Q, new_R = update_eigenbasis(Q, S), update_eigenbasis(R, T)
                left, right = new_Q.T @ Q, R.T @ new_R
                m, v = left @ m @ right, left**2 @ v @ right**2
                Q, R = new_Q, new_R
            state[:] = Q, R, S, T, m, v
        net.set_parameters(np.concatenate([w.ravel() for w in layers]))


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("sizes", [[3, 5, 7], [17, 21, 30]], ids=str)
def test_soap_matches_reference_implementation(sizes):
    X, y = make_regression_data(60, sizes[0], sizes[-1])
    net, reference_net = make_random_network(sizes), make_random_network(sizes)
    options = {"learning_rate": 1e-3, "l2": 0.01, "weight_decay": 0.5, "beta1": 0.9, "beta2": 0.999}
    net.fit(X, y, solver="soap", epochs=45, batch_size=60, **options)
    apply_reference_soap(reference_net, X, y, 45, 1e-3, 0.01, 0.5)
    np.testing.assert_allclose(net.get_parameters(), reference_net.get_parameters(), atol=1e-7)


def test_soap_outperforms_adam_on_correlated_inputs(dtype):
    Z, y = make_regression_data(1000, 6)
    X = Z[:, :1] + 0.02 * Z * (np.arange(6) > 0)
    adam_loss, soap_loss = (
        Network([6, 24, 24, 1], dtype=dtype, seed=0).fit(X, y, solver=name, epochs=20).loss[-1]
        for name in ("adam", "soap")
    )
    assert soap_loss < adam_loss / 5


def test_soap_falls_back_to_adam_for_wide_layers():
    X, y = make_regression_data(50, 301)
    adam, soap = (Network([301, 1], seed=0) for _ in range(2))
    options = {"epochs": 3, "learning_rate": 0.001, "beta1": 0.9, "beta2": 0.999}
    adam.fit(X, y, **options)
    soap.fit(X, y, solver="soap", **options)
    assert_bitwise_equal(soap.get_parameters(), adam.get_parameters())
