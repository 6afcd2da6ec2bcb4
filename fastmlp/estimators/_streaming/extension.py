"""Changes to a trained model's inputs or output scaling that preserve its predictions."""

from dataclasses import replace

import numpy as np

from fastmlp import _core
from fastmlp._model.activations import get_unit_activations
from fastmlp._model.architecture import Architecture, Branch
from fastmlp._model.input_encoder import InputEncoder
from fastmlp._model.input_stage import DerivedFeature, Scaling
from fastmlp._model.model import Model
from fastmlp._training.solvers.stochastic import MOMENT_KEYS, ROTATIONS_KEY
from fastmlp._utils.arrays import Array


def extend_encoder(
    model: Model,
    extension: InputEncoder,
    category_capacities: dict[int, int],
    derived_features: tuple[DerivedFeature, ...],
) -> Model:
    """Return a model whose members also have the inputs of `extension`.

    Each column's embedding table grows to its entry in `category_capacities`. On each new path to
    the output, one factor starts at zero and the others are random, so that the path can train.
    """
    old = model.architecture
    branches = tuple(
        _extend_branch(branch, extension, category_capacities)
        if branch.has_same_structure(old.branches[0])
        else branch
        for branch in old.branches
    )
    new = replace(old, branches=branches, derived_features=derived_features)
    state = model.solver_state
    extended = Model.from_architecture(new, state.seed)
    parts = extended.split_branches()
    for part, old_part in zip(parts, model.split_branches(), strict=True):
        part.initialize_parameters("auto", np.random.default_rng([state.seed, new.parameter_count]))
        if len(part.weights) == 1 or old_part.weights[-1].any():  # else the last layer is the zero
            _zero_inputs(part)
    np.concatenate([part.parameters for part in parts], out=extended.parameters)
    _copy_parameters(old, model.parameters, new, extended.parameters)
    if ROTATIONS_KEY not in state.arrays:  # SOAP's moments are in eigenbases of the old sizes
        extended.solver_state.solver = state.solver
        for key, array in state.arrays.items():
            if key in MOMENT_KEYS:
                array = _copy_parameters(old, array, new, new.allocate_parameters())
            extended.solver_state.arrays[key] = _core.copy_padded(array)
    return extended


def rescale_outputs(model: Model, scaling: Scaling, was_constant: Array) -> Model:
    """Return a model with this output `scaling` and a new solver state.

    Linear and ReLU outputs keep their predictions. An "exp" output follows the new scale, because
    its losses recover slowly from underprediction; if its target `was_constant`, it is also reset.
    """
    old = model.architecture
    assert old.output_scaling
    ratio = old.output_scaling.spread / scaling.spread
    is_exponential = np.equal(get_unit_activations(old.output_activation, old.output_count), "exp")
    parts = model.split_branches()
    for part in parts:
        part.scale_outputs(np.where(is_exponential, ~was_constant, ratio))
    parts[0].biases[-1] += (old.output_scaling.offset - scaling.offset) / scaling.spread
    joined = Model.join_branches(parts)
    return joined.replace_architecture(replace(joined.architecture, output_scaling=scaling))


def _extend_branch(
    branch: Branch, extension: InputEncoder, category_capacities: dict[int, int]
) -> Branch:
    assert branch.encoder
    encoder = branch.encoder.concatenate(extension)
    for table in encoder.category_embedding.records:
        capacity = category_capacities.get(table["column"], 0)
        table["category_count"] = max(table["category_count"], capacity)
    first, *others = branch.layers
    return Branch(encoder, (first._replace(input_count=encoder.input_count), *others))


def _count_inputs(branch: Branch) -> Array:
    """Return the input count of each part of the branch's encoder."""
    assert branch.encoder
    return np.array([part.input_count for part in branch.encoder])


def _zero_inputs(model: Model) -> None:
    """Zero the category tables, and the first-layer weights of all other inputs."""
    start, stop, _ = _count_inputs(model.architecture.branches[0]).cumsum()
    tables = model.architecture.get_views("category_embedding", model.parameters)
    weights = model.weights[0]
    for array in weights[:start], weights[stop:], *tables:
        array[...] = 0


def _copy_parameters(old: Architecture, source: Array, new: Architecture, target: Array) -> Array:
    """Copy `source`, laid out for `old`, to the corresponding entries of `target`."""
    new_segments = {segment.key: segment for segment in new.segments}
    for segment in old.segments:
        rows = np.arange(segment.spec.shape[0])
        if segment.spec.kind == "weights" and not segment.spec.index:
            old_counts = _count_inputs(old.branches[segment.branch_index])
            added = _count_inputs(new.branches[segment.branch_index]) - old_counts
            rows += np.repeat(added.cumsum() - added, old_counts)
        new_segments[segment.key].get_view(target)[rows] = segment.get_view(source)
    return target
