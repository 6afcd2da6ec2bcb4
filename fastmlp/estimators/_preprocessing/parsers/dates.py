"""Parsing of dates to seconds since 1970. A date without a time zone is taken as UTC.

The standard library parses ISO 8601 and three-field dates, and dateutil all other formats. Days and
times of day repeat within a column, so they are parsed separately and cached.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import MAXYEAR, UTC, date, datetime, time, timedelta
from functools import cache, lru_cache, partial
from itertools import filterfalse, repeat
from operator import sub
from typing import Any, ClassVar, Self

import numpy as np
from dateutil.parser import parse as parse_with_dateutil
from dateutil.parser import parserinfo

from fastmlp._utils.arrays import Array
from fastmlp._utils.checks import check_choice, check_integer
from fastmlp.estimators._preprocessing.parsers.values import (
    TEXT_TYPES,
    Column,
    ValueParseError,
    as_value_list,
    can_parse,
    is_missing_or_na_token,
    parse_values,
    select_texts,
    to_stripped_text,
)

_FIELD_ORDERS = ("dmy", "mdy", "ymd")  # "ymd" is relevant only to two-digit years
_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_MICROSECONDS_PER_YEAR = 365 * 86_400 * 10**6
_MAX_TEXT_LENGTH = 64
_DEFAULT_PIVOT_YEAR = 1969  # as in POSIX
# A field order whose date range is this many times the narrowest has confused days with years.
_MAX_SPAN_RATIO = 3

_PARSER_INFO = parserinfo()
_WEEKDAY = "|".join(name for names in _PARSER_INFO.WEEKDAYS for name in names)
_DAY_AFFIXES = re.compile(rf"(?<=\d)T$|[\s,]+$|^\s+|\b(?i:{_WEEKDAY})\b[.,]?\s*")
_MONTH = r"\d\d?|[A-Za-z]{3,9}"
_THREE_FIELDS = re.compile(rf"(\d{{4}}|\d\d?)[-/. 年]+({_MONTH})[-/. 月]+(\d{{4}}|\d\d?)[.日]?")
_SHORT_FIRST_FIELD = re.compile(rf"\n[^\d\n]*(\d\d?[-/. ]+(?:{_MONTH})[-/. ]+\d+)")
_TIME_WITH_SECONDS = re.compile(r"\d\d:\d\d:[\d.]+")
_VERSION_NUMBER = re.compile(r"(\d\.\d+|\d+\.\d)\.\d\d?")
_YEAR_AND_MONTH = re.compile(r"\d{4}[-/]\d\d?|\d\d?[-/]\d{4}")
_WORD = re.compile("[A-Za-z]+")
# These labels are removed, because dateutil would invert the sign of the offset in "GMT+1".
_ZONE_LABEL = re.compile(r"(?:GMT|UTC)(?=[-+])|\s*[(\[].*[)\]]$")
_TIME_FORMATS = {  # keyed by (has_seconds, has_am_pm)
    (False, False): "%H:%M",
    (True, False): "%H:%M:%S",
    (False, True): "%I:%M %p",
    (True, True): "%I:%M:%S %p",
}


class AmbiguousDateError(ValueParseError):
    """Several field orders are valid for a value, and give different dates."""


@dataclass(frozen=True)
class DateParser:
    kind: ClassVar[str] = "date"
    requires_exact_dtype: ClassVar[bool] = False

    #: The candidate orders. All that are valid for a value must give the same date.
    field_orders: tuple[str, ...] = _FIELD_ORDERS[:2]
    #: The first of the 100 years that two-digit years map to.
    pivot_year: int = _DEFAULT_PIVOT_YEAR

    def __post_init__(self) -> None:
        for order in self.field_orders:
            check_choice(order, "date field order", _FIELD_ORDERS)
        check_integer(self.pivot_year, "pivot_year")

    @classmethod
    def infer_format(cls, sample: list[Any], values: list[Any]) -> tuple[Self, int]:
        """Return the best parser for `values`, and the number of date-like values in `sample`."""
        texts = [*map(str.strip, select_texts(sample))]
        date_object_count = sum(can_parse(date_to_seconds, value) for value in sample)
        match_count = date_object_count + sum(map(_is_date_like, texts))
        if 2 * match_count < len(sample) or not any(
            _SHORT_FIRST_FIELD.match(f"\n{text}") for text in texts
        ):
            return cls(), match_count
        day_texts = set(_SHORT_FIRST_FIELD.findall("\n".join(["", *select_texts(values)])))
        results = {order: _infer_pivot_year(day_texts, order) for order in _FIELD_ORDERS}
        max_parsed_count = max(len(days) for _, days in results.values())
        spans = {
            order: np.ptp(days) + _MICROSECONDS_PER_YEAR
            for order, (_, days) in results.items()
            if days and len(days) == max_parsed_count
        }
        min_span = min(spans.values(), default=0)
        # A leading two-digit year is rare, so "ymd" must also have the narrowest range.
        orders = [
            order
            for order, span in spans.items()
            if span < _MAX_SPAN_RATIO * min_span and (order != "ymd" or span == min_span)
        ]
        return (cls(tuple(orders), results[orders[0]][0]) if orders else cls()), match_count

    def parse(self, column: Column) -> Any:
        if not isinstance(column, list) and column.dtype.kind == "M":
            return _datetime64_to_seconds(column)
        values = as_value_list(column)
        first_value = next(filterfalse(is_missing_or_na_token, values), None)
        return parse_values(values, self._make_fast_parser(first_value), self._parse_value)

    def _make_fast_parser(self, first_value: Any) -> Callable[[Iterator[Any]], Iterable[float]]:
        """Return a parser for values that have the format of `first_value`."""
        if not isinstance(first_value, str):
            return partial(map, date_to_seconds)
        if can_parse(_parse_iso, first_value):
            epoch = _UTC_EPOCH if datetime.fromisoformat(first_value).tzinfo else _EPOCH
            return partial(_parse_iso_batch, epoch)
        day_text, _, time_text = first_value.partition(" ")
        if not _THREE_FIELDS.fullmatch(day_text.rstrip(",")):
            return partial(map, self._parse_day_and_time)
        if not _TIME_WITH_SECONDS.fullmatch(time_text):
            get_day = cache(partial(_parse_day, parser=self))
            get_time = cache(parse_time)
            return lambda texts: (
                (get_day(day) + get_time(time_of_day)) / 10**6
                for day, _, time_of_day in _partition_at_space(texts)
            )
        # Times with seconds are too numerous to cache, so the values are rewritten as ISO 8601.
        to_iso_day = cache(lambda day: f"{(_EPOCH + _parse_day(day, self) * _MICROSECOND).date()} ")
        return lambda texts: _parse_iso_batch(
            _EPOCH,
            (to_iso_day(day) + time_of_day for day, _, time_of_day in _partition_at_space(texts)),
        )

    def _parse_value(self, value: Any) -> float:
        if is_missing_or_na_token(value):
            return math.nan
        is_text = isinstance(value, TEXT_TYPES)
        text_parsers = (_parse_iso, self._parse_day_and_time, _parse_with_trailing_year)
        for parse in text_parsers if is_text else (date_to_seconds,):
            with suppress(ValueError, TypeError, OverflowError):
                return parse(to_stripped_text(value) if is_text else value)
        raise ValueParseError(
            value,
            f"must contain dates{self._describe_field_order()}, but has {{}}. Use a format such as "
            "2024-01-31 17:30+01:00, or replace the value with None",
        )

    def _parse_day_and_time(self, text: str) -> float:
        day_text, time_text = _split_day_and_time(text)
        return (_parse_day(day_text, self) + parse_time(time_text)) / 10**6

    def _describe_field_order(self) -> str:
        first_field = {"dmy": "day", "mdy": "month", "ymd": "year"}[self.field_orders[0]]
        return f" with the {first_field} first" if len(self.field_orders) == 1 else ""


def parse_time(text: str) -> int:
    """Return microseconds since midnight UTC, which an offset can put outside the day; 0 for ""."""
    if not text:
        return 0
    if ":" not in text:
        raise ValueError
    try:
        timestamp = datetime.combine(_EPOCH, time.fromisoformat(text))
    except ValueError:
        with suppress(ValueError):  # strptime is much faster than dateutil
            time_format = _TIME_FORMATS[text.count(":") > 1, text[-1] in "mM"]
            time_of_day = datetime.strptime(text, time_format).time()
            return _to_microseconds(datetime.combine(_EPOCH, time_of_day))
        timestamp = parse_with_dateutil(
            _ZONE_LABEL.sub("", text), default=_EPOCH, tzinfos=_check_zone_offset
        )
        if timestamp.date() != _EPOCH.date():
            raise
    return _to_microseconds(timestamp)


def date_to_seconds(value: Any) -> float:
    """Return the seconds since 1970 of a date object, or raise TypeError for any other value."""
    if isinstance(value, np.datetime64):
        return float(_datetime64_to_seconds(np.array(value)))
    if hasattr(value, "start_time"):  # pandas.Period
        value = value.start_time
    if isinstance(value, date) and value == value:  # pandas.NaT is an instance of datetime
        timestamp = value if isinstance(value, datetime) else datetime.combine(value, time())
        return _to_microseconds(timestamp) / 10**6
    raise TypeError


def _infer_pivot_year(day_texts: set[str], order: str) -> tuple[int, list[int]]:
    """Return the pivot year that minimizes the range of the days, and the days that are valid."""

    def parse_days(pivot_year: int) -> list[int]:
        days = (_parse_three_fields(text, order, pivot_year) for text in day_texts)
        return [day for day in days if day is not None]

    timestamps = np.array(parse_days(_DEFAULT_PIVOT_YEAR), "M8[us]")
    years = np.unique(timestamps.astype("M8[Y]").astype(int)) + 1970
    differences = np.diff(years, prepend=years[-1:] - 100)
    if len(years) and differences.argmax() and years[differences.argmax()] > 2000:
        pivot_year = int(years[differences.argmax()] - differences.max() // 2) - 100
        return pivot_year, parse_days(pivot_year)
    return _DEFAULT_PIVOT_YEAR, parse_days(_DEFAULT_PIVOT_YEAR)


def _parse_iso(text: str) -> float:
    timestamp = datetime.fromisoformat(text)
    return (timestamp - (_UTC_EPOCH if timestamp.tzinfo else _EPOCH)).total_seconds()


def _parse_iso_batch(epoch: datetime, texts: Iterable[str]) -> Iterable[float]:
    """Return `_parse_iso` of each text, using only built-in functions for speed."""
    return map(timedelta.total_seconds, map(sub, map(datetime.fromisoformat, texts), repeat(epoch)))


def _partition_at_space(texts: Iterable[str]) -> Iterable[tuple[str, str, str]]:
    return map(str.partition, texts, repeat(" "))


def _split_day_and_time(text: str) -> tuple[str, str]:
    if (colon_index := text.find(":")) < 2:
        return text, ""
    time_index = colon_index - 1 - text[colon_index - 2].isdigit()
    return text[:time_index], text[time_index:]


def _parse_with_trailing_year(text: str) -> float:
    """Return the seconds of a date whose year follows the time, as in the output of `ctime`."""
    return _parse_month_name_date(text) / 10**6


def _datetime64_to_seconds(timestamps: Array) -> Array:
    """Return seconds since 1970 at microsecond resolution, which matches `datetime`."""
    microseconds = timestamps.astype("M8[us]", copy=False).view("m8[us]")
    return microseconds / np.timedelta64(10**6, "us")


def _to_microseconds(timestamp: datetime) -> int:
    # Timestamp.__sub__ is 20 times slower than datetime's, but supports years above MAXYEAR.
    subtract: Any = datetime.__sub__ if 0 < timestamp.year <= MAXYEAR else sub
    return subtract(timestamp, _UTC_EPOCH if timestamp.tzinfo else _EPOCH) // _MICROSECOND


def _is_date_like(text: str) -> bool:
    day_text = _strip_day_affixes(_split_day_and_time(text)[0])
    if _THREE_FIELDS.fullmatch(day_text):
        return not _VERSION_NUMBER.fullmatch(day_text) and any(
            _parse_three_fields(day_text, order) is not None for order in _FIELD_ORDERS
        )
    return (
        can_parse(_parse_month_name_date, day_text)
        or can_parse(_parse_month_name_date, text)
        or can_parse(_parse_iso, text)
    )


def _strip_day_affixes(day_text: str) -> str:
    """Remove the weekday name and the surrounding separators."""
    return _DAY_AFFIXES.sub("", day_text).strip(" ,")


@lru_cache(2**15)
def _parse_day(text: str, parser: DateParser) -> int:
    """Return the microseconds since 1970 of a date without a time of day."""
    if not (match := _THREE_FIELDS.fullmatch(text := _strip_day_affixes(text))):
        return _parse_month_name_date(text)
    orders = parser.field_orders if match[2].isdigit() or "ymd" in parser.field_orders else ("dmy",)
    days = {
        day
        for order in orders
        if (day := _parse_three_fields(text, order, parser.pivot_year)) is not None
    }
    if len(days) > 1:
        raise AmbiguousDateError(
            text,
            "has dates such as {}, in which the order of day and month, or year, is ambiguous. "
            "Convert the column, for example with pandas.to_datetime(column, dayfirst=...), or "
            "use the format YYYY-MM-DD",
        )
    [day] = days
    return day


def _parse_three_fields(text: str, order: str, pivot_year: int = _DEFAULT_PIVOT_YEAR) -> int | None:
    """Return microseconds since 1970, or None if `text` is not a valid date in this `order`."""
    if match := _THREE_FIELDS.fullmatch(text):
        fields = dict(zip("ymd" if len(match[1]) == 4 else order, match.groups(), strict=True))
        with suppress(ValueError):
            year = int(fields["y"])
            month = _PARSER_INFO.month(fields["m"]) or int(fields["m"])
            year = pivot_year + (year - pivot_year) % 100 if len(fields["y"]) == 2 else year
            if len(fields["y"]) > 1:
                return _to_microseconds(datetime(year, month, int(fields["d"])))
    return None


def _parse_month_name_date(text: str) -> int:
    """Return the microseconds since 1970 of a date with a month name, or of a year and month.

    dateutil fills absent fields from a default, so two defaults must give the same result.
    """
    has_month = len(text) <= _MAX_TEXT_LENGTH and any(map(_PARSER_INFO.month, _WORD.findall(text)))
    if not (has_month or _YEAR_AND_MONTH.fullmatch(text)):
        raise ValueError
    first, second = (
        parse_with_dateutil(_ZONE_LABEL.sub("", text), default=default, tzinfos=_check_zone_offset)
        for default in (_EPOCH, datetime(1971, 3, 1))
    )
    if first != second:
        raise ValueError
    return _to_microseconds(first)


def _check_zone_offset(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:  # abbreviations such as "CST" and "IST" are ambiguous
        raise ValueError
    return offset
