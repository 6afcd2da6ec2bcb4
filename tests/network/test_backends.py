"""A backend other than Dask can supply its own `Dataset` through `register_backend`."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import assert_bitwise_equal, make_regression_data

from fastmlp import Network
from fastmlp._data import backends


class ChunkedArray:
    def __init__(self, array):
        self.row_chunks = np.array_split(array, 4)
        self.ndim = array.ndim

    def concatenate_chunks(self):
        return np.concatenate(self.row_chunks)


class DelegatingDataset:
    """The part of `Dataset` that a plain `fit` uses, without inheriting from `ArrayDataset`."""

    def __init__(self, data):
        self._data = data
        self.row_count = data.row_count

    def get_moment_matched_sample(self):
        return self._data

    def make_objective(self, *args):
        return self._data.make_objective(*args)


def scan_partitions(X, y, weights, groups, has_classes):
    def encode_rows(sample, convert, allow_missing):
        return DelegatingDataset(convert(X.concatenate_chunks(), y, weights))

    first_chunk = X.row_chunks[0]
    sample = (first_chunk, y[: len(first_chunk)], None, None)
    return SimpleNamespace(sample=sample, is_fully_sampled=False, encode=encode_rows)


def predict_lazily(predict, X, probe_row_count):
    return map(predict, X.row_chunks)


@pytest.fixture
def chunked_backend(monkeypatch):
    module = SimpleNamespace(scan_partitions=scan_partitions, predict_lazily=predict_lazily)
    monkeypatch.setitem(sys.modules, "chunked_backend", module)
    monkeypatch.setattr(backends, "_MODULE_BY_ATTRIBUTE", dict(backends._MODULE_BY_ATTRIBUTE))
    backends.register_backend("concatenate_chunks", "chunked_backend")
    yield
    backends.find_backend.cache_clear()


@pytest.mark.usefixtures("chunked_backend")
def test_fit_and_predict_dispatch_to_registered_backend():
    X, y = make_regression_data()
    net, reference_net = (Network([3, 8, 1], seed=0) for _ in range(2))
    assert net.fit(ChunkedArray(X), y, epochs=3).loss == reference_net.fit(X, y, epochs=3).loss
    assert_bitwise_equal(
        np.concatenate(list(net.predict(ChunkedArray(X)))), reference_net.predict(X)
    )
