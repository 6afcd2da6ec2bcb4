"""Parsing of numbers, including formatted text such as "1,234.50", "$12" and "3,5 kg"."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from datetime import date, time, timedelta
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from fastmlp._utils.checks import check_choice
from fastmlp.estimators._preprocessing.parsers.values import (
    TEXT_TYPES,
    Column,
    ValueParseError,
    as_value_list,
    is_missing_or_na_token,
    is_number,
    make_unsupported_type_error,
    parse_values,
    to_stripped_text,
)

_CURRENCY_SYMBOL = "[$¢£¥\u20a0-\u20bf]"
_CURRENCY = re.compile(
    rf"(?i:[a-z]{{0,3}}{_CURRENCY_SYMBOL}"
    r"|usd|eur|gbp|chf|jpy|cny|inr|cad|aud|brl|sek|nok|dkk|pln|rs\.|kr\.)"
    r"|(?:[A-Z]{3}|R|kr)(?= [\d,. ]+[.,]\d\d$)"  # requires two decimals, to exclude "SKU 123"
)
_UNIT = rf"(?:[%‰°/]|{_CURRENCY_SYMBOL}|[^\W\d_])(?:(?:[^\d()]|(?<=/)100){{0,14}}[^\d\s()-])?[23]?"
_OTHER_SEPARATOR = {".": ",", ",": "."}
_NUMBER_MATCHERS = {  # keyed by the decimal separator
    decimal: re.compile(
        rf"([-+−(]?)\s*({_CURRENCY.pattern})?\s*([-+−(]?)(?=[{decimal}]?\d)"
        rf"([1-9]\d{{0,2}}(?:([{other}'’ \u00a0\u2009\u202f])(?:\d\d,)*\d{{3}})(?:\5\d{{3}})*|\d*)"
        rf"(?:[{decimal}](\d*))?([eE][-+]?\d+)?\s*({_UNIT})?\s*([-)]?)"
    ).fullmatch
    for decimal, other in _OTHER_SEPARATOR.items()
}
_ASSIGNABLE_TYPES = frozenset({float, int, bool, type(None)})  # NumPy converts these to float
_TIME_TYPES = (date, time, timedelta, np.datetime64, np.timedelta64)
_SIGNS = {"": 1, "+": 1, "-": -1, "−": -1, "()": -1}
_BOOLEANS = {"true": 1.0, "false": 0.0}
_MAX_TEXT_LENGTH = 64
_MAX_UNIT_COUNT = 3  # more distinct suffixes indicate codes, such as the seat number "12A"

_parse_floats = partial(map, float)


def parse_number(text: str, decimal_separator: str) -> tuple[float, str] | None:
    """Return the number and its unit, or None if `text` is not a number."""
    if len(text) > _MAX_TEXT_LENGTH or not (match := _NUMBER_MATCHERS[decimal_separator](text)):
        if text.endswith("-") and _CURRENCY.fullmatch(currency := text[:-1].strip()):
            return 0.0, currency.lower()  # the accounting format writes zero as "$-"
        return (_BOOLEANS[text.lower()], "") if text.lower() in _BOOLEANS else None
    prefix, currency, sign, integer, grouping, fraction, exponent, unit, suffix = match.groups("")
    if (signs := prefix + sign + suffix) not in _SIGNS:
        return None
    magnitude = float(f"{integer.replace(grouping, '')}.{fraction}{exponent}")
    unit = (currency + unit).lower()
    return _SIGNS[signs] * magnitude, unit.removesuffix("s") if len(unit) > 2 else unit


@dataclass(frozen=True)
class NumberParser:
    """Removes the unit without rescaling, so "12%" is 12."""

    kind: ClassVar[str] = "number"
    requires_exact_dtype: ClassVar[bool] = False

    decimal_separator: str = "."  # applies to values that are valid with either separator
    unit: str = ""

    def __post_init__(self) -> None:
        check_choice(self.decimal_separator, "decimal_separator", _OTHER_SEPARATOR)

    @property
    def is_currency(self) -> bool:
        return bool(_CURRENCY.fullmatch(self.unit))

    @classmethod
    def infer_format(cls, sample: list[Any]) -> tuple[Self, int]:
        """Return the best parser for `sample`, and the number of numeric values in it."""
        texts = [to_stripped_text(value) for value in sample if isinstance(value, TEXT_TYPES)]
        parsed = {
            separator: [*filter(None, (parse_number(text, separator) for text in texts))]
            for separator in _OTHER_SEPARATOR
        }
        separator = max(parsed, key=lambda separator: len(parsed[separator]))
        unit_counts = Counter(unit for _, unit in parsed[separator] if unit)
        unit, unit_count = unit_counts.most_common(1)[0] if unit_counts else ("", 0)
        is_column_unit = 2 * unit_count >= len(parsed[separator]) or _CURRENCY.fullmatch(unit)
        match_count = sum(bool(parse_number(t, ".") or parse_number(t, ",")) for t in texts)
        match_count -= unit_counts.total() * (len(unit_counts) > _MAX_UNIT_COUNT)
        match_count += sum(map(is_number, sample))
        return cls(separator, unit if is_column_unit else ""), match_count

    def parse(self, column: Column) -> Any:
        if not isinstance(column, list) and column.dtype.kind not in "mM":
            return column
        if _ASSIGNABLE_TYPES.issuperset(map(type, column)):
            return column
        other_separator_texts: list[str] = []  # valid only with the other decimal separator

        def parse_value(value: Any) -> float:
            if isinstance(value, TEXT_TYPES):
                text = to_stripped_text(value)
                if not (result := parse_number(text, self.decimal_separator)):
                    result = parse_number(text, _OTHER_SEPARATOR[self.decimal_separator])
                    if result:
                        other_separator_texts.append(text)
                if result:
                    number, unit = result
                    if unit != self.unit:
                        self._check_other_unit(value, unit)
                    return number
            elif is_number(value):
                return float(value)
            if is_missing_or_na_token(value):
                return math.nan
            if not isinstance(value, TEXT_TYPES + _TIME_TYPES):
                raise make_unsupported_type_error(value)
            raise ValueParseError(
                value,
                "must contain numbers, but has {}. Correct the value, or replace it with None",
            )

        values = as_value_list(column)
        if self.decimal_separator == "." and not self.unit and values is column:
            numbers = parse_values(values, _parse_floats, parse_value)
        else:
            numbers = list(map(parse_value, values))
        if other_separator_texts:
            _check_mixed_separators(values, other_separator_texts[0])
        return numbers

    def _check_other_unit(self, value: Any, unit: str) -> None:
        """Accept an omitted unit, or a currency in a column without a unit."""
        if unit and (self.unit or not _CURRENCY.fullmatch(unit)):
            expected = f"in {self.unit!r}" if self.unit else "with no unit"
            raise ValueParseError(
                value, f"must contain numbers {expected}, but has {{}}. Convert the value"
            )


def _check_mixed_separators(values: list[Any], other_separator_text: str) -> None:
    """Reject a value that is ambiguous in a column that uses both decimal separators."""
    for text in (to_stripped_text(value) for value in values if isinstance(value, TEXT_TYPES)):
        with_point = parse_number(text, ".")
        if with_point and (with_comma := parse_number(text, ",")) and with_point != with_comma:
            raise ValueParseError(
                text,
                f"has {{}}, which is ambiguous given {other_separator_text!r}: "
                f"it could be {with_point[0]:g} or "
                f"{with_comma[0]:g}. Convert the column to a numeric dtype, for example with "
                "pandas.read_csv(decimal=..., thousands=...)",
            )
