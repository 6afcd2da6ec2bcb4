"""Parsing of categories to integer codes, regardless of a value's case, padding or type."""

import copy
import math
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, timedelta
from functools import cached_property, partial
from typing import Any, Self
from unicodedata import normalize

import numpy as np

from fastmlp._utils.arrays import Array
from fastmlp.estimators._preprocessing.parsers.dates import date_to_seconds
from fastmlp.estimators._preprocessing.parsers.durations import duration_to_seconds
from fastmlp.estimators._preprocessing.parsers.values import (
    EXTENDED_NA_VALUES,
    NA_VALUES,
    TEXT_TYPES,
    Column,
    ValueParseError,
    as_value_list,
    get_dtype_categories,
    is_missing,
    is_number,
    make_unsupported_type_error,
    parse_values,
    to_sorted_array,
    to_stripped_text,
)

MAX_CATEGORY_COUNT = 2_000_000  # per column
UNSEEN_CODE = -1
_MAX_EXACT_FLOAT_DIGITS = 15


class CategoryParser:
    """Maps each value to its index in `values`.

    `aliases` are the other strings that were seen for those categories. If `is_literal`, as in
    files of version 1, a value must equal its category exactly.
    """

    kind = "category"

    def __init__(
        self, values: Array, is_literal: bool = False, aliases: Iterable[str] = ()
    ) -> None:
        self.values = values
        self.is_literal = is_literal
        self.aliases = list(aliases)
        self.requires_exact_dtype = any(map(_requires_exact_dtype, values))
        # The set holds True if any category is text, and False if any is not.
        self._text_flags = {issubclass(cls, TEXT_TYPES) for cls in set(map(type, values))}
        self._codes = dict(zip(values, range(len(values)), strict=True))
        self._codes |= {alias: self._codes_by_key[_to_key(alias)] for alias in self.aliases}

    @classmethod
    def from_counts(cls, value_counts: Counter[Any], has_categorical_dtype: bool) -> Self:
        """Return a parser for the counted values.

        Unless the dtype is categorical, values with the same key are merged into the most frequent.
        """
        observed = [value for value in value_counts if not is_missing(value)]
        categories = observed
        na_values = NA_VALUES
        if not has_categorical_dtype:
            ascending = sorted(observed, key=value_counts.__getitem__)
            values_by_key = {_to_key(value): value for value in ascending}
            if "+" in values_by_key:
                na_values = NA_VALUES - {"-", "--"}
            categories = [
                value.strip() if type(value) is str else value
                for key, value in values_by_key.items()
                if key not in na_values
            ]
        _check_category_count(len(categories))
        if all(isinstance(value, str) for value in categories):
            values = to_sorted_array(sorted(categories), _to_key)
        else:
            values = to_sorted_array(categories)
        aliases = sorted(
            value
            for value in set(observed).difference(categories)
            if type(value) is str and _to_key(value) not in na_values
        )
        return cls(values, False, aliases)

    def parse(self, column: Column) -> Any:
        cache: dict[Any, float] = {}

        def parse_unmatched(value: Any) -> float:
            if type(value).__hash__ is None:
                raise make_unsupported_type_error(value)
            if is_missing(value):
                return math.nan
            if value in cache:
                return cache[value]
            return cache.setdefault(value, self._find_code(value))

        fast_parser = partial(map, self._codes.__getitem__)
        return parse_values(as_value_list(column), fast_parser, parse_unmatched)

    def add_categories(self, column: Column) -> Self:
        """Return a parser with the unseen values of `column` appended, so that no code changes."""
        dtype_categories = get_dtype_categories(column)
        values = as_value_list(column) if dtype_categories is None else [*column, *dtype_categories]
        codes = self.parse(values)
        if self.is_literal or UNSEEN_CODE not in codes:
            return self
        unseen_counts = Counter(
            value for value, code in zip(values, codes, strict=True) if code == UNSEEN_CODE
        )
        added = self.from_counts(unseen_counts, dtype_categories is not None)
        offset = len(self.values)
        _check_category_count(offset + len(added.values))
        extended = copy.copy(self)
        extended.values = np.concatenate([self.values, added.values])
        extended._codes = self._codes | {v: offset + code for v, code in added._codes.items()}
        added_codes = {key: offset + code for key, code in added._codes_by_key.items()}
        extended._codes_by_key = added_codes | self._codes_by_key
        extended.aliases = self.aliases + added.aliases
        extended._text_flags = self._text_flags | added._text_flags
        extended.requires_exact_dtype = self.requires_exact_dtype or added.requires_exact_dtype
        vars(extended).pop("_codes_by_number", None)
        return extended

    def make_export_codes(self) -> dict[str, float]:
        """Return each string's code, with case variants, because an export cannot fold case."""
        texts = [to_stripped_text(v) if isinstance(v, bytes) else str(v) for v in self.values]
        codes: dict[str, float] = {"": math.nan}
        if not self.is_literal:
            for token in sorted(NA_VALUES):
                codes[token] = codes[token.upper()] = math.nan
            for convert_case in str.lower, str.upper, str.title, str.capitalize:
                codes |= {
                    convert_case(text): self._codes_by_key[_to_key(value)]
                    for text, value in zip(texts, self.values, strict=True)
                }
        codes |= {alias: self._codes[alias] for alias in self.aliases}
        return codes | dict(zip(texts, range(len(texts)), strict=True))

    def _find_code(self, value: Any) -> float:
        """Return the code of a value that equals no category.

        Numbers and text are matched to each other, because a CSV reader infers a numeric dtype for
        a batch that contains only a column's numeric categories.
        """
        is_text = isinstance(value, TEXT_TYPES)
        if not self.is_literal:
            if (time_key := _to_time_key(value)) and time_key in self._codes_by_key:
                return self._codes_by_key[time_key]
            if is_text or isinstance(value, bool | np.bool_) or not is_number(value):
                key = _to_key(value if is_text else str(value))
                if key in self._codes_by_key:
                    return self._codes_by_key[key]
            na_values = NA_VALUES if True in self._text_flags else EXTENDED_NA_VALUES
            if is_text and _to_key(value) in na_values:
                return math.nan
            number = _to_number(value) if not is_text or False in self._text_flags else None
            if number is not None and self._codes_by_number:
                codes = self._codes_by_number.get(number, [UNSEEN_CODE])
                return self._get_unique_code(value, codes)
        # Without this check, every value of a column of the wrong type would silently be unseen.
        if self._text_flags and is_text not in self._text_flags:
            raise ValueParseError(
                value,
                f"has the {type(value).__name__} {{}}, but in fit it had categories such as "
                f"{self.values[0]!r}",
            )
        return UNSEEN_CODE

    def _get_unique_code(self, value: Any, codes: list[int]) -> int:
        if len(codes) > 1:
            matches = " or ".join(repr(category) for category in self.values[codes[:2]])
            raise ValueParseError(
                value, f"has {{}}, which could be {matches}. Load the column with a string dtype"
            )
        return codes[0]

    @cached_property
    def _codes_by_key(self) -> dict[Any, int]:
        keys = map(_to_key, self.values[::-1])  # reversed, so that a shared key gets the first code
        return dict(zip(keys, range(len(self.values))[::-1], strict=True))

    @cached_property
    def _codes_by_number(self) -> dict[float, list[int]]:
        codes: dict[float, list[int]] = {}
        for code, value in enumerate(self.values):
            if (number := _to_number(value)) is not None:
                codes.setdefault(number, []).append(code)
        return codes


def _to_key(value: Any) -> Any:
    """Return the normalized form that a category shares with its aliases."""
    if isinstance(value, TEXT_TYPES):
        key = to_stripped_text(value).casefold()
        return key if key.isascii() else normalize("NFC", key).replace("\xa0", " ")
    if is_number(value):
        return str(value).lower().removesuffix(".0")
    return _to_time_key(value) or value


def _to_time_key(value: Any) -> tuple[type, float] | None:
    """Return a key for a date or duration, since types of different libraries can hash unequal."""
    if isinstance(value, date | np.datetime64):
        return date, date_to_seconds(value)
    if isinstance(value, timedelta | np.timedelta64):
        return timedelta, duration_to_seconds(value)
    return None


def _requires_exact_dtype(value: Any) -> bool:
    """Return whether a cast to float or to another date type could prevent a match with `value`."""
    if isinstance(value, str):
        if len(value) > _MAX_EXACT_FLOAT_DIGITS:
            return value.isdigit()
        return value.lower() in ("true", "false")
    return not (isinstance(value, bytes | float) or (isinstance(value, int) and abs(value) < 2**53))


def _to_number(value: Any) -> Any:
    if not isinstance(value, TEXT_TYPES):
        return value if is_number(value) else None
    for parse in int, float:  # int is first, because float would round a long integer
        with suppress(ValueError):
            return parse(value)
    return None


def _check_category_count(category_count: int) -> None:
    if category_count > MAX_CATEGORY_COUNT:
        raise ValueParseError(
            category_count,
            f"has {{}} categories, more than the limit of {MAX_CATEGORY_COUNT:,}. Merge the rare "
            "categories, or drop the column",
        )
