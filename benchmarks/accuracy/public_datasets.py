"""Score the default estimators on the datasets in a directory, and compare them with the peers."""

import math
from pathlib import Path

import numpy as np

import fastmlp
from benchmarks.accuracy.peers import PEERS
from benchmarks.accuracy.scoring import (
    METRIC_LABELS,
    ScoresByDataset,
    create_default_model,
    read_peer_scores,
    score_fastmlp,
    select_metric,
)
from benchmarks.common.cli import (
    add_dataset_arguments,
    add_peer_scores_argument,
    add_split_count_argument,
    create_parser,
)
from benchmarks.common.datasets import Dataset, read_datasets
from benchmarks.common.metrics import compute_error_ratio, compute_geometric_mean, compute_rmse
from benchmarks.common.reporting import (
    GEOMETRIC_MEAN_LABEL,
    format_number,
    format_table,
    report_sections,
)

# The test RMSE in the logs of Gal and Ghahramani (2016).
PUBLISHED_RMSE = {"concrete": 4.83, "yacht": 0.666, "kin8nm": 0.0789}
NOMINAL_COVERAGE = 0.9


def format_comparison(
    scores: ScoresByDataset, peer_scores: dict[str, ScoresByDataset], metric: str
) -> str:
    """Return a table of each peer's `metric` per dataset, with fastmlp's ratio to it."""
    values = select_metric(scores, metric)
    rows = [[name, format_number(value)] for name, value in values.items()]
    mean_row = [GEOMETRIC_MEAN_LABEL, ""]
    worst_row = ["Worst", ""]
    for scores_by_dataset in peer_scores.values():
        peer_values = select_metric(scores_by_dataset, metric)
        ratios = []
        for row, (name, value) in zip(rows, values.items(), strict=True):
            ratios.append(compute_error_ratio(value, peer_values[name]))
            row.append(f"{format_number(peer_values[name])} ({ratios[-1]:.2f})")
        mean_row.append(f"{compute_geometric_mean(ratios):.3f}")
        worst_row.append(f"{max(ratios, default=math.nan):.3f}")
    header = [METRIC_LABELS[metric], "fastmlp", *(PEERS[name].label for name in peer_scores)]
    return format_table(header, [*rows, mean_row, worst_row])


def compute_coverage(bounds: np.ndarray, y: np.ndarray) -> float:
    """Return the fraction of `y` within `bounds`, whose last axis is (lower, upper)."""
    return np.mean((bounds[..., 0] <= y) & (y <= bounds[..., 1]))


def measure_coverage(dataset: Dataset, max_split_count: int | None) -> list[str]:
    """Return a table row with the test coverage of `predict_interval` and of two quantiles."""
    quantiles = [(1 - NOMINAL_COVERAGE) / 2, (1 + NOMINAL_COVERAGE) / 2]
    coverages = []
    for seed in dataset.get_split_seeds(max_split_count):
        (X, y), (X_test, y_test) = map(dataset.select_rows, dataset.split_indices(seed))
        y_test = y_test.reshape(len(y_test), -1)
        model = create_default_model(dataset, seed).fit(X, y)
        intervals = model.predict_interval(X_test, NOMINAL_COVERAGE).reshape(*y_test.shape, 2)
        model = fastmlp.MLPRegressor(random_state=seed, loss="quantile", quantile=quantiles)
        quantile_bounds = np.stack(
            [model.fit(X, target).predict(X_test) for target in y.reshape(len(y), -1).T], axis=1
        )
        coverages.append(
            [compute_coverage(intervals, y_test), compute_coverage(quantile_bounds, y_test)]
        )
    return [dataset.name, *(f"{coverage:.1%}" for coverage in np.mean(coverages, axis=0))]


def score_published_splits(dataset: Dataset, path: Path, max_split_count: int | None) -> list[str]:
    """Return a table row with the mean test RMSE over the splits in the .npz file at `path`."""
    with np.load(path) as file:
        splits = list(zip(file["train"], file["test"], strict=True))[:max_split_count]
    errors = []
    for seed, (train_indices, test_indices) in enumerate(splits):
        model = create_default_model(dataset, seed).fit(*dataset.select_rows(train_indices))
        X_test, y_test = dataset.select_rows(test_indices)
        errors.append(compute_rmse(model.predict(X_test), y_test))
    standard_error = np.std(errors) / np.sqrt(max(len(errors) - 1, 1))
    return [
        dataset.name,
        str(len(errors)),
        f"{format_number(np.mean(errors))} ± {standard_error:.2g}",
        format_number(PUBLISHED_RMSE.get(dataset.name)),
    ]


def main() -> None:
    parser = create_parser(__doc__)
    add_dataset_arguments(parser)
    add_split_count_argument(parser)
    add_peer_scores_argument(parser)
    parser.add_argument(
        "--max-published-splits", type=int, metavar="COUNT", help="0 skips the published splits"
    )
    arguments = parser.parse_args()
    datasets = read_datasets(arguments.data_directory, arguments.datasets)
    stored_scores = read_peer_scores(arguments.peer_scores, arguments.data_directory)
    peer_scores = {name: stored_scores[name] for name in PEERS if name in stored_scores}
    for peer_name, scores in peer_scores.items():
        if missing_names := [dataset.name for dataset in datasets if dataset.name not in scores]:
            parser.error(f"the scores of peer {peer_name!r} lack the datasets {missing_names}")

    scores = score_fastmlp(datasets, arguments.max_splits)
    comparisons = [format_comparison(scores, peer_scores, metric) for metric in METRIC_LABELS]
    coverage_rows = [
        measure_coverage(dataset, arguments.max_splits)
        for dataset in datasets
        if not dataset.is_classification
    ]
    sections = {
        "scores": "\n\n".join(comparisons),
        "coverage": format_table(
            [f"Coverage at {NOMINAL_COVERAGE:.0%}", "`predict_interval`", "Quantile regression"],
            coverage_rows,
        ),
    }
    if arguments.max_published_splits != 0:
        sections["published-splits"] = format_table(
            ["Test RMSE", "Splits", "fastmlp, with standard error", "Published"],
            [
                score_published_splits(dataset, path, arguments.max_published_splits)
                for dataset in datasets
                if (path := arguments.data_directory / "splits" / f"{dataset.name}.npz").exists()
            ],
        )
    report_sections(sections, arguments.write)


if __name__ == "__main__":
    main()
