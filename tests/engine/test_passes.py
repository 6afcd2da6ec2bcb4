"""Forward and backward passes against NumPy and finite differences, on every engine."""

import numpy as np
import pytest
import reference
from helpers import (
    assert_bitwise_equal,
    assert_close,
    layer_lists,
    make_random_network,
    row_counts,
    seeds,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import mean_tweedie_deviance

pytestmark = pytest.mark.usefixtures("isa")

LOSSES_AND_OUTPUTS = [
    *[("squared_error", output) for output in ("identity", "tanh", "exp", "softmax")],
    ("absolute_error", "identity"),
    ("huber", "identity"),
    ("quantile", "identity"),
    *[(loss, "exp") for loss in ("poisson", "gamma", "tweedie")],
    ("cross_entropy", "softmax"),
    ("cross_entropy", "sigmoid"),
]
# These networks are too large to be sharded, and need more than one cache tile.
LARGE_SHAPES = [
    ([300, 517, 3], 70),
    ([2, 700, 130, 1], 300),
    ([1100, 90, 33], 3),
    ([64, 1024, 9], 1),
]


def make_inputs(rng, row_count, net):
    return rng.normal(size=(row_count, net.layer_sizes[0])).astype(net.dtype)


def make_targets(rng, row_count, net, loss):
    shape = (row_count, net.layer_sizes[-1])
    if net.output == "softmax":
        return (
            rng.dirichlet(np.ones(shape[1]), row_count)
            if row_count % 2
            else rng.choice(shape[1], row_count)
        )
    if loss in ("poisson", "gamma", "tweedie"):
        return rng.poisson(1.5, shape) + 0.5 * (loss == "gamma")
    return rng.random(shape) if loss == "cross_entropy" else 2 * rng.normal(size=shape)


def check_against_reference(net, X, y, **options):
    assert_close(net.predict(X), reference.predict(net, X), net.dtype)
    value, gradient = net.loss_and_gradient(X, y, **options)
    expected_value, expected_gradient = reference.compute_loss_and_gradient(net, X, y, **options)
    assert_close(value, expected_value, net.dtype)
    assert_close(gradient, expected_gradient, net.dtype)


@pytest.mark.parametrize("activation", reference.HIDDEN_ACTIVATIONS)
@settings(max_examples=settings().max_examples // 2)
@given(sizes=layer_lists, row_count=row_counts, seed=seeds)
def test_activation_matches_reference(activation, dtype, sizes, row_count, seed):
    net = make_random_network(sizes, activation, dtype=dtype, seed=seed)
    rng = np.random.default_rng(seed)
    check_against_reference(
        net, make_inputs(rng, row_count, net), make_targets(rng, row_count, net, "squared_error")
    )


@pytest.mark.parametrize(("loss", "output"), LOSSES_AND_OUTPUTS)
@settings(max_examples=settings().max_examples // 2)
@given(sizes=layer_lists, row_count=row_counts, seed=seeds, is_weighted=st.booleans())
def test_loss_matches_reference(loss, output, dtype, sizes, row_count, seed, is_weighted):
    sizes[-1] += output == "softmax"
    net = make_random_network(sizes, "tanh", output, dtype, seed)
    rng = np.random.default_rng(seed)
    options = {"loss": loss, "sample_weight": rng.random(row_count) if is_weighted else None}
    if loss == "quantile":
        options["quantile"] = rng.uniform(0.1, 0.9, sizes[-1])
    check_against_reference(
        net, make_inputs(rng, row_count, net), make_targets(rng, row_count, net, loss), **options
    )


@pytest.mark.parametrize("power", [1.1, 1.5, 1.9])
def test_tweedie_loss_is_half_of_sklearn_deviance(power):
    net, rng = make_random_network([3, 4, 1], "tanh", "exp", "float64"), np.random.default_rng(0)
    X, y = make_inputs(rng, 50, net), make_targets(rng, 50, net, "tweedie")
    value, _ = net.loss_and_gradient(X, y, loss="tweedie", tweedie_power=power)
    assert value == pytest.approx(mean_tweedie_deviance(y, net.predict(X), power=power) / 2)


def test_partial_tiles_match_reference(dtype):
    rng = np.random.default_rng(0)
    for width in range(1, 36):
        net = make_random_network([width, 36 - width, width], dtype=dtype)
        for row_count in (1, 2, width, 32 + width):
            check_against_reference(
                net, make_inputs(rng, row_count, net), make_targets(rng, row_count, net, "")
            )


@pytest.mark.parametrize(("sizes", "row_count"), LARGE_SHAPES)
def test_large_layers_match_reference(sizes, row_count, dtype):
    net = make_random_network(sizes, "silu", dtype=dtype)
    rng = np.random.default_rng(0)
    X, y = make_inputs(rng, row_count, net), make_targets(rng, row_count, net, "")
    check_against_reference(net, X, y)
    start, gradient = net.get_parameters(), reference.compute_loss_and_gradient(net, X, y)[1]
    net.fit(X, y, solver="sgd", epochs=1, batch_size=row_count, learning_rate=0.01, l2=0.5)
    expected = start - 0.01 * (gradient + 0.5 * reference.make_weight_mask(net) * start)
    assert_close(net.get_parameters(), expected, dtype)


@given(sizes=layer_lists, row_count=row_counts, seed=seeds)
def test_per_unit_activations_match_reference(dtype, sizes, row_count, seed):
    rng = np.random.default_rng(seed)
    *hidden, output = [
        [str(n) for n in rng.choice(reference.HIDDEN_ACTIVATIONS, w)] for w in sizes[1:]
    ]
    net = make_random_network(sizes, hidden, output, dtype, seed)
    check_against_reference(
        net, make_inputs(rng, row_count, net), make_targets(rng, row_count, net, "")
    )


@pytest.mark.parametrize(("loss", "output"), LOSSES_AND_OUTPUTS)
def test_gradient_matches_finite_differences(loss, output):
    net = make_random_network(
        [3, len(reference.HIDDEN_ACTIVATIONS), 2], [reference.HIDDEN_ACTIVATIONS], output
    )
    rng = np.random.default_rng(1)
    X, y = make_inputs(rng, 11, net), make_targets(rng, 11, net, loss)
    gradient = net.loss_and_gradient(X, y, loss=loss)[1]

    def compute_loss(parameters):
        net.set_parameters(parameters)
        return net.loss(X, y, loss=loss)

    numeric = reference.compute_central_differences(compute_loss, net.get_parameters())
    np.testing.assert_allclose(gradient, numeric, atol=1e-7)


@pytest.mark.parametrize("output", ["identity", "softmax", "exp"])
@settings(max_examples=settings().max_examples // 2)
@given(sizes=layer_lists, row_count=row_counts, seed=seeds)
def test_jacobian_matches_finite_differences(output, sizes, row_count, seed):
    sizes[-1] += 1
    net = make_random_network(sizes, "gelu", output, seed=seed)
    X = make_inputs(np.random.default_rng(seed), row_count, net)
    numeric = reference.compute_central_differences(net.predict, X[-1])
    np.testing.assert_allclose(net.jacobian(X)[-1], numeric, atol=1e-6)
    np.testing.assert_allclose(net.jacobian(X[-1]), numeric, atol=1e-6)


@pytest.mark.parametrize("output", ["identity", "softmax"])
@given(
    sizes=layer_lists,
    row_count=row_counts,
    activation=st.sampled_from(reference.HIDDEN_ACTIVATIONS),
)
def test_single_row_is_bitwise_identical_to_batch(output, dtype, sizes, row_count, activation):
    sizes[-1] += 1
    net = make_random_network(sizes, activation, output, dtype)
    X = make_inputs(np.random.default_rng(0), row_count, net)
    for method in (net.predict, net.jacobian):
        batch_result = method(X)
        assert_bitwise_equal(np.array([method(x) for x in X[:40]]), batch_result[:40])
        assert_bitwise_equal(method(X[-3:]), batch_result[-3:])


@pytest.mark.parametrize(("sizes", "row_count"), LARGE_SHAPES)
def test_single_row_is_bitwise_identical_to_batch_in_large_layers(sizes, row_count, dtype):
    net = make_random_network(sizes, "relu", dtype=dtype)
    X = make_inputs(np.random.default_rng(0), row_count + 20, net)
    assert_bitwise_equal(net.predict(X[-1]), net.predict(X)[-1])


@given(sizes=layer_lists, row_count=row_counts, seed=seeds)
def test_sparse_inputs_match_dense_inputs(dtype, sizes, row_count, seed):
    net = make_random_network(sizes, dtype=dtype, seed=seed)
    rng = np.random.default_rng(seed)
    X = make_inputs(rng, row_count, net) * (rng.random((row_count, sizes[0])) < 0.2)
    y = make_targets(rng, row_count, net, "")
    assert_bitwise_equal(net.predict(sparse.csc_array(X)), net.predict(X))
    gradient = net.loss_and_gradient(sparse.csr_matrix(X), y)[1]
    assert_close(gradient, net.loss_and_gradient(X, y)[1], dtype)


@pytest.mark.parametrize("output", ["softmax", "sigmoid"])
def test_cross_entropy_is_computed_from_logits(output, dtype):
    net = make_random_network([1, 2], output=output, dtype=dtype)
    net.set_parameters([1000, -1000, 0, 0])
    value, gradient = net.loss_and_gradient([[1.0]], [[0, 1]], loss="cross_entropy")
    assert value == 2000
    np.testing.assert_array_equal(gradient, [1, -1, 1, -1])


@pytest.mark.parametrize("output", ["softmax", "sigmoid"])
def test_label_smoothing_equals_soft_targets(output):
    net = make_random_network([2, 3], output=output)
    X, y = np.ones((3, 2)), np.eye(3)
    soft = 0.9 * y + 0.1 / (3 if output == "softmax" else 2)
    smoothed = net.loss_and_gradient(X, y, loss="cross_entropy", label_smoothing=0.1)
    assert_close(smoothed[1], net.loss_and_gradient(X, soft, loss="cross_entropy")[1], "float64")
