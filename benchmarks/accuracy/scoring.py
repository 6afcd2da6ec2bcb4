"""The evaluation protocol, which is the same for fastmlp and for every peer."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fastmlp
from benchmarks.common.datasets import Dataset
from benchmarks.common.metrics import compute_log_losses, compute_rmse
from benchmarks.common.timing import time_call

FASTMLP_REPEAT_COUNT = 3  # The number of model seeds per split. Peers are fitted once per split.
REPEAT_SEED_STRIDE = 100
METRIC_LABELS = {"error": "Error", "log_loss": "Log loss"}

# Returns an unfitted estimator with scikit-learn's interface, given a dataset and a seed.
ModelFactory = Callable[[Dataset, int], Any]
# Maps "seconds", "error" and, for classification, "log_loss" to their values.
Scores = dict[str, float]
ScoresByDataset = dict[str, Scores]


def create_default_model(dataset: Dataset, seed: int) -> Any:
    """Return fastmlp's estimator for `dataset`, with default parameters."""
    return dataset.create_mlp(fastmlp, random_state=seed)


def score_split(
    create_model: ModelFactory, dataset: Dataset, split_seed: int, repeat_index: int = 0
) -> Scores:
    """Fit a model on one split, and return its fit time and test scores.

    The error is the misclassification rate, or the RMSE divided by the standard deviation of the
    whole target column and averaged over targets.
    """
    train_indices, test_indices = dataset.split_indices(split_seed)
    model = create_model(dataset, split_seed + REPEAT_SEED_STRIDE * repeat_index)
    scores = {"seconds": time_call(partial(model.fit, *dataset.select_rows(train_indices)))}
    X, y = dataset.select_rows(test_indices)
    if dataset.is_classification:
        class_indices = np.searchsorted(model.classes_, y)
        scores["error"] = np.mean(model.predict(X).ravel() != y)
        scores["log_loss"] = np.mean(compute_log_losses(model.predict_proba(X), class_indices))
    else:
        scores["error"] = np.mean(compute_rmse(model.predict(X), y) / dataset.y.std(axis=0))
    return scores


def average_scores(runs: list[Scores]) -> Scores:
    return {metric: float(np.mean([run[metric] for run in runs])) for metric in runs[0]}


def score_dataset(
    create_model: ModelFactory,
    dataset: Dataset,
    repeat_count: int = 1,
    max_split_count: int | None = None,
) -> Scores:
    """Print and return the mean scores over the splits and `repeat_count` model seeds per split."""
    scores = average_scores(
        [
            score_split(create_model, dataset, split_seed, repeat_index)
            for split_seed in dataset.get_split_seeds(max_split_count)
            for repeat_index in range(repeat_count)
        ]
    )
    print(dataset.name, *(f"{metric}={value:.5f}" for metric, value in scores.items()), flush=True)
    return scores


def score_fastmlp(datasets: list[Dataset], max_split_count: int | None = None) -> ScoresByDataset:
    return {
        dataset.name: score_dataset(
            create_default_model, dataset, FASTMLP_REPEAT_COUNT, max_split_count
        )
        for dataset in datasets
    }


def select_metric(scores: ScoresByDataset, metric: str) -> dict[str, float]:
    """Return the value of `metric` for each dataset that has one."""
    return {name: values[metric] for name, values in scores.items() if metric in values}


def read_peer_scores(path: Path | None, data_directory: Path) -> dict[str, ScoresByDataset]:
    """Read each peer's scores from `path`, or from peers.json in `data_directory` if it is None."""
    return json.loads((path or data_directory / "peers.json").read_text("utf-8"))
