"""Tables larger than the in-memory sample of a Dask fit, and their partitioning."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd

ROW_COUNT = 24_000


def make_noisy_data(row_count=ROW_COUNT, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 5))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.5 * rng.normal(size=row_count)


def make_labeled_data(row_count=ROW_COUNT, seed=0):
    X, y = make_noisy_data(row_count, seed)
    return X, np.digitize(y, [-0.5, 0.7])


def make_sales_data(row_count=ROW_COUNT, seed=0):
    """Return a table sorted by date, in which one category occurs only in the last rows."""
    rng = np.random.default_rng(seed)
    day = np.sort(rng.uniform(0, 700, row_count))
    shop = np.where(day > 650, rng.integers(4, size=row_count), rng.integers(3, size=row_count))
    size = rng.normal(size=row_count)
    frame = pd.DataFrame(
        {
            "date": pd.Timestamp("2020-01-01") + pd.to_timedelta(day.round(), "D"),
            "shop": np.array(["north", "south", "east", "new"])[shop],
            "size": np.where(rng.random(row_count) < 0.05, np.nan, size),
        }
    )
    target = day / 300 + np.array([0, 1, -1, 3])[shop] + np.sin(2 * size)
    return frame, pd.Series(target + 0.3 * rng.normal(size=row_count), name="sold")


def partition_arrays(*arrays, partition_count=6):
    return [
        dd.from_pandas(array, npartitions=partition_count)
        if hasattr(array, "iloc")
        else da.from_array(array, (-(-len(array) // partition_count), *array.shape[1:]))
        for array in arrays
    ]


def compute_mse(model, X, y):
    return np.mean((np.ravel(model.predict(X)) - np.ravel(y)) ** 2)
