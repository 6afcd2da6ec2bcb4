"""Compare the test error of each sizing method with that of the best width in a grid."""

import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.common.cli import add_dataset_arguments, create_parser
from benchmarks.common.datasets import Dataset, read_datasets
from benchmarks.common.machine import describe_machine, get_thread_limit
from benchmarks.common.metrics import compute_error_ratio, compute_geometric_mean, compute_rmse
from benchmarks.common.reporting import format_number, format_table, report_sections
from benchmarks.common.timing import call_with_timing
from fastmlp import Network, sizing
from fastmlp.sizing._criterion import find_min_width

WIDTH_GRID = (2, 4, 8, 16, 32, 64, 128, 256)
WIDTH_BEFORE_PRUNING = 128
MAX_PARAMETER_COUNT = 500_000  # A larger network is trained at the width that reaches this limit.
BASELINE_LABEL = "Best width"
RULES = {
    "Fractal, neurons": "fractal",
    "Fractal, connections": "fractal_connections",
    "2N + 1": "hecht_nielsen",
    "Heaton": "heaton",
    "Pyramid": "pyramid",
}

HiddenSizes = tuple[int, ...]
run_cpu_timed = partial(call_with_timing, clock=time.process_time)


class Result(NamedTuple):
    hidden_sizes: HiddenSizes
    parameter_count: int
    seconds: float  # The CPU time to select the size and train a network.
    error: float  # The error of this size after `EncodedSplit.train_network`.
    returned_network_error: float | None = None  # Set if the method returns a trained network.


class EncodedSplit:
    """The first train/test split of a dataset, one-hot encoded and imputed."""

    def __init__(self, dataset: Dataset, max_row_count: int) -> None:
        self.is_classification = dataset.is_classification
        self.task = "classification" if dataset.is_classification else "regression"
        if dataset.is_classification:
            classes, y = np.unique(dataset.y, return_inverse=True)
            self.output_count = len(classes)
        else:
            y = dataset.y.reshape(dataset.row_count, -1)
            self.output_count = y.shape[1]
        train_indices, test_indices = dataset.split_indices(0)
        train_indices = train_indices[:max_row_count]
        X = pd.get_dummies(dataset.X, columns=dataset.categorical_columns, dtype=float)
        X = X.fillna(X.iloc[train_indices].median()).to_numpy(np.float32)
        self.input_count = X.shape[1]
        self.X, self.y = X[train_indices], y[train_indices]
        self.X_test, self.y_test = X[test_indices], y[test_indices]
        self.target_scale = y.std(axis=0)

    def count_parameters(self, hidden_sizes: HiddenSizes) -> int:
        sizes = np.array([self.input_count, *hidden_sizes, self.output_count])
        return int((sizes[:-1] + 1) @ sizes[1:])

    def train_network(self, hidden_sizes: HiddenSizes) -> Network:
        if self.count_parameters(hidden_sizes) > MAX_PARAMETER_COUNT:
            hidden_sizes = (MAX_PARAMETER_COUNT // (self.input_count + 1 + self.output_count),)
        layer_sizes = [self.input_count, *hidden_sizes, self.output_count]
        output_activation = "softmax" if self.is_classification else "identity"
        network = Network(layer_sizes, "tanh", output_activation, seed=0)
        network.fit(self.X, self.y, validation=0.2, threads=1, progress=False)
        return network

    def compute_test_error(self, network: Network) -> float:
        predictions = network.predict(self.X_test, threads=1)
        if self.is_classification:
            return float(np.mean(predictions.argmax(axis=1) != self.y_test))
        return float(np.mean(compute_rmse(predictions, self.y_test) / self.target_scale))


def evaluate_methods(dataset: Dataset, max_row_count: int) -> dict[str, Result]:
    """Return the result of each sizing method on `dataset`, by label."""
    threadpool_limits(1)
    split = EncodedSplit(dataset, max_row_count)

    @cache
    def train_with_timing(hidden_sizes: HiddenSizes) -> tuple[Network, float]:
        return run_cpu_timed(partial(split.train_network, hidden_sizes))

    def evaluate_size(hidden_sizes: HiddenSizes, selection_seconds: float = 0) -> Result:
        network, training_seconds = train_with_timing(hidden_sizes)
        return Result(
            hidden_sizes,
            split.count_parameters(hidden_sizes),
            selection_seconds + training_seconds,
            split.compute_test_error(network),
        )

    def evaluate_network(network: Network, seconds: float) -> Result:
        return evaluate_size(network.layer_sizes[1:-1])._replace(
            seconds=seconds, returned_network_error=split.compute_test_error(network)
        )

    grid_results = [evaluate_size((width,)) for width in WIDTH_GRID]
    best_result = min(grid_results, key=lambda result: result.error)
    grid_seconds = sum(result.seconds for result in grid_results)
    results = {BASELINE_LABEL: best_result._replace(seconds=grid_seconds)}

    is_binary = split.is_classification and split.output_count == 2
    output_count = 1 if is_binary else split.output_count
    rule_sizes = sizing.rules(dataset.X.shape[1], output_count)
    results |= {label: evaluate_size(rule_sizes[name]) for label, name in RULES.items()}

    X_scaled = split.X / np.where(split.X.std(axis=0) > 0, split.X.std(axis=0), 1)
    dimension, seconds = run_cpu_timed(partial(sizing.fractal_dimension, X_scaled))
    # The public `sizing.fractal` accepts only an integer number of inputs.
    width = find_min_width(max(dimension, 1), output_count, depth=1, k=1, count="neurons")
    results["Fractal, dimension for N"] = evaluate_size((width,), seconds)

    wide_network, training_seconds = train_with_timing((WIDTH_BEFORE_PRUNING,))
    network, seconds = run_cpu_timed(partial(sizing.prune, wide_network, split.X, split.y))
    results["`prune`"] = evaluate_network(network, training_seconds + seconds)

    for label, method in (("`grow`", sizing.grow), ("`search`", partial(sizing.search, threads=1))):
        selection, seconds = run_cpu_timed(
            partial(method, split.X, split.y, task=split.task, seed=0)
        )
        results[label] = evaluate_network(selection.network, seconds)
    return results


def format_summary(dataset_results: list[dict[str, Result]]) -> str:
    """Return a table with each method's geometric means over the datasets."""
    baseline_errors = [results[BASELINE_LABEL].error for results in dataset_results]

    def compute_ratios(errors: list[float | None]) -> list[float]:
        return [
            compute_error_ratio(error, baseline_error)
            for error, baseline_error in zip(errors, baseline_errors, strict=True)
            if error is not None
        ]

    rows = []
    for label in dataset_results[0]:
        method_results = [results[label] for results in dataset_results]
        ratios = compute_ratios([result.error for result in method_results])
        returned_ratios = compute_ratios(
            [result.returned_network_error for result in method_results]
        )
        parameter_counts = [result.parameter_count for result in method_results]
        rows.append(
            [
                label,
                format_number(compute_geometric_mean(ratios)),
                format_number(max(ratios)),
                format_number(compute_geometric_mean(returned_ratios)),
                f"{compute_geometric_mean(parameter_counts):,.0f}",
                format_number(compute_geometric_mean(result.seconds for result in method_results)),
            ]
        )
    header = ["Method", "Error ratio", "Worst dataset", "Returned network", "Parameters", "Seconds"]
    return format_table(header, rows)


def format_details(datasets: list[Dataset], dataset_results: list[dict[str, Result]]) -> str:
    """Return a table with each method's hidden sizes and error on each dataset."""

    def format_result(result: Result) -> str:
        return f"{'+'.join(map(str, result.hidden_sizes))} ({result.error:.3f})"

    rows = [
        [dataset.name, *map(format_result, results.values())]
        for dataset, results in zip(datasets, dataset_results, strict=True)
    ]
    return format_table(["Sizes (error)", *dataset_results[0]], rows)


def main() -> None:
    parser = create_parser(__doc__)
    add_dataset_arguments(parser)
    parser.add_argument("--rows", type=int, default=4000, help="maximum number of training rows")
    arguments = parser.parse_args()
    datasets = read_datasets(arguments.data_directory, arguments.datasets)
    # The widest datasets take longest, so starting them first balances the load.
    datasets.sort(key=lambda dataset: -dataset.X.shape[1])
    with ProcessPoolExecutor(get_thread_limit()) as pool:
        results = list(pool.map(partial(evaluate_methods, max_row_count=arguments.rows), datasets))
    footer = (
        f"{len(datasets)} datasets, at most {arguments.rows:,} training rows of each. "
        f"{describe_machine()}"
    )
    text = "\n\n".join([format_summary(results), format_details(datasets, results), footer])
    report_sections({"rules": text}, arguments.write)


if __name__ == "__main__":
    main()
