"""Validation of `X`, `y` and `sample_weight`, once per training call."""

from typing import Any

import numpy as np

from fastmlp import _core
from fastmlp._data.array_dataset import ArrayDataset, compute_mean_weight
from fastmlp._model.architecture import Architecture
from fastmlp._model.inputs import check_inputs
from fastmlp._model.losses import Loss
from fastmlp._utils.arrays import Array, as_real_array, check_finite, iterate_row_blocks

_MAX_WEIGHT = 1e150  # beyond it or its reciprocal, the mean weight could be subnormal
_PROBABILITY_SUM_TOLERANCE = 0.01


def make_array_dataset(
    architecture: Architecture, loss: Loss, X: Any, y: Any, sample_weight: Any, prefix: str = ""
) -> ArrayDataset:
    """Validate the arguments and exclude rows of weight zero. `prefix` precedes their names."""
    inputs = check_inputs(architecture, X, prefix + "X")
    row_count = inputs.shape[0]
    y = as_real_array(y, prefix + "y")
    targets, has_labels = _reshape_targets(y, architecture, loss, row_count, prefix)
    data = ArrayDataset(inputs, targets, has_labels, row_count, prefix=prefix)
    data.has_flat_targets = y.ndim < 2 and targets.shape[1] == 1
    data.can_scale_targets = not (loss.function or loss.takes_probabilities)
    if sample_weight is not None:
        weights = as_real_array(sample_weight, prefix + "sample_weight")
        if weights.shape == y.shape and y.size > row_count:
            weights = _set_target_weights(data, weights.reshape(targets.shape), loss)
        elif weights.shape == y.shape:
            weights = weights.reshape(row_count)
        data.weights = weights = check_sample_weight(weights, row_count, prefix)
        if weights.all():
            data.mean_weight = compute_mean_weight(weights, None)
        else:
            data = data.select_rows(np.flatnonzero(weights))
    data.input_ranges = _core.compute_column_ranges(inputs, data)
    data.target_ranges = _core.compute_column_ranges(data.targets, data)
    if has_labels or loss.range_description or loss.function:
        _check_targets(data, architecture, loss)
    return data


def check_sample_weight(sample_weight: Any, row_count: int, prefix: str = "") -> Array:
    """Return the validated weights, rescaled if their magnitude is extreme."""
    name = prefix + "sample_weight"
    weights = as_real_array(sample_weight, name)
    if weights.shape != (row_count,):
        raise ValueError(f"{name} has shape {weights.shape}, but {prefix}X has {row_count} rows")
    check_finite(weights[:, None], name)
    if (min_weight := weights.min()) < 0:
        raise ValueError(f"{name} contains a negative weight, {min_weight}")
    if (max_weight := weights.max()) == 0:
        raise ValueError(f"{name} is zero for every row; at least one weight must be non-zero")
    return weights if 1 / _MAX_WEIGHT < float(max_weight) < _MAX_WEIGHT else weights / max_weight


def impute_masked_targets(y: Array, weights: Array) -> Array:
    """Replace each target of weight zero by a value of its column, so that it extends no range."""
    is_used = weights != 0
    first_used = y[is_used.argmax(axis=0), np.arange(y.shape[1])]
    return np.where(is_used, y, np.where(is_used.any(axis=0), first_used, 1))


def get_target_range(
    data: ArrayDataset, architecture: Architecture, loss: Loss
) -> tuple[float, float]:
    """Return the smallest and the largest valid target."""
    return (0, architecture.output_count - 1) if data.has_labels else loss.target_range


def _set_target_weights(data: ArrayDataset, weights: Array, loss: Loss) -> Array:
    """Store the per-target `weights` relative to their row means, and return those means."""
    if loss.function or loss.is_softmax:
        raise ValueError(
            f"{data.prefix}sample_weight needs one number for each row, because loss={loss.name!r} "
            f"is not a sum over the elements of y; got shape {weights.shape}"
        )
    check_finite(weights, data.prefix + "sample_weight")
    weights = check_sample_weight(weights.ravel(), weights.size, data.prefix).reshape(weights.shape)
    row_weights = weights.mean(axis=1, dtype=np.float64)
    data.target_weights = weights / np.where(row_weights > 0, row_weights, 1)[:, None]
    data.targets = impute_masked_targets(data.targets, weights)
    return row_weights


def _reshape_targets(
    y: Array, architecture: Architecture, loss: Loss, row_count: int, prefix: str
) -> tuple[Array, bool]:
    """Return 2-D targets, and whether they are class indices."""
    output_count = architecture.output_count
    targets = y
    if y.ndim < 2:
        is_row = row_count == 1 and (y.shape == (output_count,) or loss.function)
        targets = y.reshape((1, -1) if is_row else (-1, 1))
    if len(targets) != row_count:
        raise ValueError(f"{prefix}y has {len(targets)} rows, but {prefix}X has {row_count}")
    if targets.shape == (row_count, output_count):
        return targets, False
    if loss.function and targets.ndim == 2 and targets.size:
        return targets, False
    if targets.shape == (row_count, 1):
        if architecture.output_activation == "softmax" or loss.is_softmax:
            return targets, True
        if loss.shares_target:
            return np.broadcast_to(targets, (row_count, output_count)), False
    raise ValueError(f"{prefix}y has shape {y.shape}, but the network has {output_count} outputs")


def _check_targets(data: ArrayDataset, architecture: Architecture, loss: Loss) -> None:
    name = data.prefix + "y"
    min_valid, max_valid = get_target_range(data, architecture, loss)
    lows, highs, non_finite = data.target_ranges.tolist()
    if any(non_finite):
        check_finite(data.targets, name, data.row_indices)
    extreme = min(lows) if min(lows) < min_valid else max(highs)
    if not min_valid <= extreme <= max_valid:
        if data.has_labels:
            raise ValueError(
                f"{name} contains the label {extreme:g}, out of range: class indices must be in "
                f"[0, {max_valid}]"
            )
        raise ValueError(
            f"{name} contains {extreme:g}, out of range: loss={loss.name!r} takes "
            f"{loss.range_description}"
        )
    blocks = iterate_row_blocks(data.targets, data.row_indices)
    if data.has_labels:
        if data.targets.dtype.kind == "f" and any(np.any(b != np.floor(b)) for _, b in blocks):
            raise ValueError(f"{name} has a label that is not an integer")
    elif loss.is_softmax:
        for row_indices, block in blocks:
            sums = block.sum(axis=1, dtype=np.float64)
            for i in np.flatnonzero(abs(sums - 1) > _PROBABILITY_SUM_TOLERANCE)[:1]:
                raise ValueError(
                    f"row {row_indices[i]} of {name} sums to {sums[i]:g}, but a softmax takes "
                    "probabilities that sum to 1, or class indices. For independent labels, use "
                    "output='sigmoid'"
                )
