"""Learning-rate schedules: multipliers over a run's progress, from 0 to 1."""

import math
from collections.abc import Callable
from functools import cache
from typing import TypeAlias

import numpy as np

from fastmlp._utils.arrays import Array
from fastmlp._utils.checks import check_choice

Schedule: TypeAlias = str | Callable[[float], float]

WARMUP_FRACTION = 0.05
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda t: 1.0,
    "linear": lambda t: 1 - t,
    "cosine": lambda t: (1 + math.cos(math.pi * t)) / 2,
    "exponential": lambda t: 0.01**t,
    "warmup_linear": lambda t: min(t / WARMUP_FRACTION, (1 - t) / (1 - WARMUP_FRACTION)),
}
_SEGMENT_COUNT = 1000


def tabulate_schedule(schedule: Schedule) -> Array:
    """Return the multipliers between which the engine interpolates at every step."""
    if not callable(schedule):
        return _tabulate_named_schedule(check_choice(schedule, "schedule", SCHEDULES))
    knots = np.array([schedule(i / _SEGMENT_COUNT) for i in range(_SEGMENT_COUNT + 1)], np.float64)
    if knots.ndim != 1 or not np.all(np.isfinite(knots) & (knots >= 0)):
        raise ValueError("schedule must return a finite scalar >= 0 for every progress in [0, 1]")
    return knots


@cache
def _tabulate_named_schedule(name: str) -> Array:
    return tabulate_schedule(SCHEDULES[name])
