"""fastmlp must preserve the threads, signals and floating-point state of its host process."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import joblib
import numpy as np
import pytest
import threadpoolctl
from helpers import make_regression_data

from fastmlp import MLPRegressor, Network

X, Y = make_regression_data(300)


def run_python(code, **environment):
    command = [sys.executable, "-c", f"if True:{code}"]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_blas_thread_count_is_restored_after_concurrent_fits():
    def fit_network(width):
        Network([3, width, 1], seed=0).fit(X, Y, solver="lm", epochs=20)

    initial = threadpoolctl.threadpool_info()
    for _ in range(3):
        with ThreadPoolExecutor(4) as pool:
            results = pool.map(fit_network, range(5, 40, 3))
            fit_network(20)
            list(results)
        assert threadpoolctl.threadpool_info() == initial


def test_minimal_stderr_gets_no_progress_bar(monkeypatch):
    log = []
    monkeypatch.setattr(sys, "stderr", SimpleNamespace(write=log.append, flush=lambda: None))
    Network([3, 1]).fit(
        X, Y, epochs=2, callback=lambda epoch: time.sleep(1.05 * (epoch.number < 2))
    )
    assert not log


@pytest.mark.skipif(
    os.uname().machine != "x86_64", reason="most Arm CPUs have no floating-point traps"
)
def test_snapshot_calls_trigger_no_floating_point_traps():
    code = """
        import ctypes, ctypes.util, numpy as np, fastmlp
        libm = ctypes.CDLL(ctypes.util.find_library("m"))
        traps = 1 | 4 | 8  # FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW
        snapshot = fastmlp.Network([3, 5, 3], output="softmax", seed=0).snapshot()
        X = np.ones((21, 3))
        out = np.empty((21, 3, 3))
        c_api = fastmlp.Snapshot.ctypes
        nan_and_infinities = np.uint32([0x7F800001, 0x7F800000, 0xFF800000])
        for function in c_api.predict, c_api.jacobian:
            for row_count in 1, 3, 21:
                scratch = np.resize(nan_and_infinities, snapshot.scratch_bytes)
                libm.feenableexcept(traps)
                function(snapshot.handle, X.ctypes, row_count, out.ctypes, scratch.ctypes)
                assert libm.fedisableexcept(traps) == traps
    """
    run_python(code)


def test_all_cpus_means_local_cpu_count():
    class Cluster(joblib.parallel.SequentialBackend):
        def effective_n_jobs(self, n_jobs):
            return 200

    model = MLPRegressor(300, max_iter=1).fit(X, Y[:, 0]).set_params(n_jobs=-1)
    initial = len(os.listdir("/proc/self/task"))
    with joblib.parallel_config(Cluster()):
        model.predict(np.tile(X, (100, 1)))
    assert len(os.listdir("/proc/self/task")) < initial + os.cpu_count()


def test_worker_threads_block_signals():
    code = """
        import os, time, numpy as np, fastmlp
        initial = set(os.listdir("/proc/self/task"))
        fastmlp.Network([99, 99]).predict(np.ones((999, 99)), threads=2)
        time.sleep(0.2)  # libc blocks all signals in a new thread until it starts
        (worker,) = set(os.listdir("/proc/self/task")) - initial
        print(open(f"/proc/self/task/{worker}/status").read().split("SigBlk:")[1].split()[0])
    """
    blocked_mask = int(run_python(code), 16)
    for signal_number in signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGRTMIN:
        assert blocked_mask >> (signal_number - 1) & 1


def test_sigint_interrupts_lapack_call():
    code = """
        import os, signal, threading, numpy as np, fastmlp
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def block_until_timeout(matrix):  # like LAPACK, it delays signal handlers
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            os.kill(os.getpid(), signal.SIGINT)
            threading.Event().wait(20)
            os._exit(1)

        np.linalg.eigvalsh = block_until_timeout
        X = np.linspace(0, 1, 9)
        try:
            fastmlp.Network([1, 300, 1]).fit(X, X, solver="lm", l2="bayes")
        except KeyboardInterrupt:
            os._exit(0)
    """
    run_python(code, OPENBLAS_NUM_THREADS="1")


def test_lapack_memory_error_names_the_solver(monkeypatch):
    def raise_memory_error(matrix):
        raise MemoryError

    monkeypatch.setattr(np.linalg, "cholesky", raise_memory_error)
    with pytest.raises(MemoryError, match="solver='lm' cannot allocate"):
        Network([3, 1]).fit(X, Y, solver="lm")


def test_fit_after_main_thread_exits():
    code = """
        import threading, numpy as np, fastmlp

        def fit_network():
            threading.main_thread().join()
            print(fastmlp.Network([1, 3, 1]).fit(np.arange(9), np.arange(9), solver="lm"))

        threading.Thread(target=fit_network).start()
    """
    assert run_python(code)
