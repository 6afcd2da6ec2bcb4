"""The `PartitionedTable` of Dask collections: it encodes each partition on its shard's worker."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any
from uuid import uuid4

import dask
import numpy as np

from fastmlp import _core
from fastmlp._dask.blocks import ChunkReader, RowBlock, read_slices
from fastmlp._dask.dataset import PartitionedDataset
from fastmlp._dask.executors import get_executor
from fastmlp._dask.partitions import Partitions, Rows
from fastmlp._dask.shards import are_shards_balanced, assign_shards
from fastmlp._dask.summary import summarize_partitions
from fastmlp._data.array_dataset import ArrayDataset
from fastmlp._data.hashing import hash_rows
from fastmlp._utils.arrays import Array, check_finite

_TRAINING_SAMPLE_FRACTION = 0.1
_REDUCTION_FAN_IN = 8

Converter = Callable[[Any, Array, Array | None], ArrayDataset]


class DaskTable:
    def __init__(self, partitions: Partitions, has_classes: bool, sample_fraction: float) -> None:
        self._partitions = partitions
        self._executor = get_executor()
        self._summary = summarize_partitions(
            partitions, self._executor, has_classes, sample_fraction
        )
        self.sample = self._summary.sample
        self.row_count = int(self._summary.class_counts.sum())
        self.has_groups = partitions.has_groups
        self.is_fully_sampled = len(self.sample.y) == self.row_count

    def map_reduce(self, function: Callable[[Any], Any], combine: Callable[[Any, Any], Any]) -> Any:
        # A tree reduction keeps any one process from holding all results.
        tasks = self._partitions.map_rows(partial(_apply_to_inputs, function))
        while len(tasks) > 1:
            starts = range(0, len(tasks), _REDUCTION_FAN_IN)
            tasks = [
                dask.delayed(reduce)(combine, tasks[i : i + _REDUCTION_FAN_IN]) for i in starts
            ]
        return self._executor.compute_tasks(tasks)[0]

    def encode(
        self,
        sample: ArrayDataset,
        convert: Converter,
        allow_missing: bool,
        group_duplicates: bool = False,
    ) -> PartitionedDataset:
        dtype = _make_record_dtype(sample)
        task = partial(_encode_rows, uuid4().hex, convert, dtype, allow_missing, group_duplicates)
        shards = self._distribute_blocks(self._partitions.map_rows(task, needs_keys=True), sample)
        empty = np.empty(0, dtype)
        template = replace(sample, inputs=empty["inputs"], targets=empty["targets"], row_count=0)
        template.weights = template.target_weights = None
        reader = ChunkReader(template, np.empty(0, np.uint64))
        keys = _get_group_keys(self.sample, sample, group_duplicates)
        data = PartitionedDataset(
            sample, keys, sample.row_count, self._executor, shards, reader, dtype.itemsize
        )
        input_ranges, target_ranges = zip(*data.map_reduce(_compute_ranges), strict=True)
        for dataset in sample, template:
            dataset.input_ranges = _merge_ranges(input_ranges)
            dataset.target_ranges = _merge_ranges(target_ranges)
        return data.recompute_row_statistics()

    def _distribute_blocks(self, tasks: list[Any], sample: ArrayDataset) -> list[list[Any]]:
        """Return each shard's blocks. Rows move between workers only if the shards would differ."""
        executor = self._executor
        shard_indices, shard_count = assign_shards(self._summary, executor, self._partitions.X)
        if are_shards_balanced(self._summary, sample, shard_indices, shard_count):
            blocks = executor.persist_tasks(tasks, shard_indices.tolist())
            return [
                [blocks[i] for i in np.flatnonzero(shard_indices == shard)]
                for shard in range(shard_count)
            ]
        slices = [
            dask.delayed(_slice_block)(task, shard, shard_count)
            for task in tasks
            for shard in range(shard_count)
        ]
        blocks = executor.persist_tasks(slices, np.repeat(shard_indices, shard_count).tolist())
        return [blocks[shard::shard_count] for shard in range(shard_count)]


def scan_partitions(
    X: Any, y: Any, weights: Any, groups: Any, has_classes: bool, is_validation: bool = False
) -> DaskTable:
    """Count and sample the rows. Only the sample of validation data is used, so it is larger."""
    fraction = 1 if is_validation else _TRAINING_SAMPLE_FRACTION
    return DaskTable(Partitions(X, y, weights, groups), has_classes, fraction)


def _apply_to_inputs(function: Callable[[Any], Any], rows: Rows) -> Any:
    return function(rows.X)


def _slice_block(block: RowBlock, index: int, slice_count: int) -> RowBlock:
    return RowBlock(block.fit_id, read_slices([block], index, slice_count))


def _make_record_dtype(sample: ArrayDataset) -> np.dtype[Any]:
    """Return a dtype with the group key, and one field for each array of an `ArrayDataset`."""
    arrays = {name: getattr(sample, name) for name in ("inputs", "targets", "target_weights")}
    fields = [(name, a.dtype, a.shape[1:]) for name, a in arrays.items() if a is not None]
    weights = [] if sample.weights is None else [("weights", np.float64)]
    return np.dtype([("keys", np.uint64), *weights, *fields], align=True)


def _encode_rows(
    fit_id: str,
    convert: Converter,
    dtype: np.dtype[Any],
    allow_missing: bool,
    group_duplicates: bool,
    rows: Rows,
) -> RowBlock:
    if not len(rows.y):
        return RowBlock(fit_id, np.empty(0, dtype))
    data = convert(rows.X, rows.y, rows.weights)
    # After shuffling, an error message could no longer locate an invalid value.
    check_finite(data.inputs, data.prefix + "X", data.row_indices, allow_nan=allow_missing)
    check_finite(data.targets, data.prefix + "y", data.row_indices)
    names = dtype.names or ()
    data = data.ensure_weights() if "weights" in names else data
    indices = data.get_row_indices()
    order = indices[rows.keys[indices].argsort(kind="stable")]
    np.random.default_rng(int(rows.keys.min())).shuffle(order)
    records = np.zeros(len(order), dtype)
    keys = _get_group_keys(rows, data, group_duplicates)
    for name in names:
        records[name] = (keys if name == "keys" else getattr(data, name))[order]
    return RowBlock(fit_id, records)


def _get_group_keys(rows: Rows, data: ArrayDataset, group_duplicates: bool) -> Array:
    return hash_rows(data.inputs, np.arange(len(rows.y))) if group_duplicates else rows.keys


def _compute_ranges(data: ArrayDataset) -> list[tuple[Array, Array]]:
    input_ranges = _core.compute_column_ranges(data.inputs, data)
    return [(input_ranges, _core.compute_column_ranges(data.targets, data))]


def _merge_ranges(ranges: tuple[Array, ...]) -> Array:
    low, high, non_finite = np.stack(ranges, axis=1)
    return np.array([low.min(axis=0), high.max(axis=0), non_finite.sum(axis=0)])
