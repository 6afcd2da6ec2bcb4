"""A `Dataset` in shards of blocks, of which each worker holds one chunk at a time in memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

import dask
import numpy as np

from fastmlp._dask.blocks import ChunkReader, RowBlock
from fastmlp._dask.executors import Executor
from fastmlp._dask.objective import PartitionedObjective
from fastmlp._data.array_dataset import ArrayDataset, Split
from fastmlp._data.scalers import compute_mean_and_std
from fastmlp._model.losses import Loss
from fastmlp._model.model import Model
from fastmlp._utils.arrays import Array

_MAX_VALIDATION_FRACTION = 0.5  # of the sample


@dataclass(frozen=True, eq=False)
class PartitionedDataset:
    is_partitioned = True

    sample: ArrayDataset
    sample_keys: Array  # the group key of every sampled row
    sample_size: int  # including any rows that `drop_negligible_weights` excludes
    executor: Executor
    shards: list[list[Any]]  # blocks, or futures of them
    reader: ChunkReader
    bytes_per_row: int
    row_count: int = 0  # set by `recompute_row_statistics`
    member_index: int = 0
    member_count: int = 1

    @property
    def remote_thread_count(self) -> int:
        return len(self.shards) if self.executor.is_remote else 0

    def map_reduce(self, function: Callable[[ArrayDataset], Any]) -> Any:
        task = partial(self.reader.sum_chunks, function)
        sums = self.executor.run_calls([(i, task, blocks) for i, blocks in enumerate(self.shards)])
        return reduce(add, reduce(add, sums))

    def map_targets(self, function: Callable[[ArrayDataset], Array]) -> PartitionedDataset:
        task = dask.delayed(partial(_map_block_targets, self.reader, function))
        shards = [
            self.executor.persist_tasks([task(block) for block in blocks], [index] * len(blocks))
            for index, blocks in enumerate(self.shards)
        ]
        return replace(self, sample=self.sample.map_targets(function), shards=shards)

    def get_moment_matched_sample(self) -> ArrayDataset:
        chunks = self.map_reduce(_summarize_chunk)
        fields: Any = {
            name: np.concatenate([getattr(chunk, name) for chunk in chunks])
            for name in ("inputs", "targets", "weights", "target_weights")
            if getattr(chunks[0], name) is not None
        }
        return replace(chunks[0], **fields).select_rows(np.arange(len(fields["weights"])))

    def drop_negligible_weights(self) -> PartitionedDataset:
        return replace(self, sample=self.sample.drop_negligible_weights())

    def to_sample_fraction(self, fraction: float, fold_count: int = 1) -> float:
        total = fold_count * fraction
        limit = max(total, _MAX_VALIDATION_FRACTION)
        return min(total * self.row_count / self.sample_size, limit) / fold_count

    def select_training_rows(self, split: Split) -> PartitionedDataset:
        """Exclude every row that has the group key of a validation row."""
        keys = np.unique(self.sample_keys[split.validation.get_row_indices()])
        return replace(
            self, reader=self.reader._replace(validation_keys=keys)
        ).recompute_row_statistics()

    def assign_member(self, index: int, member_count: int) -> PartitionedDataset:
        return replace(self, member_index=index, member_count=member_count)

    def make_objective(
        self, model: Model, loss: Loss, thread_count: int | None, frozen: bytes = b""
    ) -> PartitionedObjective:
        return PartitionedObjective(self, model, loss, thread_count, frozen)

    def recompute_row_statistics(self) -> PartitionedDataset:
        """Return the dataset with its row count and mean weight recomputed."""
        row_count, total_weight = self.map_reduce(_count_rows_and_weight)
        template = replace(self.reader.template, mean_weight=total_weight / row_count)
        reader = self.reader._replace(template=template)
        return replace(self, row_count=round(row_count), reader=reader)


def _count_rows_and_weight(data: ArrayDataset) -> Array:
    return np.array([data.row_count, data.get_row_weights(data.get_row_indices()).sum()])


def _summarize_chunk(chunk: ArrayDataset) -> list[ArrayDataset]:
    """Return a dataset of two rows with the chunk's total weight, means and variances."""
    rows = chunk.get_row_indices()
    data = chunk.select_rows(rows)  # which replaces the global mean weight by the chunk's
    outputs = [data] if data.target_weights is None else data.split_outputs()
    target_moments = np.hstack([compute_mean_and_std(each.targets, each, "y") for each in outputs])
    input_moments = compute_mean_and_std(np.asarray(data.inputs), data, "X")
    inputs, targets = (np.array([m - s, m + s]) for m, s in (input_moments, target_moments))
    weight = data.get_row_weights(rows).sum()
    summary = replace(data, inputs=inputs, targets=targets, weights=np.full(2, weight))
    if data.target_weights is not None:
        summary.target_weights = np.tile(data.get_target_weights(rows).sum(0) / weight, (2, 1))
    return [summary.select_rows(np.arange(2))]


def _map_block_targets(
    reader: ChunkReader, function: Callable[[ArrayDataset], Array], block: RowBlock
) -> RowBlock:
    if not block.row_count:
        return block
    records = block.read_records()
    targets = function(reader.to_dataset(records))
    if np.array_equal(targets, records["targets"]):
        return block
    records["targets"] = targets
    return RowBlock(block.fit_id, records)
