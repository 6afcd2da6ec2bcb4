"""pytest-benchmark cases that compare each kernel, an epoch and prediction with NumPy."""

import pytest
from threadpoolctl import threadpool_limits

from benchmarks.common.workloads import BASE_WORKLOADS, PREDICTION_ROW_COUNTS
from benchmarks.speed.kernel_cases import create_kernel_cases
from benchmarks.speed.trainers import TRAINER_FACTORIES

pytestmark = pytest.mark.parametrize("library", ["fastmlp", "NumPy"])
KERNEL_CASES = create_kernel_cases()


@pytest.fixture(autouse=True)
def one_thread():
    with threadpool_limits(1):
        yield


@pytest.mark.parametrize("kernel", KERNEL_CASES)
def test_kernel_speed(benchmark, library, kernel):
    benchmark.group = kernel
    assert benchmark(KERNEL_CASES[kernel][library]) is not None


@pytest.mark.parametrize("workload", BASE_WORKLOADS, ids=str)
def test_epoch_speed(benchmark, library, workload):
    benchmark.group = f"epoch of {workload}"
    trainer = TRAINER_FACTORIES[library](workload)
    X, y = workload.generate_data()
    initial_loss = workload.compute_loss(trainer.predict(X), y)
    benchmark(trainer.train, 1)
    assert workload.compute_loss(trainer.predict(X), y) < initial_loss


@pytest.mark.parametrize("row_count", [1, max(PREDICTION_ROW_COUNTS)])
@pytest.mark.parametrize("workload", BASE_WORKLOADS, ids=str)
def test_prediction_speed(benchmark, library, workload, row_count):
    benchmark.group = f"predict {row_count} rows with {workload}"
    trainer = TRAINER_FACTORIES[library](workload)
    outputs = benchmark(trainer.predict, workload.generate_data(row_count)[0])
    assert outputs.shape == (row_count, workload.output_count)
