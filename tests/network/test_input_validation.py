"""Each validation error names the argument and the cause, and leaves the network unmodified."""

import pickle

import numpy as np
import pytest
from helpers import make_regression_data
from scipy import sparse

from fastmlp import Network

X, Y = make_regression_data(40)
LABELS = np.arange(40) % 3


def replace_element(array, value):
    modified = array.astype(float)
    modified[(7, 1)[: array.ndim] if array.shape[-1] > 1 else 7] = value
    return modified


INVALID_INPUTS = [
    (X[:, :2], "X has 2 columns"),
    (X[:0], "X has no rows"),
    ([], "X has no rows"),
    (X[None], r"X must have shape \(rows, 3\)"),
    (replace_element(X, np.nan), "X contains NaN, first at row 7, column 1"),
    (replace_element(X, -np.inf), "X contains infinity"),
    (sparse.csr_array(replace_element(X, np.nan)), "X contains NaN, first at row 7, column 1"),
    (np.ma.masked_invalid(replace_element(X, np.nan)), "X contains NaN"),
    (X.astype(complex), "X must contain real numbers"),
    (X.astype(str), "X must contain real numbers, not text"),
    ([[1, 2, 3], [1]], "X is not a rectangular array"),
    (None, "X must have shape"),
]


def assert_rejected(net, call, message):
    pickle_before = pickle.dumps(net)
    with pytest.raises((ValueError, TypeError), match=message):
        call()
    assert pickle.dumps(net) == pickle_before


@pytest.mark.parametrize("is_trained", [False, True])
@pytest.mark.parametrize(("invalid_X", "message"), INVALID_INPUTS)
def test_invalid_inputs_are_rejected(invalid_X, message, is_trained):
    net = Network([3, 4, 1], "relu")
    if is_trained:
        net.fit(X, Y, epochs=1)
    for method in (net.fit, net.partial_fit, net.loss_and_gradient):
        assert_rejected(net, lambda method=method: method(invalid_X, Y), message)
    for method in (net.predict, net.jacobian):
        assert_rejected(net, lambda method=method: method(invalid_X), message)


@pytest.mark.parametrize("row_count", [1, 3, 9, 40])
def test_predict_reports_position_of_non_finite_value(row_count, isa):
    net = Network([3, 4, 1], "tanh")
    for flat_index in range(3 * row_count):
        invalid_X = X[:row_count].copy()
        invalid_X.flat[flat_index] = np.inf
        with pytest.raises(ValueError, match=f"row {flat_index // 3}, column {flat_index % 3}"):
            net.predict(invalid_X)


@pytest.mark.parametrize("make_array", [np.asarray, sparse.csr_array])
def test_value_that_overflows_dtype_is_rejected(make_array):
    net = Network([3, 1], scale=False)
    overflowing_X = make_array(replace_element(X, 1e300))
    assert_rejected(net, lambda: net.predict(overflowing_X), "too large for float32")
    assert_rejected(net, lambda: net.fit(overflowing_X, Y), "too large for float32")


@pytest.mark.parametrize(
    ("output", "y", "options", "message"),
    [
        ("identity", Y[:5], {}, "y has 5 rows, but X has 40"),
        ("identity", Y, {}, "the network has 3 outputs"),
        ("identity", replace_element(X, np.nan), {}, "y contains NaN"),
        ("softmax", LABELS + 1, {}, "label 3, out of range"),
        ("softmax", LABELS - 1, {}, "label -1, out of range"),
        ("softmax", LABELS / 2, {}, "not an integer"),
        ("softmax", np.ones((40, 3)), {}, "sums to 3"),
        ("sigmoid", X, {"loss": "cross_entropy"}, "probabilities from 0 to 1"),
        ("exp", X, {}, "no negative target"),
        ("tanh", X, {"loss": "cross_entropy"}, "requires output='softmax' or 'sigmoid'"),
        ("identity", X, {"loss": "mse"}, "unknown loss 'mse'"),
        ("identity", X, {"solver": "newton"}, "unknown solver 'newton'"),
        ("identity", X, {"schedule": "steps"}, "unknown schedule"),
        ("identity", X, {"schedule": lambda t: -1}, "schedule must return"),
        ("identity", X, {"epoch": 3}, "unknown training option 'epoch'"),
        ("identity", X, {"epochs": 0}, "epochs must be at least 1"),
        ("identity", X, {"batch_size": 2.5}, "batch_size must be an integer"),
        ("identity", X, {"learning_rate": np.nan}, "learning_rate must be in"),
        ("identity", X, {"dropout": 1}, "dropout must be in"),
        ("identity", X, {"threads": 0}, "threads must be at least 1"),
        ("identity", X, {"momentum": 0.9}, "solver='adam' does not support momentum"),
        ("identity", X, {"solver": "sgd", "nesterov": True}, "requires momentum > 0"),
        ("identity", X, {"quantile": 0.1}, "quantile requires loss='quantile'"),
        ("identity", X, {"sample_weight": [1, 2]}, "sample_weight has shape"),
        ("identity", X, {"sample_weight": -np.ones(40)}, "negative weight"),
        ("identity", X, {"sample_weight": np.zeros(40)}, "zero for every row"),
        ("identity", X, {"validation": 1.0}, "validation must be in"),
        (
            "identity",
            X,
            {"validation": (replace_element(X, np.nan), X)},
            "validation X contains NaN",
        ),
    ],
)
def test_invalid_targets_and_options_are_rejected(output, y, options, message):
    net = Network([3, 4, 3], output=output)
    assert_rejected(net, lambda: net.fit(X, y, **options), message)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([3],), {}, "layer_sizes must list"),
        (([3, 0, 1],), {}, "layer_sizes must be at least 1"),
        (([3, 2.5, 1],), {}, "layer_sizes must be an integer"),
        (([3, 2, 1], "swish"), {}, "unknown activation 'swish'"),
        (([3, 2, 1], "softmax"), {}, "only for the output"),
        (([3, 2, 1], ["relu", "relu"]), {}, "2 entries for 1 hidden layers"),
        (([3, 2, 1], [["relu"]]), {}, "1 names for a layer of 2 units"),
        (([3, 1], "relu", "softmax"), {}, "at least 2 units"),
        (([3, 1],), {"dtype": "float16"}, "dtype must be"),
        (([3, 1],), {"init": "zeros"}, "unknown init"),
        (([3, 1],), {"seed": -1}, "seed must be at least 0"),
    ],
)
def test_invalid_constructor_arguments_are_rejected(arguments, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Network(*arguments, **options)


@pytest.mark.parametrize("width", [10**6, 2**40, 10**30])
def test_oversized_layers_raise_memory_error(width):
    with pytest.raises(MemoryError, match="layer_sizes"):
        Network([width, width, 1])


def test_from_weights_rejects_inconsistent_shapes():
    with pytest.raises(ValueError, match=r"weights\[1\] has shape \(4, 1\)"):
        Network.from_weights([np.ones((2, 3)), np.ones((4, 1))], [np.ones(3), [1]], "relu")


def test_first_partial_fit_on_one_row_requires_scaling():
    net = Network([3, 4, 1])
    assert_rejected(net, lambda: net.partial_fit(X[:1], Y[:1]), "learn_scaling.*scale=False")
    net.learn_scaling(X, Y)
    assert len(net.partial_fit(X[0], Y[0]).loss) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "huber", "huber_delta": 2, "label_smoothing": 0.1}, "label_smoothing requires"),
        ({"shuffle": "False"}, "shuffle must be True or False"),
        ({"epsilon": 1e-50}, "epsilon=1e-50 is zero in float32"),
    ],
)
def test_ambiguous_options_are_rejected(options, message):
    net = Network([3, 4, 1])
    assert_rejected(net, lambda: net.fit(X, Y, epochs=1, **options), message)


def test_loss_and_gradient_rejects_unknown_option():
    with pytest.raises(TypeError, match="unknown option 'l2'"):
        Network([3, 4, 1]).loss_and_gradient(X, Y, l2=0.1)


def test_unordered_layer_sizes_are_rejected():
    with pytest.raises(ValueError, match="layer_sizes must list"):
        Network({3, 16, 1})


def test_partial_fit_accepts_fit_options_set_to_none():
    assert Network([3, 4, 1]).partial_fit(X, Y, validation=None, patience=None).loss


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"l2_per_batch": True}, "unknown training option 'l2_per_batch'"),
        ({"solver": "lbfgs", "shuffle": False}, "does not support shuffle"),
        *(({name: "auto"}, name) for name in ("patience", "max_seconds", "callback", "threads")),
    ],
)
def test_unsupported_options_are_rejected(options, message):
    net = Network([3, 1], seed=0)
    assert_rejected(net, lambda: net.fit(X, Y, **options), message)
