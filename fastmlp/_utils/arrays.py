"""Conversion of users' data to tables that the core can read in place."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

_REAL_TYPES = frozenset(np.dtype(code).num for code in "?bBhHiIlLqQefdg")
BLOCK_SIZE = 2**16  # elements processed at a time, which bounds temporary arrays


@dataclass(frozen=True, slots=True)
class SparseRows:
    """Compressed sparse rows, sorted and without duplicates."""

    values: Array  # float64
    column_indices: Array  # intp
    row_starts: Array  # intp
    shape: tuple[int, int]
    was_float32: bool

    def get_entry_rows(self) -> Array:
        return np.repeat(np.arange(self.shape[0]), np.diff(self.row_starts))

    def make_entry_mask(self, rows: Array | None) -> Array:
        """Return whether each entry is in one of `rows`. None selects all rows."""
        if rows is None:
            return np.ones(len(self.values), bool)
        return np.isin(self.get_entry_rows(), rows)

    def __getitem__(self, rows: Array) -> "SparseRows":
        counts = np.diff(self.row_starts)[rows]
        starts = np.r_[0, counts.cumsum()]
        entries = np.repeat(self.row_starts[rows] - starts[:-1], counts) + np.arange(starts[-1])
        shape = (len(rows), self.shape[1])
        return SparseRows(
            self.values[entries], self.column_indices[entries], starts, shape, self.was_float32
        )


Table: TypeAlias = Array | SparseRows


def is_real(array: Array) -> bool:
    """Return whether the core can read the dtype. `kind` is unreliable for extension dtypes."""
    return array.dtype.num in _REAL_TYPES


def as_array(values: Any) -> Array:
    """Return `np.asarray(values)`, with masked or null values converted to NaN or None."""
    if type(values) is np.ndarray:
        return values
    if isinstance(values, list | tuple | deque):
        types = set(map(type, values))
        if any(hasattr(each, "filled") for each in types):
            values = [as_array(v).tolist() if hasattr(v, "filled") else v for v in values]
        array = np.asarray(values)
        if array.dtype.kind not in ("SUf" if types == {int} else "SU"):
            return array
        # NumPy stringifies mixed numbers, strips trailing NULs and rounds integers above 2**53.
        objects = np.array(values, object)
        return array if array.tolist() == objects.tolist() else objects
    values = values.to_native() if hasattr(values, "to_native") else values  # unwraps narwhals
    if hasattr(values, "itercolumns") and any(column.null_count for column in values.columns):
        return np.column_stack([as_array(column) for column in values.columns])
    if hasattr(values, "to_pylist") and getattr(values, "null_count", None):
        return np.array(values.to_pylist(), object)  # Arrow's conversion loses dictionary nulls
    array = np.asarray(values)
    if hasattr(values, "filled") and np.ma.is_masked(values):
        return np.where(values.mask, np.nan, array if is_real(array) else array.astype(object))
    return array


def as_real_array(values: Any, name: str) -> Array:
    """Return an array of real numbers, keeping the dtype and layout to avoid a copy."""
    if type(values) is np.ndarray and is_real(values):
        return values
    try:
        array = as_array(values)
        if array.dtype == object and not any(isinstance(v, str | bytes) for v in array.flat):
            if hasattr(values, "isna"):  # pandas.NA cannot be cast to float
                array = np.where(values.isna(), np.nan, array)
            array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} is not a rectangular array of real numbers: {error}") from None
    if is_real(array):
        return array
    if np.can_cast(array.dtype, np.float64):  # such as bfloat16
        return array.astype(np.float64)
    kind = "text" if array.dtype.kind in "OSUT" else f"dtype {array.dtype}"
    raise ValueError(f"{name} must contain real numbers, not {kind}")


def as_table(values: Any, name: str, column_count: int) -> Table:
    """Return a validated 2-D table. A 1-D array is a row, or a column if `column_count` is 1."""
    table: Table
    if isinstance(values, SparseRows):
        table = values
    elif hasattr(values, "tocsr"):
        flat_shape = (-1, 1) if column_count == 1 else (1, -1)
        table = _as_sparse_rows(values.reshape(flat_shape) if values.ndim == 1 else values, name)
    else:
        table = as_real_array(values, name)
        if table.ndim == 1:
            table = table[:, None] if column_count == 1 or not table.size else table[None]
        elif table.ndim != 2:
            raise ValueError(f"{name} must have shape (rows, {column_count}), not {table.shape}")
    if table.shape[0] == 0:
        raise ValueError(f"{name} has no rows")
    if table.shape[1] != column_count:
        raise ValueError(
            f"{name} has {table.shape[1]} columns (shape {np.shape(values)}), "
            f"but the network takes {column_count}"
        )
    return table


def _as_sparse_rows(matrix: Any, name: str) -> SparseRows:
    rows = matrix.tocsr()
    try:
        rows.check_format(full_check=True)
    except ValueError as error:
        raise ValueError(f"{name} is a corrupt sparse matrix: {error}") from None
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return SparseRows(
        np.ascontiguousarray(as_real_array(rows.data, name), np.float64),
        np.array(rows.indices, np.intp),
        np.array(rows.indptr, np.intp),
        rows.shape,
        rows.dtype == np.float32,
    )


def iterate_row_blocks(array: Array, rows: Array | None = None) -> Iterator[tuple[Array, Array]]:
    """Yield the indices and values of `rows`, in blocks of bounded size."""
    count = len(array) if rows is None else len(rows)
    step = max(1, BLOCK_SIZE * len(array) // array.size)
    for start in range(0, count, step):
        stop = min(start + step, count)
        if rows is None:
            yield np.arange(start, stop), array[start:stop]
        else:
            yield rows[start:stop], array[rows[start:stop]]


def check_finite(
    table: Table, name: str, rows: Array | None = None, *, allow_nan: bool = False
) -> None:
    """Raise a ValueError with the position of the first NaN or infinity, if there is one."""
    is_invalid = np.isinf if allow_nan else lambda values: ~np.isfinite(values)

    def raise_error(value: float, row: int, column: int) -> None:
        description = "NaN" if np.isnan(value) else "infinity"
        raise ValueError(f"{name} contains {description}, first at row {row}, column {column}")

    if isinstance(table, SparseRows):
        for entry in np.flatnonzero(is_invalid(table.values) & table.make_entry_mask(rows))[:1]:
            raise_error(
                table.values[entry], table.get_entry_rows()[entry], table.column_indices[entry]
            )
        return
    for indices, block in iterate_row_blocks(table, rows):
        for row, column in np.argwhere(is_invalid(block))[:1]:
            raise_error(block[row, column], indices[row], column)
