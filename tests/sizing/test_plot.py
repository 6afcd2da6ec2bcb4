import importlib
import io
import sys

import numpy as np
import pytest
from helpers import make_regression_data
from matplotlib import pyplot
from matplotlib.figure import Figure

from fastmlp import Network, plot, sizing

X, y = make_regression_data(100, 2)


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO())


def test_learning_curves_plots_losses_and_best_epoch(ax):
    history = Network([2, 4, 1], seed=0).fit(X, y, epochs=9, validation=0.2)
    assert plot.learning_curves(history, ax) is ax
    assert [list(line.get_ydata()) for line in ax.lines] == [
        history.loss,
        history.validation_loss,
        [min(history.validation_loss)],
    ]


def test_learning_curves_labels_runs_on_new_axes():
    runs = {name: Network([2, 1]).fit(X, y, solver=name, epochs=3) for name in ("adam", "lm")}
    ax = plot.learning_curves(runs)
    pyplot.close(ax.figure)
    assert ax.get_legend_handles_labels()[1] == ["adam", "lm"]


def test_criterion_plots_dimensions_and_selected_width(ax):
    connection_line, expectation_line, selected_marker = plot.criterion(13, 3, ax).lines
    assert np.interp(22, *connection_line.get_data()) == pytest.approx(20.9318, abs=1e-4)
    assert expectation_line.get_ydata()[0] == pytest.approx(21.4148, abs=1e-4)
    assert list(selected_marker.get_xdata()) == [23]


def test_search_plots_every_trial(ax):
    selection = sizing.search(X, y, task="regression", seed=0)
    points = [
        tuple(xy)
        for scatter in plot.search(selection, ax).collections
        for xy in scatter.get_offsets()
    ]
    assert sorted(points) == sorted((t.n_parameters, t.validation_loss) for t in selection.trials)


def test_import_without_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.axes", None)
    monkeypatch.delitem(sys.modules, "fastmlp.plot")
    with pytest.raises(ImportError, match=r"fastmlp\[plot\]"):
        importlib.import_module("fastmlp.plot")


def test_learning_curves_escapes_run_names(ax):
    history = Network([2, 1]).fit(X, y, epochs=2)
    plot.learning_curves({"$a_b_c$": history, "_first": history}, ax)
    labels = [text.get_text().lstrip("\u200b") for text in ax.get_legend().get_texts()]
    assert labels == [r"\$a_b_c\$", "_first"]


def test_network_draws_units_with_largest_weights(ax):
    net = Network([2, 100, 3], "relu", seed=0)
    net.weights[1][40] = 9, -18, 0
    first_layer, second_layer = plot.network(net, ax).collections
    assert (len(first_layer.get_segments()), len(second_layer.get_segments())) == (2 * 24, 24 * 3)
    assert sorted(second_layer.get_linewidths())[-2:] == [1.5, 3]
    assert ax.get_xticklabels()[1].get_text() == "24 of 100\nrelu"
    with pytest.raises(TypeError, match="must be a Network"):
        plot.network([2, 3], ax)
