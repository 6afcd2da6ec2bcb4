"""Column containers, missing values, errors and the parsing loop that all parsers share."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import compress
from numbers import Real
from typing import Any, Self

import numpy as np

from fastmlp._utils.arrays import Array

TEXT_TYPES = (str, bytes)
#: Lowercase tokens for a missing value. Those that start with "#" are spreadsheet errors.
NA_VALUES = frozenset({
    "", "?", "??", "-", "--", "---", "–", "—", ".", "..", "n/a", "n.a.", "\\n", "<na>", "#n/a",
    "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!", "#error!",
})  # fmt: skip
#: The added words are valid category names, so they are missing only in other column types.
EXTENDED_NA_VALUES = NA_VALUES | {
    "na", "nan", "nat", "null", "none", "nil", "missing", "unknown", "tbd",
}  # fmt: skip
_PARSE_ERRORS = (ValueError, TypeError, KeyError, OverflowError, AttributeError)
_MAX_REPR_LENGTH = 80


class ObjectColumn(list[Any]):
    """The values of a data frame's column as Python objects, with metadata from the frame."""

    #: The categories that a categorical dtype lists, including unused ones; otherwise None.
    dtype_categories: Iterable[Any] | None = None
    #: If the list holds each distinct value once, the list index of each row's value.
    inverse_indices: Array | None = None

    @classmethod
    def from_values(
        cls, values: Iterable[Any], dtype_categories: Any, inverse_indices: Array | None = None
    ) -> Self:
        column = cls(values)
        column.dtype_categories = dtype_categories
        column.inverse_indices = inverse_indices
        return column


#: Real numbers with NaN for missing values, datetime64 or timedelta64, or a list of any objects.
Column = Array | list[Any]


class ColumnTypeError(TypeError, ValueError):
    """Has both bases because scikit-learn raises either for invalid values."""


class ValueParseError(Exception):
    """A parse failure whose message lacks the column name. `value` replaces "{}" in `template`."""

    def __init__(self, value: Any, template: str) -> None:
        super().__init__(template.replace("{}", repr(value)[:_MAX_REPR_LENGTH]))

    def to_column_error(self, column_name: str, hint: str = "") -> ColumnTypeError:
        return ColumnTypeError(f"{column_name} {self}{hint}")


def make_unsupported_type_error(value: Any) -> ValueParseError:
    # scikit-learn's checks match "argument must be a string.* number".
    return ValueParseError(
        value,
        "cannot be used: each value of that argument must be a string or a number, or a date or "
        f"a duration, got the {type(value).__name__} {{}}. Convert or drop the column",
    )


def is_missing(value: Any) -> bool:
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas.NA has no truth value
        return True
    except ValueError:  # an array has no single truth value
        return False


def is_missing_or_na_token(value: Any) -> bool:
    """Return whether `value` is missing in a column of numbers, dates or durations."""
    if isinstance(value, TEXT_TYPES):
        return to_stripped_text(value).lower() in EXTENDED_NA_VALUES
    return is_missing(value)


def is_number(value: Any) -> bool:
    return isinstance(value, Real | Decimal | np.bool_) and not isinstance(value, np.timedelta64)


def to_stripped_text(value: str | bytes) -> str:
    return (value if isinstance(value, str) else value.decode("utf-8", "surrogateescape")).strip()


def select_texts(values: list[Any]) -> list[str]:
    """Return the strings and the decoded bytes among `values`."""
    if set(map(type, values)) == {str}:
        return values
    return [
        value if type(value) is str else to_stripped_text(value)
        for value in values
        if isinstance(value, TEXT_TYPES)
    ]


def as_value_list(column: Column) -> list[Any]:
    if isinstance(column, list):
        return column
    # tolist would convert times with a unit below one microsecond to integers.
    return list(column) if column.dtype.kind in "mM" else column.tolist()


def get_dtype_categories(column: Column) -> Iterable[Any] | None:
    return column.dtype_categories if type(column) is ObjectColumn else None


def expand_to_rows(parsed: Any, column: Column) -> Any:
    """Return `parsed` with one entry per row, if `column` holds only its distinct values."""
    if (
        type(column) is ObjectColumn
        and column.inverse_indices is not None
        and type(parsed) is not float
    ):
        return np.asarray(parsed, np.float64)[column.inverse_indices]
    return parsed


def to_row_values(column: Column) -> list[Any]:
    """Return a list with one value per row."""
    values = as_value_list(column)
    if type(values) is ObjectColumn and values.inverse_indices is not None:
        return [values[index] for index in values.inverse_indices.tolist()]
    return values


def count_values(values: list[Any]) -> Counter[Any]:
    """Return the row count of each distinct value."""
    if type(values) is ObjectColumn and values.inverse_indices is not None:
        counts = np.bincount(values.inverse_indices, minlength=len(values)).tolist()
        return Counter(dict(zip(values, counts, strict=True)))
    try:
        return Counter(values)
    except TypeError:
        unhashable = next(value for value in values if type(value).__hash__ is None)
        raise make_unsupported_type_error(unhashable) from None


def select_rows(column: Column, row_mask: Array | None) -> Column:
    """Return the rows where `row_mask` is true, or all rows if it is None."""
    if row_mask is None or not isinstance(column, list):
        return column if row_mask is None else column[row_mask]
    if type(column) is ObjectColumn and column.inverse_indices is not None:
        indices, inverse_indices = np.unique(column.inverse_indices[row_mask], return_inverse=True)
        values = map(column.__getitem__, indices.tolist())
        return ObjectColumn.from_values(values, column.dtype_categories, inverse_indices)
    return ObjectColumn.from_values(compress(column, row_mask), get_dtype_categories(column))


def parse_values(
    values: list[Any],
    fast_parser: Callable[[Iterator[Any]], Iterable[Any]],
    fallback_parser: Callable[[Any], Any],
) -> Any:
    """Map `values` with `fast_parser`, and call `fallback_parser` for each that it fails on."""
    parsed: list[Any] = []
    remaining = iter(values)
    while len(parsed) < len(values):
        try:
            parsed.extend(fast_parser(remaining))  # extend keeps the items before an exception
            break
        except _PARSE_ERRORS:
            pass
        parsed.append(fallback_parser(values[len(parsed)]))
    return parsed


def can_parse(parse: Callable[[Any], Any], value: Any) -> bool:
    with suppress(ValueParseError, *_PARSE_ERRORS):
        return parse(value) is not None
    return False


def to_sorted_array(values: Iterable[Any], key: Callable[[Any], Any] | None = None) -> Array:
    """Return a sorted object array. Values that are not comparable are sorted by `repr`."""
    values = list(values)
    try:
        values.sort(key=key)
    except TypeError:
        values.sort(key=repr)
    return np.fromiter(values, object, len(values))
