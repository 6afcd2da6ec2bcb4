"""Check on synthetic datasets that a default fit is not much worse than a simple baseline.

The baseline is the better of a constant and a linear model. Each seed generates different
datasets, so tune on some seeds and report another.
"""

import warnings
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from threadpoolctl import threadpool_limits

import fastmlp
from benchmarks.accuracy.peers import create_linear_estimator
from benchmarks.accuracy.synthetic_generator import (
    DATASETS_PER_SEED,
    SyntheticDataset,
    generate_dataset,
)
from benchmarks.common.cli import add_cache_arguments, check_cache_arguments, create_parser
from benchmarks.common.metrics import compute_geometric_mean, compute_log_losses
from benchmarks.common.reporting import format_number, format_table, report_sections
from benchmarks.common.timing import call_with_timing

# This fraction of the constant model's score is added to both terms of a ratio, so that exact fits
# do not dominate the mean.
SCORE_OFFSET_FRACTION = 0.01
MAX_ACCEPTABLE_RATIO = 1.1
REPORTED_DATASET_COUNT = 10


class Score(NamedTuple):
    value: float  # The log loss or the RMSE.
    row_terms: np.ndarray  # Each row's first-order contribution, for the standard error.


@dataclass
class Result:
    dataset_index: int
    description: str
    cache_key: str
    peer_losses: np.ndarray
    boosting_ratio: float
    ratio: float = np.nan
    standard_error: float = np.nan
    seconds: float = 0.0


def compute_test_losses(model: Any, dataset: SyntheticDataset) -> np.ndarray:
    """Fit `model`, and return the log loss or the squared error of each test row."""
    model.fit(dataset.X_train, dataset.y_train)
    if dataset.is_classification:
        return compute_log_losses(model.predict_proba(dataset.X_test), dataset.y_test)
    return (model.predict(dataset.X_test) - dataset.y_test) ** 2


def compute_peer_losses(dataset: SyntheticDataset) -> np.ndarray:
    """Return one row of test losses each for the constant, linear and gradient boosting models."""
    numeric_columns = list(dataset.X_train.select_dtypes("number"))
    text_columns = [name for name in dataset.X_train if name not in numeric_columns]
    scaler = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    ordinal = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    boosting_class = (
        HistGradientBoostingClassifier
        if dataset.is_classification
        else HistGradientBoostingRegressor
    )
    models = [
        DummyClassifier() if dataset.is_classification else DummyRegressor(),
        make_pipeline(
            make_column_transformer((one_hot, text_columns), (scaler, numeric_columns)),
            create_linear_estimator(dataset.is_classification),
        ),
        make_pipeline(
            make_column_transformer((ordinal, text_columns), ("passthrough", numeric_columns)),
            boosting_class(
                categorical_features=list(range(len(text_columns))) or None, random_state=0
            ),
        ),
    ]
    # Rare classes and linearly separable classes cause warnings.
    with warnings.catch_warnings(action="ignore"):
        return np.array([compute_test_losses(model, dataset) for model in models])


def compute_score(losses: np.ndarray, is_classification: bool) -> Score:
    if is_classification:
        return Score(losses.mean(), losses)
    rmse = np.sqrt(losses.mean())
    return Score(rmse, losses / (2 * rmse or 1))


def compute_baseline_ratio(
    losses: np.ndarray, peer_losses: np.ndarray, is_classification: bool
) -> tuple[float, float]:
    """Return the score of `losses` divided by the baseline's, and the paired standard error."""
    if not np.isfinite(losses).all():
        return np.inf, 0.0
    model, constant, linear = (
        compute_score(row_losses, is_classification) for row_losses in (losses, *peer_losses[:2])
    )
    numerator, denominator = (
        Score(
            score.value + SCORE_OFFSET_FRACTION * constant.value,
            score.row_terms + SCORE_OFFSET_FRACTION * constant.row_terms,
        )
        for score in (model, min(constant, linear, key=lambda score: score.value))
    )
    ratio = numerator.value / denominator.value
    residuals = (numerator.row_terms - ratio * denominator.row_terms) / denominator.value
    return ratio, residuals.std(ddof=1) / np.sqrt(len(residuals))


def compute_cache_key(dataset: SyntheticDataset) -> str:
    """Return a hash of the data, so that a change to the generator invalidates cached losses."""
    row_hashes = pd.util.hash_pandas_object(dataset.X_train).to_numpy()
    arrays = (row_hashes, dataset.y_train, dataset.y_test)
    return "".join(f"{zlib.crc32(array.tobytes()):08x}" for array in arrays)


def read_cache(path: Path | None, key: str) -> np.ndarray | None:
    if path is None or not path.exists():
        return None
    with np.load(path) as entries:
        return entries.get(key)


def update_cache(path: Path, results: list[Result]) -> None:
    entries = dict(np.load(path)) if path.exists() else {}
    new_entries = {
        result.cache_key: result.peer_losses
        for result in results
        if result.cache_key not in entries
    }
    if new_entries:
        # The file is replaced atomically, because another run may be reading it.
        temp_path = path.with_name(f"{path.name}.tmp")
        with temp_path.open("wb") as file:
            np.savez(file, **entries, **new_entries)
        temp_path.replace(path)


def evaluate_dataset(
    dataset_index: int, seed: int, cache_path: Path | None, peers_only: bool
) -> Result:
    with threadpool_limits(1):
        dataset = generate_dataset(seed, dataset_index)
        is_classification = dataset.is_classification
        cache_key = compute_cache_key(dataset)
        if (peer_losses := read_cache(cache_path, cache_key)) is None:
            peer_losses = compute_peer_losses(dataset)
        boosting_ratio, _ = compute_baseline_ratio(peer_losses[2], peer_losses, is_classification)
        result = Result(dataset_index, dataset.description, cache_key, peer_losses, boosting_ratio)
        if peers_only:
            return result
        estimator_class = fastmlp.MLPClassifier if is_classification else fastmlp.MLPRegressor
        model = estimator_class(random_state=0, n_jobs=1)
        try:
            losses, result.seconds = call_with_timing(partial(compute_test_losses, model, dataset))
        except Exception as error:
            error.add_note(f"Dataset {dataset_index} of seed {seed}: {dataset.description}")
            raise
    result.ratio, result.standard_error = compute_baseline_ratio(
        losses, peer_losses, is_classification
    )
    return result


def evaluate_datasets(
    evaluate: Callable[[int], Result], dataset_indices: list[int], process_count: int
) -> Iterator[Result]:
    if process_count == 1:
        yield from map(evaluate, dataset_indices)
    else:
        with ProcessPoolExecutor(process_count) as pool:
            yield from pool.map(evaluate, dataset_indices)


def format_progress(result: Result, peers_only: bool) -> str:
    ratio = f"{result.ratio:.3f} ± {result.standard_error:.3f} {result.seconds:.2f} s"
    return (
        f"{result.dataset_index:3} {'' if peers_only else ratio} "
        f"(HistGradientBoosting {result.boosting_ratio:.3f}) {result.description}"
    )


def format_summary(results: list[Result], seed: int) -> str:
    failures = [result for result in results if result.ratio > MAX_ACCEPTABLE_RATIO]
    significant_count = sum(
        result.ratio - 2 * result.standard_error > MAX_ACCEPTABLE_RATIO for result in failures
    )
    mean_ratio = compute_geometric_mean(result.ratio for result in results)
    mean_boosting_ratio = compute_geometric_mean(result.boosting_ratio for result in results)
    summary = (
        f"Of {len(results)} datasets from seed {seed}, fastmlp's ratio exceeds "
        f"{MAX_ACCEPTABLE_RATIO} on {len(failures)}, and on {significant_count} by more than two "
        f"standard errors. Its geometric mean is {mean_ratio:.3f} (HistGradientBoosting: "
        f"{mean_boosting_ratio:.3f}). The highest ratios are:"
    )
    rows = [
        [
            result.dataset_index,
            result.description,
            f"{result.ratio:.2f} ± {result.standard_error:.2f}",
            f"{result.boosting_ratio:.2f}",
        ]
        for result in sorted(results, key=lambda result: -result.ratio)[:REPORTED_DATASET_COUNT]
    ]
    header = ["Index", "Dataset", "fastmlp, with standard error", "HistGradientBoosting"]
    return f"{summary}\n\n{format_table(header, rows)}"


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=DATASETS_PER_SEED, help="number of datasets")
    parser.add_argument(
        "--indices", type=int, nargs="+", metavar="INDEX", help="run only these datasets"
    )
    parser.add_argument("--jobs", type=int, default=1, help="number of single-threaded processes")
    add_cache_arguments(parser)
    arguments = parser.parse_args()
    check_cache_arguments(parser, arguments)
    evaluate = partial(
        evaluate_dataset,
        seed=arguments.seed,
        cache_path=arguments.cache,
        peers_only=arguments.peers_only,
    )
    dataset_indices = arguments.indices or list(range(arguments.count))
    results = []
    try:
        for result in evaluate_datasets(evaluate, dataset_indices, arguments.jobs):
            results.append(result)
            print(format_progress(result, arguments.peers_only), flush=True)
    finally:
        if arguments.cache:
            update_cache(arguments.cache, results)
    if not arguments.peers_only:
        report_sections({"synthetic": format_summary(results, arguments.seed)}, arguments.write)
        print(f"\nfastmlp took {format_number(sum(result.seconds for result in results))} s.")


if __name__ == "__main__":
    main()
