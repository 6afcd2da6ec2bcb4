"""Inference of a column's type and parser from its values."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import filterfalse, islice
from typing import Any

import numpy as np

from fastmlp.estimators._preprocessing.parsers import ColumnParser
from fastmlp.estimators._preprocessing.parsers.categories import CategoryParser
from fastmlp.estimators._preprocessing.parsers.dates import AmbiguousDateError, DateParser
from fastmlp.estimators._preprocessing.parsers.durations import DurationParser, check_time_fields
from fastmlp.estimators._preprocessing.parsers.ignored import (
    EMPTY_PARSER,
    EMPTY_STREAM_PARSER,
    IgnoredParser,
)
from fastmlp.estimators._preprocessing.parsers.numbers import NumberParser, parse_number
from fastmlp.estimators._preprocessing.parsers.values import (
    TEXT_TYPES,
    Column,
    ValueParseError,
    can_parse,
    count_values,
    expand_to_rows,
    get_dtype_categories,
    is_missing,
    is_missing_or_na_token,
    is_number,
    make_unsupported_type_error,
    select_texts,
)

_SAMPLE_SIZE = 200
_MIN_MATCH_FRACTION = 0.8  # of the distinct sampled values, for a type to be a candidate
_MAX_LOW_CARDINALITY = 32  # up to this cardinality, values in any format can be categories
_MIN_ROWS_PER_CODE = 4
_MAX_NON_NUMERIC_COUNT = 5  # of distinct values that are treated as errors in a numeric column
_MAX_IRREGULAR_FRACTION = 0.02  # of values that resemble codes in a numeric column
_MIN_IDENTIFIER_DISTINCT_FRACTION = 0.9
_MIN_FREE_TEXT_DISTINCT_FRACTION = 0.5
_MIN_FREE_TEXT_WORD_COUNT = 4
# Matches a leading zero, more digits than float64 represents, a phone number, or an underscore.
_NUMERIC_CODE = re.compile(r"\n\s*(?:0\d|\d{17,}\s*(?=\n)|\+\d{10}|\d+_\d)")
_ALPHANUMERIC_CODE = re.compile(r"(?=.*\d)(?=.*([^\W\d]|\d-\d))")
_THREE_DIGIT_INTEGER = re.compile(r"\D*\d{3}\D*")
_CATEGORICAL_HINT = ". If the values are categories, give the column a categorical dtype"


def infer_parser(column: Column, is_stream: bool) -> tuple[ColumnParser, Any]:
    """Return the parser for `column`, and the parsed values."""
    empty_parser = EMPTY_STREAM_PARSER if is_stream else EMPTY_PARSER
    if not isinstance(column, list):
        time_parsers: dict[str, ColumnParser] = {"M": DateParser(), "m": DurationParser()}
        parser = time_parsers.get(column.dtype.kind, NumberParser())
        parsed = parser.parse(column)
        return (empty_parser, math.nan) if np.isnan(parsed).all() else (parser, parsed)
    if get_dtype_categories(column) is not None:
        return _parse_as_categories(column, is_stream)
    if not (sample := _sample_distinct_values(column)):
        return empty_parser, math.nan
    first_error = None
    for parser in _generate_candidate_parsers(sample, column):
        try:
            parsed = np.asarray(expand_to_rows(parser.parse(column), column), np.float64)
        except ValueParseError as error:
            if first_error is None and not _should_fall_back_to_categories(error, parser, column):
                error.args = (f"{error}{_CATEGORICAL_HINT}",)
                first_error = error
            continue
        if isinstance(parser, NumberParser) and _has_numeric_collisions(column, parsed):
            break
        return parser, parsed
    if first_error:
        raise first_error
    return _parse_as_categories(column, is_stream)


def infer_number_parser(values: list[Any]) -> NumberParser:
    """Return the parser for values that must be numeric, such as regression targets."""
    sample = _sample_distinct_values(values)
    parser, _ = NumberParser.infer_format(sample)
    _check_decimal_point(parser, sample)
    return parser


def infer_category_parser(
    value_counts: Counter[Any], has_categorical_dtype: bool, is_stream: bool = False
) -> CategoryParser | IgnoredParser:
    """Return the parser for a column that does not hold numbers, dates or durations."""
    if not has_categorical_dtype:
        for value in {type(value): value for value in value_counts}.values():
            if not (isinstance(value, TEXT_TYPES) or is_number(value) or is_missing(value)):
                raise make_unsupported_type_error(value)
    is_always_categorical = is_stream and has_categorical_dtype
    if not is_always_categorical and (reason := _get_drop_reason(value_counts)):
        return IgnoredParser(reason, () if is_stream else None)
    parser = CategoryParser.from_counts(value_counts, has_categorical_dtype)
    if len(parser.values) or is_always_categorical:
        return parser
    return EMPTY_STREAM_PARSER if is_stream else EMPTY_PARSER


def _sample_distinct_values(values: list[Any]) -> list[Any]:
    """Return distinct non-missing values, drawn at random in case the column is sorted."""
    indices = np.random.default_rng(0).integers(len(values), size=_SAMPLE_SIZE * 2).tolist()
    drawn = values if len(values) <= len(indices) else [values[index] for index in indices]
    sample = list(islice(filterfalse(is_missing_or_na_token, drawn), _SAMPLE_SIZE))
    if len(sample) < _MAX_LOW_CARDINALITY:
        sample = list(islice(filterfalse(is_missing_or_na_token, values), _SAMPLE_SIZE))
    return list(count_values(sample))


def _generate_candidate_parsers(sample: list[Any], values: list[Any]) -> Iterator[ColumnParser]:
    min_match_count = _MIN_MATCH_FRACTION * len(sample)
    number_parser, match_count = NumberParser.infer_format(sample)
    if match_count >= min_match_count:
        if _has_numeric_codes(select_texts(values), sample):
            return
        _check_decimal_point(number_parser, sample)
        yield number_parser
    date_parser, match_count = DateParser.infer_format(sample, values)
    if match_count >= min_match_count:
        yield date_parser
    duration_parser, match_count = DurationParser.infer_format(sample)
    if match_count >= min_match_count:
        check_time_fields(sample)
        yield duration_parser


def _has_numeric_codes(texts: list[str], sample: list[Any]) -> bool:
    """Return whether the digits are codes, such as postal codes, rather than quantities."""
    code_count = len(_NUMERIC_CODE.findall("\n".join(["", *texts, ""])))
    is_regular = (
        len(sample) <= _MAX_LOW_CARDINALITY or len(set(map(len, select_texts(sample)))) == 1
    )
    return code_count > (0 if is_regular else _MAX_IRREGULAR_FRACTION * len(texts))


def _check_decimal_point(parser: NumberParser, sample: list[Any]) -> None:
    """Reject values such as "1.500" in a column of currency or with three-digit integers."""
    texts = [text.strip() for text in select_texts(sample)]
    texts_with_point = [text for text in texts if "." in text]
    is_ambiguous = (
        parser.decimal_separator == "."
        and texts_with_point
        and all(parse_number(text, ",") for text in texts_with_point)
    )
    if is_ambiguous and (parser.is_currency or any(map(_THREE_DIGIT_INTEGER.fullmatch, texts))):
        raise ValueParseError(
            texts_with_point[0],
            'has numbers such as {}, in which "." can be a decimal or a thousands separator. '
            "Convert the column to a numeric dtype, for example with "
            'pandas.read_csv(thousands=".")',
        )


def _has_numeric_collisions(values: list[Any], parsed: Any) -> bool:
    """Return whether distinct codes parse to the same number, as the versions 1.1 and 1.10 do.

    In a high-cardinality column, a collision indicates only inconsistent formatting.
    """
    distinct_count = len(np.unique(parsed))
    if distinct_count > max(_MAX_LOW_CARDINALITY, len(parsed) / _MIN_ROWS_PER_CODE):
        return False
    texts = {text.strip().lower() for text in select_texts(list(set(values)))}
    if distinct_count > _MAX_LOW_CARDINALITY:  # concatenated files can mix "1" and "1.0"
        texts = {text.removesuffix(".0") for text in texts}
    numbers = [float(text) for text in texts if text[:1].isdigit() and can_parse(float, text)]
    return len(numbers) - len(set(numbers)) > _MAX_IRREGULAR_FRACTION * len(numbers)


def _should_fall_back_to_categories(
    error: ValueParseError, parser: ColumnParser, values: list[Any]
) -> bool:
    """Return whether the column has low cardinality, or mixes integers with alphanumeric codes."""
    value_counts = count_values(values)
    is_numeric = isinstance(parser, NumberParser)
    max_cardinality = min(
        _MAX_LOW_CARDINALITY, max(value_counts.total() / 2, _MAX_NON_NUMERIC_COUNT * is_numeric)
    )
    if len(value_counts) <= max_cardinality and not isinstance(error, AmbiguousDateError):
        return True
    if parser != NumberParser():
        return False
    texts = [t.strip() for t in select_texts(list(value_counts)) if not is_missing_or_na_token(t)]
    non_integers = [text for text in texts if not text.isdigit()]
    max_error_count = max(_MAX_NON_NUMERIC_COUNT, _MAX_IRREGULAR_FRACTION * len(texts))
    return len(non_integers) > max_error_count and all(map(_ALPHANUMERIC_CODE.match, non_integers))


def _parse_as_categories(values: list[Any], is_stream: bool) -> tuple[ColumnParser, Any]:
    has_categorical_dtype = get_dtype_categories(values) is not None
    parser = infer_category_parser(count_values(values), has_categorical_dtype, is_stream)
    return parser, expand_to_rows(parser.parse(values), values)


def _get_drop_reason(value_counts: Counter[Any]) -> str | None:
    """Return "identifiers" or "free text" for a high-cardinality column, otherwise None."""
    if len(value_counts) <= _MAX_LOW_CARDINALITY:
        return None
    missing_counts = [n for value, n in value_counts.items() if is_missing_or_na_token(value)]
    distinct_count = len(value_counts) - len(missing_counts)
    row_count = value_counts.total() - sum(missing_counts)
    if (
        distinct_count <= _MAX_LOW_CARDINALITY
        or distinct_count < _MIN_FREE_TEXT_DISTINCT_FRACTION * row_count
    ):
        return None
    texts = select_texts(list(islice(value_counts, _SAMPLE_SIZE)))
    if np.mean([len(text.split()) for text in texts] or [0]) >= _MIN_FREE_TEXT_WORD_COUNT:
        return "free text"
    if distinct_count >= _MIN_IDENTIFIER_DISTINCT_FRACTION * row_count:
        return "identifiers"
    return None
