"""Compare the speed of training, prediction and the kernels with that of the peers. Linux only."""

import math
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common.cli import create_parser
from benchmarks.common.machine import describe_machine
from benchmarks.common.metrics import compute_geometric_mean
from benchmarks.common.numpy_mlp import NumpyMLP
from benchmarks.common.reporting import (
    DOCS_DIRECTORY,
    format_number,
    format_speedup,
    format_table,
    report_sections,
)
from benchmarks.common.timing import time_interleaved
from benchmarks.common.workloads import (
    ALL_WORKLOADS,
    BASE_WORKLOADS,
    PREDICTION_ROW_COUNTS,
    Workload,
)
from benchmarks.speed.fma_peak import measure_peak_flops
from benchmarks.speed.kernel_cases import (
    ELEMENT_COUNT,
    ROW_COUNT,
    create_kernel_cases,
    create_torch_calls,
)
from benchmarks.speed.predictors import PREDICTOR_FACTORIES
from benchmarks.speed.trainers import TRAINER_FACTORIES
from benchmarks.speed.worker_pool import (
    MIN_VERIFICATION_STEP_COUNT,
    Result,
    WorkerConfig,
    WorkerPool,
    generate_verification_inputs,
)

CORE_COUNT = len(os.sched_getaffinity(0))
PEER_PACKAGES = ("scikit-learn", "torch", "jax", "onnxruntime", "openvino", "mlpfile")
FASTMLP_VARIANTS = ("fastmlp", "fastmlp int16", "fastmlp int8")
# Maps each reduced-precision variant to the same library in full precision.
REDUCED_PRECISION_VARIANTS = {
    "fastmlp int16": "fastmlp",
    "fastmlp int8": "fastmlp",
    "PyTorch bfloat16": "PyTorch",
    "ONNX Runtime int8": "ONNX Runtime",
    "OpenVINO default": "OpenVINO",
}
PEERS = [name for name in TRAINER_FACTORIES | PREDICTOR_FACTORIES if name not in FASTMLP_VARIANTS]
FULL_PRECISION_PEERS = [name for name in PEERS if name not in REDUCED_PRECISION_VARIANTS]
# A reduced-precision variant is excluded from the training summary above this relative increase.
MAX_LOSS_INCREASE = 0.03
# Each library's test loss must equal fastmlp's within this fraction of fastmlp's loss reduction.
MAX_LOSS_DEVIATION = 0.25
MAX_FULL_PRECISION_ERROR = 1e-3


class Comparison(NamedTuple):
    """The time and the relative error of each library on one workload."""

    seconds: dict[str, float]
    errors: dict[str, float]

    def find_fastest(self, libraries: Iterable[str]) -> str:
        return min(
            (name for name in libraries if name in self.seconds), key=self.seconds.__getitem__
        )

    def compute_speedup(self, libraries: Iterable[str], baselines: Iterable[str]) -> float:
        """Return the speedup of the fastest of `libraries` over the fastest of `baselines`."""
        return (
            self.seconds[self.find_fastest(baselines)] / self.seconds[self.find_fastest(libraries)]
        )

    def filter_by_error(self, max_error: float) -> Self:
        seconds = {
            name: value
            for name, value in self.seconds.items()
            if self.errors.get(name, 0) <= max_error
        }
        return self._replace(seconds=seconds)

    def format_result(self, library: str, error_format: str = "") -> str:
        """Format the microseconds, followed by the error of a reduced-precision variant."""
        text = format_number(1e6 * self.seconds.get(library, math.nan))
        if library in REDUCED_PRECISION_VARIANTS and library in self.errors:
            text += f" ({self.errors[library]:{error_format}})"
        return text


Comparisons = dict[Workload, Comparison]


class Report(NamedTuple):
    chart_comparisons: Comparisons
    summary_rows: list[list[str]]
    text: str


def select_library_times(results: dict[WorkerConfig, Result]) -> dict[str, float]:
    """Return each peer's time at its faster thread count, and fastmlp's with all cores."""
    seconds: dict[str, float] = {}
    for config, result in sorted(results.items(), key=lambda item: item[0].thread_count):
        if config.library in FASTMLP_VARIANTS:
            seconds[config.library] = result.seconds
        else:
            seconds[config.library] = min(seconds.get(config.library, math.inf), result.seconds)
    return seconds


def select_float32(comparisons: Comparisons) -> Comparisons:
    return {
        workload: comparison
        for workload, comparison in comparisons.items()
        if workload.dtype == "float32"
    }


def summarize_speedups(
    title: str, comparisons: Comparisons, variants: list[str], peers: list[str]
) -> list[str]:
    """Return a table row with the mean and the minimum speedup on the float32 workloads."""
    speedups = {
        workload: comparison.compute_speedup(variants, peers)
        for workload, comparison in select_float32(comparisons).items()
    }
    worst_workload = min(speedups, key=speedups.__getitem__)
    return [
        title,
        f"**{format_speedup(compute_geometric_mean(speedups.values()))}**",
        format_speedup(speedups[worst_workload]),
        f"{worst_workload}, {comparisons[worst_workload].find_fastest(peers)}",
    ]


def format_time_table(
    title: str,
    comparisons: Comparisons,
    libraries: Iterable[str],
    format_workload: Callable[[Workload], str],
    error_format: str,
) -> str:
    measured_libraries = [
        name
        for name in libraries
        if any(name in comparison.seconds for comparison in comparisons.values())
    ]
    rows = [
        [format_workload(workload)]
        + [comparison.format_result(name, error_format) for name in measured_libraries]
        for workload, comparison in comparisons.items()
    ]
    return format_table([title, *measured_libraries], rows)


def time_training(
    pool: WorkerPool, workload: Workload, round_count: int
) -> tuple[Comparison, Comparison]:
    """Return the comparison of all libraries, and that of fastmlp's variants on one thread."""
    results = pool.time_workload(workload, round_count)
    losses = {config.library: result.output for config, result in results.items()}
    X, y = workload.generate_test_data()
    initial_loss = workload.compute_loss(workload.create_numpy_mlp().predict(X), y)
    tolerance = MAX_LOSS_DEVIATION * (initial_loss - losses["fastmlp"])
    for library, loss in losses.items():
        assert abs(loss - losses["fastmlp"]) < tolerance, (
            f"the test loss of {library} on {workload} must be within {tolerance} of "
            f"{losses['fastmlp']}, got {loss}"
        )
    errors = {
        variant: losses[variant] / losses[library] - 1
        for variant, library in REDUCED_PRECISION_VARIANTS.items()
        if variant in losses
    }
    one_thread_seconds = {name: results[WorkerConfig(name, 1)].seconds for name in FASTMLP_VARIANTS}
    return Comparison(select_library_times(results), errors), Comparison(one_thread_seconds, {})


def format_efficiency_table(
    comparisons: Comparisons, one_thread_comparisons: Comparisons, peak_flops: float
) -> str:
    """Return a table of fastmlp's FMA utilization, and its speedups from integers and threads."""
    rows = []
    for workload in BASE_WORKLOADS:
        one_thread = one_thread_comparisons[workload]
        seconds = one_thread.seconds["fastmlp"]
        speedups = [
            seconds / one_thread.seconds["fastmlp int16"],
            seconds / one_thread.seconds["fastmlp int8"],
            seconds / comparisons[workload].seconds["fastmlp"],
        ]
        utilization = workload.flops_per_step / seconds / peak_flops
        rows.append(
            [workload, one_thread.format_result("fastmlp"), f"{utilization:.0%}"]
            + [f"{speedup:.2f}x" for speedup in speedups]
        )
    header = ["One thread", "µs", "Fraction of FMA peak", "int16", "int8"]
    return format_table([*header, f"float32 on {CORE_COUNT} threads"], rows)


def compare_training(round_count: int) -> Report:
    comparisons = {}
    one_thread_comparisons = {}
    peak_flops = 0.0
    configs = [
        WorkerConfig(library, thread_count)
        for library in TRAINER_FACTORIES
        for thread_count in sorted({1, CORE_COUNT})
    ]
    with WorkerPool(configs) as pool:
        for workload in ALL_WORKLOADS:
            comparisons[workload], one_thread_comparisons[workload] = time_training(
                pool, workload, round_count
            )
            peak_flops = max(peak_flops, measure_peak_flops())
    eligible = {
        workload: comparison.filter_by_error(MAX_LOSS_INCREASE)
        for workload, comparison in comparisons.items()
    }
    summary_rows = [
        summarize_speedups(
            "Training in the fastest precision; any peer", eligible, list(FASTMLP_VARIANTS), PEERS
        ),
        summarize_speedups(
            "Training in float32; float32 peers", comparisons, ["fastmlp"], FULL_PRECISION_PEERS
        ),
        summarize_speedups("Training in float32; NumPy", comparisons, ["fastmlp"], ["NumPy"]),
    ]
    paragraphs = [
        "### Training",
        "Microseconds per step. Parentheses give the change in test loss after at least "
        f"{MIN_VERIFICATION_STEP_COUNT} steps, relative to the same library in full precision.",
        format_time_table(
            "Network", comparisons, TRAINER_FACTORIES, Workload.format_with_batch_size, "+.1%"
        ),
        f"One core's float32 FMA peak in this run was {format_number(peak_flops / 1e9)} GFLOP/s. "
        "The last three columns are speedups over float32 on one thread.",
        format_efficiency_table(comparisons, one_thread_comparisons, peak_flops),
    ]
    return Report(eligible, summary_rows, "\n\n".join(paragraphs))


def time_prediction(
    pool: WorkerPool, workload: Workload, round_count: int, rows_per_call: int
) -> Comparison:
    """Return each library's time, and its error relative to a float64 forward pass."""
    results = pool.time_workload(workload, round_count, rows_per_call)
    weights, biases = (
        [array.astype(np.float64) for array in arrays] for arrays in workload.generate_parameters()
    )
    reference = NumpyMLP(weights, biases, workload.activation, workload.output_activation)
    expected = reference.predict(generate_verification_inputs(workload, rows_per_call))
    errors = {
        config.library: np.linalg.norm(result.output - expected) / np.linalg.norm(expected)
        for config, result in results.items()
        if not (config.library == "mlpfile" and workload.is_classification)
    }
    for library, error in errors.items():
        assert library in REDUCED_PRECISION_VARIANTS or error < MAX_FULL_PRECISION_ERROR, (
            f"the relative error of {library} on {workload} must be below "
            f"{MAX_FULL_PRECISION_ERROR}, got {error}"
        )
    return Comparison(select_library_times(results), errors)


def compare_prediction(round_count: int) -> Report:
    workloads = [workload for workload in ALL_WORKLOADS if workload.solver == "adam"]
    with WorkerPool([WorkerConfig(library, 1) for library in PREDICTOR_FACTORIES]) as pool:
        comparisons_by_row_count = {
            row_count: {
                workload: time_prediction(pool, workload, round_count, row_count)
                for workload in workloads
            }
            for row_count in PREDICTION_ROW_COUNTS
        }
    groups = {
        "int8; any peer": (["fastmlp int8"], PEERS),
        "int16; float32 and bfloat16 peers": (
            ["fastmlp int16"],
            [*FULL_PRECISION_PEERS, "OpenVINO default"],
        ),
        "float32; float32 peers": (["fastmlp"], FULL_PRECISION_PEERS),
    }
    summary_rows = []
    paragraphs = [
        "### Prediction",
        "Microseconds per call from Python, on one thread. Parentheses give the RMS error of the "
        "outputs relative to their RMS value. In float32 it is below 0.1%.",
    ]
    for row_count, comparisons in comparisons_by_row_count.items():
        label = "1 row" if row_count == 1 else f"{row_count:,} rows"
        summary_rows += [
            summarize_speedups(f"Predicting {label} in {title}", comparisons, variants, peers)
            for title, (variants, peers) in groups.items()
        ]
        paragraphs.append(format_time_table(label, comparisons, PREDICTOR_FACTORIES, str, ".2%"))
    chart_comparisons = comparisons_by_row_count[PREDICTION_ROW_COUNTS[0]]
    return Report(chart_comparisons, summary_rows, "\n\n".join(paragraphs))


def compare_kernels(round_count: int) -> str:
    cases = create_kernel_cases()
    with suppress(ImportError):
        for name, call in create_torch_calls().items():
            cases[name]["PyTorch"] = call
    libraries = ["fastmlp", "NumPy", "PyTorch"]
    rows = []
    with threadpool_limits(1):
        for name, calls in cases.items():
            comparison = Comparison(time_interleaved(calls, 2 * round_count), {})
            speedup = comparison.compute_speedup(["fastmlp"], FULL_PRECISION_PEERS)
            rows.append([name, *map(comparison.format_result, libraries), format_speedup(speedup)])
    return (
        f"### Kernels\n\nMicroseconds on one thread, in float32: {ELEMENT_COUNT:,} elements for "
        f"the sigmoids, {ROW_COUNT} rows of a square layer for the dense kernels.\n\n"
        f"{format_table(['Kernel', *libraries, 'Speedup'], rows)}"
    )


def draw_chart(training: Comparisons, prediction: Comparisons) -> None:
    """Draw the speedups on the float32 workloads to docs/speed.png."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 5.2), layout="constrained")
    series = [
        ("Each in its fastest precision", -0.2, FASTMLP_VARIANTS, PEERS),
        ("All in float32", 0.2, ["fastmlp"], FULL_PRECISION_PEERS),
    ]
    panels = [
        ("Training, default threads", select_float32(training), Workload.format_with_batch_size),
        (
            f"Predicting {PREDICTION_ROW_COUNTS[0]:,} rows, one thread",
            select_float32(prediction),
            str,
        ),
    ]
    for axes, (title, comparisons, format_workload) in zip(
        figure.subplots(1, 2), panels, strict=True
    ):
        positions = np.arange(len(comparisons))
        for label, offset, variants, peers in series:
            speedups = [
                comparison.compute_speedup(variants, peers) for comparison in comparisons.values()
            ]
            bar_labels = [
                f"{speedup:.1f}x {comparison.find_fastest(peers)}"
                for speedup, comparison in zip(speedups, comparisons.values(), strict=True)
            ]
            bars = axes.barh(positions + offset, speedups, 0.4, label=label)
            axes.bar_label(bars, bar_labels, padding=3, fontsize=8)
        axes.set_yticks(positions, list(map(format_workload, comparisons)))
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(title=title, xlabel="fastmlp's speed over the fastest peer's")
        axes.margins(x=0.7)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(DOCS_DIRECTORY / "speed.png", dpi=110)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="number of samples per library")
    arguments = parser.parse_args()
    training = compare_training(arguments.rounds)
    prediction = compare_prediction(arguments.rounds)
    kernel_text = compare_kernels(arguments.rounds)
    summary = format_table(
        ["fastmlp; peers", "Geometric mean speedup", "Minimum", "Workload and peer at the minimum"],
        training.summary_rows + prediction.summary_rows,
    )
    parts = [describe_machine(PEER_PACKAGES), summary, training.text, prediction.text, kernel_text]
    report_sections({"peer-comparison": "\n\n".join(parts)}, arguments.write)
    if arguments.write:
        draw_chart(training.chart_comparisons, prediction.chart_comparisons)


if __name__ == "__main__":
    main()
