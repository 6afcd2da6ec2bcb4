"""One parser for each column type.

A parser has a `kind`, which `columns_` reports, and a `parse` method, whose result can be assigned
to a column of floats. If `requires_exact_dtype` is true, its column must not be cast to a dtype
that it shares with other columns.
"""

from fastmlp.estimators._preprocessing.parsers.categories import CategoryParser
from fastmlp.estimators._preprocessing.parsers.dates import DateParser
from fastmlp.estimators._preprocessing.parsers.durations import DurationParser
from fastmlp.estimators._preprocessing.parsers.ignored import IgnoredParser
from fastmlp.estimators._preprocessing.parsers.numbers import NumberParser

__all__ = [
    "CategoryParser",
    "ColumnParser",
    "DateParser",
    "DurationParser",
    "IgnoredParser",
    "NumberParser",
]

ColumnParser = NumberParser | DateParser | DurationParser | CategoryParser | IgnoredParser
