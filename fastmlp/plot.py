"""Plots of training and sizing. Each function draws on `ax`, or a new Axes, and returns it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastmlp import sizing
from fastmlp._history import History
from fastmlp._network import Network
from fastmlp._utils.checks import check_integer
from fastmlp._utils.extras import require_extra

with require_extra("plot", "fastmlp.plot"):
    from matplotlib.axes import Axes
    from matplotlib.collections import LineCollection
    from matplotlib.ticker import MaxNLocator

__all__ = ["criterion", "learning_curves", "network", "search"]

_MAX_UNITS_PER_LAYER = 24
_MAX_LINE_WIDTH = 3


def learning_curves(history: Any, ax: Axes | None = None) -> Axes:
    """Plot the losses by epoch of a `History`, a fitted estimator, or a dict of either."""
    named = history if isinstance(history, Mapping) else {"": history}
    runs = {
        name: run.history_ if hasattr(type(run), "history_") else run for name, run in named.items()
    }
    if not runs or not all(isinstance(run, History) for run in runs.values()):
        raise TypeError(
            f"history must be a History, a fitted estimator or a dict of either, got {history!r}"
        )
    ax = _ensure_axes(ax)
    for name, run in runs.items():
        epochs = np.arange(1, len(run.loss) + 1)
        name = _escape_label(name)
        (line,) = ax.plot(epochs, run.loss, label=name or "training")
        if run.validation_loss:
            color = line.get_color() if name else None
            label = f"{name}, validation" if name else "validation"
            (line,) = ax.plot(epochs, run.validation_loss, "--", color=color, label=label)
        if run.best_epoch is not None:
            best_loss = run.validation_loss[run.best_epoch]
            label = "_nolegend_" if name else "selected epoch"
            ax.plot(run.best_epoch + 1, best_loss, "o", color=line.get_color(), label=label)
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    return _format_axes(ax, "epoch", "loss", is_logarithmic=True)


def criterion(
    n_inputs: int,
    n_outputs: int,
    ax: Axes | None = None,
    *,
    depth: int = 1,
    k: float = 1,
    count: str = "neurons",
    max_width: int | None = None,
) -> Axes:
    """Plot D_C against the hidden width, with the threshold D_E.

    The arguments are those of `sizing.fractal`, whose result is marked.
    """
    selected_width = sizing.fractal(n_inputs, n_outputs, depth=depth, k=k, count=count)[0]
    if max_width is None:
        max_width = max(2 * selected_width, 10)
    max_width = check_integer(max_width, "max_width")

    def compute_connection_dimension(width: int) -> float:
        return sizing.connection_dimension(
            [n_inputs, *[width] * depth, n_outputs], k=k, count=count
        )

    ax = _ensure_axes(ax)
    widths = np.unique(np.linspace(1, max_width, 200).round().astype(int))
    dimensions = [compute_connection_dimension(width) for width in widths]
    (line,) = ax.plot(widths, dimensions, label="$D_C$ of the layers")
    threshold = sizing.expectation_dimension(n_inputs, n_outputs, k=k, count=count)
    ax.axhline(threshold, color="grey", linestyle="--", label="$D_E$ of the task")
    if selected_width <= max_width:
        label = f"smallest sufficient width: {selected_width}"
        dimension = compute_connection_dimension(selected_width)
        ax.plot(selected_width, dimension, "o", color=line.get_color(), label=label)
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    return _format_axes(ax, "units in each hidden layer", "fractal dimension", is_logarithmic=False)


def search(selection: sizing.Selection, ax: Axes | None = None) -> Axes:
    """Plot each trial's validation loss by parameter count. Eliminated trials are hollow."""
    if not isinstance(selection, sizing.Selection):
        raise TypeError(f"selection must be a Selection from search or grow, got {selection!r}")
    ax = _ensure_axes(ax)
    trials = selection.trials
    last_round = max(trial.rounds for trial in trials)
    for depth, marker, label in ((1, "o", "one hidden layer"), (2, "s", "two hidden layers")):
        if group := [trial for trial in trials if len(trial.hidden_layer_sizes) == depth]:
            color = f"C{depth - 1}"
            ax.scatter(
                [trial.n_parameters for trial in group],
                [trial.validation_loss for trial in group],
                marker=marker,
                edgecolors=color,
                facecolors=[color if trial.rounds == last_round else "none" for trial in group],
                label=label,
            )
    best_loss = min(trial.validation_loss for trial in trials)
    label = "within a standard error of the best"
    max_loss = best_loss + selection.standard_error
    ax.axhspan(best_loss, max_loss, color="grey", alpha=0.3, lw=0, label=label)
    selected = next(t for t in trials if t.hidden_layer_sizes == selection.hidden_layer_sizes)
    label = f"chosen: {' + '.join(map(str, selected.hidden_layer_sizes))} units"
    ax.plot(selected.n_parameters, selected.validation_loss, "ko", ms=13, mfc="none", label=label)
    ax.set_xscale("log")
    return _format_axes(ax, "parameters", "validation loss", is_logarithmic=True)


def network(net: Any, ax: Axes | None = None) -> Axes:
    """Draw the layers of a `Network` or a fitted estimator. For an ensemble, draw the first member.

    A line's width is proportional to its weight's magnitude, relative to the largest in its layer.
    In a layer of more than 24 units, only the 24 with the largest weights are drawn.
    """
    net = getattr(net, "network_", net)
    if not isinstance(net, Network):
        raise TypeError(f"net must be a Network or a fitted estimator, got {net!r}")
    ax = _ensure_axes(ax)
    sizes = net.layer_sizes
    weights = net.weights[: len(sizes) - 1]
    unit_norms = [*(abs(W).sum(axis=1) for W in weights), abs(weights[-1]).sum(axis=0)]
    drawn_units = [
        np.sort(np.argsort(-norms, kind="stable")[:_MAX_UNITS_PER_LAYER]) for norms in unit_norms
    ]
    y_positions = [(len(units) - 1) / 2 - np.arange(len(units)) for units in drawn_units]
    for layer, W in enumerate(weights):
        values = W[np.ix_(drawn_units[layer], drawn_units[layer + 1])].ravel()
        lines = [
            [(layer, a), (layer + 1, b)] for a in y_positions[layer] for b in y_positions[layer + 1]
        ]
        widths = _MAX_LINE_WIDTH * abs(values) / (abs(values).max() or 1)
        colors = np.where(values < 0, "C3", "C0").tolist()
        ax.add_collection(LineCollection(lines, linewidths=widths, colors=colors, alpha=0.6))
    labels = []
    for layer, name in enumerate(["inputs", *net.activation, net.output]):
        ax.plot(
            np.full_like(y_positions[layer], layer), y_positions[layer], "ko", mfc="white", ms=7
        )
        prefix = f"{_MAX_UNITS_PER_LAYER} of " * (sizes[layer] > _MAX_UNITS_PER_LAYER)
        labels.append(f"{prefix}{sizes[layer]}\n{name if isinstance(name, str) else 'mixed'}")
    for color, label in (("C0", "positive weight"), ("C3", "negative weight")):
        ax.plot([], [], color, label=label)
    ax.set(xticks=range(len(sizes)), xticklabels=labels, yticks=[], frame_on=False)
    ax.tick_params(length=0)
    ax.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    return ax


def _escape_label(name: object) -> str:
    """Escape `name`, because Matplotlib parses $...$ as math and hides labels starting with _."""
    text = str(name).replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{text}" if text.startswith("_") else text


def _ensure_axes(ax: Axes | None) -> Axes:
    if ax is None:
        # pyplot is imported lazily, because it selects a backend.
        from matplotlib import pyplot

        return pyplot.subplots(layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be a Matplotlib Axes or None, got {ax!r}")
    return ax


def _format_axes(ax: Axes, x_label: str, y_label: str, *, is_logarithmic: bool) -> Axes:
    if is_logarithmic and ax.dataLim.y1 > 0:
        ax.set_yscale("log")
    ax.set(xlabel=x_label, ylabel=y_label)
    ax.legend(frameon=False)
    return ax
