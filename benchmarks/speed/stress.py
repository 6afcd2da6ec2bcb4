"""Measure leaks, scaling with the row count, Ctrl-C latency and CPU contention. Linux only."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from benchmarks.common.cli import create_parser
from benchmarks.common.machine import read_process_status
from benchmarks.common.reporting import format_table, report_sections
from benchmarks.common.timing import Call, collect_samples, time_call, time_interleaved
from benchmarks.common.workloads import BASE_WORKLOADS, Workload
from fastmlp import Network

WARMUP_CYCLE_COUNT = 2000
SMALL_ROW_COUNT = 500_000
LARGE_ROW_COUNT = 5_000_000
INTERRUPT_DELAY_SECONDS = 0.3
CONTENTION_WORKLOADS = BASE_WORKLOADS[2:5]
CONTENTION_FLOP_COUNT = 2e10
CONTENTION_ROUND_COUNT = 5
JOBLIB_WORKER_COUNT = 4


def measure_leaks(cycle_count: int) -> str:
    """Return the growth in resident memory and thread count over `cycle_count` networks."""
    X, y = Workload((8, 1), 1, 600).generate_data()

    def run_cycles(count: int) -> None:
        for index in range(count):
            # Every 50th batch is large enough to use the thread pool.
            row_count = 600 if index % 50 == 0 else 20
            network = Network([8, 40, 1], seed=index)
            network.fit(X[:row_count], y[:row_count], epochs=1, batch_size=row_count, threads=2)
            network.partial_fit(X[:2], y[:2])
            network.predict(X[:row_count], threads=2)

    run_cycles(WARMUP_CYCLE_COUNT)
    initial_kib = read_process_status("VmRSS")
    initial_thread_count = read_process_status("Threads")
    run_cycles(cycle_count)
    added_kib = read_process_status("VmRSS") - initial_kib
    added_thread_count = read_process_status("Threads") - initial_thread_count
    return f"{added_kib:+,} KiB, {added_thread_count:+} threads"


def measure_row_scaling() -> str:
    """Return the ratio of the epoch times on both row counts, and the peak memory per row."""
    network = Network([16, 64, 64, 1], "relu", seed=0)
    calls = {
        row_count: partial(network.fit, *Workload((16, 1), 1, row_count).generate_data(), epochs=1)
        for row_count in (SMALL_ROW_COUNT, LARGE_ROW_COUNT)
    }
    Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM, the peak resident memory.
    initial_kib = read_process_status("VmRSS")
    seconds = time_interleaved(calls, sample_seconds=1)
    bytes_per_row = 1024 * (read_process_status("VmHWM") - initial_kib) / LARGE_ROW_COUNT
    time_ratio = seconds[LARGE_ROW_COUNT] / seconds[SMALL_ROW_COUNT]
    return f"{time_ratio:.1f} times as long; {bytes_per_row:.1f} bytes per row"


def measure_interrupt_latency(call: Call) -> float:
    """Send SIGINT to this process during `call`, and return the seconds until it raises."""
    signal_times: list[float] = []

    def send_interrupt() -> None:
        signal_times.append(time.perf_counter())
        os.kill(os.getpid(), signal.SIGINT)

    threading.Timer(INTERRUPT_DELAY_SECONDS, send_interrupt).start()
    try:
        call()
    except KeyboardInterrupt:
        return time.perf_counter() - signal_times[0]
    raise AssertionError(f"call must run for over {INTERRUPT_DELAY_SECONDS} s to be interrupted")


def measure_max_interrupt_latency() -> str:
    # A shell starts background jobs with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    X, y = (
        np.broadcast_to(row, (10**7, row.shape[1]))
        for row in Workload((64, 1), 1, 1).generate_data()
    )
    latencies = []
    for width in (200, 1024):
        network = Network([64, width, width, 1], scale=False)
        calls = [
            partial(network.fit, X, y),
            partial(network.fit, X, y, solver="lbfgs"),
            partial(network.predict, X),
        ]
        latencies += map(measure_interrupt_latency, calls)
    return f"{max(latencies) * 1e3:.0f} ms"


def time_training(workload: Workload, thread_count: int | None) -> float:
    """Return the seconds that a fit of about CONTENTION_FLOP_COUNT operations takes."""
    X, y = workload.generate_data()
    network = Network(workload.layer_sizes, workload.activation, workload.output_activation)
    flops_per_epoch = workload.flops_per_step * workload.steps_per_epoch
    epoch_count = int(CONTENTION_FLOP_COUNT / flops_per_epoch) + 1
    history = network.fit(
        X, y, epochs=epoch_count, batch_size=workload.batch_size, threads=thread_count
    )
    return history.seconds


def measure_max_slowdown(measure: Callable[[Workload, int | None], float]) -> str:
    """Return the highest ratio of the total time with default threads to that with one thread."""
    ratios = []
    for workload in CONTENTION_WORKLOADS:
        measurements = {count: partial(measure, workload, count) for count in (None, 1)}
        samples = collect_samples(measurements, CONTENTION_ROUND_COUNT)
        ratios.append(sum(samples[None]) / sum(samples[1]))
    return f"{max(ratios):.2f} times as long as one thread"


def measure_busy_process_slowdown() -> str:
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2)]
    try:
        return measure_max_slowdown(time_training)
    finally:
        for process in processes:
            process.kill()


def measure_joblib_slowdown() -> str:
    with Parallel(JOBLIB_WORKER_COUNT) as pool:

        def time_parallel_training(workload: Workload, thread_count: int | None) -> float:
            jobs = (
                delayed(time_training)(workload, thread_count) for _ in range(JOBLIB_WORKER_COUNT)
            )
            return time_call(partial(pool, jobs))

        time_parallel_training(CONTENTION_WORKLOADS[0], 1)  # Starts the workers.
        return measure_max_slowdown(time_parallel_training)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--cycles", type=int, default=100_000, help="networks in the leak test")
    arguments = parser.parse_args()
    rows = [
        [
            f"{arguments.cycles:,} cycles of create, train, predict and delete",
            measure_leaks(arguments.cycles),
        ],
        [
            f"An epoch on {LARGE_ROW_COUNT:,} rows against {SMALL_ROW_COUNT:,}",
            measure_row_scaling(),
        ],
        [
            "Ctrl-C latency, maximum of six training and prediction calls",
            measure_max_interrupt_latency(),
        ],
        [
            "Default threads with two busy processes, worst of three",
            measure_busy_process_slowdown(),
        ],
        ["Default threads in four joblib workers, worst of three", measure_joblib_slowdown()],
    ]
    report_sections({"stress": format_table(["Test", "Result"], rows)}, arguments.write)


if __name__ == "__main__":
    main()
