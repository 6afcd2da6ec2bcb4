"""Frozen layers, output replacement, dtype conversion, and assigning or folding scalings."""

import copy
import pickle

import numpy as np
import pytest
import reference
from helpers import assert_bitwise_equal, assert_close, make_random_network, make_regression_data
from model_cases import make_network_and_inputs

from fastmlp import Network
from fastmlp._network import get_model

X, Y = make_regression_data(300, 4, 2)
RAW_X, RAW_Y = X * [1, 100, 0.01, 3] + 7, 40 + 5 * Y


@pytest.fixture
def trained_net():
    net = Network([4, 16, 12, 2], seed=0)
    net.fit(RAW_X, RAW_Y, epochs=30)
    return net


@pytest.mark.parametrize("solver", ["sgd", "adam", "soap", "rprop", "lbfgs", "lm"])
@pytest.mark.parametrize("frozen", [[0], [0, 1], [1], [-1]], ids=str)
def test_only_unfrozen_layers_are_updated(frozen, solver):
    net = make_random_network([4, 9, 7, 2])
    net.fit(X, Y, solver=solver, epochs=2)  # momentum must not update frozen layers
    before = copy.deepcopy(net)
    net.fit(X, Y, solver=solver, epochs=5, frozen=frozen, l2=1e-3)
    for layer_index in range(3):
        is_unchanged = [
            np.array_equal(getattr(net, name)[layer_index], getattr(before, name)[layer_index])
            for name in ("weights", "biases")
        ]
        assert is_unchanged == [layer_index in frozen or layer_index - 3 in frozen] * 2
    assert net.loss(X, Y) < before.loss(X, Y)


@pytest.mark.parametrize("precision", ["full", "int16"])
def test_gradient_propagates_through_frozen_layer(precision, isa):
    net, (X, Y) = make_random_network([200, 300, 90, 2]), make_regression_data(100, 200, 2)
    before, gradient = net.get_parameters(), net.loss_and_gradient(X, Y)[1]
    options = {"solver": "sgd", "learning_rate": 0.01, "batch_size": 100, "precision": precision}
    net.partial_fit(X, Y, frozen=[1], **options)
    gradient[201 * 300 : 201 * 300 + 301 * 90] = 0
    np.testing.assert_allclose(100 * (before - net.get_parameters()), gradient, atol=1e-3)


def test_initially_frozen_layer_can_be_unfrozen():
    net = make_random_network([4, 9, 2])
    net.fit(X, Y, solver="soap", epochs=2, frozen=[0])
    before = net.weights[0].copy()
    net.fit(X, Y, solver="soap", epochs=1)
    assert np.all(net.weights[0] != before)


def test_embeddings_are_frozen_with_first_layer():
    net, X = make_network_and_inputs("members")
    before = get_model(net).copy()
    net.fit(X, X[:, [3, 3, 3]] > 0, epochs=2, frozen=[0])
    for segment in before.architecture.segments:
        is_unchanged = np.array_equal(
            *(segment.get_view(model.parameters) for model in (before, get_model(net)))
        )
        assert is_unchanged == (
            not segment.branch_index
            and (not segment.spec.index or segment.spec.kind == "category_embedding")
        )


@pytest.mark.parametrize(
    ("frozen", "message"),
    [([3], "index 3"), ([0, 1, 2], "every layer"), (1, "list"), ([0.5], "integer")],
)
def test_invalid_frozen_argument_is_rejected(trained_net, frozen, message):
    with pytest.raises((TypeError, ValueError), match=message):
        trained_net.fit(X, Y, frozen=frozen)


def test_with_output_keeps_hidden_layers_and_refits_output_scaling(trained_net):
    restored = pickle.loads(pickle.dumps(trained_net.with_output(1)))
    assert (restored.layer_sizes, restored.output_scaling) == ((4, 16, 12, 1), None)
    target = 1e6 + 1e4 * Y[:100, 0]
    restored.fit(RAW_X[:100], target, frozen=[0, 1])
    assert_bitwise_equal(restored.activations(RAW_X, 2), trained_net.activations(RAW_X, 2))
    assert np.std(restored.predict(RAW_X[:100])[:, 0] - target) < 0.3 * target.std()
    assert (
        make_random_network([4, 5, 2])
        .with_output(3, "softmax")
        .fit(X, np.arange(300) % 3, epochs=1)
    )


def test_with_output_replaces_output_of_every_member():
    net, X = make_network_and_inputs("quantile_members")
    new_net = net.with_output(5, "softmax")
    assert_bitwise_equal(new_net.activations(X, 1), net.activations(X, 1))
    history = new_net.fit(X, np.arange(40) % 5, epochs=50)
    assert history.loss[-1] < history.loss[0] / 2


def test_logit_outputs_train_identically_to_softmax():
    labels, nets = np.digitize(Y[:, 0], [-0.3, 0.3]), []
    for output in ("softmax", "log_softmax", "identity"):
        nets.append(Network([4, 9, 3], output=output, seed=0))
        nets[-1].fit(RAW_X, labels, loss="cross_entropy", epochs=3)
        assert_bitwise_equal(nets[-1].get_parameters(), nets[0].get_parameters())
    assert_close(np.exp(nets[1].predict(RAW_X)), nets[0].predict(RAW_X), "float32")
    assert nets[2].output_scaling is None


def test_cross_entropy_rejects_scaled_outputs(trained_net):
    with pytest.raises(ValueError, match="with_output"):
        trained_net.fit(RAW_X, np.arange(300) % 2, loss="cross_entropy")


def test_astype_preserves_predictions(trained_net):
    float64_net = trained_net.astype("float64")
    assert float64_net.dtype == "float64"
    assert_close(float64_net.predict(RAW_X), trained_net.predict(RAW_X), "float32")
    assert_bitwise_equal(float64_net.astype(np.float32).predict(RAW_X), trained_net.predict(RAW_X))
    float64_net.weights[0][0, 0] = 1e300
    with pytest.raises(ValueError, match="overflows float32"):
        float64_net.astype("float32")


@pytest.mark.parametrize("output", ["identity", "exp", "relu", ["identity", "sigmoid"]], ids=str)
def test_unscaled_network_matches_reference_forward_pass(output):
    net = Network([4, 9, 2], output=output, dtype="float64", seed=0)
    net.fit(RAW_X, RAW_Y, epochs=2)
    unscaled_net = net.unscaled()
    assert (unscaled_net.input_scaling, unscaled_net.output_scaling) == (None, None)
    np.testing.assert_allclose(
        reference.predict(unscaled_net, RAW_X), net.predict(RAW_X), atol=1e-9
    )


def test_unscaled_rejects_transforms_that_cannot_be_folded(trained_net):
    trained_net.input_scaling = 1e9, 1
    softplus = Network([4, 2], output="softplus")
    softplus.output_scaling = 0, 3
    for net, message in (
        (trained_net, "astype"),
        (softplus, "softplus"),
        (make_network_and_inputs("encoded")[0], "encodes"),
    ):
        with pytest.raises(ValueError, match=message):
            net.unscaled()


@pytest.mark.filterwarnings("error")
def test_copying_parameters_without_scalings_warns(trained_net):
    for copy_parameters in (
        lambda target_net: target_net.set_parameters(trained_net.get_parameters()),
        lambda target_net: setattr(target_net, "weights", trained_net.weights),
        lambda target_net: target_net.weights.__setitem__(0, trained_net.weights[0]),
    ):
        with pytest.warns(UserWarning, match="input_scaling and output_scaling"):
            copy_parameters(Network(trained_net.layer_sizes))
    target_net = Network(trained_net.layer_sizes)
    target_net.input_scaling, target_net.output_scaling = (
        trained_net.input_scaling,
        trained_net.output_scaling,
    )
    target_net.set_parameters(trained_net.get_parameters())
    assert_bitwise_equal(target_net.predict(RAW_X), trained_net.predict(RAW_X))
    target_net.fit(X, Y, epochs=1)
    assert_bitwise_equal(target_net.input_scaling.offset, trained_net.input_scaling.offset)


def test_assigned_scaling_applies_to_next_partial_fit(trained_net):
    reference_net = copy.deepcopy(trained_net)
    for net in trained_net, reference_net:
        net.partial_fit(RAW_X[0], RAW_Y[0])
    trained_net.output_scaling = reference_net.output_scaling = None
    reference_net = copy.deepcopy(reference_net)
    for net in trained_net, reference_net:
        net.partial_fit(RAW_X[1], Y[1])
    assert_bitwise_equal(trained_net.get_parameters(), reference_net.get_parameters())


@pytest.mark.parametrize("value", [3, (0,), (0, 0), (np.nan, 1), ([0, 0], [1, 1]), "ab"], ids=repr)
def test_invalid_scaling_is_rejected(trained_net, value):
    with pytest.raises(ValueError, match="input_scaling"):
        trained_net.input_scaling = value
    with pytest.raises(ValueError, match="read-only"):
        trained_net.input_scaling.offset[0] = 1


def test_unassigned_scaling_remains_unfitted_after_load(trained_net, tmp_path):
    net = Network(trained_net.layer_sizes)
    net.input_scaling = 7, 2
    net.save(tmp_path / "model")
    net = Network.load(tmp_path / "model")
    with pytest.warns(UserWarning, match="learned its output_scaling yet"):
        net.set_parameters(trained_net.get_parameters())
    net.fit(RAW_X, RAW_Y, epochs=1)
    assert np.all(net.input_scaling.offset == 7)
    assert_bitwise_equal(net.output_scaling.offset, trained_net.output_scaling.offset)
