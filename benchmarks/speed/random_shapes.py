"""Search for slow cases: time random architectures against NumPy, and Adam with dead units."""

import math
import time
import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import fastmlp
from benchmarks.common.cli import create_parser
from benchmarks.common.machine import describe_machine
from benchmarks.common.reporting import format_speedup, format_table, report_sections
from benchmarks.common.timing import Call, time_interleaved
from benchmarks.common.workloads import Workload

# A change to the contents or the order of these two tuples changes the cases of every seed.
HIDDEN_ACTIVATIONS = (
    "identity",
    "sigmoid",
    "tanh",
    "relu",
    "leaky_relu",
    "elu",
    "silu",
    "gelu",
    "exact_gelu",
    "softplus",
    "sin",
)
NETWORK_AND_INPUT_DTYPES = (("float32", "float32"), ("float64", "float64"), ("float32", "float64"))
MAX_WIDTH = 2048
MIN_STEPS_PER_CALL = 8
LEARNING_RATE = 1e-4
PRINTED_CASE_COUNT = 4


class Case(NamedTuple):
    workload: Workload
    input_dtype: str

    def __str__(self) -> str:
        return f"{self.workload.format_with_batch_size()}, {self.input_dtype} input"


def draw_size(rng: np.random.Generator, max_size: int) -> int:
    """Return a log-uniform size, rounded to a power of two with probability 0.4."""
    exponent = rng.uniform(0, math.log2(max_size))
    return 2 ** round(exponent) if rng.random() < 0.4 else round(2**exponent)


def draw_case(rng: np.random.Generator) -> Case:
    layer_sizes = tuple(draw_size(rng, MAX_WIDTH) for _ in range(rng.integers(1, 6) + 2))
    dtype, input_dtype = NETWORK_AND_INPUT_DTYPES[rng.integers(len(NETWORK_AND_INPUT_DTYPES))]
    workload = Workload(layer_sizes, 1, 1, str(rng.choice(HIDDEN_ACTIVATIONS)), dtype=dtype)
    max_row_count = int(np.clip(4e8 / workload.weight_count, 64, 4096))
    is_full_batch = rng.random() < 0.15
    batch_size = (
        max_row_count if is_full_batch else min(draw_size(rng, max_row_count), max_row_count)
    )
    step_count = max(1, min(max_row_count // batch_size, 32))
    workload = replace(
        workload,
        batch_size=batch_size,
        row_count=batch_size * step_count,
        is_classification=workload.output_count > 1 and rng.random() < 0.5,
    )
    return Case(workload, input_dtype)


def create_fastmlp_calls(
    workload: Workload, X: np.ndarray, y: np.ndarray, epoch_count: int, precision: str
) -> dict[str, Call]:
    """Return a training call, and a prediction call through each of the three interfaces."""
    batch_size = workload.batch_size
    batch = X[:batch_size]
    network = workload.create_network()
    estimator = fastmlp.MLPRegressor(
        workload.hidden_layer_sizes,
        workload.activation,
        preprocessing=None,
        dtype=workload.dtype,
        max_iter=1,
        learning_rate_init=1e-9,
    ).fit(X[:2], np.zeros((len(X[:2]), workload.output_count)))
    inference_network = network
    if precision != "full":
        inference_network = network.quantize(precision)
        estimator = estimator.quantize(precision)
    snapshot = inference_network.snapshot()
    out = np.empty((batch_size, workload.output_count), X.dtype)
    c_predict = snapshot.ctypes.predictf if X.dtype == np.float32 else snapshot.ctypes.predict
    c_arguments = (batch.ctypes, batch_size, out.ctypes, snapshot.new_scratch().ctypes)
    options = {"batch_size": batch_size, "learning_rate": LEARNING_RATE, "precision": precision}
    return {
        "Training": lambda: network.fit(X, y, epochs=epoch_count, **options),
        "Prediction": lambda: inference_network.predict(batch),
        "Estimator prediction": lambda: estimator.predict(batch),
        "Prediction from C": lambda: c_predict(snapshot.handle, *c_arguments),
    }


def measure_speedups(case: Case) -> dict[str, float]:
    """Return the speedups of full precision over NumPy, and of int16 and int8 over full."""
    workload = case.workload
    X, y = workload.generate_data()
    X = X.astype(case.input_dtype)
    epoch_count = math.ceil(MIN_STEPS_PER_CALL / workload.steps_per_epoch)
    baseline = workload.create_numpy_mlp()
    calls = {
        (task, precision): call
        for precision in ("full", "int16", "int8")
        for task, call in create_fastmlp_calls(workload, X, y, epoch_count, precision).items()
    }
    calls["Training", "NumPy"] = lambda: baseline.fit(
        X, y, epoch_count, workload.batch_size, LEARNING_RATE, "adam"
    )
    calls["Prediction", "NumPy"] = lambda: baseline.predict(X[: workload.batch_size])
    seconds = time_interleaved(calls, round_count=5, sample_seconds=0.003)
    return {
        f"{task}, {precision} over {reference}": seconds[task, reference] / seconds[task, precision]
        for precision, reference in (("full", "NumPy"), ("int16", "full"), ("int8", "full"))
        for task, variant in seconds
        if variant == precision and (task, reference) in seconds
    }


def measure_dead_unit_slowdown() -> float:
    """Return the time per epoch at the end of a long Adam run, relative to that at its start."""
    X, y = Workload((16, 64, 1), 32, 2048).generate_data()
    network = fastmlp.Network([16, 64, 64, 1], "relu", seed=0)
    network.fit(X, y, epochs=1)
    # These units now get zero gradients, so their Adam moments decay toward subnormal values.
    network.biases[0][::2] = network.biases[1][::2] = -100
    timestamps: list[float] = []
    network.fit(
        X,
        y,
        epochs=2000,
        batch_size=32,
        learning_rate=1e-3,
        l2=1e-4,
        callback=lambda _: timestamps.append(time.perf_counter()),
    )
    epoch_seconds = np.diff(timestamps)
    return float(np.median(epoch_seconds[-200:]) / np.median(epoch_seconds[:10]))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--shapes", type=int, default=120, help="number of random architectures")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    cases = [draw_case(rng) for _ in range(arguments.shapes)]
    warnings.simplefilter("ignore")  # The estimators warn because max_iter is 1.
    with threadpool_limits(1), np.errstate(all="ignore"):
        results = [measure_speedups(case) for case in cases]
        slowdown = measure_dead_unit_slowdown()
    rows = []
    for label in results[0]:
        speedups = np.array([result[label] for result in results])
        for index in np.argsort(speedups)[:PRINTED_CASE_COUNT]:
            output_activation = cases[index].workload.output_activation
            print(f"{label}: {speedups[index]:.2f}x on {cases[index]}, {output_activation} output")
        statistics = (np.median(speedups), speedups.max(), speedups.min())
        rows.append([label, *map(format_speedup, statistics), cases[speedups.argmin()]])
    table = format_table(["Speedup", "Median", "Maximum", "Minimum", "Shape at the minimum"], rows)
    text = (
        f"{arguments.shapes} shapes from seed {arguments.seed}, on one thread. "
        f"{describe_machine()}\n\n{table}\n\n"
        f"After 128,000 Adam steps with half the units dead, an epoch took {slowdown:.2f} times "
        "as long as at the start."
    )
    report_sections({"random-shapes": text}, arguments.write)


if __name__ == "__main__":
    main()
