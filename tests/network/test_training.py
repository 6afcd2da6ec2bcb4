"""SGD, Adam and the training loop."""

import io
import itertools
import sys

import numpy as np
import pytest
import reference
from helpers import (
    assert_bitwise_equal,
    assert_close,
    compute_r2,
    make_random_network,
    make_regression_data,
)
from scipy import sparse
from sklearn.metrics import roc_auc_score

from fastmlp import DivergenceError, Network
from fastmlp._training import progress as progress_module


def train_in_numpy(net, X, y, *, solver, batch_size, epochs, schedule=lambda t: 1, **overrides):
    """Return the parameters that the textbook update rule of `solver` gives, without shuffling."""
    options = {"momentum": 0, "nesterov": False, "l1": 0, "l2": 0, "weight_decay": 0} | overrides
    parameters = net.get_parameters().astype(float)
    mask = reference.make_weight_mask(net)
    first_moment = second_moment = velocity = 0
    weights = options.get("sample_weight", np.ones(len(X)))
    weights = weights / weights.mean()
    steps = itertools.product(range(epochs), range(0, len(X), batch_size))
    for step, (epoch, start) in enumerate(steps, 1):
        batch = slice(start, start + batch_size)
        net.set_parameters(parameters)
        _, gradient = reference.compute_loss_and_gradient(
            net, X[batch], y[batch], sample_weight=weights[batch]
        )
        penalty_gradient = options["l2"] * parameters + options["l1"] * np.sign(parameters)
        gradient = gradient * weights[batch].mean() + mask * penalty_gradient
        progress = (epoch + (start + len(y[batch]) / 2) / len(X)) / epochs
        learning_rate = options["learning_rate"] * schedule(progress)
        parameters = parameters * (1 - learning_rate * options["weight_decay"] * mask)
        if solver == "adam":
            first_moment = 0.9 * first_moment + 0.1 * gradient
            second_moment = 0.999 * second_moment + 0.001 * gradient**2
            step_size = learning_rate * np.sqrt(1 - 0.999**step) / (1 - 0.9**step)
            parameters -= step_size * first_moment / (np.sqrt(second_moment) + 1e-8)
        else:
            velocity = options["momentum"] * velocity - learning_rate * gradient
            lookahead = options["momentum"] * velocity - learning_rate * gradient
            parameters += lookahead if options["nesterov"] else velocity
    return parameters


PENALTIES = {"l1": 1e-3, "l2": 0.01, "weight_decay": 0.1}


@pytest.mark.parametrize("batch_size", [1, 3, 16, 100, 210])
@pytest.mark.parametrize(
    "options",
    [
        {"solver": "sgd"},
        {"solver": "sgd", "momentum": 0.9, **PENALTIES},
        {"solver": "sgd", "momentum": 0.9, "nesterov": True, "schedule": lambda t: 1 - t},
        {"solver": "adam", "sample_weight": np.linspace(1, 5, 210)},
        {"solver": "adam", **PENALTIES},
    ],
    ids=["plain", "momentum", "nesterov", "weighted adam", "adam"],
)
def test_updates_match_numpy(isa, options, batch_size):
    X, y = make_regression_data(210, 5, 2)
    options = {"batch_size": batch_size, "epochs": 2, "learning_rate": 0.01, **options}
    net = make_random_network([5, 19, 3, 2])
    net.fit(X, y, shuffle=False, **options)
    expected = train_in_numpy(make_random_network([5, 19, 3, 2]), X, y, **options)
    np.testing.assert_allclose(net.get_parameters(), expected, atol=1e-10)


@pytest.mark.parametrize("batch_size", [2, 40, 300])
def test_large_network_updates_match_numpy(isa, batch_size):
    X, y = make_regression_data(min(2 * batch_size, 300), 150, 2)
    options = {"solver": "adam", "batch_size": batch_size, "epochs": 1, "learning_rate": 1e-3}
    net = make_random_network([150, 701, 2])
    net.fit(X, y, shuffle=False, **options, **PENALTIES)
    expected = train_in_numpy(make_random_network([150, 701, 2]), X, y, **options, **PENALTIES)
    np.testing.assert_allclose(net.get_parameters(), expected, atol=1e-10)


def test_epoch_visits_each_row_once_in_shuffled_order():
    X, y = make_regression_data(101)
    net = make_random_network([3, 4, 1])
    history = net.fit(X, y, solver="sgd", epochs=1, batch_size=7, learning_rate=1e-300)
    assert_close(history.loss[0], net.loss(X, y), "float64")
    # With learning_rate=1 and zero inputs, the bias equals the target of the epoch's last row.
    net, final_biases = make_random_network([1, 1]), []
    net.fit(
        np.zeros(101),
        np.arange(101),
        solver="sgd",
        batch_size=1,
        learning_rate=1,
        epochs=30,
        callback=lambda _: final_biases.append(round(net.biases[0][0])),
    )
    assert len(set(final_biases)) > 20


def test_split_training_calls_match_single_fit():
    X, y = make_regression_data()
    options = {"learning_rate": 0.01, "batch_size": 16, "dropout": 0.2}
    reference_net, net = Network([3, 8, 1], seed=1), Network([3, 8, 1], seed=1)
    reference_net.fit(X, y, epochs=4, **options)
    net.fit(X, y, epochs=2, **options)
    net.partial_fit(X, y, **options)
    net.partial_fit(X, y, **options)
    assert_bitwise_equal(net.get_parameters(), reference_net.get_parameters())


def test_zero_weight_row_has_no_effect():
    X, y = make_regression_data()
    weights = np.where(np.arange(200) % 4, 0, 3.0)
    has_weight = weights > 0
    weighted, filtered = Network([3, 8, 1], seed=0), Network([3, 8, 1], seed=0)
    options = {"epochs": 3, "validation": 0.2}
    weighted.fit(np.where(has_weight[:, None], X, 1e9), y, sample_weight=weights, **options)
    filtered.fit(X[has_weight], y[has_weight], **options)
    assert_close(weighted.predict(X), filtered.predict(X), "float32")


@pytest.mark.parametrize("batch_size", [1, 64])
def test_dropout_drops_expected_fraction_and_preserves_mean(isa, batch_size):
    net = Network.from_weights([np.ones((1, 500)), np.zeros((500, 1))], [[0] * 500, [0]], "relu")
    ones = np.ones(batch_size)
    net.partial_fit(
        ones, ones, solver="sgd", learning_rate=1e-3, batch_size=batch_size, dropout=0.3
    )
    keep_fractions = net.weights[1] / 1e-3 * 0.7  # of the rows, for each unit
    assert keep_fractions.mean() == pytest.approx(0.7, abs=0.06 / batch_size**0.5)
    assert keep_fractions.std() == pytest.approx((0.21 / batch_size) ** 0.5, rel=0.15)


@pytest.mark.parametrize("row_count", [4, 300, 100_000])
def test_default_options_converge_on_unscaled_data(row_count):
    X, y = make_regression_data(row_count)
    X, y = X * [1e-3, 1, 1e4] + 50, 3e5 + 1e5 * y
    net = Network([3, 12, 1], seed=0)
    assert net.fit(X, y).stop_reason == "epochs"
    assert compute_r2(y, net.predict(X)) > 0.99


@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize("options", [{}, {"batch_size": 1}, {"momentum": 0.9}])
def test_default_sgd_converges(options, activation):
    X, y = make_regression_data(500)
    net = Network([3, 20, 1], activation, seed=0)
    net.fit(X, y, solver="sgd", **options)
    assert compute_r2(y, net.predict(X)) > 0.9


def test_multiple_quantiles_of_one_target():
    y = np.random.default_rng(0).exponential(100, 4000)
    net = Network([1, 3], seed=0)
    net.fit(np.zeros(4000), y, loss="quantile", quantile=[0.1, 0.5, 0.9])
    np.testing.assert_allclose(net.predict([0]), np.quantile(y, [0.1, 0.5, 0.9]), rtol=0.03)


def test_validation_restores_best_weights():
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(2, 60, 3))
    validation_data = X[30:], noise[30:]
    net = Network([3, 50, 3], seed=0)
    history = net.fit(X[:30], noise[:30], validation=validation_data, patience=20)
    assert history.stop_reason == "patience"
    assert len(history.loss) == len(history.validation_loss) == history.best_epoch + 21
    assert net.loss(*validation_data) == min(history.validation_loss)


def test_validation_split_with_rare_classes():
    rng = np.random.default_rng(0)
    labels = np.r_[np.zeros(950, int), np.ones(49, int), 2]
    X = rng.normal(size=(1000, 2)) + 3 * np.c_[labels == 1, 5 * (labels == 2)]
    net = Network([2, 8, 3], output="softmax", seed=0)
    net.fit(X, labels, validation=0.5, patience=20)
    assert roc_auc_score(labels == 1, net.predict(X)[:, 1]) > 0.95
    assert net.predict(X[-1]).argmax() == 2  # its only row is in the training set


def test_each_stopping_criterion_sets_stop_reason():
    X, y = make_regression_data()
    net = Network([3, 8, 1], seed=0)
    history = net.fit(X, y, target_loss=0.1)
    assert history.stop_reason == "target_loss"
    assert history.loss[-1] <= 0.1 < history.loss[-2]
    history = net.fit(X, y, callback=lambda epoch: epoch.number == 3)
    assert (history.stop_reason, len(history.loss)) == ("callback", 3)
    assert net.fit(X, y, epochs=10**12, max_seconds=0.02).stop_reason == "max_seconds"


def test_max_seconds_interrupts_epoch():
    X, y = (np.broadcast_to(array[:1], (10**7, array.shape[1])) for array in make_regression_data())
    net = Network([3, 500, 500, 1], scale=False, seed=0)  # a complete epoch would take minutes
    history = net.fit(X, y, shuffle=False, max_seconds=0.5)
    assert history.stop_reason == "max_seconds"
    assert len(history.loss) <= 1


def test_callback_can_set_learning_rate():
    X, y = make_regression_data()
    net, parameter_history = Network([3, 8, 1], seed=0), []

    def zero_learning_rate(epoch):
        epoch.learning_rate = 0
        parameter_history.append(net.get_parameters())

    net.fit(X, y, epochs=3, callback=zero_learning_rate)
    assert_bitwise_equal(parameter_history[0], parameter_history[2])


@pytest.mark.parametrize("validation", [None, 0.2])
@pytest.mark.parametrize(
    ("learning_rate", "epochs"), [(1e3, 100), (1.5, 3)], ids=["overflows", "finite"]
)
def test_divergence_raises_and_restores_weights(learning_rate, epochs, validation):
    X, y = make_regression_data()
    net = Network([3, 8, 1], "identity", dtype="float64", seed=0)
    net.learn_scaling(X, y)
    initial_loss = net.loss(X, y)
    with pytest.raises(DivergenceError, match=r"epoch \d+.*learning_rate"):
        net.fit(
            X,
            y,
            solver="sgd",
            learning_rate=learning_rate,
            epochs=epochs,
            batch_size=200,
            validation=validation,
        )
    assert net.loss(X, y) <= initial_loss
    assert net.fit(X, y, epochs=50).loss[-1] < 0.2


def test_near_zero_initial_loss_does_not_trigger_divergence():
    net = make_random_network([3, 8, 1])
    X = make_regression_data()[0]
    y = net.predict(X) + 1e-9
    assert net.fit(X, y, epochs=1, learning_rate=1e-3).loss[0] > 1000 * 1e-18
    net.partial_fit(X[:1], net.predict(X[:1]) + 1e-9)


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream_type", "progress", "is_long_run", "is_visible"),
    [
        (FakeTerminal, "auto", True, True),
        (FakeTerminal, "auto", False, False),
        (io.StringIO, "auto", True, False),
        (FakeTerminal, False, True, False),
        (io.StringIO, True, False, True),
    ],
)
def test_progress_bar_visibility(monkeypatch, stream_type, progress, is_long_run, is_visible):
    monkeypatch.setattr(sys, "stderr", stream_type())
    monkeypatch.setattr(progress_module, "_DISPLAY_DELAY_SECONDS", 0 if is_long_run else 1e9)
    Network([3, 1]).fit(*make_regression_data(), epochs=3, progress=progress)
    assert ("3/3" in sys.stderr.getvalue()) == is_visible


@pytest.mark.parametrize("seed", range(12))
def test_loss_increase_below_constant_baseline_is_not_divergence(seed):
    X = make_regression_data(500, seed=seed)[0]
    y = X @ [1, 2, 3]
    net = Network([3, 1], seed=0)
    net.fit(X, y, solver="lm", epochs=20)
    assert 0.3 < net.fit(X, y, solver="lbfgs", l2=10).loss[-1] < 0.5


def test_divergence_on_single_outlier_row_is_detected():
    X, y = make_regression_data(500)
    X = np.column_stack([X, 30 * (np.arange(500) == 7)])
    net = Network([4, 1], scale=False, dtype="float64", seed=0)
    initial_loss = net.loss(X, y)
    with pytest.raises(DivergenceError, match="the loss rose"):
        net.fit(X, y, solver="sgd", learning_rate=0.02, batch_size=1, epochs=2, shuffle=False)
    assert net.loss(X, y) <= initial_loss


def test_best_epoch_is_restored_even_if_worse_than_initial_weights():
    X, y = make_regression_data()
    net = Network([3, 1], dtype="float64", seed=0)
    net.fit(X, y, solver="lm")
    net.biases[0][...] += 0.1
    options = {"solver": "sgd", "batch_size": 200, "learning_rate": 30, "epochs": 2}
    history = net.fit(X, y, validation=(X, y), schedule=lambda t: 1 if t < 0.5 else 0.08, **options)
    assert history.best_epoch == 0
    assert net.loss(X, y) == history.validation_loss[0] < history.validation_loss[1]


@pytest.mark.parametrize("epochs", [10**9, 10**30])
def test_large_epoch_count_does_not_prolong_warmup(epochs):
    X, y = make_regression_data(500)
    net = Network([3, 8, 1], seed=0)
    history = net.fit(
        X, y, epochs=epochs, target_loss=0.01, callback=lambda epoch: epoch.number == 200
    )
    assert history.stop_reason == "target_loss"


@pytest.mark.parametrize("weight", [5e-324, 1e-310, 1.7e308])
def test_fit_is_invariant_to_sample_weight_scale(weight):
    X, y = make_regression_data()
    unweighted, weighted = (Network([3, 8, 1], seed=0) for _ in "ab")
    expected = unweighted.fit(X, y, epochs=2).loss
    history = weighted.fit(X, y, epochs=2, sample_weight=np.full(200, weight))
    assert history.loss == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("value", [np.nan, 1e300])
def test_zero_weight_sparse_row_can_contain_invalid_values(value):
    X, y = make_regression_data()
    X[0] = value
    filtered, weighted = (Network([3, 8, 1], seed=0) for _ in "ab")
    filtered.fit(sparse.csr_array(X[1:]), y[1:], epochs=2)
    weighted.fit(sparse.csr_array(X), y, epochs=2, sample_weight=np.arange(200) > 0)
    assert_close(weighted.get_parameters(), filtered.get_parameters(), "float32")


def test_validation_loss_uses_sample_weights():
    X, y = make_regression_data()
    weights, net = np.arange(200.0) ** 2, Network([3, 8, 1], seed=0)
    history = net.fit(X, y, epochs=3, validation=(X, y, weights))
    assert min(history.validation_loss) == net.loss(X, y, sample_weight=weights) != net.loss(X, y)


def test_continued_training_with_missing_class():
    labels = np.arange(300) % 3
    X = make_regression_data(300)[0] + 6 * np.eye(3)[labels]
    net = Network([3, 8, 3], output="softmax", seed=0)
    net.fit(X, labels, epochs=20)
    net.partial_fit(X[labels == 0], labels[labels == 0])
    net.fit(X[labels < 2], labels[labels < 2], epochs=1, validation=0.2)
    assert np.mean(net.predict(X).argmax(axis=1) == labels) > 0.95


@pytest.mark.parametrize("scale", [1e-6, 1000])
@pytest.mark.parametrize("output", ["exp", "softplus", "relu"])
def test_positive_output_converges_at_any_target_scale(output, scale):
    X = make_regression_data(1500)[0]
    y = scale * np.exp(0.7 * X[:, 0] + 0.3 * X[:, 1])
    for seed in range(3):
        net = Network([3, 16, 1], output=output, seed=seed)
        net.fit(X[:1000], y[:1000])
        assert compute_r2(y[1000:], net.predict(X[1000:])) > 0.9
