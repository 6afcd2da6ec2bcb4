"""Features derived from date columns: cyclical encodings and pairwise differences."""

import math
from itertools import combinations, pairwise

import numpy as np

from fastmlp._model.input_stage import DerivedFeature, Term
from fastmlp._utils.arrays import Array

_SECONDS_PER_DAY = 86_400
_PERIOD_SECONDS = (_SECONDS_PER_DAY, 7 * _SECONDS_PER_DAY, 365.2425 * _SECONDS_PER_DAY)
_MIN_PERIOD_COUNT = 1.5  # over a shorter range, a cycle is confounded with the trend
_MIN_SINE_RANGE = 0.01  # for example, dates at midnight have no daily cycle
_MAX_FULLY_PAIRED_COLUMNS = 8  # with more, only adjacent columns are subtracted


def make_cyclical_features(
    column: int, z: Array, offset: float, spread: float
) -> list[DerivedFeature]:
    """Return a sine and a cosine for each period that the standardized dates `z` cover."""
    z = z[~np.isnan(z)]
    features: list[DerivedFeature] = []
    for period in _PERIOD_SECONDS:
        if len(z) and np.ptp(z) * spread >= _MIN_PERIOD_COUNT * period:
            frequency = 2 * math.pi * spread / period
            origins = (-(offset % period + shift) / spread for shift in (0, period / 4))
            features += [
                [Term(column, frequency, origin, is_sine=True)]
                for origin in origins
                if np.ptp(np.sin(frequency * (z - origin))) > _MIN_SINE_RANGE
            ]
    return features


def make_date_differences(
    dates: dict[int, Array], spreads: Array, is_stream: bool
) -> list[DerivedFeature]:
    """Return the standardized difference of each pair of the standardized columns `dates`.

    A constant difference is kept only if `is_stream`, because it can vary in later rows.
    """
    pairs = combinations(dates, 2) if len(dates) <= _MAX_FULLY_PAIRED_COLUMNS else pairwise(dates)
    features: list[DerivedFeature] = []
    for i, j in pairs:
        seconds = dates[j] * spreads[j] - dates[i] * spreads[i]
        seconds = seconds[~np.isnan(seconds)].round(4)  # further digits are rounding error
        if len(seconds) and (is_stream or np.ptp(seconds) > 0):
            first, median, third = np.quantile(seconds, [0.25, 0.5, 0.75]).tolist()
            scale = third - first or np.ptp(seconds) / 2 or abs(median) or _SECONDS_PER_DAY
            features.append(
                [Term(i, -spreads[i] / scale, 0), Term(j, spreads[j] / scale, median / spreads[j])]
            )
    return features
