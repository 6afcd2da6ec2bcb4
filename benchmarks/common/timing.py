"""Timing with repeats and interleaving.

Interleaving exposes all compared calls to the same changes in CPU frequency and system load.
"""

import math
import time
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)
Result = TypeVar("Result")
Call = Callable[[], object]
Measurement = Callable[[], float]  # Runs once and returns the elapsed seconds.


def call_with_timing(
    call: Callable[[], Result], clock: Callable[[], float] = time.perf_counter
) -> tuple[Result, float]:
    """Return the result of `call` and its duration in seconds, as measured by `clock`."""
    start = clock()
    result = call()
    return result, clock() - start


def time_call(call: Call, repeat_count: int = 1) -> float:
    """Return the mean seconds per call over `repeat_count` consecutive calls."""
    start = time.perf_counter()
    for _ in range(repeat_count):
        call()
    return (time.perf_counter() - start) / repeat_count


def collect_samples(
    measurements: Mapping[Key, Measurement], round_count: int, min_total_seconds: float = 0
) -> dict[Key, list[float]]:
    """Run every measurement once per round, and return the samples of each.

    Rounds continue until both `round_count` and `min_total_seconds` are reached.
    """
    samples: dict[Key, list[float]] = {key: [] for key in measurements}
    deadline = time.monotonic() + min_total_seconds
    completed_round_count = 0
    while completed_round_count < round_count or time.monotonic() < deadline:
        for key, measure in measurements.items():
            samples[key].append(measure())
        completed_round_count += 1
    return samples


def measure_min_seconds(
    measurements: Mapping[Key, Measurement], round_count: int, min_total_seconds: float = 0
) -> dict[Key, float]:
    """Return the minimum of each measurement's samples from `collect_samples`."""
    samples = collect_samples(measurements, round_count, min_total_seconds)
    return {key: min(seconds) for key, seconds in samples.items()}


def time_interleaved(
    calls: Mapping[Key, Call], round_count: int = 7, sample_seconds: float = 0.02
) -> dict[Key, float]:
    """Return the minimum seconds per call over `round_count` interleaved rounds.

    Each call is warmed up once. A sample then repeats it for about `sample_seconds`.
    """
    measurements = {}
    for key, call in calls.items():
        call()
        repeat_count = math.ceil(sample_seconds / time_call(call))
        measurements[key] = partial(time_call, call, repeat_count)
    return measure_min_seconds(measurements, round_count)
