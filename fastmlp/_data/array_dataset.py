"""A `Dataset` whose rows are in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastmlp import _core
from fastmlp._data.hashing import hash_rows
from fastmlp._model.inputs import raise_for_invalid_value
from fastmlp._model.losses import Loss
from fastmlp._model.model import Model
from fastmlp._utils.arrays import Array, Table, iterate_row_blocks

_MAX_DRAWS_PER_ROW = 4
_TYPICAL_WEIGHT_RANK = 30  # counted from the largest weight
_NEGLIGIBLE_WEIGHT_FRACTION = 0.01  # of a typical weight


class Split(NamedTuple):
    training: ArrayDataset
    validation: ArrayDataset


@dataclass(slots=True, eq=False)
class ArrayDataset:
    """A selection of rows of the caller's arrays, which are never copied."""

    inputs: Table
    targets: Array  # 2-D
    has_labels: bool  # the single target column holds class indices
    row_count: int
    row_indices: Array | None = None  # intp; None selects all rows
    weights: Array | None = None  # of all rows, as given
    mean_weight: float = 1.0  # over the selected rows
    target_weights: Array | None = None  # relative to the row weight; None if uniform per row
    #: From `compute_column_ranges`. A subset keeps the ranges of its parent.
    input_ranges: Any = None
    target_ranges: Any = None
    prefix: str = ""  # precedes the argument names in error messages
    has_flat_targets: bool = False  # y was 1-D
    can_scale_targets: bool = True  # the targets are in the units of the outputs

    # The `Dataset` protocol

    is_partitioned = False
    remote_thread_count = 0

    @property
    def sample(self) -> ArrayDataset:
        return self

    def map_reduce(self, function: Callable[[ArrayDataset], Any]) -> Any:
        return function(self)

    def map_targets(self, function: Callable[[ArrayDataset], Array]) -> ArrayDataset:
        return replace(self, targets=function(self))

    def get_moment_matched_sample(self) -> ArrayDataset:
        return self

    def to_sample_fraction(self, fraction: float, fold_count: int = 1) -> float:
        return fraction

    def select_training_rows(self, split: Split) -> ArrayDataset:
        return split.training

    def assign_member(self, index: int, member_count: int) -> ArrayDataset:
        return self

    def drop_negligible_weights(self) -> ArrayDataset:
        if self.weights is None:
            return self
        rows = self.get_row_indices()
        weights = self.get_row_weights(rows)
        ordered = np.sort(weights)
        typical = ordered[-min(_TYPICAL_WEIGHT_RANK, len(rows) // 2 + 1)]
        min_weight = ordered[ordered.cumsum().searchsorted(_NEGLIGIBLE_WEIGHT_FRACTION * typical)]
        return self if min_weight == ordered[0] else self.select_rows(rows[weights >= min_weight])

    def make_objective(
        self, model: Model, loss: Loss, thread_count: int | None, frozen: bytes = b""
    ) -> _core.Objective:
        # The stored ranges show whether the model can represent all values, without another pass.
        architecture = model.architecture
        is_encoded = architecture.encoder is not None
        if not _core.is_representable(model.compiled, self.input_ranges, False, is_encoded):
            name = self.prefix + "X"
            raise_for_invalid_value(self.inputs, name, architecture, is_encoded, self.row_indices)
        if not (
            loss.function or _core.is_representable(model.compiled, self.target_ranges, True, False)
        ):
            name = self.prefix + "y"
            raise_for_invalid_value(self.targets, name, architecture, False, self.row_indices)
        return _core.Objective(model.compiled, self, loss, thread_count, frozen)

    # Row selection

    def get_row_indices(self) -> Array:
        return np.arange(self.row_count) if self.row_indices is None else self.row_indices

    def select_rows(self, row_indices: Array) -> ArrayDataset:
        indices = np.ascontiguousarray(row_indices, np.intp)
        subset = replace(self, row_indices=indices, row_count=len(indices))
        if self.weights is not None:
            subset.mean_weight = compute_mean_weight(self.weights, indices)
        return subset

    def subsample(self, max_row_count: int) -> ArrayDataset:
        if self.row_count <= max_row_count:
            return self
        rows = np.random.default_rng(0).choice(self.get_row_indices(), max_row_count, replace=False)
        return self.select_rows(np.sort(rows))

    def sample_by_weight(self, max_row_count: int) -> Array:
        """Return row indices whose frequencies are proportional to the rows' weights."""
        rows = self.get_row_indices()
        if self.weights is None or np.ptp(weights := self.get_row_weights(rows)) == 0:
            return self.subsample(max_row_count).get_row_indices()
        # Stratified sampling, because a fixed stride could alias with a period in the data.
        draw_count = min(max_row_count, _MAX_DRAWS_PER_ROW * len(rows))
        totals = weights.cumsum()
        offsets = np.random.default_rng(0).random(draw_count)
        draws = (np.arange(draw_count) + offsets) * (totals[-1] / draw_count)
        return rows[totals.searchsorted(draws).clip(max=len(rows) - 1)]

    def split_outputs(self) -> Iterator[ArrayDataset]:
        """Yield a dataset for each target column, with that column's weights as row weights."""
        rows = self.get_row_indices()
        relative = self.target_weights
        for j in range(self.targets.shape[1]):
            output = replace(self, targets=self.targets[:, j : j + 1], target_weights=None)
            if relative is not None and len(used := rows[relative[rows, j] > 0]):
                output.weights = self.ensure_weights().weights * relative[:, j]
                output = output.select_rows(used)
            yield output

    # Weights

    def ensure_weights(self) -> ArrayDataset:
        """Return the same rows, with weights of 1 if they have none."""
        if self.weights is not None:
            return self
        ones = np.broadcast_to(1.0, len(self.targets))
        return replace(self, weights=ones).select_rows(self.get_row_indices())

    def get_row_weights(self, row_indices: Array) -> Array:
        if self.weights is None:
            return np.ones(len(row_indices))
        return self.weights[row_indices] * 1.0

    def get_target_weights(self, row_indices: Array) -> Array:
        """Return the weight of each target, in shape (rows, outputs)."""
        if self.target_weights is None:
            relative = np.ones(self.targets.shape[1])
        else:
            relative = self.target_weights[row_indices]
        return self.get_row_weights(row_indices)[:, None] * relative

    def get_sample_weight(self, row_indices: Array) -> Array:
        """Return per-target weights if there are any, and otherwise row weights."""
        if self.target_weights is None:
            return self.get_row_weights(row_indices)
        return self.get_target_weights(row_indices)

    # Summaries

    def count_nonzero_targets(self) -> float:
        """Return the number of nonzero targets, averaged over the outputs."""
        return np.count_nonzero(self.targets[self.get_row_indices()]) / self.targets.shape[1]

    def compute_fingerprint(self) -> int:
        """Return the sum of the row hashes, which is additive over partitions."""
        rows = self.get_row_indices()
        hashes = [hash_rows(table, rows) >> 32 for table in (self.inputs, self.targets)]
        columns = np.column_stack([*hashes, self.get_sample_weight(rows)])
        return int((hash_rows(columns, np.arange(self.row_count)) >> 32).sum())


def compute_mean_weight(weights: Array, row_indices: Array | None) -> float:
    row_count = len(weights if row_indices is None else row_indices)
    blocks = iterate_row_blocks(weights, row_indices)
    return sum(float(np.sum(block.astype(np.float64) / row_count)) for _, block in blocks)
