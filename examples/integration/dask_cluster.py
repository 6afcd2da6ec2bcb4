"""Run a grid search, `sizing.search`, `fit` and `predict` on a Dask cluster."""

import dask.array as da
import joblib
import numpy as np
from dask.distributed import Client, LocalCluster
from sklearn.model_selection import GridSearchCV

from fastmlp import MLPRegressor, Network, sizing

if __name__ == "__main__":  # Dask's worker processes import this file
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2))
    y = np.tanh(2 * X[:, 0]) - np.tanh(X[:, 1] + 1) + rng.normal(0, 0.05, 300)
    grid = GridSearchCV(MLPRegressor(random_state=0), {"hidden_layer_sizes": [(4,), (16,)]}, cv=2)
    X_dask = da.random.default_rng(0).normal(size=(400_000, 2), chunks=(50_000, -1))

    cluster = LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster):
        with joblib.parallel_config(backend="dask"):
            grid.fit(X, y)
            net = sizing.search(X, y, task="regression", seed=0).network
        predictions = net.predict(X_dask)  # returns a lazy Dask array
        student = Network([2, 16, 1], seed=0)
        student.fit(X_dask, predictions, epochs=2)  # runs on the workers
        predictions = predictions.compute()

    print(grid.best_params_, net, predictions.shape)
    assert grid.best_score_ > 0.9
    assert np.std(net.predict(X)[:, 0] - y) < 0.1
    assert np.std(student.predict(X) - net.predict(X)) < 0.05
    assert np.array_equal(predictions, net.predict(X_dask.compute()))
