"""Time a training step with a Python loss, and with `backward` and `step`, against PyTorch."""

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks.common.cli import create_parser
from benchmarks.common.machine import describe_machine
from benchmarks.common.metrics import compute_geometric_mean
from benchmarks.common.reporting import (
    GEOMETRIC_MEAN_LABEL,
    format_number,
    format_speedup,
    format_table,
    format_time_and_speedup,
    report_sections,
)
from benchmarks.common.timing import Call, time_interleaved
from benchmarks.common.workloads import LEARNING_RATE, Workload
from benchmarks.speed.trainers import create_torch_model

BATCH_SIZE = 64
STEP_COUNT = 200
LAYER_SIZES = [(4, 32, 2), (8, 64, 64, 2), (32, 128, 128, 2), (60, 190, 190, 2)]


def compute_gaussian_loss(outputs: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's negative log-likelihood, and its gradient by (mean, log_std)."""
    mean, log_std = outputs.T
    inverse_std = np.exp(-log_std)
    z = (y - mean) * inverse_std
    return log_std + z**2 / 2, np.column_stack([-z * inverse_std, 1 - z**2])


def create_epoch_calls(workload: Workload) -> dict[str, Call]:
    """Return calls that each train for one epoch. PyTorch's is the first."""
    X, y = workload.generate_data()
    y = y[:, 0] + y[:, 1] ** 2
    batches = np.arange(workload.row_count).reshape(STEP_COUNT, BATCH_SIZE)
    fit_network = workload.create_network()
    manual_network = workload.create_network()
    model = create_torch_model(workload)
    tensors = (torch.from_numpy(X), torch.from_numpy(y))
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE, fused=True)

    def run_manual_epoch() -> None:
        for row_indices in batches:
            inputs = X[row_indices]
            outputs = manual_network.predict(inputs)
            output_gradient = compute_gaussian_loss(outputs, y[row_indices])[1] / BATCH_SIZE
            gradient = manual_network.backward(inputs, output_gradient)[0]
            manual_network.step(gradient, learning_rate=LEARNING_RATE)

    def run_torch_epoch() -> None:
        for inputs, targets in zip(*(tensor.split(BATCH_SIZE) for tensor in tensors), strict=True):
            optimizer.zero_grad()
            mean, log_std = model(inputs).unbind(1)
            (log_std + ((targets - mean) * torch.exp(-log_std)) ** 2 / 2).mean().backward()
            optimizer.step()

    options = {"epochs": 1, "batch_size": BATCH_SIZE, "learning_rate": LEARNING_RATE}
    return {
        "PyTorch": run_torch_epoch,
        "`loss=function`": lambda: fit_network.fit(X, y, loss=compute_gaussian_loss, **options),
        "`predict`, `backward` and `step`": run_manual_epoch,
    }


def main() -> None:
    arguments = create_parser(__doc__).parse_args()
    torch.set_num_threads(1)
    scale = 1e6 / STEP_COUNT  # Converts seconds per epoch to microseconds per step.
    rows = []
    speedups = []
    with threadpool_limits(1):
        for layer_sizes in LAYER_SIZES:
            workload = Workload(layer_sizes, BATCH_SIZE, BATCH_SIZE * STEP_COUNT)
            calls = create_epoch_calls(workload)
            peer_seconds, *times = time_interleaved(calls).values()
            speedups.append([peer_seconds / seconds for seconds in times])
            rows.append(
                [workload, f"{workload.weight_count:,}", format_number(scale * peer_seconds)]
                + [format_time_and_speedup(seconds, peer_seconds, scale) for seconds in times]
            )
    means = map(compute_geometric_mean, zip(*speedups, strict=True))
    rows.append([GEOMETRIC_MEAN_LABEL, "", "", *map(format_speedup, means)])
    table = format_table(["Microseconds per step", "Weights", *calls], rows)
    report_sections({"steps": f"{table}\n\n{describe_machine(['torch'])}"}, arguments.write)


if __name__ == "__main__":
    main()
