"""Draw the figures of docs/solvers.md and docs/sizing.md."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.common.cli import create_parser
from benchmarks.common.reporting import DOCS_DIRECTORY
from benchmarks.common.smooth_functions import FUNCTIONS
from fastmlp import Network, plot, sizing


def draw_learning_curves(axes: Axes) -> None:
    X, y = FUNCTIONS["Franke"].sample_dataset(2000, seed=1)
    histories = {
        solver: Network([2, 30, 1], seed=0).fit(X, y, solver=solver, epochs=500)
        for solver in ("adam", "rprop", "lbfgs", "lm")
    }
    plot.learning_curves(histories, axes).set_title("Franke's function, 2-30-1")


def draw_criterion(axes: Axes) -> None:
    plot.criterion(13, 3, axes).set_title("13 inputs, 3 outputs")


def draw_search(axes: Axes) -> None:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 5))
    y = np.tanh(X @ rng.normal(size=(5, 6))) @ rng.normal(size=6) + rng.normal(0, 0.05, len(X))
    result = sizing.search(X, y, task="regression", seed=0)
    plot.search(result, axes).set_title("Noisy data from a hidden network of 6 units")


FIGURES = {
    "solvers.png": draw_learning_curves,
    "criterion.png": draw_criterion,
    "search.png": draw_search,
}


def main() -> None:
    create_parser(__doc__, updates_docs=False).parse_args()
    for file_name, draw in FIGURES.items():
        figure = Figure(figsize=(6.4, 3.8), layout="constrained")
        draw(figure.subplots())
        figure.savefig(DOCS_DIRECTORY / file_name, dpi=110)


if __name__ == "__main__":
    main()
