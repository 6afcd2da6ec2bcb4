"""The standalone kernels and the accuracy of the activations, on every engine."""

import numpy as np
import pytest
import reference
from helpers import assert_bitwise_equal, assert_close, row_counts, seeds, widths
from hypothesis import given
from hypothesis import strategies as st

from fastmlp import kernels

pytestmark = pytest.mark.usefixtures("isa")


def apply_activation(name, x):
    one, zero = np.ones((1, 1), x.dtype), np.zeros(1, x.dtype)
    return kernels.dense_forward(x[:, None], one, zero, name)[:, 0]


def make_test_inputs(dtype):
    rng = np.random.default_rng(0)
    max_exponent = np.log(np.finfo(dtype).max)
    log_uniform = np.exp(rng.uniform(-max_exponent, max_exponent, 20_000)) * rng.choice(
        [-1, 1], 20_000
    )
    parts = [
        np.linspace(-max_exponent, max_exponent, 50_001),
        rng.normal(size=100_000) * 2,
        log_uniform,
    ]
    return np.concatenate(parts).astype(dtype)


@pytest.mark.parametrize(
    ("name", "exact"),
    [("sigmoid", lambda x: 1 / (1 + np.exp(-x))), ("tanh", np.tanh), ("exp", np.exp)],
)
def test_error_is_within_four_ulp_for_normal_results(name, exact, dtype):
    x = make_test_inputs(dtype)
    with np.errstate(over="ignore"):
        expected = exact(x.astype(np.longdouble))
    normal = (abs(expected) >= np.finfo(dtype).tiny) & (abs(expected) < np.finfo(dtype).max)
    x, expected = x[normal], expected[normal]
    ulps = abs(apply_activation(name, x) - expected) / np.spacing(abs(expected).astype(dtype))
    assert ulps.max() <= 4


@pytest.mark.parametrize("name", reference.HIDDEN_ACTIVATIONS)
def test_activation_accuracy_over_full_range(name, dtype):
    x = make_test_inputs(dtype)
    x = x[abs(x) < 1e30]
    precision = np.finfo(dtype)
    np.testing.assert_allclose(
        apply_activation(name, x),
        reference.apply_activation(name, x.astype(np.float64)),
        rtol=8 * precision.eps,
        atol=precision.eps,
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("identity", [-np.inf, -1e30, 1e30, np.inf]),
        ("sigmoid", [0, 0, 1, 1]),
        ("tanh", [-1, -1, 1, 1]),
        ("leaky_relu", [-np.inf, -1e28, 1e30, np.inf]),
        ("elu", [-1, -1, 1e30, np.inf]),
        ("exp", [0, 0, np.inf, np.inf]),
        *[(name, [0, 0, 1e30, np.inf]) for name in ("relu", "silu", "gelu", "softplus")],
    ],
)
def test_activation_of_extreme_values(name, expected, dtype):
    x = np.array([-np.inf, -1e30, 1e30, np.inf, np.nan], dtype)
    np.testing.assert_allclose(apply_activation(name, x), [*expected, np.nan], rtol=1e-6)


def test_sine_and_softmax_of_extreme_values(dtype):
    assert np.isnan(apply_activation("sin", np.array([np.inf, -np.inf, np.nan], dtype))).all()
    logits = np.array([[0, 1e30], [0, np.inf], [0, -np.inf], [0, np.nan]], dtype)
    result = kernels.dense_forward(logits[:, 1:], np.array([[-1, 1]], dtype), [0, 0], "softmax")
    np.testing.assert_array_equal(result, [[0, 1], [0, 1], [1, 0], [np.nan, np.nan]])


@given(count=st.integers(0, 70))
def test_sigmoid_and_derivative_write_only_within_out(dtype, count):
    x = np.linspace(-4, 4, count, dtype=dtype)
    buffer = np.full(count + 16, 7, dtype)
    y = kernels.sigmoid(x, out=buffer[:count])
    np.testing.assert_allclose(y, reference.apply_activation("sigmoid", x), rtol=1e-6)
    expected = y * (1 - y)
    assert_bitwise_equal(kernels.sigmoid_derivative(y, out=y), expected)
    assert np.all(buffer[count:] == 7)


def test_sigmoid_accepts_strided_and_overlapping_arrays():
    x = np.arange(24.0).reshape(2, 3, 4) / 5
    expected = kernels.sigmoid(x)
    assert_bitwise_equal(kernels.sigmoid(x.T), expected.T)
    assert_bitwise_equal(kernels.sigmoid([0, 1]), kernels.sigmoid(np.array([0.0, 1.0])))
    flat = x.ravel()
    kernels.sigmoid(flat[:-1], out=flat[1:])
    assert_bitwise_equal(flat[1:], expected.ravel()[:-1])


@given(rows=row_counts, fan_in=widths | st.just(700), fan_out=widths | st.just(256), seed=seeds)
def test_dense_kernels_match_numpy(dtype, rows, fan_in, fan_out, seed):
    rng = np.random.default_rng(seed)
    X, W, b, delta = (
        rng.normal(size=shape).astype(dtype)
        for shape in [(rows, fan_in), (fan_in, fan_out), fan_out, (rows, fan_out)]
    )
    result = kernels.dense_forward(X, W, b, "relu")
    assert result.dtype == dtype
    assert_close(result, np.maximum(X.astype(float) @ W + b, 0), dtype)
    exact = delta.astype(float)
    expected_gradients = (exact @ W.T, X.T @ exact, exact.sum(axis=0))
    for actual, expected in zip(
        kernels.dense_backward(X, W, delta), expected_gradients, strict=True
    ):
        assert_close(actual, expected, dtype)


def test_dense_forward_with_input_as_out():
    X, W = np.random.default_rng(0).normal(size=(2, 100, 100))
    expected = X @ W
    assert kernels.dense_forward(X, W, np.zeros(100), out=X) is X
    assert_close(X, expected, "float64")


ONES = np.ones((2, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kernels.dense_forward(np.ones((2, 3)), ONES, [0, 0]), "X has 3 columns"),
        (lambda: kernels.dense_forward(ONES, ONES, [0]), "b has shape"),
        (lambda: kernels.dense_forward(ONES, ONES, [0, 0], "swish"), "unknown activation"),
        (lambda: kernels.dense_forward(ONES[:0], ONES, [0, 0]), "X must be a non-empty 2-D array"),
        (lambda: kernels.dense_backward(ONES, ONES, ONES[:1]), "delta has shape"),
        (lambda: kernels.sigmoid(ONES, out=np.ones(4)), "out must have shape"),
        (lambda: kernels.sigmoid(ONES, out=ONES.astype(int)), "out must have dtype"),
        (lambda: kernels.sigmoid(["a"]), "x must contain real numbers"),
    ],
)
def test_invalid_argument_error_names_parameter(call, message):
    with pytest.raises(ValueError, match=message):
        call()
