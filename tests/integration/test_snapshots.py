"""Snapshots and the C API in fastmlp.h."""

import copy
import ctypes
import gc
import mmap
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import DTYPES, assert_bitwise_equal, make_random_network
from model_cases import CASES, EXAMPLES, STRICT_C, make_network_and_inputs, run_command

import fastmlp

C_API = fastmlp.Snapshot.ctypes
GUARD_BYTE = 0xFF  # as floats, these bytes are NaN


def call_snapshot(snapshot, method, X):
    """Call `method` with unaligned, NaN-filled scratch, and check for out-of-bounds writes."""
    shape = (len(X), snapshot.n_outputs, snapshot.n_inputs)[: 2 if method == "predict" else 3]
    out = np.full((len(X) + 2, *shape[1:]), 7, X.dtype)
    scratch = np.full(snapshot.scratch_bytes + 130, GUARD_BYTE, np.uint8)
    function = getattr(C_API, method + "f" * (X.dtype == np.float32))
    status = function(snapshot.handle, X.ctypes, len(X), out[1:].ctypes, scratch[65:].ctypes)
    assert np.all(out[[0, -1]] == 7)
    assert np.all(scratch[:65] == GUARD_BYTE)
    assert np.all(scratch[-65:] == GUARD_BYTE)
    return out[1:-1], status


def assert_snapshot_matches(net, X, row_counts):
    snapshot = net.snapshot()
    for method in ("predict", "jacobian"):
        for rows in (X[:count].astype(io) for count in row_counts for io in DTYPES):
            actual, status = call_snapshot(snapshot, method, rows)
            assert status == 0
            assert_bitwise_equal(actual, getattr(net, method)(rows, out=np.empty_like(actual)))


@pytest.mark.parametrize("case", CASES)
def test_c_calls_match_methods_bitwise(case, dtype, isa):
    assert_snapshot_matches(*make_network_and_inputs(case, dtype), row_counts=(1, 2, 9, 40))


@pytest.mark.parametrize("sizes", [[1, 1], [700, 300, 2], [3, 900, 5, 40]], ids=str)
def test_scratch_size_suffices_for_any_shape_and_row_count(sizes, dtype, isa):
    X = np.random.default_rng(0).normal(size=(260, sizes[0]))
    assert_snapshot_matches(make_random_network(sizes, dtype=dtype), X, row_counts=(1, 4, 260))


@pytest.mark.parametrize("row_count", [1, 3, 16, 32, 40])
def test_no_read_past_end_of_input(row_count, dtype, isa):
    net, X = make_network_and_inputs("scaled", dtype)
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    readable, guard_page = np.split(pages, 2)
    assert ctypes.CDLL(None).mprotect(guard_page.ctypes, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    page_end_inputs = readable[-X[:row_count].nbytes :].view(dtype).reshape(row_count, -1)
    page_end_inputs[...] = X[:row_count]
    assert_bitwise_equal(
        call_snapshot(net.snapshot(), "predict", page_end_inputs)[0], net.predict(X[:row_count])
    )


def test_zero_rows_returns_success():
    net, X = make_network_and_inputs("tanh")
    assert call_snapshot(net.snapshot(), "predict", X[:0])[1] == 0


@pytest.mark.parametrize(
    ("case", "invalid_value"), [("relu", np.nan), ("tanh", np.inf), ("encoded", np.inf)]
)
def test_non_finite_input_is_reported_and_affects_only_its_row(case, invalid_value):
    net, X = make_network_and_inputs(case)
    snapshot = net.snapshot()
    X[0, 1] = invalid_value
    y, status = call_snapshot(snapshot, "predict", X)
    assert status == call_snapshot(snapshot, "predict", X[:1])[1] == 1
    assert_bitwise_equal(y[1:], net.predict(X[1:]))
    assert call_snapshot(snapshot, "predict", X[1:])[1] == 0


def test_retained_handle_outlives_network_and_snapshot():
    net, X = make_network_and_inputs("encoded")
    expected = net.predict(X)
    snapshot = net.snapshot()
    handle = snapshot.handle
    scratch = snapshot.new_scratch()
    C_API.retain(handle)
    net.set_parameters(np.zeros(net.n_parameters))
    del net, snapshot
    gc.collect()
    _reusing_freed_memory = [make_network_and_inputs(case)[0].snapshot() for case in CASES]
    y = np.empty_like(expected)
    C_API.predictf(handle, X.ctypes, len(X), y.ctypes, scratch.ctypes)
    C_API.release(handle)
    assert_bitwise_equal(y, expected)


def test_unreferenced_snapshots_are_freed():
    def count_resident_pages():
        return int(Path("/proc/self/statm").read_text().split()[1])

    net = make_random_network([500, 500])  # 500 pages
    initial_page_count = count_resident_pages()
    for _ in range(400):
        snapshot = net.snapshot()
        C_API.retain(snapshot.handle)
        C_API.release(snapshot.handle)
    # The bound allows for ASan's quarantine of freed memory.
    assert count_resident_pages() - initial_page_count < 400 * 500 / 2


def test_concurrent_calls_share_one_handle():
    net, X = make_network_and_inputs("scaled")
    snapshot = net.snapshot()
    tables = [np.tile(X[shift:], (200, 1)) for shift in range(16)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda table: call_snapshot(snapshot, "predict", table)[0], tables))
    for table, result in zip(tables, results, strict=True):
        assert_bitwise_equal(result, net.predict(table))


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.copy])
def test_snapshot_cannot_be_pickled_or_copied(duplicate):
    with pytest.raises(TypeError, match="pickle"):
        duplicate(make_random_network([2, 1]).snapshot())


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_header_compiles_as_c99_and_requires_no_library(compiler, tmp_path):
    (tmp_path / "caller.c").write_text(
        """
        #include "fastmlp.h"
        size_t encode_sizes(const fastmlp_model *m)
        { return 10 * fastmlp_n_inputs(m) + fastmlp_n_outputs(m); }
        """
        + "".join(
            f"int {name}(const fastmlp_model *m, void *x, void *y, void *scratch)"
            f"{{ return fastmlp_{name}(m, x, 40, y, scratch); }}\n"
            for name in ("predict", "predictf", "jacobian", "jacobianf")
        )
    )
    flags = [*STRICT_C, "-I", fastmlp.get_include(), "-shared", "-fPIC", "-Wl,--no-undefined"]
    run_command(
        compiler, *flags, "caller.c", EXAMPLES / "simulator.c", "-o", "caller.so", cwd=tmp_path
    )
    library = ctypes.CDLL(tmp_path / "caller.so")
    net, X = make_network_and_inputs("scaled")
    snapshot = net.snapshot()
    handle = ctypes.c_void_p(snapshot.handle)
    scratch = snapshot.new_scratch()
    assert library.encode_sizes(handle) == 43
    for method in ("predict", "jacobian"):
        for suffix, rows in (("f", X), ("", X.astype(np.float64))):
            expected = getattr(net, method)(rows)
            out = np.empty_like(expected)
            assert library[method + suffix](handle, rows.ctypes, out.ctypes, scratch.ctypes) == 0
            assert_bitwise_equal(out, expected)


def test_header_compiles_as_cpp():
    header = Path(fastmlp.get_include(), "fastmlp.h")
    run_command("g++", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", "-x", "c++", header)


def test_cython_finds_declarations_in_installed_package(tmp_path):
    site_packages = Path(fastmlp.__file__).parent.parent
    output = tmp_path / "simulation.c"
    run_command(
        sys.executable,
        "-m",
        "cython",
        "-I",
        site_packages,
        EXAMPLES / "simulation.pyx",
        "-o",
        output,
    )
    assert "fastmlp_predict(" in output.read_text()
