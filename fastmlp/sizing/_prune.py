"""Structured pruning: removal of hidden units that are nearly linear combinations of the others."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmlp import _core
from fastmlp._data.array_dataset import ArrayDataset
from fastmlp._data.validation import make_array_dataset
from fastmlp._model.activations import get_unit_activations
from fastmlp._model.losses import Loss, parse_loss
from fastmlp._model.model import Model
from fastmlp._model.views import assign_layers
from fastmlp._network import Network, copy_model, get_model, wrap_model
from fastmlp._training.divergence import DivergenceError
from fastmlp._training.options import Options
from fastmlp._training.trainer import Trainer
from fastmlp._utils.arrays import Array
from fastmlp._utils.checks import check_number, warn_caller
from fastmlp.sizing._candidates import make_full_batch_options, make_stochastic_options

_BLOCK_ROWS = 4096
_RETRAINING_BUDGET = 4
# This fraction of a constant prediction's loss allows for rounding when the fit is exact.
_ROUNDING_LOSS_FRACTION = 1e-10
# A tolerance relative to a cross-entropy near zero would allow no change.
_MIN_REFERENCE_CROSS_ENTROPY = 0.1
_MIN_EIGENVALUE_FRACTION = 1e-13  # of the largest eigenvalue
_UNIT_RIDGE_FRACTION = 1e-12  # of each unit's variance
_COMMON_RIDGE_FRACTION = 1e-14  # of the largest variance


def prune(
    net: Network,
    X: ArrayLike,
    y: ArrayLike,
    *,
    tolerance: float = 0.05,
    sample_weight: ArrayLike | None = None,
    **loss_options: Any,
) -> Network:
    """Return a copy of a trained network without its redundant hidden units.

    In each hidden layer, the singular directions of the activations are ranked. One unit is kept
    for each leading direction, using as few as `tolerance` allows, and the next layer is refitted
    by least squares. If the loss then exceeds the tolerance, the remaining units are retrained.

    Parameters
    ----------
    net : Network
        The network, which is not modified. The copy has the same input stage, scalings and dtype.
    X, y, sample_weight
        As in `Network.fit`; usually the training data.
    tolerance : float
        The fraction by which the loss on this data may increase. A cross-entropy below 0.1
        counts as 0.1.
    **loss_options
        `loss`, `quantile`, `huber_delta` and `label_smoothing`, as in `Network.fit`.
    """
    if not isinstance(net, Network):
        raise TypeError(f"net must be a Network, such as an estimator's network_, got {net!r}")
    tolerance = check_number(tolerance, "tolerance")
    architecture = replace(get_model(net).architecture, unfitted_scalers=frozenset())
    branches = copy_model(net).replace_architecture(architecture).split_branches()
    loss = parse_loss(architecture, **loss_options)
    data = make_array_dataset(architecture, loss, X, y, sample_weight)
    table: Any = X.tocsr() if hasattr(X, "tocsr") else data.inputs

    def replace_branch(index: int, branch: Model) -> Model:
        return Model.join_branches([*branches[:index], branch, *branches[index + 1 :]])

    def compute_loss(index: int, branch: Model) -> float:
        return data.make_objective(replace_branch(index, branch), loss, None).compute_loss()

    def retrain_branch(index: int, branch: Model, max_loss: float) -> Model:
        model = replace_branch(index, branch)
        flags = bytes(segment.branch_index != index for segment in model.architecture.segments)
        frozen = flags if any(flags) else b""
        return _retrain_model(model, data, loss, max_loss, frozen).split_branches()[index]

    initial_loss = compute_loss(0, branches[0])
    min_reference_loss = _MIN_REFERENCE_CROSS_ENTROPY if loss.takes_probabilities else 0
    max_increase = tolerance * max(abs(initial_loss), min_reference_loss)
    hidden_layers = [
        (branch_index, layer_index)
        for branch_index, branch in enumerate(branches)
        for layer_index in range(1, len(branch.weights))
    ]
    is_output_linear = len(branches) == 1 and net.output == "identity" and loss.is_least_squares
    for layer_count, (branch_index, layer_index) in enumerate(hidden_layers, 1):
        is_last = layer_count == len(hidden_layers)
        make_pruner = partial(
            _LayerPruner,
            layer_index=layer_index,
            table=table,
            data=data,
            fits_targets=is_output_linear and is_last and data.target_weights is None,
        )
        branches[branch_index] = _minimize_width(
            branches[branch_index],
            make_pruner,
            partial(compute_loss, branch_index),
            partial(retrain_branch, branch_index),
            max_loss=initial_loss + max_increase * layer_count / len(hidden_layers),
        )
    return wrap_model(Model.join_branches(branches))


def _minimize_width(
    model: Model,
    make_pruner: Callable[[Model], "_LayerPruner"],
    compute_loss: Callable[[Model], float],
    retrain_model: Callable[[Model, float], Model],
    max_loss: float,
) -> Model:
    """Bisect one layer's width. Each step prunes the narrowest model so far within `max_loss`."""
    pruner = make_pruner(model)
    constant_loss = compute_loss(pruner.keep_units(0))
    if (loss := compute_loss(model)) - constant_loss > abs(constant_loss):
        warn_caller(
            f"net has a loss of {loss:.3g}, against {constant_loss:.3g} for a constant "
            "prediction; pass the loss that it was trained with"
        )
    max_loss += _ROUNDING_LOSS_FRACTION * abs(constant_loss)
    rejected_width = 0
    accepted_width = model.architecture.layer_sizes[pruner.layer_index]
    while accepted_width - rejected_width > 1:
        width = min((rejected_width + accepted_width) // 2, max(pruner.rank, rejected_width + 1))
        pruned = pruner.keep_units(width)
        if compute_loss(pruned) > max_loss:
            # The least-squares refit is repeated because it can improve the retrained model.
            pruned = make_pruner(retrain_model(pruned, max_loss)).keep_units(width)
        if compute_loss(pruned) <= max_loss:
            model = pruned
            accepted_width = width
            pruner = make_pruner(pruned)
        else:
            rejected_width = width
    return model


def _retrain_model(
    model: Model, data: ArrayDataset, loss: Loss, target_loss: float, frozen: bytes
) -> Model:
    solver_options = make_full_batch_options(model, loss, data.row_count, _RETRAINING_BUDGET)
    if solver_options is None:
        solver_options = make_stochastic_options(data.row_count, _RETRAINING_BUDGET)
    options = Options(
        loss, target_loss=target_loss, frozen=frozen, progress=False, **solver_options
    )
    trainer = Trainer(model, data, options)
    with suppress(DivergenceError):  # The trainer restores finite weights before it raises.
        trainer.train()
    return trainer.model


class _LayerPruner:
    """Removes units from one hidden layer, using the mean and covariance of its activations.

    The next layer is refitted to a response: the targets if `fits_targets` is set, and otherwise
    its own current pre-activations.
    """

    def __init__(
        self, model: Model, layer_index: int, table: Any, data: ArrayDataset, fits_targets: bool
    ) -> None:
        self.model = model
        self.layer_index = layer_index
        width = model.architecture.layer_sizes[layer_index]
        outgoing = model.weights[layer_index].astype(np.float64)
        blocks = _iterate_activation_blocks(model, layer_index, table, data, fits_targets)
        mean, covariance = _compute_moments(blocks)
        self._mean = mean[:width]
        self._covariance = covariance[:width, :width]
        if fits_targets:
            self._response_mean = mean[width:]
            self._cross_covariance = covariance[:width, width:]
        else:
            self._response_mean = mean @ outgoing + model.biases[layer_index]
            self._cross_covariance = covariance @ outgoing
        # A unit's importance is its standard deviation times the norm of its outgoing weights.
        norms = np.linalg.norm(outgoing, axis=1)
        eigenvalues, eigenvectors = np.linalg.eigh(self._covariance * np.outer(norms, norms))
        self._directions = eigenvectors[:, ::-1]
        self.rank = int(np.sum(eigenvalues > _MIN_EIGENVALUE_FRACTION * eigenvalues[-1]))

    def keep_units(self, unit_count: int) -> Model:
        """Return a model with `unit_count` units. For 0, one unit with zero weights remains."""
        original = self.model
        index = self.layer_index
        kept = _select_pivot_units(self._directions[:, : max(unit_count, 1)])
        outgoing = bool(unit_count) * _solve_least_squares(
            self._covariance[np.ix_(kept, kept)], self._cross_covariance[kept]
        )
        weights = original.weights
        biases = original.biases
        weights[index - 1] = weights[index - 1][:, kept]
        biases[index - 1] = biases[index - 1][kept]
        weights[index] = outgoing
        biases[index] = self._response_mean - self._mean[kept] @ outgoing

        _, *hidden_sizes, _ = original.architecture.layer_sizes
        *activations, _ = original.architecture.activations
        unit_activations = get_unit_activations(activations[index - 1], hidden_sizes[index - 1])
        hidden_sizes[index - 1] = len(kept)
        activations[index - 1] = tuple(unit_activations[unit] for unit in kept)
        architecture = original.architecture.replace_hidden_layers(hidden_sizes, activations)
        model = Model.from_architecture(architecture, original.solver_state.seed)
        assign_layers(
            chain(model.weights, model.biases, *model.group_parameters()[len(weights) :]),
            chain(weights, biases, *original.group_parameters()[len(weights) :]),
            "the refitted layers",
        )
        return model


def _iterate_activation_blocks(
    model: Model, layer_index: int, table: Any, data: ArrayDataset, include_targets: bool
) -> Iterator[tuple[Array, Array]]:
    """Yield blocks of activations, optionally with standardized targets, and their row weights."""
    all_row_indices = data.get_row_indices()
    for start in range(0, data.row_count, _BLOCK_ROWS):
        row_indices = all_row_indices[start : start + _BLOCK_ROWS]
        activations = _core.run_layers(model, table[row_indices], layer_index, False, None, None)
        block = activations.astype(np.float64)
        if include_targets:
            offset, scale = model.architecture.output_scaling or (0, 1)
            block = np.hstack([block, (data.targets[row_indices] - offset) / scale])
        yield block, data.get_row_weights(row_indices)


def _compute_moments(blocks: Iterator[tuple[Array, Array]]) -> tuple[Array, Array]:
    """Return the weighted mean and covariance. Subtracting the first row avoids cancellation."""
    origin: Any = None
    total_weight: Any = 0
    sums: Any = 0
    products: Any = 0
    for block, weights in blocks:
        origin = block[0] if origin is None else origin
        shifted = block - origin
        total_weight = total_weight + weights.sum()
        sums = sums + weights @ shifted
        products = products + shifted.T * weights @ shifted
    shifted_mean = sums / total_weight
    return origin + shifted_mean, products / total_weight - np.outer(shifted_mean, shifted_mean)


def _select_pivot_units(directions: Array) -> list[int]:
    """Return one unit index per singular vector in `directions`, by QR with column pivoting."""
    unit_indices: list[int] = []
    basis = np.zeros((directions.shape[1],) * 2)
    squared_residuals = np.sum(directions**2, axis=1)
    for basis_vector in basis:
        unit_indices.append(int(squared_residuals.argmax()))
        row = directions[unit_indices[-1]]
        basis_vector[:] = row - basis @ row @ basis
        basis_vector /= np.linalg.norm(basis_vector)
        squared_residuals -= (directions @ basis_vector) ** 2
    return sorted(unit_indices)


def _solve_least_squares(covariance: Array, cross_covariance: Array) -> Array:
    """Solve the normal equations, with a small ridge term that limits rounding errors."""
    variances = covariance.diagonal()
    ridge = _UNIT_RIDGE_FRACTION * variances + _COMMON_RIDGE_FRACTION * variances.max()
    return np.linalg.solve(covariance + np.diag(ridge + np.finfo(float).tiny), cross_covariance)
