"""Score changes to the default hyperparameters on the datasets in a directory.

A variant is a JSON object of changes to the fields of `Preset`, such as
'{"peak_learning_rate": 0.02, "binary": {"width": 64}}'. The empty object changes nothing.
Each output line has the geometric means of the error ratio to RealMLP-TD, of the log loss
ratio and of the CPU seconds, followed by the error ratio on each dataset.
"""

import json
import multiprocessing
import time
from dataclasses import replace
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

from benchmarks.accuracy.scoring import (
    Scores,
    ScoresByDataset,
    average_scores,
    create_default_model,
    read_peer_scores,
    score_split,
    select_metric,
)
from benchmarks.common.cli import add_dataset_arguments, add_peer_scores_argument, create_parser
from benchmarks.common.datasets import Dataset, read_datasets
from benchmarks.common.metrics import compute_error_ratio, compute_geometric_mean
from benchmarks.common.timing import call_with_timing
from fastmlp.estimators._fitted_state import STRATEGIES
from fastmlp.estimators._fitting.default_fit import DefaultStrategy
from fastmlp.estimators._fitting.preset import Preset

REFERENCE_PEER = "realmlp"
DATASETS: dict[str, Dataset] = {}  # Forked workers inherit this, which avoids pickling the data.


def apply_changes(record: Any, changes: dict[str, Any]) -> Any:
    """Return a copy of a frozen dataclass with `changes`. A nested dict changes a nested record."""
    fields = {
        name: apply_changes(getattr(record, name), value) if isinstance(value, dict) else value
        for name, value in changes.items()
    }
    return replace(record, **fields)


def score_variant_split(
    variant: str, dataset_name: str, split_seed: int, repeat_index: int
) -> Scores:
    """Apply `variant` and score one split. The change persists, so call this in a worker."""
    STRATEGIES[True] = DefaultStrategy(apply_changes(Preset(), json.loads(variant)))
    dataset = DATASETS[dataset_name]
    with threadpool_limits(1):
        scores, seconds = call_with_timing(
            partial(score_split, create_default_model, dataset, split_seed, repeat_index),
            time.process_time,
        )
    return scores | {"seconds": seconds}


def score_variant(variant: str, repeat_indices: list[int]) -> ScoresByDataset:
    """Return the mean scores of `variant` on each dataset, computed in new worker processes."""
    jobs = [
        (name, split_seed, repeat_index)
        for name, dataset in DATASETS.items()
        for split_seed in dataset.get_split_seeds()
        for repeat_index in repeat_indices
    ]
    with multiprocessing.get_context("fork").Pool() as pool:
        results = pool.starmap(partial(score_variant_split, variant), jobs, chunksize=1)
    runs: dict[str, list[Scores]] = {name: [] for name in DATASETS}
    for (name, *_), scores in zip(jobs, results, strict=True):
        runs[name].append(scores)
    return {name: average_scores(dataset_runs) for name, dataset_runs in runs.items()}


def compute_ratios(
    scores: ScoresByDataset, peer_scores: ScoresByDataset, metric: str
) -> list[float]:
    return [
        compute_error_ratio(value, peer_scores[name][metric])
        for name, value in select_metric(scores, metric).items()
    ]


def main() -> None:
    parser = create_parser(__doc__, updates_docs=False)
    add_dataset_arguments(parser)
    add_peer_scores_argument(parser)
    parser.add_argument("--variants", nargs="+", default=["{}"])
    parser.add_argument(
        "--repeat-indices", nargs="+", type=int, default=[0], help="each selects another model seed"
    )
    arguments = parser.parse_args()
    for dataset in read_datasets(arguments.data_directory, arguments.datasets):
        DATASETS[dataset.name] = dataset
    peer_scores = read_peer_scores(arguments.peer_scores, arguments.data_directory)[REFERENCE_PEER]
    print(" " * 20, *(f"{name[:5]:5}" for name in DATASETS))
    for variant in arguments.variants:
        scores = score_variant(variant, arguments.repeat_indices)
        error_ratios = compute_ratios(scores, peer_scores, "error")
        log_loss_ratios = compute_ratios(scores, peer_scores, "log_loss")
        print(
            f"{compute_geometric_mean(error_ratios):.3f}",
            f"{compute_geometric_mean(log_loss_ratios or [1]):.3f}",
            f"{compute_geometric_mean(select_metric(scores, 'seconds').values()):6.3f} s",
            *(f"{ratio:5.2f}" for ratio in error_ratios),
            variant,
            flush=True,
        )


if __name__ == "__main__":
    main()
