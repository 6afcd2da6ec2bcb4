"""Compare SOAP's defaults with a long, tuned Adam run, on functions excluded from tuning."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy import cos, exp, ndarray, pi, sin, sqrt

from benchmarks.common.cli import create_parser
from benchmarks.common.machine import describe_machine
from benchmarks.common.metrics import compute_geometric_mean, compute_rmse
from benchmarks.common.reporting import (
    GEOMETRIC_MEAN_LABEL,
    format_number,
    format_table,
    report_sections,
)
from benchmarks.common.smooth_functions import FUNCTIONS, SmoothFunction
from benchmarks.common.timing import time_call
from fastmlp import Network

ROW_COUNT = 40_000
TEST_ROW_COUNT = 10_000
ADAM_EPOCH_COUNT = 500
ADAM_LEARNING_RATES = (0.003, 0.01)


class Case(NamedTuple):
    function: SmoothFunction
    hidden_sizes: tuple[int, ...]
    activation: str


class FitResult(NamedTuple):
    error: float
    seconds: float
    parameter_count: int


def evaluate_peaks(x: ndarray, y: ndarray) -> ndarray:
    x, y = 6 * x - 3, 6 * y - 3
    ridge = 10 * (x / 5 - x**3 - y**5) * exp(-(x**2) - y**2)
    return 3 * (1 - x) ** 2 * exp(-(x**2) - (y + 1) ** 2) - ridge - exp(-((x + 1) ** 2) - y**2) / 3


def evaluate_damped_wave(
    time: ndarray, damping: ndarray, frequency: ndarray, phase: ndarray
) -> ndarray:
    return exp(-2 * damping * time) * cos((2 + 8 * frequency) * time + 2 * pi * phase)


def evaluate_two_charges(*inputs: ndarray) -> ndarray:
    first, second = np.split(np.array(inputs), 2)
    return sin(pi * first[0]) / sqrt(0.1 + np.sum((first - second) ** 2, axis=0))


CASES = {
    "Peaks": Case(SmoothFunction(2, evaluate_peaks), (72, 72), "tanh"),
    "Damped wave": Case(SmoothFunction(4, evaluate_damped_wave), (64, 64, 64), "silu"),
    "Robot arm": Case(FUNCTIONS["Robot arm"], (80, 80), "gelu"),
    "Two charges": Case(SmoothFunction(6, evaluate_two_charges), (96, 96, 96), "tanh"),
}


def compare_solvers(case: Case) -> tuple[FitResult, FitResult]:
    """Return the result of Adam at its best learning rate, and the result of SOAP."""
    X, y = case.function.sample_dataset(ROW_COUNT, seed=1)
    X_test, y_test = case.function.sample_dataset(TEST_ROW_COUNT, seed=2)

    def fit_network(**options: Any) -> FitResult:
        network = Network(
            [case.function.input_count, *case.hidden_sizes, 1], case.activation, seed=0
        )
        seconds = time_call(partial(network.fit, X, y, threads=1, progress=False, **options))
        return FitResult(
            compute_rmse(network.predict(X_test), y_test), seconds, network.n_parameters
        )

    adam_results = [
        fit_network(epochs=ADAM_EPOCH_COUNT, learning_rate=learning_rate, schedule="warmup_linear")
        for learning_rate in ADAM_LEARNING_RATES
    ]
    return min(adam_results, key=lambda result: result.error), fit_network(solver="soap")


def main() -> None:
    arguments = create_parser(__doc__).parse_args()
    rows = []
    ratios = []
    for name, case in CASES.items():
        adam, soap = compare_solvers(case)
        ratios.append((adam.error / soap.error, adam.seconds / soap.seconds))
        values = [adam.error, adam.seconds, soap.error, soap.seconds, *ratios[-1]]
        rows.append([name, f"{adam.parameter_count:,}", *map(format_number, values)])
    means = map(compute_geometric_mean, zip(*ratios, strict=True))
    rows.append([GEOMETRIC_MEAN_LABEL, *[""] * 5, *map(format_number, means)])
    header = ["Function", "Parameters", "Adam: error", "Seconds", "`soap`: error", "Seconds"]
    table = format_table([*header, "Error reduction factor", "Speedup"], rows)
    report_sections({"surrogates": f"{table}\n\nOne thread. {describe_machine()}"}, arguments.write)


if __name__ == "__main__":
    main()
