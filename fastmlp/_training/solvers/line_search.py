"""Finding a step length that meets the Wolfe conditions."""

import math
from collections.abc import Callable
from typing import NamedTuple

_SUFFICIENT_DECREASE = 1e-4
_CURVATURE = 0.9
_MAX_TRIALS = 25
_STEP_EXPANSION_FACTOR = 4


class Point(NamedTuple):
    """The objective and its derivative at some distance along a line."""

    length: float
    value: float
    slope: float


def search_wolfe_step(
    evaluate_point: Callable[[float], Point], start: Point, length: float
) -> Point | None:
    """Return the last point evaluated, or None if no lower one was found.

    The weak Wolfe conditions suffice for L-BFGS, and unlike the strong ones they can be met where
    the loss is not differentiable, as with ReLU and the absolute error.
    """
    lower_point = start
    upper_point = None
    for _ in range(_MAX_TRIALS):
        point = evaluate_point(length)
        max_value = start.value + _SUFFICIENT_DECREASE * length * start.slope
        if not (point.value < max_value and math.isfinite(point.slope)):
            upper_point = point
        elif point.slope < _CURVATURE * start.slope:
            lower_point = point
        else:
            return point
        length = (
            _STEP_EXPANSION_FACTOR * length
            if upper_point is None
            else _interpolate_cubic(lower_point, upper_point)
        )
    return None if lower_point is start else evaluate_point(lower_point.length)


def _interpolate_cubic(lower_point: Point, upper_point: Point) -> float:
    """Return the minimum of the cubic through two points, at least 10% from either."""
    width = upper_point.length - lower_point.length
    rise = upper_point.value - lower_point.value
    near, far = lower_point.slope * width, upper_point.slope * width
    # With t from 0 to 1, the cubic is near·t + square·t² + cube·t³.
    square, cube = 3 * rise - 2 * near - far, near + far - 2 * rise
    discriminant = square * square - 3 * cube * near
    divisor = square + math.sqrt(discriminant) if discriminant >= 0 else 0
    fraction = -near / divisor if divisor > 0 else 0
    return lower_point.length + width * (min(fraction, 0.9) if fraction > 0.1 else 0.1)
