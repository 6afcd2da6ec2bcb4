"""Time the parsing of raw columns against skrub's TableVectorizer, and a single-row prediction."""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from skrub import TableVectorizer

from benchmarks.common.cli import create_parser
from benchmarks.common.machine import describe_machine
from benchmarks.common.reporting import (
    format_number,
    format_table,
    format_time_and_speedup,
    report_sections,
)
from benchmarks.common.timing import measure_min_seconds, time_call, time_interleaved
from fastmlp import MLPRegressor
from fastmlp.estimators._preprocessing.schema import Schema
from fastmlp.estimators._preprocessing.table_adapter import wrap_table

FIT_ROW_COUNT = 20_000
MIN_SECONDS_PER_COLUMN = 5


def create_column_factories(row_count: int) -> dict[str, Callable[[], pd.Series]]:
    """Return a factory for each column type, so that only the requested columns are formatted."""
    rng = np.random.default_rng(0)
    amounts = pd.Series(rng.lognormal(7, 2, row_count).round(2))
    durations = pd.Series(pd.to_timedelta(rng.integers(10**8, size=row_count), "s"))
    timestamps = pd.Timestamp("2020") + durations
    is_missing = rng.random(row_count) < 0.01

    def draw_categories(category_count: int) -> pd.Series:
        return pd.Series(rng.integers(category_count, size=row_count)).map("town {}".format)

    return {
        "Numbers": lambda: amounts,
        'Numbers as text, with "?"': lambda: amounts.astype(str).mask(is_missing, "?"),
        "Currency": lambda: amounts.map("${:,.2f}".format),
        "datetime64": lambda: timestamps,
        "ISO timestamps": lambda: timestamps.astype(str),
        "Day-first timestamps": lambda: timestamps.dt.strftime("%d/%m/%Y %H:%M:%S"),
        "Month-name dates": lambda: timestamps.dt.strftime("%b %d, %Y"),
        "timedelta64": lambda: durations,
        "Durations as text": lambda: durations.astype(str),
        "20 categories": lambda: draw_categories(20),
        "20 categories, categorical dtype": lambda: draw_categories(20).astype("category"),
        "5,000 categories": lambda: draw_categories(5000),
    }


def infer_schema(X: pd.DataFrame) -> None:
    """Run the part of `fit` that infers the column types and parses the columns."""
    table = wrap_table(X, preserve_dtypes=True)
    Schema.infer_from_table(table, None, has_preprocessing=True, is_stream=False)


def compare_parsing(label: str, X: pd.DataFrame) -> list[str]:
    """Return a table row with the milliseconds of skrub and fastmlp, to fit and to transform."""
    X_fit = X[:FIT_ROW_COUNT]
    model = MLPRegressor(4, max_iter=1, members=1).fit(X_fit, np.arange(len(X_fit)))
    functions = {
        ("fastmlp", "fit"): infer_schema,
        ("skrub", "fit"): TableVectorizer().fit_transform,
        ("fastmlp", "transform"): model.encode,
        ("skrub", "transform"): TableVectorizer().fit(X_fit).transform,
    }
    measurements = {
        key: partial(time_call, partial(function, X)) for key, function in functions.items()
    }
    seconds = measure_min_seconds(
        measurements, round_count=1, min_total_seconds=MIN_SECONDS_PER_COLUMN
    )
    row = [label]
    for stage in ("fit", "transform"):
        peer_seconds = seconds["skrub", stage]
        row.append(format_number(1e3 * peer_seconds))
        row.append(format_time_and_speedup(seconds["fastmlp", stage], peer_seconds, scale=1e3))
    print(*row, flush=True)
    return row


def time_single_row() -> str:
    factories = create_column_factories(2000)
    labels = ["Numbers", "ISO timestamps", "20 categories", "20 categories, categorical dtype"]
    X = pd.DataFrame({label: factories[label]() for label in labels})
    model = MLPRegressor(random_state=0).fit(X, np.log(X["Numbers"]))
    inputs = {"a dict": X[:1].to_dict("records"), "a DataFrame": X[:1]}
    times = time_interleaved({label: partial(model.predict, row) for label, row in inputs.items()})
    results = " and ".join(
        f"{format_number(1e6 * seconds)} µs from {label}" for label, seconds in times.items()
    )
    return f"Predicting one row with a number, a date as text and two categories takes {results}."


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="number of rows per column")
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="TEXT", help="substrings of the column labels"
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = [
        compare_parsing(label, create_column().to_frame("x"))
        for label, create_column in create_column_factories(arguments.rows).items()
        if any(text in label for text in arguments.only)
    ]
    header = [
        f"Milliseconds for {arguments.rows:,} rows",
        "skrub `fit_transform`",
        "fastmlp type inference",
        "skrub `transform`",
        "fastmlp `encode`",
    ]
    parts = [format_table(header, rows), time_single_row(), describe_machine(["pandas", "skrub"])]
    report_sections({"column-parsing": "\n\n".join(parts)}, arguments.write)


if __name__ == "__main__":
    main()
