"""Measure the loss, speed, network traffic and memory of Dask fits on Parquet files. Linux only.

Each part takes several minutes. `memory` needs 5 GiB in the temporary directory.
"""

import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest import mock

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.distributed import Client, LocalCluster
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits

from benchmarks.common.cli import create_parser
from benchmarks.common.machine import describe_machine, read_process_status
from benchmarks.common.reporting import format_number, format_table, report_sections
from benchmarks.common.timing import measure_min_seconds, time_call
from fastmlp import MLPClassifier, MLPRegressor, Network
from fastmlp._dask.local_sgd import LocalSGD

MIB = 2**20
COLUMN_COUNT = 24
CLASS_COUNT = 6
TEACHER_WIDTH = 24
PARTITION_COUNT = 12
TEST_ROW_COUNT = 50_000
CLASSIFICATION = "classification"
NOISY_REGRESSION = "noisy regression"
NOISE_STD_BY_TASK = {NOISY_REGRESSION: 1, "low-noise regression": 0.1}

LOSS_ROW_COUNT = 400_000
LOSS_SEED_COUNT = 3
SPEED_ROW_COUNT = 800_000
SPEED_ROUND_COUNT = 3
TRAFFIC_ROW_COUNT = 1_000_000
TRAFFIC_EPOCH_COUNT_BY_WIDTH = {64: 24, 128: 8, 512: 2}
DEFAULT_BATCH_SIZE = 256  # The batch size that Network.fit selects for TRAFFIC_ROW_COUNT rows.
WORKER_MEMORY_LIMIT_MIB = 640
MIN_DATASET_MIB = 4 * WORKER_MEMORY_LIMIT_MIB
ROWS_PER_FILE = 100_000

FitFunction = Callable[[Any, str, int], Any]


def generate_frame(row_count: int, task: str, seed: int) -> pd.DataFrame:
    """Return inputs and the noisy outputs `y` of a fixed random network, sorted by `y`."""
    teacher_rng = np.random.default_rng(0)
    hidden_weights = teacher_rng.normal(size=(COLUMN_COUNT, TEACHER_WIDTH))
    output_weights = teacher_rng.normal(size=(TEACHER_WIDTH, CLASS_COUNT))
    rng = np.random.default_rng([1, seed])
    X = rng.normal(size=(row_count, COLUMN_COUNT))
    scores = np.tanh(X @ hidden_weights / 3) @ output_weights
    if task == CLASSIFICATION:
        y = (scores + 0.5 * rng.gumbel(size=scores.shape)).argmax(axis=1)
    else:
        y = scores[:, 0] + rng.normal(0, NOISE_STD_BY_TASK[task], row_count)
    return pd.DataFrame(X).add_prefix("x").assign(y=y).sort_values("y")


def split_target(frame: Any) -> tuple[Any, Any]:
    return frame.drop(columns="y"), frame["y"]


@contextmanager
def as_parquet_files(frame: pd.DataFrame) -> Iterator[dd.DataFrame]:
    """Write `frame` to temporary Parquet files, and yield a Dask frame that reads them."""
    with tempfile.TemporaryDirectory() as directory:
        dd.from_pandas(frame.reset_index(drop=True), npartitions=PARTITION_COUNT).to_parquet(
            directory
        )
        yield dd.read_parquet(directory)


@contextmanager
def start_cluster(worker_count: int, **options: Any) -> Iterator[Client]:
    cluster = LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        **options,
    )
    with cluster, Client(cluster) as client:
        yield client


def fit_network(
    frame: Any, task: str, seed: int, width: int = 128, epoch_count: int = 20
) -> Network:
    output_count = CLASS_COUNT if task == CLASSIFICATION else 1
    output_activation = "softmax" if task == CLASSIFICATION else "identity"
    network = Network(
        [COLUMN_COUNT, width, width, output_count], "relu", output_activation, seed=seed
    )
    network.fit(*split_target(frame), epochs=epoch_count, progress=False)
    return network


def fit_estimator(frame: Any, task: str, seed: int) -> Any:
    estimator_class = MLPClassifier if task == CLASSIFICATION else MLPRegressor
    return estimator_class(random_state=seed).fit(*split_target(frame))


FIT_FUNCTIONS: dict[str, FitFunction] = {"`Network`": fit_network, "Estimator": fit_estimator}


def compute_test_loss(model: Any, task: str) -> float:
    """Return the log loss or the mean squared error on new rows."""
    X, y = split_target(generate_frame(TEST_ROW_COUNT, task, 1))
    if task == CLASSIFICATION:
        return log_loss(y, getattr(model, "predict_proba", model.predict)(X))
    return np.mean((model.predict(X).ravel() - y) ** 2)


def measure_loss() -> str:
    """Return a table of the mean and the maximum test loss, relative to the in-memory mean."""
    rows = []
    for (label, fit), task in product(FIT_FUNCTIONS.items(), (CLASSIFICATION, *NOISE_STD_BY_TASK)):
        frame = generate_frame(LOSS_ROW_COUNT, task, 0)
        losses = []
        with as_parquet_files(frame) as dask_frame:
            for data, worker_count in (frame, 0), (dask_frame, 0), (dask_frame, 2):
                with start_cluster(worker_count) if worker_count else nullcontext():
                    models = (fit(data, task, seed) for seed in range(LOSS_SEED_COUNT))
                    losses.append([compute_test_loss(model, task) for model in models])
        ratios = np.array(losses) / np.mean(losses[0])
        rows.append([label, task, *(f"{row.mean():.3f} ({row.max():.3f})" for row in ratios)])
        print(*rows[-1], flush=True)
    return format_table(["Fit", "Target", "In memory", "No cluster", "Two workers"], rows)


def time_fit(fit: FitFunction, frame: Any, worker_count: int) -> float:
    """Return the seconds of a fit on a new cluster, or on one thread if `worker_count` is 0."""
    with start_cluster(worker_count) if worker_count else threadpool_limits(1):
        return time_call(partial(fit, frame, NOISY_REGRESSION, 0))


def measure_speed() -> str:
    frame = generate_frame(SPEED_ROW_COUNT, NOISY_REGRESSION, 0)
    rows = []
    with as_parquet_files(frame) as dask_frame:
        for label, fit in FIT_FUNCTIONS.items():
            measurements = {
                worker_count: partial(
                    time_fit, fit, dask_frame if worker_count else frame, worker_count
                )
                for worker_count in range(3)
            }
            seconds = measure_min_seconds(measurements, SPEED_ROUND_COUNT)
            times = (f"{format_number(value)} s" for value in seconds.values())
            rows.append([label, *times, f"{seconds[1] / seconds[2]:.2f}×"])
    return format_table(
        ["Fit", "In memory, one thread", "One worker", "Two workers", "Speedup"], rows
    )


def read_loopback_bytes() -> int:
    return int(re.findall(r"lo:\s*(\d+)", Path("/proc/net/dev").read_text())[0])


@contextmanager
def record_rounds() -> Iterator[list[tuple[int, float]]]:
    """Yield a list that receives the loopback byte count and the time at each round's start."""
    samples = []
    run_round = LocalSGD._run_round

    def run_recorded_round(*arguments: Any) -> Any:
        samples.append((read_loopback_bytes(), time.perf_counter()))
        return run_round(*arguments)

    with mock.patch.object(LocalSGD, "_run_round", run_recorded_round):
        yield samples


def measure_traffic() -> str:
    """Return a table of the loopback traffic per synchronization round, after the first epoch."""
    worker_count = 2
    rows = []
    with (
        as_parquet_files(generate_frame(TRAFFIC_ROW_COUNT, NOISY_REGRESSION, 0)) as dask_frame,
        start_cluster(worker_count),
    ):
        for width, epoch_count in TRAFFIC_EPOCH_COUNT_BY_WIDTH.items():
            with record_rounds() as samples:
                network = fit_network(dask_frame, NOISY_REGRESSION, 0, width, epoch_count)
            rounds_per_epoch = len(samples) // epoch_count
            round_bytes, round_seconds = np.diff(samples[rounds_per_epoch:], axis=0).mean(axis=0)
            worker_bytes = round_bytes / worker_count
            steps_per_round = epoch_count * TRAFFIC_ROW_COUNT / DEFAULT_BATCH_SIZE / len(samples)
            values = (
                network.n_parameters,
                1e3 * round_seconds,
                worker_bytes / 1e3,
                worker_bytes / steps_per_round,
            )
            rows.append([f"{COLUMN_COUNT}-{width}-{width}-1", *map(format_number, values)])
    header = ["Network", "Parameters", "Round, ms", "kB per worker and round", "Bytes per step"]
    return format_table(header, rows)


def read_peak_mib() -> float:
    return read_process_status("VmHWM") / 1024


def fit_with_memory_limit(directory: str, worker_count: int, result_queue: Any) -> None:
    """Fit for one epoch, and enqueue the client's peak MiB, the workers' peak and the test loss."""
    memory_limit = WORKER_MEMORY_LIMIT_MIB * MIB
    with (
        start_cluster(worker_count, memory_limit=memory_limit)
        if worker_count
        else nullcontext() as client
    ):
        initial_workers = set(client.nthreads()) if client else set()
        X, y = split_target(dd.read_parquet(directory))
        model = MLPRegressor(max_iter=1, random_state=0).fit(X, y)
        worker_peaks = client.run(read_peak_mib) if client else {}
    # Dask restarts a worker that exceeds its memory limit, which changes the worker's address.
    assert set(worker_peaks) == initial_workers, (
        f"expected the workers {initial_workers} after the fit, got {set(worker_peaks)}"
    )
    client_peak = read_peak_mib()
    worker_peak = max(worker_peaks.values(), default=None)
    result_queue.put((client_peak, worker_peak, compute_test_loss(model, NOISY_REGRESSION)))


def measure_memory() -> str:
    context = get_context("spawn")
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        total_bytes = 0
        file_count = 0
        while total_bytes < MIN_DATASET_MIB * MIB:
            path = Path(directory, f"{file_count}.parquet")
            # Seed 1 is reserved for the test rows.
            frame = generate_frame(ROWS_PER_FILE, NOISY_REGRESSION, seed=2 + file_count)
            frame.to_parquet(path, index=False, use_dictionary=False)
            total_bytes += path.stat().st_size
            file_count += 1
        for label, worker_count in ("No cluster", 0), ("Two workers", 2):
            result_queue = context.SimpleQueue()
            process = context.Process(
                target=fit_with_memory_limit, args=(directory, worker_count, result_queue)
            )
            process.start()
            process.join()
            assert process.exitcode == 0, f"the fit exited with code {process.exitcode}"
            rows.append([label, *map(format_number, result_queue.get())])
    caption = (
        f"{file_count * ROWS_PER_FILE:,} rows in {file_count} files of "
        f"{total_bytes / MIB:,.0f} MiB in total."
    )
    header = ["Cluster", "Client peak, MiB", "Worker peak, MiB", "MSE (noise variance 1)"]
    return f"{caption}\n\n{format_table(header, rows)}"


MEASUREMENTS_BY_NAME = {
    "loss": measure_loss,
    "speed": measure_speed,
    "traffic": measure_traffic,
    "memory": measure_memory,
}


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("part", choices=MEASUREMENTS_BY_NAME)
    arguments = parser.parse_args()
    print(describe_machine(["dask"]))
    report_sections({arguments.part: MEASUREMENTS_BY_NAME[arguments.part]()}, arguments.write)


if __name__ == "__main__":
    main()
