"""Branches, embeddings and derived features, compared with NumPy."""

import numpy as np
import pytest
import reference
from helpers import assert_bitwise_equal, assert_close
from model_cases import make_network_and_inputs
from scipy import sparse

from fastmlp import sizing
from fastmlp._network import get_model

pytestmark = pytest.mark.usefixtures("isa")
parametrize_cases = pytest.mark.parametrize(
    "case", ["members", "quantile_members", "members_classifier", "unencoded_members"]
)


def compute_feature(kind, z, a, b):
    v = np.nan_to_num(z).clip(-1e15, 1e15)
    clipped, ramp = b * v / np.hypot(1, a * v), np.clip((v - a) * b, 0, 1)
    return [clipped, np.isnan(z), ramp, z == a, b * np.minimum(np.maximum(v, -a), a)][kind]


def select_category_rows(part, z, is_bias):
    encoder = part.architecture.encoder
    records = encoder.category_embedding.records if encoder else ()
    tables = part.architecture.get_views("category_embedding", part.parameters)
    return [
        (z[:, [column]] == range(row_count)) @ table
        for (column, row_count, embedding_dim), table in zip(records, tables, strict=True)
        if (embedding_dim == 0) == is_bias
    ]


def encode_inputs(part, z):
    architecture, inputs, start = part.architecture, [], 0
    if architecture.encoder is None:
        return z
    numeric = architecture.encoder.numeric_embedding
    for column, row_count in numeric.records:
        (table,) = architecture.get_views("numeric_embedding", part.parameters)
        knots, table = numeric.knots[start:][:row_count], table[start:][:row_count]
        inputs += [
            np.interp(np.nan_to_num(z[:, column]), knots, component) for component in table.T
        ]
        start += row_count
    inputs += select_category_rows(part, z, is_bias=False)
    inputs += [
        compute_feature(kind, z[:, j], a, b)
        for kind, j, a, b in architecture.encoder.features.records
    ]
    return np.column_stack(inputs)


def predict_with_numpy(net, X):
    model = get_model(net)
    architecture, total = model.architecture, 0
    offset, scale = architecture.input_scaling or (0, 1)
    z = np.c_[(X - offset) / scale, np.zeros((len(X), len(architecture.derived_features)))]
    for derived, column, coefficient, origin, is_sine in (
        architecture.term_records.tolist() if z.shape != X.shape else ()
    ):
        term = coefficient * (z[:, column] - origin)
        z[:, X.shape[1] + derived] += np.sin(term) if is_sine else term
    for part in model.split_branches():
        x, hidden = encode_inputs(part, z), (*part.architecture.activations[:-1], "identity")
        for W, b, activation in zip(part.weights, part.biases, hidden, strict=True):
            x = reference.apply_activation(activation, x @ W.astype(float) + b)
        total = total + x + sum(select_category_rows(part, z, is_bias=True))
    y, order = (
        reference.apply_activation(net.output, total),
        list(architecture.quantile_order or ()),
    )
    y[:, order] = np.maximum.accumulate(y[:, order], axis=1)
    offset, scale = architecture.output_scaling or (0, 1)
    return y * scale + offset


def make_network_and_data(case, dtype, row_count):
    net, X = make_network_and_inputs(case, dtype)
    rng = np.random.default_rng(1)
    return net, X[rng.integers(len(X), size=row_count)], rng.dirichlet(np.ones(3), row_count)


@parametrize_cases
def test_predictions_match_numpy_for_single_rows_and_batches(case, dtype):
    net, X = make_network_and_inputs(case, dtype)
    assert_close(net.predict(X), predict_with_numpy(net, X), dtype)
    for method in net.predict, net.jacobian:
        assert_bitwise_equal(np.array([method(x) for x in X]), method(X))


@parametrize_cases
def test_jacobian_matches_finite_differences(case):
    net, X = make_network_and_inputs(case, "float64")
    for x in X[2:12]:
        numeric = reference.compute_central_differences(net.predict, x, 1e-8)
        numeric[:, 3] *= case == "unencoded_members"  # a category code has no derivative
        np.testing.assert_allclose(net.jacobian(x), numeric, atol=1e-4, rtol=1e-4)


@parametrize_cases
@pytest.mark.parametrize("row_count", [1, 21, 300])
def test_gradient_matches_finite_differences(case, row_count):
    net, X, y = make_network_and_data(case, "float64", row_count)
    start, gradient = net.get_parameters(), net.loss_and_gradient(X, y)[1]

    def compute_loss(parameters):
        net.set_parameters(parameters)
        return net.loss(X, y)

    np.testing.assert_allclose(
        gradient, reference.compute_central_differences(compute_loss, start), atol=1e-6
    )


@pytest.mark.parametrize("case", ["members", "unencoded_members"])
def test_sgd_step_and_residual_jacobian_match_gradient(case):
    net, X, y = make_network_and_data(case, "float64", 90)
    start, gradient = net.get_parameters(), net.loss_and_gradient(X, y)[1]
    objective = net._make_objective(X, y, None, None, "auto", {})
    block = objective.compute_residual_jacobian(0, 90, np.zeros((len(start) + 1) * 270))
    assert_close(block[:-1] @ block[-1] / 90, gradient, "float64")
    net.fit(X, y, solver="sgd", epochs=1, batch_size=90, learning_rate=1e-3)
    assert_close(net.get_parameters(), start - 1e-3 * gradient, "float64")


@pytest.mark.parametrize("solver", ["adam", "soap"])
def test_training_is_independent_of_thread_count(solver, dtype):
    results = []
    for threads in 1, 3:
        net, X, y = make_network_and_data("members_classifier", dtype, 1000)
        history = net.fit(
            X, y, solver=solver, epochs=9, batch_size=200, dropout=0.1, threads=threads
        )
        results.append(net.get_parameters())
    assert_bitwise_equal(*results)
    assert history.loss[-1] < history.loss[0]


@pytest.mark.parametrize("solver", ["sgd", "adam", "soap"])
def test_update_changes_only_categories_in_batch(solver):
    net, X, y = make_network_and_data("members", "float64", 200)
    net.partial_fit(X, y, solver=solver, learning_rate=1e-3, l2=0.1)
    model = get_model(net)
    tables = model.architecture.get_views("category_embedding", model.parameters)
    before = [table.copy() for table in tables]
    X[:, 3] = 1
    net.partial_fit(X, y, solver=solver, learning_rate=1e-3, l2=0.1)
    for old, new in zip(before, tables, strict=True):
        assert np.flatnonzero(np.any(old != new, axis=1)).tolist() == [1]


def test_branches_accept_sparse_inputs(dtype):
    net, X, y = make_network_and_data("unencoded_members", dtype, 50)
    X = np.maximum(X, 0)
    assert_close(net.predict(sparse.csr_array(X)), net.predict(X), dtype)
    gradients = [net.loss_and_gradient(inputs, y)[1] for inputs in (X, sparse.csr_array(X))]
    assert_close(*gradients, dtype)


def test_prune_narrows_every_branch():
    net, X = make_network_and_inputs("members", "float64")
    y = net.predict(X) + 5 * np.random.default_rng(0).normal(size=(40, 3))
    pruned = sizing.prune(net, X, y, tolerance=1)
    assert pruned.loss(X, y) <= 2 * net.loss(X, y)
    assert all(
        len(new) < len(old) for new, old in zip(pruned.biases[::2], net.biases[:4:2], strict=False)
    )
