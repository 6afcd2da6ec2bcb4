"""Compare the full-batch solvers with scikit-learn's L-BFGS on smooth functions."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from threadpoolctl import threadpool_limits

from benchmarks.common.cli import create_parser
from benchmarks.common.machine import describe_machine
from benchmarks.common.metrics import compute_geometric_mean, compute_rmse
from benchmarks.common.reporting import format_number, format_table, report_sections
from benchmarks.common.smooth_functions import FUNCTIONS, SmoothFunction
from benchmarks.common.timing import call_with_timing, time_call
from fastmlp import Network

ROW_COUNT = 2000
TEST_ROW_COUNT = 10_000
TEST_SEED = 1000
MAX_ITERATION_COUNT = 3000
NOISY_ROW_COUNT = 1000
NOISE_STD = 0.1
OVERPARAMETERIZATION_FACTOR = 2

COMPARISON_HEADER = [
    "scikit-learn: seconds",
    "scikit-learn: error",
    "`lm`: error at equal time",
    "`lm`: error reduction factor",
    "`lm`: speedup to equal loss",
    "`lbfgs`: error",
    "`lbfgs`: speedup per iteration",
    "`lbfgs`: speedup in float64",
]
REGULARIZATION_HEADER = ["No penalty", '`l2="bayes"`', "Parameters", "Effective parameters"]


class FitResult(NamedTuple):
    seconds: float
    error: float  # The test RMSE, relative to the function's standard deviation.
    losses: list[float]


def compare_solvers(function: SmoothFunction, seed: int) -> list[float]:
    """Return the values of COMPARISON_HEADER for one function and seed.

    The speedup to equal loss is NaN if `lm` never reaches scikit-learn's final training loss.
    """
    X, y = function.sample_dataset(ROW_COUNT, seed)
    X_test, y_test = function.sample_dataset(TEST_ROW_COUNT, TEST_SEED)

    def fit_network(dtype: str = "float32", **options: Any) -> FitResult:
        # The data is already standardized, and scale=False keeps the losses in the peer's units.
        layer_sizes = [function.input_count, function.width, 1]
        network = Network(layer_sizes, dtype=dtype, scale=False, seed=seed)
        history, seconds = call_with_timing(partial(network.fit, X, y, progress=False, **options))
        return FitResult(seconds, compute_rmse(network.predict(X_test), y_test), history.loss)

    peer = MLPRegressor(
        hidden_layer_sizes=(function.width,),
        activation="tanh",
        solver="lbfgs",
        alpha=0,
        tol=0,
        max_iter=MAX_ITERATION_COUNT,
        random_state=seed,
    )
    peer_seconds = time_call(partial(peer.fit, X, y))
    peer_error = compute_rmse(peer.predict(X_test), y_test)

    equal_loss = fit_network(solver="lm", epochs=MAX_ITERATION_COUNT, target_loss=peer.loss_)
    has_reached_loss = equal_loss.losses[-1] <= peer.loss_
    equal_time = fit_network(solver="lm", epochs=10**6, max_seconds=peer_seconds)
    lbfgs_results = [
        fit_network(dtype, solver="lbfgs", epochs=MAX_ITERATION_COUNT)
        for dtype in ("float32", "float64")
    ]
    peer_iteration_seconds = peer_seconds / peer.n_iter_
    return [
        peer_seconds,
        peer_error,
        equal_time.error,
        peer_error / equal_time.error,
        peer_seconds / equal_loss.seconds if has_reached_loss else np.nan,
        lbfgs_results[0].error,
        *(
            peer_iteration_seconds / (result.seconds / len(result.losses))
            for result in lbfgs_results
        ),
    ]


def compare_regularization(function: SmoothFunction, seed: int) -> list[float]:
    """Return the values of REGULARIZATION_HEADER. Errors are the test RMSE over NOISE_STD."""
    X, y = function.sample_dataset(NOISY_ROW_COUNT, seed)
    X_test, y_test = function.sample_dataset(TEST_ROW_COUNT, TEST_SEED)
    noise = np.random.default_rng([seed, 1]).normal(0, NOISE_STD, NOISY_ROW_COUNT + TEST_ROW_COUNT)
    train_noise, test_noise = np.split(noise, [NOISY_ROW_COUNT])
    width = OVERPARAMETERIZATION_FACTOR * max(function.width, 25)
    errors = []
    for l2 in (0, "bayes"):
        network = Network([function.input_count, width, 1], seed=seed)
        history = network.fit(X, y + train_noise, solver="lm", l2=l2, progress=False)
        errors.append(compute_rmse(network.predict(X_test), y_test + test_noise) / NOISE_STD)
    return [*errors, network.n_parameters, history.effective_parameters]


def compute_column_means(rows: Sequence[Sequence[float]]) -> list[float]:
    """Return the geometric mean of each column of `rows`."""
    return [compute_geometric_mean(column) for column in zip(*rows, strict=True)]


def tabulate_functions(
    header: list[str], measure: Callable[[SmoothFunction, int], list[float]], seed_count: int
) -> str:
    """Return a table of the geometric means of `measure` for each function, and over all."""
    means = {
        f"{name} ({function.input_count})": compute_column_means(
            [measure(function, seed) for seed in range(1, seed_count + 1)]
        )
        for name, function in FUNCTIONS.items()
    }
    means["**All**"] = compute_column_means(list(means.values()))
    rows = [[label, *map(format_number, values)] for label, values in means.items()]
    return format_table(["Function (inputs)", *header], rows)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=2, help="number of seeds per function")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    with threadpool_limits(1):
        comparison = tabulate_functions(COMPARISON_HEADER, compare_solvers, arguments.seeds)
        regularization = tabulate_functions(
            REGULARIZATION_HEADER, compare_regularization, arguments.seeds
        )
    footer = f"One thread each, {arguments.seeds} seed(s). {describe_machine(['scikit-learn'])}"
    sections = {"full-batch": f"{comparison}\n\n{footer}", "bayes": regularization}
    report_sections(sections, arguments.write)


if __name__ == "__main__":
    main()
