"""Value counts over all partitions of a table, whose sample contains only some categories."""

import math
from collections import Counter
from functools import partial
from typing import Any

from fastmlp._data.backends import PartitionedTable
from fastmlp.estimators._preprocessing.parsers import ColumnParser, NumberParser
from fastmlp.estimators._preprocessing.parsers.categories import MAX_CATEGORY_COUNT, CategoryParser
from fastmlp.estimators._preprocessing.parsers.ignored import EMPTY_PARSER, IgnoredParser
from fastmlp.estimators._preprocessing.parsers.values import (
    ValueParseError,
    as_value_list,
    count_values,
    get_dtype_categories,
    is_missing,
)
from fastmlp.estimators._preprocessing.schema import Schema
from fastmlp.estimators._preprocessing.table_adapter import TableAdapter, wrap_table
from fastmlp.estimators._preprocessing.type_inference import infer_category_parser, infer_parser

_MAX_CATEGORIES_PER_ROW = 5  # with a higher estimate, nearly all of a column's values are distinct
_MAX_REPEAT_COUNT = 10  # more copies of a value do not change the inferred type

_CountsByColumn = dict[int, Counter[Any]]


def refine_schema(schema: Schema, sample: TableAdapter, partitions: PartitionedTable) -> Schema:
    """Infer the parser of each possibly categorical column again, from all partitions."""
    sample_parsers = {j: schema.parsers.get(j, NumberParser()) for j in range(schema.column_count)}
    indices = [
        index
        for index, parser in sample_parsers.items()
        if _should_count_values(parser, sample.get_column(index), partitions)
    ]
    counts_by_column = (
        partitions.map_reduce(partial(_count_partition, indices), _merge_counts) if indices else {}
    )
    parsers: dict[int, ColumnParser] = {}
    for index, counts in counts_by_column.items():
        parser = sample_parsers[index]
        try:
            if isinstance(parser, CategoryParser | IgnoredParser) and parser != EMPTY_PARSER:
                has_categorical_dtype = get_dtype_categories(sample.get_column(index)) is not None
                parsers[index] = infer_category_parser(counts, has_categorical_dtype)
            else:
                values = [v for v, n in counts.items() for _ in range(min(n, _MAX_REPEAT_COUNT))]
                parsers[index] = infer_parser(values, is_stream=False)[0]
        except ValueParseError as error:
            raise schema.make_column_error(error, index) from None
    return schema.replace_parsers(parsers)


def _should_count_values(parser: ColumnParser, column: Any, partitions: PartitionedTable) -> bool:
    if isinstance(parser, CategoryParser) or parser == EMPTY_PARSER:
        return True
    if not isinstance(column, list):
        return False
    counts = count_values(column)
    if not isinstance(parser, IgnoredParser):  # numeric text that repeats often can be codes
        return _MAX_REPEAT_COUNT * len(counts) < counts.total()
    # The Chao1 estimator of the distinct count uses the numbers of values seen once and twice.
    frequencies = Counter(counts.values())
    unseen_count = frequencies[1] ** 2 / (2 * frequencies[2]) if frequencies[2] else math.inf
    max_count = min(_MAX_CATEGORIES_PER_ROW * partitions.row_count, 1.5 * MAX_CATEGORY_COUNT)
    return frequencies.total() + unseen_count <= max_count


def _count_partition(indices: list[int], X: Any) -> _CountsByColumn:
    if not len(X):
        return {j: Counter() for j in indices}
    table = wrap_table(X, preserve_dtypes=True)
    counts = {j: count_values(as_value_list(table.get_column(j))) for j in indices}
    return {j: Counter({v: n for v, n in counts[j].items() if not is_missing(v)}) for j in indices}


def _merge_counts(first: _CountsByColumn, second: _CountsByColumn) -> _CountsByColumn:
    """Add the counts, except for columns that already far exceed MAX_CATEGORY_COUNT."""
    return {
        index: counts if len(counts) > 2 * MAX_CATEGORY_COUNT else counts + second[index]
        for index, counts in first.items()
    }
