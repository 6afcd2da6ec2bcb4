"""The buffer for the first rows of a stream whose batches are too small for type inference.

Until it has WARMUP_ROW_COUNT rows, each call of `partial_fit` refits on all buffered rows.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from fastmlp._utils.arrays import Array
from fastmlp.estimators._preprocessing.parsers.values import (
    Column,
    ObjectColumn,
    get_dtype_categories,
    is_missing,
    to_row_values,
)
from fastmlp.estimators._preprocessing.table_adapter import TableAdapter

MIN_FIRST_BATCH_SIZE = 40  # fewer rows cannot distinguish categories from identifiers
WARMUP_ROW_COUNT = 100


class WarmupBuffer(NamedTuple):
    columns: list[list[Any]]
    categorical_indices: list[int]  # of the columns with a categorical dtype
    y: Array
    weights: Array

    @classmethod
    def from_batch(
        cls, previous: Self | None, table: TableAdapter, y: Array, sample_weight: Any
    ) -> Self:
        """Return a buffer with the rows of `previous`, followed by those of `table`."""
        row_count, column_count = table.shape
        columns = [table.get_column(index) for index in range(column_count)]
        categorical_indices = [
            index
            for index, column in enumerate(columns)
            if get_dtype_categories(column) is not None
        ]
        weights = np.asarray(1 if sample_weight is None else sample_weight, np.float64)
        weights = np.full(row_count, weights) if weights.ndim < 2 else weights
        previous = previous or cls([[]] * column_count, [], y[:0], weights[:0])
        weight_parts = [previous.weights, weights]
        if any(part.ndim == 2 for part in weight_parts):
            weight_parts = [np.c_[part] * np.ones(y.shape[1]) for part in weight_parts]
        return cls(
            [
                old + _to_stored_values(new)
                for old, new in zip(previous.columns, columns, strict=True)
            ],
            sorted({*previous.categorical_indices, *categorical_indices}),
            np.concatenate([previous.y, y]),
            np.concatenate(weight_parts),
        )

    def to_table(self, labels: list[Any] | None, optional_keys: frozenset[str]) -> TableAdapter:
        def get_column(index: int) -> Column:
            dtype_categories = () if index in self.categorical_indices else None
            return ObjectColumn.from_values(self.columns[index], dtype_categories)

        shape = (len(self.y), len(self.columns))
        return TableAdapter(shape, labels, None, get_column, None, optional_keys)


def _to_stored_values(column: Column) -> list[Any]:
    """Return one value per row, with None for every kind of missing value."""
    return [None if is_missing(value) else value for value in to_row_values(column)]
