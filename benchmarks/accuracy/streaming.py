"""Compare `partial_fit` with `fit` on the same rows of the regression datasets in a directory."""

from typing import NamedTuple

import numpy as np

from benchmarks.common.cli import add_dataset_arguments, create_parser
from benchmarks.common.datasets import Dataset, read_datasets
from benchmarks.common.reporting import format_table, report_sections
from fastmlp import MLPRegressor


class Schedule(NamedTuple):
    rows_per_call: int
    epoch_count: int


SCHEDULES = {
    "1 row per call, 1 epoch": Schedule(1, 1),
    "200 rows per call, 1 epoch": Schedule(200, 1),
    "200 rows per call, 10 epochs": Schedule(200, 10),
}


def compute_test_scores(dataset: Dataset) -> list[float]:
    """Return the test R² of `fit`, followed by that of `partial_fit` with each schedule."""
    order = np.random.default_rng(0).permutation(dataset.row_count)
    test_indices, train_indices = np.split(order, [dataset.row_count // 7])
    X, y = dataset.select_rows(train_indices)
    records = X.to_dict("records")
    models = [MLPRegressor(random_state=0).fit(records, y)]
    for rows_per_call, epoch_count in SCHEDULES.values():
        model = MLPRegressor(random_state=0)
        for _ in range(epoch_count):
            for start in range(0, len(y), rows_per_call):
                batch = slice(start, start + rows_per_call)
                model.partial_fit(records[batch], y[batch])
        models.append(model)
    return [model.score(*dataset.select_rows(test_indices)) for model in models]


def main() -> None:
    parser = create_parser(__doc__)
    add_dataset_arguments(parser)
    arguments = parser.parse_args()
    rows = [
        [dataset.name, f"{dataset.row_count:,}"]
        + [f"{score:.3f}" for score in compute_test_scores(dataset)]
        for dataset in read_datasets(arguments.data_directory, arguments.datasets)
        if not dataset.is_classification
    ]
    table = format_table(["R²", "Rows", "`fit`", *SCHEDULES], rows)
    report_sections({"streams": table}, arguments.write)


if __name__ == "__main__":
    main()
