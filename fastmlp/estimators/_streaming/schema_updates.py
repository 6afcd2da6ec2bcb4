"""Schema updates for a stream's new categories, and for ignored columns that become usable."""

from collections import Counter
from typing import Any

import numpy as np

from fastmlp._utils.arrays import Array
from fastmlp.estimators._preprocessing.parsers import CategoryParser, ColumnParser
from fastmlp.estimators._preprocessing.parsers.ignored import EMPTY_STREAM_PARSER, IgnoredParser
from fastmlp.estimators._preprocessing.parsers.values import (
    ValueParseError,
    as_value_list,
    is_missing_or_na_token,
    select_rows,
    to_row_values,
)
from fastmlp.estimators._preprocessing.schema import Schema
from fastmlp.estimators._preprocessing.table_adapter import TableAdapter
from fastmlp.estimators._preprocessing.type_inference import infer_parser


def update_schema(schema: Schema, table: TableAdapter, y: Array, weights: Array | None) -> Schema:
    """Return the schema after a validated batch; the same object if no parser changes."""
    row_mask = None if weights is None else weights != 0
    replacements = {}
    for index in schema.mutable_columns:
        parser = schema.parsers[index]
        try:
            if (updated := _update_parser(parser, table, index, y, row_mask)) is not parser:
                replacements[index] = updated
        except ValueParseError as error:
            raise schema.make_column_error(error, index) from None
    if not replacements:
        return schema
    updated_schema = schema.replace_parsers(replacements)
    updated_schema.report_ignored_columns(schema)
    return updated_schema


def _update_parser(
    parser: Any, table: TableAdapter, index: int, y: Array, row_mask: Array | None
) -> ColumnParser:
    column = select_rows(table.get_parser_input(index, parser), row_mask)
    if isinstance(parser, CategoryParser):
        return parser.add_categories(column)
    if parser == EMPTY_STREAM_PARSER and not all(
        map(is_missing_or_na_token, as_value_list(column))
    ):
        exact_column = (table.get_exact_column or table.get_column)(index)
        parser, _ = infer_parser(select_rows(exact_column, row_mask), is_stream=True)
    if isinstance(parser, IgnoredParser) and parser != EMPTY_STREAM_PARSER:
        values = to_row_values(column)
        parser = parser.record_values(values, np.asarray(select_rows(y, row_mask)).tolist())
        if parser.has_repeats:
            return CategoryParser.from_counts(Counter(values), has_categorical_dtype=False)
    return parser
