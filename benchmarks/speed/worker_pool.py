"""Interleaved timing of libraries that each run in a separate process. Linux only.

A worker's CPU affinity mask determines its library's thread count. A worker is suspended while the
others run, so that its spinning threads cannot slow them down.
"""

import math
import multiprocessing
import os
import signal
import sys
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, Self

import numpy as np

from benchmarks.common.timing import Measurement, measure_min_seconds, time_call
from benchmarks.common.workloads import Workload
from benchmarks.speed.predictors import PREDICTOR_FACTORIES
from benchmarks.speed.trainers import TRAINER_FACTORIES

TRAINING_SAMPLE_SECONDS = 0.15
PREDICTION_SAMPLE_SECONDS = 0.05
MIN_VERIFICATION_STEP_COUNT = 160
MIN_VERIFICATION_ROW_COUNT = 300
MEASURE_REQUEST = "measure"


class WorkerConfig(NamedTuple):
    library: str
    thread_count: int


class Result(NamedTuple):
    seconds: float  # The minimum time per training step or prediction call.
    output: Any  # The test loss after a fixed number of steps, or the predictions, to verify.


def generate_verification_inputs(workload: Workload, rows_per_call: int) -> np.ndarray:
    """Return at least MIN_VERIFICATION_ROW_COUNT rows, in a multiple of `rows_per_call`."""
    call_count = math.ceil(MIN_VERIFICATION_ROW_COUNT / rows_per_call)
    return workload.generate_data(rows_per_call * call_count)[0]


def _prepare_training(library: str, workload: Workload) -> tuple[Measurement, float] | None:
    """Return a measurement of one step and the test loss, or None for an unsupported workload."""
    if (trainer := TRAINER_FACTORIES[library](workload)) is None:
        return None
    # The first call also performs any JIT compilation, which excludes it from the samples.
    trainer.train(math.ceil(MIN_VERIFICATION_STEP_COUNT / workload.steps_per_epoch))
    X, y = workload.generate_test_data()
    loss = workload.compute_loss(trainer.predict(X), y)
    epoch_count = math.ceil(TRAINING_SAMPLE_SECONDS / time_call(partial(trainer.train, 1)))
    step_count = epoch_count * workload.steps_per_epoch
    return lambda: time_call(partial(trainer.train, epoch_count)) / step_count, loss


def _prepare_prediction(
    library: str, workload: Workload, rows_per_call: int
) -> tuple[Measurement, np.ndarray] | None:
    """Return a measurement of one call and the predictions, or None for an unsupported workload."""
    if rows_per_call > 1 and library == "mlpfile":
        return None
    if (predict := PREDICTOR_FACTORIES[library](workload)) is None:
        return None
    inputs = generate_verification_inputs(workload, rows_per_call)
    batches = inputs.reshape(-1, rows_per_call, workload.input_count)
    if rows_per_call == 1 and library.startswith(("fastmlp", "NumPy", "mlpfile")):
        batches = batches[:, 0]  # These libraries accept a single row as a vector.
    outputs = np.vstack([np.array(predict(batch)).reshape(rows_per_call, -1) for batch in batches])
    X = batches[0]
    repeat_count = math.ceil(PREDICTION_SAMPLE_SECONDS / time_call(lambda: predict(X), 3))
    return lambda: time_call(lambda: predict(X), repeat_count), outputs


def _serve_requests(library: str, connection: Connection) -> None:
    """Prepare each workload that is received, and answer MEASURE_REQUEST with a sample of it."""
    measure = None
    while True:
        if (request := connection.recv()) == MEASURE_REQUEST:
            connection.send(measure())
            continue
        workload, rows_per_call = request
        try:
            if rows_per_call is None:
                prepared = _prepare_training(library, workload)
            else:
                prepared = _prepare_prediction(library, workload, rows_per_call)
        except ImportError as error:
            print(f"{library} skipped: {error}", file=sys.stderr)
            prepared = None
        measure, output = prepared or (None, None)
        connection.send(output)


class WorkerPool:
    """One process per WorkerConfig. Leaving the context terminates the processes."""

    def __init__(self, configs: list[WorkerConfig]) -> None:
        context = multiprocessing.get_context("spawn")
        cpus = sorted(os.sched_getaffinity(0))
        self._workers = {}
        for config in configs:
            connection, worker_connection = context.Pipe()
            process = context.Process(
                target=_serve_requests, args=(config.library, worker_connection)
            )
            os.sched_setaffinity(0, cpus[-config.thread_count :])  # The worker inherits this mask.
            process.start()
            worker_connection.close()
            self._workers[config] = process, connection
        os.sched_setaffinity(0, cpus)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process, _connection in self._workers.values():
            process.kill()

    def _send_request(self, config: WorkerConfig, request: object) -> Any:
        """Resume a worker, wait for its response to `request`, and suspend it again."""
        process, connection = self._workers[config]
        os.kill(process.pid, signal.SIGCONT)
        connection.send(request)
        response = connection.recv()
        os.kill(process.pid, signal.SIGSTOP)
        return response

    def time_workload(
        self, workload: Workload, round_count: int, rows_per_call: int | None = None
    ) -> dict[WorkerConfig, Result]:
        """Time the prediction of `rows_per_call` rows, or a training step if it is None."""
        outputs = {
            config: self._send_request(config, (workload, rows_per_call))
            for config in self._workers
        }
        measurements = {
            config: partial(self._send_request, config, MEASURE_REQUEST)
            for config, output in outputs.items()
            if output is not None
        }
        min_seconds = measure_min_seconds(measurements, round_count)
        return {config: Result(seconds, outputs[config]) for config, seconds in min_seconds.items()}
