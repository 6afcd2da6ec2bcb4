"""Networks, data and assertions that many tests share."""

import numpy as np
from hypothesis import strategies as st

import fastmlp

DTYPES = ["float32", "float64"]
TOLERANCE = {"float32": 3e-5, "float64": 1e-12}

# These ranges span several GEMM tiles (up to 8 units) and panels (up to 32 rows).
widths = st.integers(1, 70)
row_counts = st.one_of(st.integers(1, 70), st.integers(90, 600))
layer_lists = st.lists(widths, min_size=2, max_size=4)
seeds = st.integers(0, 2**32)


def make_random_network(sizes, activation="tanh", output="identity", dtype="float64", seed=0):
    """Return an unscaled network with nonzero biases."""
    net = fastmlp.Network(
        sizes, activation, output, dtype=dtype, scale=False, init="glorot", seed=seed
    )
    rng = np.random.default_rng(seed)
    net.biases = [0.3 * rng.normal(size=b.shape) for b in net.biases]
    return net


def make_regression_data(rows=200, inputs=3, outputs=1, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, inputs))
    return X, np.sin(X @ rng.normal(size=(inputs, outputs)) / np.sqrt(inputs))


def compute_r2(y, predicted):
    return 1 - np.mean((y.ravel() - predicted.ravel()) ** 2) / np.var(y)


def assert_close(actual, expected, dtype):
    """Compare within the dtype's tolerance, relative to the largest expected magnitude or 1."""
    scale = max(1, np.max(np.abs(expected)))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=TOLERANCE[str(dtype)] * scale)


def assert_bitwise_equal(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
