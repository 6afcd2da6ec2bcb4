"""Multithreading: determinism, thread limits, concurrent calls, fork and signals."""

import multiprocessing
import os
import signal
import subprocess
import sys
import sysconfig
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from helpers import assert_bitwise_equal, make_random_network, make_regression_data
from scipy import sparse

from fastmlp import Network, _core
from fastmlp._network import get_model
from fastmlp._utils import blas, cpus
from fastmlp._utils.parallel import map_in_threads

# Layer sizes and batch sizes for four code paths: row shards, parallelism within a layer,
# multiple row blocks, and the row-major layout for small batches.
SHAPES = [
    ([20, 70, 3], 500),
    ([130, 400, 200, 2], 100),
    ([130, 400, 2], 600),
    ([600, 900, 2], 2),
]
requires_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="requires os.fork")


def train_and_evaluate(sizes, batch_size, thread_count, dtype="float32", make_array=np.asarray):
    X, y = make_regression_data(2 * batch_size + 1, sizes[0], sizes[-1])
    net = Network(sizes, "silu", dtype=dtype, seed=0)
    options = {"batch_size": batch_size, "dropout": 0.2, "l2": 1e-3, "threads": thread_count}
    history = net.fit(make_array(X), y, epochs=2, validation=(X, y), **options)
    return [
        net.get_parameters(),
        history.loss + history.validation_loss,
        net.predict(make_array(X), threads=thread_count),
        net.jacobian(X, threads=thread_count),
        net.loss_and_gradient(make_array(X), y, threads=thread_count)[1],
    ]


@pytest.mark.parametrize("make_array", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("sizes", "batch_size"), SHAPES)
def test_results_are_independent_of_thread_count(sizes, batch_size, dtype, make_array):
    expected = train_and_evaluate(sizes, batch_size, 1, dtype, make_array)
    for thread_count in (None, 3, 64):
        results = train_and_evaluate(sizes, batch_size, thread_count, dtype, make_array)
        for actual_result, expected_result in zip(results, expected, strict=True):
            assert_bitwise_equal(actual_result, expected_result)


@requires_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_thread_pool_works_after_fork():
    expected = train_and_evaluate(*SHAPES[1], 2)[0]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_bitwise_equal(
            pool.apply_async(train_and_evaluate, (*SHAPES[1], 2)).get(60)[0], expected
        )


@requires_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_child_forked_during_fit_can_train():
    X, y = make_regression_data()
    net, barrier = Network([3, 8, 1], seed=0), threading.Barrier(2)

    def wait_for_fork(_):
        barrier.wait()
        barrier.wait()

    child = multiprocessing.get_context("fork").Process(target=net.partial_fit, args=(X, y))
    threading.Thread(target=lambda: net.fit(X, y, epochs=1, callback=wait_for_fork)).start()
    barrier.wait()
    child.start()
    barrier.wait()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


@requires_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fork_resets_blas_thread_limit():
    X, y = make_regression_data()
    barrier = threading.Barrier(2)

    def wait_for_fork():
        with blas.limit_blas_threads(1), blas._lock:
            barrier.wait()
            barrier.wait()

    def check_limits_and_fit():
        assert threadpoolctl.threadpool_info() == expected_pools
        Network([3, 8, 1], seed=0).fit(X, y, solver="lm", epochs=2)

    child = multiprocessing.get_context("fork").Process(target=check_limits_and_fit)
    with threadpoolctl.threadpool_limits(2, "blas"):
        expected_pools = threadpoolctl.threadpool_info()
        (thread := threading.Thread(target=wait_for_fork)).start()
        barrier.wait()
        child.start()
        barrier.wait()
        thread.join()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


def test_predict_from_many_threads():
    net = make_random_network([30, 100, 4])
    batches = [
        make_regression_data(row_count, 30, seed=row_count)[0] for row_count in (1, 50, 900, 2000)
    ] * 10
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda X: net.predict(X, threads=2), batches))
    for X, result in zip(batches, results, strict=True):
        assert_bitwise_equal(result, net.predict(X))


MODEL_SWAP_PROGRAM = """
import time
import numpy as np
from fastmlp import Network
from fastmlp._network import get_model
from fastmlp._utils.parallel import map_in_threads

net, row, deadline = Network([2, 1], scale=False, seed=0), np.ones(2), time.monotonic() + 3
model, expected = get_model(net), net.predict(row)[0]

def swap_models():
    while time.monotonic() < deadline:
        net._compiled = model.copy().compiled  # frees the previous compiled model

def check_predictions():
    while time.monotonic() < deadline:
        assert net.predict(row)[0] == expected

map_in_threads(lambda task: task(), [swap_models] * 2 + [check_predictions] * 2, 4)
"""


def test_model_replacement_during_concurrent_predict():
    subprocess.run([sys.executable, "-c", MODEL_SWAP_PROGRAM], check=True, timeout=120)


def test_map_in_threads_runs_each_task_once():
    completed_tasks = []
    map_in_threads(completed_tasks.append, range(100_000), 4)
    assert Counter(completed_tasks) == Counter(range(100_000))


@pytest.mark.skipif(
    not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="requires a free-threaded build"
)
def test_extension_modules_do_not_enable_gil():
    program = """if True:
        import importlib, sys, fastmlp
        for isa in fastmlp._core.SUPPORTED_ISAS:
            for dtype in ("float32", "float64"):
                importlib.import_module(f"fastmlp._engines.{isa}_{dtype}")
        assert not sys._is_gil_enabled()
    """
    environment = {name: value for name, value in os.environ.items() if name != "PYTHON_GIL"}
    subprocess.run([sys.executable, "-c", program], check=True, env=environment)


def test_concurrent_fits_are_serialized():
    X, y = make_regression_data(2000, 10)
    shared_net, reference_net = Network([10, 60, 1], seed=0), Network([10, 60, 1], seed=0)
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(shared_net.fit, X, y, epochs=3) for _ in range(3)]
        while not all(future.done() for future in futures):
            assert np.isfinite(shared_net.predict(X)).all()
    expected = [reference_net.fit(X, y, epochs=3).loss for _ in futures]
    assert sorted(future.result().loss for future in futures) == sorted(expected)
    assert_bitwise_equal(shared_net.get_parameters(), reference_net.get_parameters())


def test_callback_can_raise_or_predict_but_not_train():
    X, y = make_regression_data()
    net, reference_net = Network([3, 8, 1], seed=0), Network([3, 8, 1], seed=0)
    options = {"learning_rate": 0.01}

    def predict_and_train(_):
        net.predict(X)
        net.partial_fit(X, y)

    with pytest.raises(RuntimeError, match="callback cannot train"):
        net.fit(X, y, callback=predict_and_train, **options)
    net.fit(X, y, epochs=1, **options)
    reference_net.fit(X, y, epochs=2, **options)
    assert_bitwise_equal(net.get_parameters(), reference_net.get_parameters())


def are_subnormals_enabled():
    return sys.float_info.min / float(len("four")) > 0


def test_flush_to_zero_does_not_leak():
    in_callback = []
    Network([3, 1]).fit(
        *make_regression_data(),
        epochs=1,
        callback=lambda _: in_callback.append(are_subnormals_enabled()),
    )
    assert in_callback == [True]
    assert are_subnormals_enabled()


def test_long_fit_leaves_no_subnormals(dtype):
    X, y = make_regression_data(32)
    net = Network([3, 8, 1], "relu", dtype=dtype, seed=0)
    net.fit(X, y, epochs=1)
    net.biases[0][::2] = -100
    net.fit(X, y, epochs=300, batch_size=1, l2=0.01, learning_rate=1e-3)
    for array in (net.get_parameters(), get_model(net).solver_state.arrays["velocity"]):
        assert not np.any((array != 0) & (abs(array) < np.finfo(dtype).tiny))


@pytest.mark.parametrize("call", ["epoch", "one batch", "predict"])
def test_sigint_interrupts_long_call_and_leaves_network_usable(call):
    row_count = 10**7  # an uninterrupted call would take minutes
    X, y = (
        np.broadcast_to(array[:1], (row_count, array.shape[1])) for array in make_regression_data()
    )
    net = Network([3, 700, 700, 1], scale=False, seed=0)
    in_handler = []

    def handle_sigint(*_):
        in_handler.append(are_subnormals_enabled())
        raise KeyboardInterrupt

    run_call = {
        "epoch": lambda: net.fit(X, y, epochs=1, shuffle=False),
        "one batch": lambda: net.fit(X, y, epochs=1, batch_size=row_count),
        "predict": lambda: net.predict(X),
    }[call]
    previous_handler = signal.signal(signal.SIGINT, handle_sigint)
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            run_call()
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert in_handler == [True]
    assert np.isfinite(net.partial_fit(X[:5], y[:5], learning_rate=1e-6).loss).all()


def test_threadpoolctl_limits_default_thread_count():
    before = _core.get_thread_limit()
    with threadpoolctl.threadpool_limits(1):
        assert _core.get_thread_limit() == 1
    assert _core.get_thread_limit() == before
    assert "fastmlp" in [pool["user_api"] for pool in threadpoolctl.threadpool_info()]


@pytest.mark.parametrize(
    ("affinity", "omp_num_threads", "quota", "expected"),
    [
        (8, "", np.inf, 8),
        (8, "3,1", np.inf, 3),
        (8, "many", 2.5, 2),
        (8, "0", 0.2, 1),
        (2, "9", 4, 2),
    ],
)
def test_cpu_count_is_minimum_of_limits(monkeypatch, affinity, omp_num_threads, quota, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", omp_num_threads)
    monkeypatch.setattr(cpus, "read_cgroup_quota", lambda: quota)
    assert cpus.limit_cpu_count(affinity) == expected
    assert _core.get_thread_limit() <= cpus.limit_cpu_count(os.cpu_count())


SINGLE_CPU_AFFINITY_CODE = {
    "linux": "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])",
    "win32": "from ctypes import *; "
    "assert windll.kernel32.SetProcessAffinityMask(c_void_p(-1), c_size_t(1))",
}


@pytest.mark.skipif(
    sys.platform not in SINGLE_CPU_AFFINITY_CODE, reason="requires CPU affinity support"
)
def test_affinity_mask_limits_default_thread_count():
    program = f"import fastmlp; {SINGLE_CPU_AFFINITY_CODE[sys.platform]}; fastmlp.show_config()"
    assert "threads: up to 1\n" in subprocess.check_output(
        [sys.executable, "-c", program], text=True
    )


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"self": "0::/a/b", "a/b/cpu.max": "max 100000", "a/cpu.max": "150000 100000"}, 1.5),
        ({"self": "3:cpu,cpuacct:/", "cpu/cpu.cfs_quota_us": "4", "cpu/cpu.cfs_period_us": "2"}, 2),
        ({"self": "3:cpu:/", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "2"}, np.inf),
    ],
)
def test_read_cgroup_quota(tmp_path, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpus.read_cgroup_quota(str(tmp_path), str(tmp_path / "self")) == expected


WORKER_STATE_PROGRAM = """
import os, pathlib, time
import numpy as np
from fastmlp import Network

X, before = np.ones((2000, 30)), set(os.listdir("/proc/self/task"))
net = Network([30, 100, 1], seed=0)
net.fit(X[:8], X[:8, 0], epochs=50)
net.predict(X[:100])
assert set(os.listdir("/proc/self/task")) == before, "a small workload started a thread"
net.predict(X, threads=2)
[worker] = set(os.listdir("/proc/self/task")) - before
while "sleeping" not in pathlib.Path("/proc/self/task", worker, "status").read_text():
    time.sleep(0.01)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="requires /proc")
@pytest.mark.skipif("tsan" in os.environ.get("LD_PRELOAD", ""), reason="TSan starts its own thread")
def test_small_workloads_run_serially_and_idle_workers_sleep():
    subprocess.run([sys.executable, "-c", WORKER_STATE_PROGRAM], check=True, timeout=60)


def test_process_exits_while_daemon_thread_predicts():
    program = """if True:
        import threading, time, numpy as np, fastmlp
        net = fastmlp.Network([3, 700, 700, 1])
        X = np.broadcast_to(np.ones(3), (10**7, 3))
        threading.Thread(target=lambda: net.predict(X, threads=2), daemon=True).start()
        time.sleep(0.2)

        class SlowFinalizer:
            def __del__(self, sleep=time.sleep):
                sleep(0.2)

        finalizer = SlowFinalizer()
    """
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
