"""Encoded rows, spilled to the disk of the process that holds them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from tempfile import TemporaryFile
from threading import Lock
from typing import Any, NamedTuple
from weakref import WeakValueDictionary, finalize

import dask
import numpy as np

from fastmlp._data.array_dataset import ArrayDataset
from fastmlp._utils.arrays import Array

CHUNK_BYTES = 2**24
_KEY_BITMAP_SIZE = 2**18


class RowBlock:
    """A small handle to one partition's records. Pickling it transfers the records."""

    def __init__(self, fit_id: str, records: Array) -> None:
        self.fit_id = fit_id
        self.dtype = records.dtype
        self.row_count = len(records)
        # A race can create two files for one fit, which is harmless.
        self._file = _spill_files.get(fit_id) or _spill_files.setdefault(fit_id, _SpillFile())
        self._offset = self._file.append_records(records)

    def read_into(self, out: Array, first_row: int) -> None:
        self._file.read_into(out, self._offset + first_row * self.dtype.itemsize)

    def read_records(self) -> Array:
        self.read_into(records := np.empty(self.row_count, self.dtype), 0)
        return records

    def __reduce__(self) -> tuple[Any, ...]:
        return RowBlock, (self.fit_id, self.read_records())


def read_slices(blocks: Sequence[RowBlock], index: int, slice_count: int) -> Array:
    """Return one of `slice_count` equal slices of every block. A block's rows are shuffled."""
    starts = [block.row_count * index // slice_count for block in blocks]
    stops = [block.row_count * (index + 1) // slice_count for block in blocks]
    records = np.empty(sum(stops) - sum(starts), blocks[0].dtype)
    offset = 0
    for block, start, stop in zip(blocks, starts, stops, strict=True):
        block.read_into(records[offset : offset + stop - start], start)
        offset += stop - start
    return records


class ChunkReader(NamedTuple):
    """Converts records to an `ArrayDataset` on a worker."""

    template: ArrayDataset  # empty, with the column ranges and `mean_weight` of all rows
    validation_keys: Array  # of the rows to exclude

    def to_dataset(self, records: Array) -> ArrayDataset:
        fields: dict[str, Any] = {name: records[name] for name in records.dtype.names or ()}
        keys = fields.pop("keys")
        data = replace(self.template, row_count=len(records), **fields)
        if len(self.validation_keys):
            bitmap = np.zeros(_KEY_BITMAP_SIZE, bool)  # a prefilter for the key lookup
            bitmap[self.validation_keys % _KEY_BITMAP_SIZE] = True
            is_excluded = bitmap[keys % _KEY_BITMAP_SIZE]
            is_excluded[is_excluded] = np.isin(keys[is_excluded], self.validation_keys)
            data.row_indices = np.flatnonzero(~is_excluded)
            data.row_count = len(data.row_indices)
        return data

    def sum_chunks(self, function: Callable[[ArrayDataset], Any], *blocks: RowBlock) -> list[Any]:
        """Return a list with the sum of `function` over the chunks; empty if there are no rows."""
        sums: list[Any] = []
        for block in blocks:
            chunk_count = math.ceil(block.row_count * block.dtype.itemsize / CHUNK_BYTES)
            for index in range(chunk_count):
                data = self.to_dataset(read_slices([block], index, chunk_count))
                if data.row_count:
                    sums = [reduce(add, sums, function(data))]
        return sums


class _SpillFile:
    """One file for all blocks of a fit. It is unlinked, so a killed process leaves nothing."""

    def __init__(self) -> None:
        self._file = TemporaryFile(dir=dask.config.get("temporary-directory", None))  # noqa: SIM115
        self._lock = Lock()
        finalize(self, self._file.close)

    def append_records(self, records: Array) -> int:
        """Return the byte offset at which `records` were written."""
        with self._lock:
            offset = self._file.seek(0, 2)
            self._file.write(records.view(np.uint8).data)
            return offset

    def read_into(self, out: Array, offset: int) -> None:
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(out.view(np.uint8).data)


_spill_files: WeakValueDictionary[str, _SpillFile] = WeakValueDictionary()
