"""Training and prediction on memory-mapped arrays."""

import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_bitwise_equal, make_random_network
from model_cases import run_command
from numpy.lib.format import open_memmap

from fastmlp import Network

REPOSITORY_ROOT = Path(__file__).parents[2]
ROW_COUNT = 8000
COLUMN_COUNT = 256


@pytest.mark.parametrize(
    ("file_dtype", "order", "options"),
    [(file_dtype, "C", {}) for file_dtype in ["?", "u1", "i2", "i8", "f2", "f4", "f8", ">f4", "g"]]
    + [("f4", "F", {}), ("f4", "C", {"validation": 0.2}), ("f4", "C", {"solver": "rprop"})],
)
def test_read_only_memory_map_trains_without_copy(file_dtype, order, options, tmp_path):
    values = (
        np.random.default_rng(0)
        .integers(0, 100, (ROW_COUNT, COLUMN_COUNT))
        .astype(file_dtype, order)
    )
    np.save(tmp_path / "X.npy", values)
    np.save(tmp_path / "y.npy", values[:, 0])
    X, y = (np.load(tmp_path / name, mmap_mode="r") for name in ("X.npy", "y.npy"))
    out = open_memmap(tmp_path / "out.npy", "w+", np.float64, (ROW_COUNT, 1))
    mapped, copied = (Network([COLUMN_COUNT, 4, 1], seed=0) for _ in range(2))
    copied.fit(np.array(X, np.float64, order="C"), np.array(y, np.float64), epochs=1, **options)

    tracemalloc.start()
    try:
        mapped.fit(X, y, epochs=1, **options)
        mapped.predict(X, out=out)
        assert tracemalloc.get_traced_memory()[1] < X.nbytes / 8
    finally:
        tracemalloc.stop()
    assert_bitwise_equal(np.asarray(out), copied.predict(np.array(X, np.float64)))


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA is enforced only on Linux")
def test_fit_and_predict_under_heap_limit():
    code = """if True:
        from benchmarks.speed.out_of_core import run_with_heap_limit
        print(run_with_heap_limit("float32", 64))
    """
    assert "'8 MiB'" in run_command(sys.executable, "-c", code, cwd=REPOSITORY_ROOT)


def test_row_offsets_beyond_32_bits(tmp_path):
    """The file is sparse: only the rows that are written use disk space."""
    table = np.memmap(tmp_path / "sparse", np.int8, "w+", shape=(2**29, 12))
    X = table[:: 2**23]
    X[...] = values = np.random.default_rng(0).integers(-3, 4, X.shape)
    mapped, copied = (make_random_network([12, 4, 1]) for _ in range(2))
    mapped.fit(X, values[:, 0], epochs=2)
    copied.fit(values, values[:, 0], epochs=2)
    assert_bitwise_equal(mapped.predict(X), copied.predict(values))
    (tmp_path / "sparse").unlink()
