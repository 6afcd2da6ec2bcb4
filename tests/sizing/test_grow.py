"""Tests of `grow`. The cases that it shares with `search` are in test_search.py."""

import numpy as np
import pytest
from helpers import assert_bitwise_equal, compute_r2, make_regression_data
from scipy import sparse

from fastmlp import Network, sizing

X, y = make_regression_data(100, 2)


def test_grow_with_multilabel_targets():
    selection = sizing.grow(X, X > 0, task="classification", seed=0)
    assert np.mean((selection.network.predict(X) > 0.5) == (X > 0)) > 0.95


def test_grow_ignores_zero_weight_rows():
    def grow_and_predict(factor):
        padded = np.vstack([X, factor * X]), np.vstack([y, factor * y])
        selection = sizing.grow(
            *padded, sample_weight=np.repeat([1, 0], len(X)), seed=0, max_width=2
        )
        return selection.network.predict(X)

    assert_bitwise_equal(grow_and_predict(-1e6), grow_and_predict(np.nan))


@pytest.mark.parametrize("table", [X[:, 0], sparse.csr_array(X)])
def test_grow_with_1d_or_sparse_input(table):
    target = np.tanh(2 * X[:, 0])
    assert compute_r2(target, sizing.grow(table, target, seed=0).network.predict(table)) > 0.99


def test_grow_takes_output_and_dtype_from_like():
    like = Network([2, 1], output="exp", dtype="float64")
    net = sizing.grow(X, np.exp(y), like=like, activation="silu", seed=0).network
    assert (net.output, net.activation, net.dtype) == ("exp", ("silu",), np.float64)
    assert compute_r2(np.exp(y), net.predict(X)) > 0.95


def test_grow_omits_class_with_only_zero_weight_rows():
    X = make_regression_data(60)[0]
    labels = np.where(X[:, 0] > 0, "yes", "no")
    labels[:5] = "bad"
    weights = labels != "bad"
    selection = sizing.grow(X, labels, task="classification", sample_weight=weights, max_width=1)
    assert selection.classes.tolist() == ["no", "yes"]
    assert selection.network.layer_sizes[-1] == 2
