"""The parser of an ignored column. In a stream, it detects whether the values start to repeat."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self
from zlib import crc32

from fastmlp.estimators._preprocessing.parsers.values import Column, is_missing_or_na_token

_MAX_HASH_COUNT = 256
_MIN_REPEAT_COUNT = 8  # for a column to become categorical


@dataclass(frozen=True)
class IgnoredParser:
    kind: ClassVar[str] = "ignored"
    requires_exact_dtype: ClassVar[bool] = False

    reason: str  # "identifiers", "free text" or "empty"
    #: The (value hash, target hash) pairs of a stream's first values, since its first batch can
    #: be too short to contain repeats. None if the column is ignored permanently.
    seen_hashes: tuple[tuple[int, int], ...] | None = None
    #: Repeats of those values with a different target, which excludes a second pass over a row.
    repeat_count: int = 0

    @property
    def has_repeats(self) -> bool:
        return self.repeat_count >= _MIN_REPEAT_COUNT

    def parse(self, column: Column) -> float:
        return math.nan

    def record_values(self, values: list[Any], targets: list[Any]) -> Self:
        """Return a parser with updated hashes and repeat count, or `self` if neither changes."""
        hashes = self._target_hashes
        repeat_count = self.repeat_count
        for value, target in zip(values, targets, strict=True):
            if (value_hash := _compute_hash(value)) in hashes:
                repeat_count += hashes[value_hash] != _compute_hash(target)
            elif len(hashes) < _MAX_HASH_COUNT and not is_missing_or_na_token(value):
                hashes = hashes | {value_hash: _compute_hash(target)}
        if hashes is self._target_hashes and repeat_count == self.repeat_count:
            return self
        return replace(self, seen_hashes=tuple(hashes.items()), repeat_count=repeat_count)

    @cached_property
    def _target_hashes(self) -> dict[int, int]:
        return dict(self.seen_hashes or ())


EMPTY_PARSER = IgnoredParser("empty")
EMPTY_STREAM_PARSER = IgnoredParser("empty", ())  # is replaced when a batch has values


def _compute_hash(value: Any) -> int:
    return crc32(ascii(value).encode())
