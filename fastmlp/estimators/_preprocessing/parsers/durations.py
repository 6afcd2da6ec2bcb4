"""Parsing of durations to seconds. A time of day is the duration since midnight."""

import math
import re
from dataclasses import dataclass
from datetime import time, timedelta
from typing import Any, ClassVar, Self

import numpy as np

from fastmlp.estimators._preprocessing.parsers.dates import parse_time
from fastmlp.estimators._preprocessing.parsers.values import (
    TEXT_TYPES,
    Column,
    ValueParseError,
    as_value_list,
    can_parse,
    is_missing_or_na_token,
    to_stripped_text,
)

_SECOND = np.timedelta64(1, "s")
_SECONDS_PER_UNIT = {
    name: seconds
    for seconds, names in {
        604_800: "w wk wks week weeks",
        86_400: "d day days",
        3600: "h hr hrs hour hours",
        60: "m min mins minute minutes",
        1: "s sec secs second seconds",
        1e-3: "ms",
        1e-6: "us µs μs",
        1e-9: "ns",
    }.items()
    for name in names.split()
}
_QUANTITY = re.compile(r"(\d+(?:\.\d+)?) ?([a-zµμ]+?)t?(?![a-z])[ ,]*")
_DURATION = re.compile(
    r"(-?)(?:p(?![^t]*m)t?)?"  # in ISO 8601, an M before the T means months
    r"((?:\d+(?:\.\d+)?[ ]?[a-zµμ]+[ ,]*)*)"
    r"(?:\+?(?:(\d+):)?(\d+):(\d\d(?:\.\d+)?))?"
)
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d.{,24}")
_TWO_FIELDS = re.compile(r"\d+:\d\d")
_MONTHS = re.compile(r"\d+ ?M")
_MAX_TEXT_LENGTH = 64


@dataclass(frozen=True)
class DurationParser:
    kind: ClassVar[str] = "duration"
    requires_exact_dtype: ClassVar[bool] = True  # datetime.timedelta has no nanoseconds

    @classmethod
    def infer_format(cls, sample: list[Any]) -> tuple[Self, int]:
        """Return a parser, and the number of durations in `sample`."""
        return cls(), sum(can_parse(duration_to_seconds, value) for value in sample)

    def parse(self, column: Column) -> Any:
        if not isinstance(column, list) and column.dtype.kind == "m":
            return column / _SECOND
        return list(map(_parse_value, as_value_list(column)))


def check_time_fields(sample: list[Any]) -> None:
    """Reject a mix of two-field and three-field times.

    If all values have two fields, as in "59:30", the wrong unit changes only the column's scale.
    """
    texts = [to_stripped_text(value) for value in sample if isinstance(value, TEXT_TYPES)]
    if any(text.count(":") == 2 for text in texts):
        for text in texts:
            if _TWO_FIELDS.fullmatch(text):
                raise ValueParseError(
                    text, "has {}, whose first field could be hours or minutes. Use h:mm:ss"
                )


def duration_to_seconds(value: Any) -> float:
    if isinstance(value, TEXT_TYPES):
        return _parse_text(to_stripped_text(value))
    if isinstance(value, time):
        return parse_time(value.isoformat()) / 10**6
    if isinstance(value, timedelta | np.timedelta64):
        if hasattr(value, "to_timedelta64"):  # pandas.Timedelta, which has nanoseconds
            return float(value.to_timedelta64() / _SECOND)
        return float(np.timedelta64(value) / _SECOND)
    raise TypeError


def _parse_value(value: Any) -> float:
    try:
        return duration_to_seconds(value)
    except (ValueError, TypeError, KeyError, OverflowError):
        if is_missing_or_na_token(value):
            return math.nan
    raise ValueParseError(
        value,
        "must contain durations, but has {}. Use a format such as 1:30:00, or replace the value "
        "with None",
    )


def _parse_text(text: str) -> float:
    if len(text) > _MAX_TEXT_LENGTH or _MONTHS.fullmatch(text):
        raise ValueError
    match = _DURATION.fullmatch(text.lower())
    if not match or not (match[2] or match[5]):
        if not _TIME_OF_DAY.fullmatch(text):
            raise ValueError
        return parse_time(text) / 10**6
    minus, quantities, hours, minutes, seconds = match.groups("")
    if seconds and not hours and "." not in seconds:
        hours, minutes, seconds = minutes, seconds, ""
    quantity_seconds = sum(
        float(number) * _SECONDS_PER_UNIT[unit] for number, unit in _QUANTITY.findall(quantities)
    )
    time_seconds = 3600 * int(hours or 0) + 60 * int(minutes or 0) + float(seconds or 0)
    if not quantities:
        return round(-time_seconds if minus else time_seconds, 9)
    # Python and pandas format a negative duration as negative days plus a positive time.
    return round((-quantity_seconds if minus else quantity_seconds) + time_seconds, 9)
