"""Training on a Dask cluster, whose workers keep their shards and train in parallel."""

import gc
import os
import re
import signal

import dask.array as da
import numpy as np
import pytest
from dask.distributed import wait
from dask_data import (
    compute_mse,
    make_labeled_data,
    make_noisy_data,
    make_sales_data,
    partition_arrays,
)
from helpers import assert_bitwise_equal

from fastmlp import MLPRegressor, Network
from fastmlp._dask import executors, local_sgd

pytestmark = pytest.mark.usefixtures("client")


@pytest.fixture
def short_rounds(monkeypatch):
    """Shorten the rounds so that a small fit has enough of them to use a replica group."""
    monkeypatch.setattr(local_sgd, "_WORK_PER_ROUND", 2e7)


def count_transferred_bytes(client):
    def count_received_bytes(dask_worker):
        return sum(transfer["total"] for transfer in dask_worker.transfer_incoming_log)

    return sum(client.run(count_received_bytes).values())


def count_completed_rounds(client):
    def count_worker_rounds(dask_worker):
        return sum(
            event[1] == "put-in-memory" and "train" in str(event[0])
            for event in dask_worker.state.log
        )

    return np.array(list(client.run(count_worker_rounds).values()))


@pytest.mark.usefixtures("short_rounds")
def test_replica_group_matches_in_memory_fit_on_rows_sorted_by_class():
    (X, y), test_data = make_labeled_data(), make_labeled_data(seed=1)
    X, y, losses = X[y.argsort()], np.sort(y), []
    for data in (X, y), partition_arrays(X, y, partition_count=3):
        net = Network([5, 32, 32, 3], output="softmax", seed=0)
        net.fit(*data, epochs=20)
        losses.append(net.loss(*test_data))
    assert losses[1] < 1.03 * losses[0]


def test_ensemble_matches_in_memory_fit_on_rows_sorted_by_time():
    (X, y), test_data = make_sales_data(), make_sales_data(4000, 1)
    options = {"hidden_layer_sizes": (32, 32), "max_iter": 8, "members": 2}
    models, error_ratios = [], []
    for seed in range(3):  # last-bit changes of the inputs move one seed's ratio by about 1%
        in_memory = MLPRegressor(**options, random_state=seed).fit(X, y)
        model = MLPRegressor(**options, random_state=seed).fit(*partition_arrays(X, y))
        models.append(model)
        error_ratios.append(compute_mse(model, *test_data) / compute_mse(in_memory, *test_data))
    assert np.mean(error_ratios) < 1.03
    partitioned = models[0]
    assert_bitwise_equal(
        partitioned.predict(partition_arrays(X)[0]).compute(), partitioned.predict(X)
    )


def test_all_workers_train_without_transferring_rows(client):
    X = da.random.default_rng(0).normal(size=(200_000, 40), chunks=(25_000, -1))
    bytes_before, rounds_before = count_transferred_bytes(client), count_completed_rounds(client)
    Network([40, 8, 1], seed=0).fit(X, X[:, 0], epochs=3)
    assert count_transferred_bytes(client) - bytes_before < 0.01 * X.nbytes
    assert (count_completed_rounds(client) > rounds_before).all()


@pytest.mark.usefixtures("short_rounds")
def test_parameter_averaging_preserves_frozen_layers():
    net = Network([5, 32, 32, 1], seed=0)
    initial_weights = net.weights[0].copy()
    net.fit(*partition_arrays(*make_noisy_data()), epochs=20, frozen=[0])
    assert_bitwise_equal(net.weights[0], initial_weights)


@pytest.mark.usefixtures("short_rounds")
def test_worker_failure_does_not_change_result(client):
    def kill_worker(epoch):
        if epoch.number == 5:
            os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)

    data, results, initial_workers = (
        partition_arrays(*make_noisy_data()),
        [],
        set(client.nthreads()),
    )
    for callback in None, kill_worker:
        net = Network([5, 32, 32, 1], seed=0)
        net.fit(*data, epochs=20, callback=callback)
        results.append(net.get_parameters())
    assert set(client.nthreads()) != initial_workers
    assert_bitwise_equal(*results)
    client.wait_for_workers(2)


def test_fit_releases_worker_data(client, monkeypatch):
    monkeypatch.setattr(executors, "_POLL_SECONDS", 0.001)
    gc.collect()
    gc.disable()
    try:
        MLPRegressor(max_iter=1).fit(*partition_arrays(*make_sales_data()))
        client.nthreads()  # waits for the client's event loop to process the releases
        assert not [key for key in client.futures if re.search("pin_block|part", str(key))]
    finally:
        gc.enable()


@pytest.mark.parametrize("partition_count", [1, 3])
def test_fit_on_merged_or_persisted_frame(partition_count):
    X, y = make_sales_data()
    left, right = partition_arrays(X.reset_index(), y.reset_index()[::-1].reset_index(drop=True))
    merged = left.merge(right, on="index").repartition(npartitions=partition_count)
    wait(persisted := merged.persist())  # Dask may deadlock if two threads read one expression
    for frame in merged, persisted:
        model = MLPRegressor(max_iter=3, random_state=0).fit(frame[list(X)], frame["sold"])
        assert model.score(frame[list(X)], frame["sold"]) == pytest.approx(model.score(X, y))
        assert model.score(X, y) > 0.85
