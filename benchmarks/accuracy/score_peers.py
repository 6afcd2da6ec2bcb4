"""Score the peers on the datasets in a directory, and write the scores to a JSON file.

The file maps each peer to each dataset to its mean `seconds` (fit time on one thread), `error`
and, for classification, `log_loss`. Scores that are already in the file are not recomputed, so an
interrupted run can be resumed.
"""

import json
import warnings
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.accuracy.peers import PEERS
from benchmarks.accuracy.scoring import ScoresByDataset, score_dataset
from benchmarks.common.cli import add_dataset_arguments, add_split_count_argument, create_parser
from benchmarks.common.datasets import Dataset, read_datasets

DEFAULT_PEERS = [name for name in PEERS if name != "linear"]
DECIMAL_COUNT = 5


def score_peer(
    peer_name: str, datasets: list[Dataset], path: Path | None, max_split_count: int | None = None
) -> ScoresByDataset:
    """Return a peer's scores. If `path` is given, reuse its scores and add the missing ones."""
    all_scores = json.loads(path.read_text("utf-8")) if path and path.exists() else {}
    peer_scores = all_scores.setdefault(peer_name, {})
    for dataset in datasets:
        if dataset.name in peer_scores:
            continue
        print(f"{peer_name}:", end=" ", flush=True)
        # Peers that use their default iteration limits emit convergence warnings.
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            scores = score_dataset(
                PEERS[peer_name].create_model, dataset, max_split_count=max_split_count
            )
        peer_scores[dataset.name] = {
            metric: round(value, DECIMAL_COUNT) for metric, value in scores.items()
        }
        if path:
            temp_path = path.with_name(f"{path.name}.tmp")
            temp_path.write_text(json.dumps(all_scores, indent=1) + "\n", "utf-8")
            temp_path.replace(path)
    return peer_scores


def main() -> None:
    parser = create_parser(__doc__, updates_docs=False)
    add_dataset_arguments(parser)
    add_split_count_argument(parser)
    parser.add_argument("--output", type=Path, required=True, metavar="FILE", help="the JSON file")
    parser.add_argument(
        "--peers", nargs="+", choices=PEERS, default=DEFAULT_PEERS, help="default: all but linear"
    )
    arguments = parser.parse_args()
    datasets = read_datasets(arguments.data_directory, arguments.datasets)
    for peer_name in arguments.peers:
        score_peer(peer_name, datasets, arguments.output, arguments.max_splits)


if __name__ == "__main__":
    main()
