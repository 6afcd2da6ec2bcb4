"""New models derived from a trained one: rescaled, in another dtype, or with another output."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fastmlp._model.activations import SOFTMAX_ACTIVATIONS, get_unit_activations, parse_activations
from fastmlp._model.architecture import Architecture
from fastmlp._model.initializers import fill_glorot
from fastmlp._model.input_stage import Scaling
from fastmlp._model.model import Model
from fastmlp._model.views import assign_layers
from fastmlp._utils.arrays import as_real_array

_MAX_FOLDING_ERROR = 1e-3  # the rounding error that is allowed, as a fraction of a column's spread


def assign_scaling(model: Model, name: str, value: Any) -> Model:
    """Return a model with the same parameters and the scaling `name` fixed at `value`."""
    architecture = model.architecture
    is_input = name == "input_scaling"
    scaling = None
    if value is not None:
        column_count = architecture.column_count if is_input else architecture.output_count
        scaling = _parse_scaling(value, name, column_count)
    elif is_input and architecture.encoder:
        raise ValueError(
            "input_scaling cannot be None: an estimator's network encodes standardized columns"
        )
    unfitted = architecture.unfitted_scalers - {name}
    changes: dict[str, Any] = {name: scaling, "unfitted_scalers": unfitted}
    return model.replace_architecture(replace(architecture, **changes))


def _parse_scaling(value: Any, name: str, column_count: int) -> Scaling:
    arrays = [as_real_array(item, name) for item in value] if np.iterable(value) else []
    if len(arrays) != 2 or any(array.shape not in ((), (column_count,)) for array in arrays):
        raise ValueError(
            f"{name} must be None or (offset, spread), with {column_count} numbers in each"
        )
    offset, spread = (np.full(column_count, array, np.float64) for array in arrays)
    if not (np.isfinite([offset, spread]).all() and spread.min() >= np.finfo(float).tiny):
        raise ValueError(f"{name} requires finite offsets and positive, finite spreads")
    return Scaling(offset, spread)


def convert_dtype(model: Model, dtype: np.dtype[Any]) -> Model:
    architecture = replace(model.architecture, dtype=dtype)
    converted = Model.from_architecture(architecture, model.solver_state.seed)
    assign_layers([converted.parameters], [model.parameters], "the network")
    return converted


def replace_output_layer(model: Model, unit_count: int, output: object) -> Model:
    """Return a copy with a new last layer in every branch and an unfitted output scaling."""
    old = model.architecture
    seed = model.solver_state.seed
    (activation,) = parse_activations((), output, (1, unit_count))
    branches = tuple(
        branch.replace_last_layer(unit_count=unit_count, activation="identity" if i else activation)
        for i, branch in enumerate(old.branches)
    )
    unfitted = old.unfitted_scalers
    if (unfitted or old.input_scaling) and activation not in (*SOFTMAX_ACTIVATIONS, "sigmoid"):
        unfitted |= {"output_scaling"}
    new = replace(
        old, branches=branches, unfitted_scalers=unfitted, output_scaling=None, quantile_order=None
    )
    result = Model.from_architecture(new, seed)
    rng = np.random.default_rng([seed, 1])
    for source, target in zip(old.segments, new.segments, strict=True):
        is_linear_branch = source.branch_index and not source.spec.index  # which stays at zero
        if not source.spec.is_output:
            target.get_view(result.parameters)[...] = source.get_view(model.parameters)
        elif source.spec.kind == "weights" and not is_linear_branch:
            fill_glorot(target.get_view(result.parameters), rng)
    return result


def fold_scalings(model: Model) -> Model:
    """Return a copy whose first and last layers include the input and output scalings."""
    old = model.architecture
    if old.encoder:
        raise ValueError(
            "an estimator's network encodes its columns nonlinearly, so its scalings cannot be "
            "folded into the weights; use to_onnx or to_c"
        )
    _check_folding_error(old)
    branches = convert_dtype(model, np.dtype(np.float64)).split_branches()
    if scaling := old.input_scaling:
        for branch in branches:
            branch.weights[0][...] /= scaling.spread[:, None]
            branch.biases[0][...] -= scaling.offset @ branch.weights[0]
    if scaling := old.output_scaling:
        names = get_unit_activations(old.output_activation, old.output_count)
        factors, shifts = np.transpose(list(map(_fold_output_scaling, names, *scaling)))
        for branch in branches:
            branch.scale_outputs(factors)
        branches[0].biases[-1][...] += shifts
    joined = Model.join_branches(branches)
    unscaled = replace(
        joined.architecture, unfitted_scalers=frozenset(), input_scaling=None, output_scaling=None
    )
    return convert_dtype(joined.replace_architecture(unscaled), old.dtype)


def _fold_output_scaling(activation: str, offset: float, spread: float) -> tuple[float, float]:
    """Return the factor and shift of a raw prediction that equal this scaling of its output."""
    if activation == "identity" or (not offset and (spread == 1 or "relu" in activation)):
        return spread, offset
    if activation == "exp" and not offset:
        return 1, math.log(spread)
    raise ValueError(
        f"output_scaling cannot be folded into the weights of a {activation!r} output; train with "
        "scale=False, or apply output_scaling yourself"
    )


def _check_folding_error(architecture: Architecture) -> None:
    for scaling in filter(None, (architecture.input_scaling, architecture.output_scaling)):
        ratio = np.max(abs(scaling.offset) / scaling.spread)
        if ratio * np.finfo(architecture.dtype).eps > _MAX_FOLDING_ERROR:
            raise ValueError(
                f"a scaling's offset is {ratio:.3g} times its spread, which exceeds the precision "
                f'of {architecture.dtype} weights; call astype("float64") first'
            )
