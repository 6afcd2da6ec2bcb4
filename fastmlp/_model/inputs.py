"""Validation of `X` against an architecture."""

from typing import Any

from fastmlp._model.architecture import Architecture
from fastmlp._utils.arrays import Array, Table, as_table, check_finite


def check_inputs(architecture: Architecture, X: Any, name: str = "X") -> Table:
    """Return `X` as a table, after checking its shape and any column names."""
    table = as_table(X, name, architecture.column_count)
    if architecture.column_names and hasattr(X, "columns"):
        names = getattr(X, "column_names", X.columns)  # Arrow's `columns` holds the data
        for expected, actual in zip(architecture.column_names, names, strict=True):
            if isinstance(actual, str) and actual != expected:
                raise ValueError(
                    f"{name} has the column {actual!r} where the network takes {expected!r}; "
                    "feature names must be the same, and in the same order, as they were in fit"
                )
    return table


def raise_for_invalid_value(
    table: Table,
    name: str,
    architecture: Architecture,
    is_encoded: bool,
    row_indices: Array | None = None,
) -> None:
    """Raise a ValueError that says why `table` is not finite after scaling.

    An encoder accepts NaN and clips large values, so if `is_encoded` only infinity is an error.
    """
    check_finite(table, name, row_indices, allow_nan=is_encoded)
    if not is_encoded:
        raise ValueError(f"{name} contains a value too large for {architecture.dtype} arithmetic")
