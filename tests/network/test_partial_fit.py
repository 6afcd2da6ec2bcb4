"""Repeated small `partial_fit` calls use a compiled fast path, which must match the `Trainer`."""

import pickle

import numpy as np
import pytest
from helpers import assert_bitwise_equal, make_regression_data

from fastmlp import DivergenceError, MLPRegressor, Network
from fastmlp._training import incremental
from fastmlp._training.trainer import Trainer


@pytest.mark.parametrize("row_count", [1, 5])
@pytest.mark.parametrize(("output", "output_count"), [("identity", 2), ("softmax", 3), ("exp", 1)])
def test_fast_path_matches_trainer(output, output_count, row_count):
    X, y = make_regression_data(60, 3, output_count)
    y = y.argmax(axis=1) if output == "softmax" else abs(y)
    fast_net, reference_net = (
        Network([3, 8, output_count], output=output, scale=False, seed=0) for _ in "ab"
    )
    for start in range(0, 60, row_count):
        arrays = X[start : start + row_count], y[start : start + row_count]
        lists = [array.tolist() for array in arrays]  # lists bypass the fast path
        history = fast_net.partial_fit(*arrays, batch_size=2, dropout=0.1)
        assert history.loss == reference_net.partial_fit(*lists, batch_size=2, dropout=0.1).loss
    assert_bitwise_equal(fast_net.get_parameters(), reference_net.get_parameters())


@pytest.mark.parametrize(
    ("x", "label", "message"),
    [
        (np.inf, 1, "infinity"),
        (1, 3, "out of range"),
        (1, 0.5, "not an integer"),
        (1, np.nan, "NaN"),
    ],
)
def test_fast_path_validates_input(x, label, message):
    net = Network([2, 4, 3], output="softmax", scale=False, seed=0)
    for _ in range(3):
        net.partial_fit(np.ones((1, 2)), np.ones(1))
    before = pickle.dumps(net)
    with pytest.raises(ValueError, match=message):
        net.partial_fit(np.array([[1, x]], float), np.array([label], float))
    assert pickle.dumps(net) == before


def test_fast_path_rolls_back_on_divergence():
    net = Network([1, 1], scale=False, seed=0)
    options = {"solver": "sgd", "learning_rate": 0.1}
    net.partial_fit(np.ones(1), np.ones(1), **options)
    before = net.get_parameters()
    with pytest.raises(DivergenceError):
        net.partial_fit(np.full(1, 1e4), np.ones(1), **options)
    assert_bitwise_equal(net.get_parameters(), before)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_partial_fit_state_size_is_constant(solver):
    X, y = make_regression_data(8)
    net, pickle_sizes = Network([3, 4, 1], seed=0), set()
    for _ in range(100):
        net.partial_fit(X, y, solver=solver)
        pickle_sizes.add(len(pickle.dumps(net)))
    assert len(pickle_sizes) == 1


@pytest.mark.parametrize(
    "model", [Network([3, 4, 1], scale=False), MLPRegressor([4], preprocessing=None)], ids=type
)
def test_only_first_of_repeated_calls_creates_trainer(model, monkeypatch):
    trainer_calls, (X, y) = [], make_regression_data(9)
    monkeypatch.setattr(
        incremental, "Trainer", lambda *arguments: trainer_calls.append(0) or Trainer(*arguments)
    )
    for row_index in range(9):
        model.partial_fit(X[row_index : row_index + 1], y[row_index])
    assert len(trainer_calls) == 1


def test_option_mutated_in_place_takes_effect():
    (X, y), quantiles = make_regression_data(1), [0.1]
    net = Network([3, 1], scale=False, seed=0)
    for quantiles[0] in (0.1, 0.1, 0.9):
        expected = net.loss(X, y, loss="quantile", quantile=quantiles)
        assert net.partial_fit(X, y, loss="quantile", quantile=quantiles).loss == [expected]
