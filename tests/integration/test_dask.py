"""Tasks on a loopback cluster match in-process results bitwise and start no native threads."""

import os

import dask.array as da
import joblib
import numpy as np
from helpers import assert_bitwise_equal, make_regression_data
from sklearn.model_selection import GridSearchCV

from fastmlp import MLPRegressor, Network, sizing


def count_native_threads(client):
    """Return the number of worker threads that Python did not start."""

    def count_on_worker():
        import threading

        import sklearn.model_selection  # noqa: F401  (include its threads in the baseline)

        python_thread_ids = {str(thread.native_id) for thread in threading.enumerate()}
        return len(set(os.listdir("/proc/self/task")) - python_thread_ids)

    return sum(client.run(count_on_worker).values())


def count_executed_tasks(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_map_blocks_prediction_matches_local(client):
    net = Network([32, 256, 3], seed=0)
    X = np.random.default_rng(0).normal(size=(12_001, 32))  # large enough for multithreading
    initial_thread_count = count_native_threads(client)
    blocks = da.from_array(X, chunks=(4000, -1))
    lazy = blocks.map_blocks(net.predict, chunks=(blocks.chunks[0], 3), meta=np.empty((0, 0)))
    assert lazy.shape == (len(X), 3)
    assert_bitwise_equal(lazy.compute(), net.predict(X))
    assert count_native_threads(client) == initial_thread_count


def test_grid_search_matches_local(client):
    X, y = make_regression_data(1200, 16)
    y = y.ravel()
    estimator = MLPRegressor(max_iter=3, batch_size=256, random_state=0)
    grid = GridSearchCV(estimator, {"hidden_layer_sizes": [(4,), (128, 128)]}, cv=2, refit=False)
    expected = grid.fit(X, y).cv_results_["mean_test_score"]
    thread_count = count_native_threads(client)
    task_count = count_executed_tasks(client)
    with joblib.parallel_config(backend="dask"):
        assert_bitwise_equal(grid.fit(X, y).cv_results_["mean_test_score"], expected)
    assert count_executed_tasks(client) > task_count
    assert count_native_threads(client) == thread_count


def test_size_search_matches_local(client):
    X, y = make_regression_data(150, 2)
    expected = sizing.search(X, y, task="regression", seed=0, threads=1)
    thread_count = count_native_threads(client)
    task_count = count_executed_tasks(client)
    with joblib.parallel_config(backend="dask"):
        actual = sizing.search(X, y, task="regression", seed=0)
    assert count_executed_tasks(client) > task_count
    assert count_native_threads(client) == thread_count
    assert actual.hidden_layer_sizes == expected.hidden_layer_sizes
    assert_bitwise_equal(actual.network.predict(X), expected.network.predict(X))


def test_native_thread_count_includes_requested_threads(client):
    initial_thread_count = count_native_threads(client)
    client.submit(Network([32, 256, 3], seed=0).predict, np.ones((1000, 32)), threads=2).result()
    assert count_native_threads(client) == initial_thread_count + 1
