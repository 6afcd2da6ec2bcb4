import math

import pytest

from fastmlp._training.solvers.line_search import Point, search_wolfe_step


@pytest.mark.parametrize("initial_length", [1e-6, 0.3, 1, 1e6])
@pytest.mark.parametrize(
    "evaluate_line",
    [
        lambda t: ((t - 2) ** 4, 4 * (t - 2) ** 3),
        lambda t: (-t / (t * t + 2), (t * t - 2) / (t * t + 2) ** 2),
        lambda t: (abs(t - 1), math.copysign(1, t - 1)),
        lambda t: (t * t - 4 * t, 2 * t - 4) if t < 3 else (math.nan, math.nan),
    ],
)
def test_line_search_satisfies_wolfe_conditions(evaluate_line, initial_length):
    value, slope = evaluate_line(0)
    point = search_wolfe_step(
        lambda t: Point(t, *evaluate_line(t)), Point(0, value, slope), initial_length
    )
    assert point.value <= value + 1e-4 * point.length * slope
    assert point.slope >= 0.9 * slope


def test_line_search_returns_none_without_decrease():
    assert search_wolfe_step(lambda t: Point(t, 1, 0), Point(0, 1, -1), 1) is None
