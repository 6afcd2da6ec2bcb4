"""Time the estimators against scikit-learn's MLP, and optionally RealMLP-TD, on one thread."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

import fastmlp
from benchmarks.accuracy.peers import create_realmlp
from benchmarks.common.cli import add_dataset_arguments, create_parser
from benchmarks.common.datasets import Dataset, read_datasets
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
from benchmarks.common.timing import Call, time_call, time_interleaved

SPARSE_COLUMN_COUNT = 50_000
SPARSE_DENSITY = 0.001
MODEL_LABELS = ["scikit-learn", "fastmlp defaults", "Same parameters"]


def time_fit(model: Any, X: Any, y: Any) -> float:
    """Return the seconds of a single fit. The peers' fits take too long to repeat."""
    return time_call(partial(model.fit, X, y))


def select_training_rows(dataset: Dataset) -> tuple[pd.DataFrame, np.ndarray]:
    return dataset.select_rows(dataset.split_indices(0)[0])


def time_default_fit(dataset: Dataset, thread_count: int = 1) -> float:
    model = dataset.create_mlp(fastmlp, random_state=0, n_jobs=thread_count)
    return time_fit(model, *select_training_rows(dataset))


def create_equivalent_model(peer: Any) -> Any:
    """Return a fastmlp estimator with the parameters of scikit-learn's `peer`."""
    estimator_class = getattr(fastmlp, type(peer).__name__)
    return estimator_class(**peer.get_params(), preprocessing=None, n_jobs=1)


def compare_fits(datasets: list[Dataset]) -> str:
    """Return a table of fit times. Only those of fastmlp's defaults include preprocessing."""
    rows = []
    speedups = []
    for dataset in datasets:
        X, y = select_training_rows(dataset)
        X = np.ascontiguousarray(dataset.create_preprocessor(numeric_first=False).fit_transform(X))
        if not dataset.is_classification:
            y = (y - y.mean(axis=0)) / y.std(axis=0)
        peer = dataset.create_mlp(neural_network, random_state=0)
        equivalent = create_equivalent_model(peer)
        peer_seconds = time_fit(peer, X, y)
        default_seconds = time_default_fit(dataset)
        float64_seconds = time_fit(equivalent, X, y)
        epoch_counts = f"{peer.n_iter_} / {equivalent.n_iter_}"
        float32_seconds = time_fit(equivalent.set_params(dtype="float32"), X, y)
        two_thread_seconds = time_default_fit(dataset, thread_count=2)
        times = (default_seconds, two_thread_seconds, float64_seconds, float32_seconds)
        speedups.append([peer_seconds / seconds for seconds in times])
        results = (format_time_and_speedup(seconds, peer_seconds) for seconds in times)
        rows.append([dataset.name, format_number(peer_seconds), *results, epoch_counts])
        print(*rows[-1], flush=True)
    means = map(compute_geometric_mean, zip(*speedups, strict=True))
    rows.append([GEOMETRIC_MEAN_LABEL, "", *map(format_speedup, means), ""])
    header = [
        "Seconds to fit",
        "scikit-learn",
        "fastmlp defaults",
        "Defaults, two threads",
        "Same parameters",
        "Same parameters, float32",
        "Epochs with the same parameters, scikit-learn / fastmlp",
    ]
    return format_table(header, rows)


def create_single_row_calls(model: Any, use_data_frame: bool) -> dict[str, Call]:
    """Fit `model`, and return its single-row calls by method name."""
    X = np.random.default_rng(0).normal(size=(1000, 10))
    y = X[:, :3].argmax(axis=1) if hasattr(model, "predict_proba") else X[:, 0] * X[:, 1]
    if use_data_frame:
        X = pd.DataFrame(X).add_prefix("x")
    model.fit(X, y)
    calls = {"predict": partial(model.predict, X[:1])}
    if not use_data_frame:
        calls["partial_fit"] = partial(model.partial_fit, X[:1], y[:1])
    return calls


def compare_single_rows() -> str:
    rows = []
    for class_name in ("MLPClassifier", "MLPRegressor"):
        for input_type in ("array", "DataFrame"):
            peer = getattr(neural_network, class_name)(max_iter=5, random_state=0)
            default = getattr(fastmlp, class_name)(max_iter=5, random_state=0, n_jobs=1)
            model_calls = [
                create_single_row_calls(model, use_data_frame=input_type == "DataFrame")
                for model in (peer, default, create_equivalent_model(peer))
            ]
            for method in model_calls[0]:
                peer_seconds, *times = time_interleaved(
                    {index: calls[method] for index, calls in enumerate(model_calls)}
                ).values()
                rows.append(
                    [f"`{class_name}.{method}`, {input_type}", format_number(1e6 * peer_seconds)]
                    + [format_time_and_speedup(seconds, peer_seconds, 1e6) for seconds in times]
                )
    return format_table(["Microseconds for one row", *MODEL_LABELS], rows)


def compare_sparse_epoch(row_count: int) -> str:
    rng = np.random.default_rng(0)
    X = sparse.random_array(
        (row_count, SPARSE_COLUMN_COUNT), density=SPARSE_DENSITY, format="csr", rng=rng
    )
    y = X @ rng.normal(size=SPARSE_COLUMN_COUNT) > 0
    peer = neural_network.MLPClassifier(max_iter=1, random_state=0)
    models = (peer, fastmlp.MLPClassifier(max_iter=1, n_jobs=1), create_equivalent_model(peer))
    peer_seconds, *times = (time_fit(model, X, y) for model in models)
    row = [
        f"Sparse, {row_count:,} × {SPARSE_COLUMN_COUNT:,} at {SPARSE_DENSITY:.1%}",
        format_number(peer_seconds),
        *(format_time_and_speedup(seconds, peer_seconds) for seconds in times),
    ]
    return format_table(["Seconds for a fit of one epoch", *MODEL_LABELS], [row])


def compare_realmlp(datasets: list[Dataset]) -> str:
    rows = []
    speedups = []
    for dataset in datasets:
        X, y = select_training_rows(dataset)
        X = X.fillna(X.median(numeric_only=True))
        X = X.astype(dict.fromkeys(dataset.categorical_columns, "category"))
        peer_seconds = time_fit(create_realmlp(dataset, seed=0).model, X, y)
        seconds = time_default_fit(dataset)
        speedups.append(peer_seconds / seconds)
        rows.append(
            [
                dataset.name,
                format_number(peer_seconds),
                format_time_and_speedup(seconds, peer_seconds),
            ]
        )
    rows.append([GEOMETRIC_MEAN_LABEL, "", format_speedup(compute_geometric_mean(speedups))])
    return format_table(["Seconds to fit", "RealMLP-TD", "fastmlp defaults"], rows)


def main() -> None:
    parser = create_parser(__doc__)
    add_dataset_arguments(parser)
    parser.add_argument("--realmlp", nargs="+", metavar="NAME", help="datasets to time RealMLP on")
    parser.add_argument("--sparse-rows", type=int, default=20_000, help="rows of the sparse matrix")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    machine = describe_machine(["scikit-learn", "pandas"])
    with threadpool_limits(1):
        # This runs first, so that the fit times exclude each library's lazy initialization.
        single_row_table = compare_single_rows()
        fit_table = compare_fits(read_datasets(arguments.data_directory, arguments.datasets))
        sparse_table = compare_sparse_epoch(arguments.sparse_rows)
        sections = {
            "estimator-speed": "\n\n".join([fit_table, single_row_table, sparse_table, machine])
        }
        if arguments.realmlp:
            sections["realmlp"] = compare_realmlp(
                read_datasets(arguments.data_directory, arguments.realmlp)
            )
    report_sections(sections, arguments.write)


if __name__ == "__main__":
    main()
