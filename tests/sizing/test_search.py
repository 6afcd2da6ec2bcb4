"""Tests of `search`, and of the argument validation and selection that `grow` shares with it."""

import threading

import joblib
import numpy as np
import pytest
from helpers import compute_r2, make_regression_data

from fastmlp import Network, sizing
from fastmlp.sizing._search import map_candidates

parametrize_methods = pytest.mark.parametrize("method", [sizing.search, sizing.grow])
X, y = make_regression_data(100, 2)


@parametrize_methods
@pytest.mark.parametrize(("input_count", "width"), [(3, 3), (6, 8)])
def test_selection_recovers_teacher_network(method, input_count, width):
    rng = np.random.default_rng(width)
    X = rng.normal(size=(8000, input_count))
    hidden = np.tanh(X @ rng.normal(0, 0.8, (input_count, width)) + rng.normal(0, 0.5, width))
    y = hidden @ rng.normal(size=width) + rng.normal(0, 0.05, len(X))
    selection = method(X[:4000], y[:4000], task="regression", seed=0)
    assert sum(selection.hidden_layer_sizes) <= 2 * width
    assert selection.network.layer_sizes == (input_count, *selection.hidden_layer_sizes, 1)
    assert np.std(selection.network.predict(X[4000:])[:, 0] - y[4000:]) < 1.15 * 0.05

    max_loss = min(trial.validation_loss for trial in selection.trials) + selection.standard_error
    smallest = next(trial for trial in selection.trials if trial.validation_loss <= max_loss)
    assert smallest.hidden_layer_sizes == selection.hidden_layer_sizes
    # The mean of 800 squared normal errors has a relative standard error of √(2 / 800).
    assert selection.standard_error / smallest.validation_loss == pytest.approx(0.05, rel=0.35)


def test_search_candidates_include_rules_and_respect_parameter_limit():
    trials = sizing.search(*make_regression_data(200, 4), task="regression", seed=0).trials
    trial_sizes = {trial.hidden_layer_sizes for trial in trials}
    assert trial_sizes >= {*sizing.rules(4, 1).values(), (8, 8)}
    assert max(trial.n_parameters for trial in trials) <= 160
    assert {trial.rounds for trial in trials} == {1, 2, 3}


def test_search_is_reproducible_across_threads_and_processes():
    def run_search(**options):
        selection = sizing.search(X, y, task="regression", seed=3, **options)
        return [
            trial[:4] for trial in selection.trials
        ], selection.network.get_parameters().tobytes()

    expected = run_search(threads=1)
    assert run_search(threads=3) == expected
    with joblib.parallel_config(backend="loky", n_jobs=2):
        assert run_search() == expected


def test_map_candidates_uses_configured_joblib_backend():
    class CountingBackend(joblib.parallel.SequentialBackend):
        configure_count = 0

        def configure(self, *args, **kwargs):
            CountingBackend.configure_count += 1
            return 1

    assert map_candidates(lambda item, _: -item, [1, 2], 2) == [-1, -2]
    with joblib.parallel_config(backend=CountingBackend()):
        assert map_candidates(lambda item, _: -item, [1, 2], 2) == [-1, -2]
    assert CountingBackend.configure_count == 1


def test_map_candidates_cancels_running_tasks_on_interrupt():
    started = threading.Event()
    cancellations = []

    def run_task(item, cancel_event):
        if item == 0:
            started.wait(10)
            raise KeyboardInterrupt
        started.set()
        cancellations.append(cancel_event.wait(10))

    with pytest.raises(KeyboardInterrupt):
        map_candidates(run_task, [0, 1], 2)
    assert cancellations == [True]


@parametrize_methods
def test_classification_with_string_labels(method):
    X = make_regression_data(400, 2)[0]
    labels = np.where(X[:, 0] * X[:, 1] > 0, "same", "opposite")
    selection = method(X, labels, task="classification", seed=0)
    assert np.mean(selection.classes[selection.network.predict(X).argmax(axis=1)] == labels) > 0.93


@parametrize_methods
def test_zero_max_seconds_returns_one_trial(method):
    selection = method(X, y, task="regression", max_seconds=0)
    assert len(selection.trials) == 1
    assert np.isfinite(selection.network.predict(X)).all()


@parametrize_methods
@pytest.mark.parametrize(
    ("invalid_arguments", "message"),
    [
        ({"task": "ranking"}, "unknown task"),
        ({"task": "classification"}, "not labels"),
        ({"task": "classification", "y": np.ones(100)}, "two classes"),
        ({"y": y[:50]}, "y has 50 rows"),
        ({"X": X * np.nan}, "X contains NaN"),
        ({"X": X[:0]}, "X must have shape"),
        ({"X": X[:1], "y": y[:1]}, "must keep one row for training"),
        ({"validation": 1}, "validation must be"),
        ({"max_seconds": -1}, "max_seconds must be"),
        ({"activation": "softmax"}, "only for the output"),
    ],
)
def test_invalid_arguments_raise_value_error(method, invalid_arguments, message):
    with pytest.raises(ValueError, match=message):
        method(**{"X": X, "y": y, "task": "regression"} | invalid_arguments)


def test_search_with_larger_target_error_selects_smaller_network():
    X, y = make_regression_data(3000, 3)
    parameter_counts = []
    for target_error in (0.1, 0.003):
        net = sizing.search(
            X[:2000], y[:2000], task="regression", target_error=target_error, seed=0
        ).network
        assert np.sqrt(np.median((net.predict(X[2000:]) - y[2000:]) ** 2)) < target_error * y.std()
        assert np.sqrt(np.mean((net.predict(X[:2000]) - y[:2000]) ** 2)) < target_error * y.std()
        parameter_counts.append(net.n_parameters)
    assert parameter_counts[0] < parameter_counts[1]


def test_search_warns_about_unreachable_target_error():
    labels = np.random.default_rng(0).integers(2, size=100)
    with pytest.warns(UserWarning, match="target_error=0.05"):
        sizing.search(X, labels, task="classification", target_error=0.05, seed=0)


def test_search_outperforms_default_fit():
    X, y = make_regression_data(6000, 5)
    selection = sizing.search(X[:3000], y[:3000] ** 3, task="regression", seed=0)
    baseline = Network(selection.network.layer_sizes, seed=0)
    baseline.fit(X[:3000], y[:3000] ** 3)
    search_r2, baseline_r2 = (
        compute_r2(y[3000:] ** 3, net.predict(X[3000:])) for net in (selection.network, baseline)
    )
    assert search_r2 > baseline_r2
