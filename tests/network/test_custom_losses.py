"""Custom loss functions, `backward` and `step`, gradient clipping, and per-target weights."""

import copy

import numpy as np
import pandas as pd
import pytest
from helpers import assert_bitwise_equal, assert_close, make_random_network, make_regression_data
from model_cases import CASES, make_network_and_inputs

from fastmlp import DivergenceError, MLPRegressor, Network
from fastmlp._network import get_model

X, Y = make_regression_data(300, 4, 3)
SOLVERS = ["sgd", "adam", "soap", "rprop", "lbfgs", "lm"]


def compute_squared_error(outputs, y):
    return np.sum((outputs - y) ** 2, axis=1) / 2, outputs - y


def compute_directional_derivative(net, function, direction, step=1e-6):
    start, values = net.get_parameters(), []
    for sign in (1, -1, 0):
        get_model(net).parameters[...] = start + sign * step * direction
        values.append(function())
    return (values[0] - values[1]) / (2 * step)


@pytest.mark.parametrize("row_count", [1, 3, 38])
@pytest.mark.parametrize("case", CASES)
def test_backward_matches_finite_differences_and_jacobian(case, row_count, isa):
    (net, X), rng = make_network_and_inputs(case, "float64"), np.random.default_rng(1)
    X, output_gradient, direction = (
        X[-row_count:],
        rng.normal(size=(row_count, 3)),
        rng.normal(size=net.n_parameters),
    )
    parameter_gradient, input_gradient = net.backward(X, output_gradient)
    expected = compute_directional_derivative(
        net, lambda: np.sum(output_gradient * net.predict(X)), direction, 1e-7
    )
    assert parameter_gradient @ direction == pytest.approx(expected, rel=1e-5, abs=1e-5)
    assert_close(
        input_gradient, np.einsum("ro,roi->ri", output_gradient, net.jacobian(X)), "float64"
    )
    custom_result = net.loss_and_gradient(
        X, output_gradient, loss=lambda out, y: (np.sum(out * y, axis=1), y)
    )
    assert_close(custom_result[1] * row_count, parameter_gradient, "float64")


@pytest.mark.parametrize(("sizes", "row_count"), [([9, 40, 3], 900), ([300, 517, 3], 600)], ids=str)
def test_large_batch_gradients_are_independent_of_thread_count(sizes, row_count, dtype, isa):
    net, (X, Y) = (
        make_random_network(sizes, dtype=dtype),
        make_regression_data(row_count, sizes[0], 3),
    )
    expected = net.loss_and_gradient(X, Y)[1]
    serial, parallel = (
        net.backward(X, (net.predict(X) - Y) / row_count, threads=n) for n in (1, 3)
    )
    custom_gradients = [
        net.loss_and_gradient(X, Y, loss=compute_squared_error, threads=n)[1] for n in (1, 3)
    ]
    assert_close(serial[0], expected, dtype), assert_close(custom_gradients[0], expected, dtype)
    for pair in (*zip(serial, parallel, strict=True), custom_gradients):
        assert_bitwise_equal(*pair)


def test_backward_accepts_one_row_and_rejects_invalid_gradient():
    net = make_random_network([4, 5, 3])
    assert_close(net.backward(X[0], [0, 1, 0])[1], net.jacobian(X[0])[1], "float64")
    for output_gradient, message in (
        (Y[:, :2], "has shape"),
        (Y.T, "has shape"),
        (Y * np.nan, "NaN"),
    ):
        with pytest.raises(ValueError, match=message):
            net.backward(X, output_gradient)


@pytest.mark.parametrize("solver", SOLVERS[:-1])
def test_custom_loss_trains_like_equivalent_builtin_loss(solver, isa):
    options = {
        "solver": solver,
        "epochs": 4,
        "validation": 0.2,
        "sample_weight": np.arange(300) % 3,
    }
    options |= {"dropout": 0.2, "schedule": "cosine"} if solver in SOLVERS[:3] else {}
    nets = [make_random_network([4, 20, 3]) for _ in range(2)]
    expected, actual = (
        nets[0].fit(X, Y, **options),
        nets[1].fit(X, Y, loss=compute_squared_error, **options),
    )
    np.testing.assert_allclose(actual.validation_loss, expected.validation_loss, rtol=1e-6)
    np.testing.assert_allclose(*(net.get_parameters() for net in nets), atol=1e-6)


def test_custom_loss_receives_batch_targets_and_unscaled_outputs():
    net, target_batches = Network([4, 8, 2], seed=0), []

    def record_batch(outputs, y):
        target_batches.append(y)
        assert_close(outputs, net.predict(X[y[:, 0]]), "float32")
        return -np.ones(len(y)), np.zeros_like(outputs)

    history = net.fit(
        X, np.arange(300)[:, None] * [1, 2, 3], loss=record_batch, epochs=2, batch_size=128
    )
    assert [len(y) for y in target_batches] == [128, 128, 44] * 2
    assert sorted(np.vstack(target_batches[:3])[:, 2]) == list(range(0, 900, 3))
    assert (history.loss, net.output_scaling) == ([-1, -1], None)


@pytest.mark.parametrize("solver", ["adam", "rprop"])
@pytest.mark.parametrize(
    ("faulty_loss", "error_type", "message"),
    [
        (lambda out, y: 1 / 0, ZeroDivisionError, "loss function raised"),
        (lambda out, y: out, TypeError, "a pair"),
        (lambda out, y: (out, out), ValueError, "losses of shape"),
        (lambda out, y: (out[:, 0], out.T), ValueError, "gradient of shape"),
        (lambda out, y: (out[:, 0] * np.nan, out), DivergenceError, "loss function returned NaN"),
        (lambda out, y: (out[:, 0], out * np.inf), DivergenceError, "loss function returned NaN"),
    ],
)
def test_faulty_custom_loss_raises_and_keeps_valid_weights(
    faulty_loss, error_type, message, solver
):
    net, calls = make_random_network([4, 8, 3]), iter(range(99))
    initial_loss = net.loss(X, Y)
    with pytest.raises(error_type, match=message):
        net.fit(
            X,
            Y,
            solver=solver,
            loss=lambda *args: (
                compute_squared_error(*args) if next(calls, 99) < 5 else faulty_loss(*args)
            ),
        )
    assert net.loss(X, Y) <= initial_loss
    assert net.fit(X, Y, loss=compute_squared_error, epochs=30).loss[-1] < initial_loss / 2


@pytest.mark.parametrize(
    ("options", "message"),
    [({"solver": "lm"}, "squared_error"), ({"sample_weight": Y**2}, "one number for each row")],
)
def test_custom_loss_rejects_unsupported_options(options, message):
    with pytest.raises(ValueError, match=message):
        make_random_network([4, 3]).fit(X, Y, loss=compute_squared_error, **options)


@pytest.mark.parametrize("case", ["tanh", "members"])
@pytest.mark.parametrize("solver", SOLVERS[:3])
@pytest.mark.parametrize(
    "extra_options", [{}, {"max_gradient_norm": 0.01, "frozen": [1], "l2": 0.1}]
)
def test_step_matches_fit(case, solver, extra_options):
    net, X = make_network_and_inputs(case, "float64")
    reference_net, options = (
        copy.deepcopy(net),
        {"solver": solver, "learning_rate": 0.01, **extra_options},
    )
    for _ in range(2):
        net.step(net.loss_and_gradient(X, Y[:40])[1], **options)
        net.partial_fit(X, Y[:40], batch_size=40, **options)
    reference_net.fit(X, Y[:40], batch_size=40, epochs=4, **options)
    np.testing.assert_allclose(net.get_parameters(), reference_net.get_parameters(), atol=1e-6)


def test_gradient_is_clipped_only_above_max_norm():
    for max_norm in (0.01, 100):
        net, X = make_network_and_inputs("members", "float64")
        before, gradient = net.get_parameters(), net.loss_and_gradient(X, Y[:40])[1]
        options = {"solver": "sgd", "learning_rate": 0.01, "batch_size": 40}
        net.partial_fit(X, Y[:40], max_gradient_norm=max_norm, **options)
        expected = 0.01 * gradient * min(1, max_norm / np.linalg.norm(gradient))
        assert_close(before - net.get_parameters(), expected, "float64")


def test_rejected_step_has_no_effect_and_valid_step_disables_scaling():
    net = Network([4, 3], seed=0)
    before, ones = net.get_parameters(), np.ones(15)
    for arguments, message in [
        ((ones[1:],), "has shape"),
        ((ones * np.nan,), "NaN"),
        ((ones * 1e30,), "overflow"),
        ((ones, "lbfgs"), "step requires"),
        ((ones, "sgd", -1), "learning_rate"),
    ]:
        with pytest.raises(ValueError, match=message):
            net.step(*arguments)
    with pytest.raises(TypeError, match="dropout"):
        net.step(ones, dropout=0.5)
    assert_bitwise_equal(net.get_parameters(), before)
    net.step(ones), net.fit(X, Y, epochs=1)
    assert net.input_scaling is None


TARGET_WEIGHTS = np.random.default_rng(2).choice([0, 0, 1, 3], Y.shape)


@pytest.mark.parametrize("row_count", [2, 300])
def test_target_weights_scale_each_error(row_count, dtype, isa):
    net, weights = (
        make_random_network([4, 9, 3], dtype=dtype),
        TARGET_WEIGHTS[-row_count:] + np.eye(row_count, 3),
    )
    errors = net.predict(X[:row_count]) - Y[:row_count]
    masked_y, normalized_weights = (
        np.where(weights, Y[:row_count], np.nan),
        3 * weights / weights.sum(),
    )
    loss, gradient = net.loss_and_gradient(X[:row_count], masked_y, sample_weight=weights)
    assert_close(loss, np.sum(normalized_weights * errors**2) / 2, dtype)
    assert_close(gradient, net.backward(X[:row_count], normalized_weights * errors)[0], dtype)


@pytest.mark.parametrize("solver", SOLVERS)
def test_zero_weight_target_has_no_effect(solver):
    nets = [Network([4, 24, 3], seed=0) for _ in range(2)]
    for net, fill_value in zip(nets, (np.nan, 1e30), strict=True):
        masked_y = np.where(TARGET_WEIGHTS, 50 + Y, fill_value)
        net.fit(
            X, masked_y, sample_weight=TARGET_WEIGHTS, solver=solver, epochs=150, validation=0.1
        )
    assert_bitwise_equal(*(net.predict(X) for net in nets))
    assert np.mean((nets[0].predict(X) - 50 - Y) ** 2) < 0.15 * Y.var()
    with pytest.raises(ValueError, match="y contains NaN"):
        nets[0].fit(X, masked_y * np.nan, sample_weight=TARGET_WEIGHTS, solver=solver)


def test_output_scaling_uses_target_weights():
    net = Network([4, 3])
    net.learn_scaling(X, np.where(TARGET_WEIGHTS, Y, np.nan), sample_weight=TARGET_WEIGHTS)
    mean = np.average(Y, 0, TARGET_WEIGHTS)
    assert_close(
        net.output_scaling, [mean, np.average((Y - mean) ** 2, 0, TARGET_WEIGHTS) ** 0.5], "float64"
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"loss": "huber"}, {"early_stopping": True}, {"preprocessing": None, "tol": 1e-3}],
)
def test_regressor_fit_accepts_missing_targets(options):
    X, Y = make_regression_data(1500, 4, 3)
    weights = np.tile(TARGET_WEIGHTS, (5, 1))
    masked_y = np.where(weights, Y, np.nan)
    model = MLPRegressor(random_state=0, **options).fit(X, masked_y, weights)
    assert min(model.score(X, Y), model.score(X, masked_y, weights)) > 0.8
    if not options:
        assert_close(np.average(model.predict(X) - Y, 0, weights), 0, "float32")
        low, high = np.moveaxis(model.predict_interval(X), -1, 0)
        assert np.mean(high - low) < 0.2
        text_y = np.where(weights, Y.astype(str), "?")
        assert_close(model.predict(X), model.fit(X, text_y, weights).predict(X), "float32")


@pytest.mark.parametrize("row_count", [1, 50])
def test_regressor_partial_fit_accepts_missing_targets(row_count):
    X, Y = make_regression_data(3000, 4, 3)
    Y, weights, model = 1000 + Y, np.tile(TARGET_WEIGHTS, (10, 1)), MLPRegressor(random_state=0)
    weights[0] = 1
    for row_indices in np.arange(3000).reshape(-1, row_count):
        model.partial_fit(
            X[row_indices], np.where(weights, Y, np.nan)[row_indices], weights[row_indices]
        )
    assert model.score(X, Y) > 0.5


def test_fit_failure_before_first_step_leaves_network_untrained():
    nets = [Network([4, 8, 3], seed=0) for _ in range(2)]
    with pytest.raises(TypeError):
        nets[0].fit(X[:3], Y[:3], loss=lambda outputs, y: None)
    for net in nets:
        net.fit(X, 100 + Y, epochs=2)
    assert_bitwise_equal(*(net.predict(X) for net in nets))


def test_learn_scaling_without_targets_fits_only_input_scaling():
    net = Network([4, 8, 3])
    net.learn_scaling(5 * X)
    net.fit(X, Y, epochs=1)
    assert net.output_scaling is None
    assert_close(net.input_scaling.spread, 5 * X.std(axis=0), "float64")


def test_missing_targets_can_be_pandas_na():
    net, masked_y = make_random_network([4, 3]), np.where(TARGET_WEIGHTS, Y, np.nan)
    frame = pd.DataFrame(masked_y).astype("Float64")
    assert net.loss(X, frame, sample_weight=frame.notna()) == net.loss(
        X, masked_y, sample_weight=TARGET_WEIGHTS > 0
    )
