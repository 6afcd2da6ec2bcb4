import numpy as np
import pytest
from helpers import assert_bitwise_equal, make_random_network, make_regression_data
from scipy import sparse

from fastmlp import Network, sizing
from fastmlp._model.architecture import Architecture, Branch
from fastmlp._model.input_encoder import FeatureKind, Features, InputEncoder
from fastmlp._model.input_stage import Scaling
from fastmlp._model.layers import make_dense_layers
from fastmlp._model.model import Model
from fastmlp._network import wrap_model

X, y = make_regression_data(5000, 3, 2)  # prune processes this many rows in more than one block.


def add_redundant_units(net):
    """Return an equivalent network with duplicate hidden units and a constant unit per layer."""
    weights, biases = list(net.weights), list(net.biases)
    for i in range(len(weights) - 1):
        weights[i] = np.hstack([weights[i], weights[i], 0 * weights[i][:, :1]])
        biases[i] = np.hstack([biases[i], biases[i], 1])
        next_weights = weights[i + 1]
        weights[i + 1] = np.vstack([0.3 * next_weights, 0.7 * next_weights, 0 * next_weights[:1]])
    return Network.from_weights(weights, biases, "tanh", net.output, dtype=net.dtype)


@pytest.mark.parametrize("sizes", [[3, 4, 2], [3, 5, 4, 2], [3, 2]])
@pytest.mark.parametrize("table", [X, sparse.csr_array(X)])
def test_prune_removes_exactly_the_redundant_units(sizes, table, dtype):
    small = make_random_network(sizes, dtype=dtype)
    wide = add_redundant_units(small)
    original_parameters = wide.get_parameters()
    pruned = sizing.prune(wide, table, small.predict(X))
    assert (pruned.layer_sizes, pruned.dtype) == (tuple(sizes), dtype)
    np.testing.assert_allclose(pruned.predict(X), small.predict(X), atol=1e-5)
    pruned.weights[0][:] = 0
    assert_bitwise_equal(wide.get_parameters(), original_parameters)


def test_prune_respects_tolerance_with_scaled_data():
    raw_X = X * [1, 1e3, 1e-3] + 50
    raw_y = 1e4 + 300 * (y + np.random.default_rng(1).normal(0, 0.05, y.shape))
    net = Network([3, 48, 32, 2], seed=0)
    net.fit(raw_X, raw_y, epochs=20)
    parameter_counts = []
    for tolerance in (0.05, 1):
        pruned = sizing.prune(net, raw_X, raw_y, tolerance=tolerance)
        original_error, pruned_error = (
            np.mean((network.predict(raw_X) - raw_y) ** 2 / raw_y.var(axis=0))
            for network in (net, pruned)
        )
        assert pruned_error < (1.0001 + tolerance) * original_error
        parameter_counts.append(pruned.n_parameters)
    assert parameter_counts[1] < parameter_counts[0] < net.n_parameters / 2


def test_prune_refits_output_layer_by_weighted_least_squares():
    weights = np.random.default_rng(0).integers(0, 3, len(X))
    net = make_random_network([3, 30, 2])
    net.fit(X, y, epochs=3)
    pruned = sizing.prune(net, X, y, sample_weight=weights)
    design = np.column_stack([pruned.activations(X, 1), np.ones(len(X))])
    sqrt_weights = np.sqrt(weights)[:, None]
    expected = design @ np.linalg.lstsq(sqrt_weights * design, sqrt_weights * y, rcond=None)[0]
    np.testing.assert_allclose(pruned.predict(X), expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_prune_classifier_preserves_loss_and_confident_predictions(seed):
    labels = np.digitize(y[:, 0], [-0.3, 0.3])
    net = Network([3, 64, 3], "relu", "softmax", seed=seed)
    net.fit(X, labels, epochs=10)
    pruned = sizing.prune(net, X, labels)
    assert pruned.layer_sizes[1] <= 32

    expected, actual = net.predict(X), pruned.predict(X)
    original_loss, pruned_loss = (
        -np.log(probabilities[np.arange(len(X)), labels]).mean()
        for probabilities in (expected, actual)
    )
    # The default tolerance is 5% of the cross-entropy, which counts as at least 0.1. Retraining
    # stops at that limit, so 1e-6 allows for the float32 rounding of the loss that prune computes.
    assert pruned_loss <= original_loss + 0.05 * max(original_loss, 0.1) + 1e-6
    # Within that tolerance, only rows near a class boundary may change their class.
    is_confident = expected.max(axis=1) > 0.98
    assert is_confident.mean() > 0.7
    assert np.array_equal(
        actual[is_confident].argmax(axis=1), expected[is_confident].argmax(axis=1)
    )


def test_prune_preserves_input_stage_and_per_unit_activations():
    features = [(FeatureKind.CLIPPED, 0, 0.3, 1), (FeatureKind.MISSING, 0, 0, 0)]
    encoder = InputEncoder(features=Features.from_records(features))
    layers = make_dense_layers([2, 3, 1], [("relu", "tanh", "sin"), "identity"])
    scaling = Scaling(np.array([1.0]), np.array([2.0]))
    architecture = Architecture((Branch(encoder, layers),), np.dtype("f4"), input_scaling=scaling)
    net = wrap_model(Model.from_architecture(architecture, 0))
    net.weights = [[[1, 1, 2], [1, -1, 1]], [[1], [0], [1]]]
    column = np.where(X[:, 1] > 1, np.nan, X[:, 0])
    pruned = sizing.prune(net, column, net.predict(column))
    assert pruned.activation == (("relu", "sin"),)
    np.testing.assert_allclose(pruned.predict(column), net.predict(column), atol=1e-5)


def test_prune_rejects_invalid_arguments():
    net = make_random_network([3, 4, 2])
    with pytest.raises(TypeError, match="net must be a Network"):
        sizing.prune("net", X, y)
    with pytest.raises(ValueError, match="tolerance"):
        sizing.prune(net, X, y, tolerance=-1)
    with pytest.raises(ValueError, match="X has 2 columns"):
        sizing.prune(net, X[:, :2], y)


def test_prune_recovers_teacher_network_width():
    rng = np.random.default_rng(0)
    targets = np.tanh(X @ rng.normal(size=(3, 4))) @ rng.normal(size=4)
    targets += rng.normal(0, 0.05, len(X))
    net = Network([3, 64, 1], seed=0)
    net.fit(X, targets)
    pruned = sizing.prune(net, X, targets)
    assert pruned.layer_sizes[1] <= 5
    assert pruned.loss(X, targets) < 1.0501 * net.loss(X, targets)


def test_prune_warns_about_mismatched_loss():
    net = Network([3, 20, 1], seed=0)
    net.fit(X, y[:, 0] > 0, loss="cross_entropy", epochs=10)
    with pytest.warns(UserWarning, match="pass the loss"):
        sizing.prune(net, X, y[:, 0] > 0)
