"""Smooth test functions of 1 to 8 inputs, defined on the unit hypercube."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import cos, exp, log, ndarray, pi, sin, sqrt

REFERENCE_ROW_COUNT = 20_000  # The sample size for estimating a function's mean and variance.


class SmoothFunction(NamedTuple):
    input_count: int
    evaluate: Callable[..., ndarray]  # Takes one array per input.
    width: int | None = None  # The size of the tanh layer that the solver benchmarks fit.

    def sample_dataset(self, row_count: int, seed: int) -> tuple[ndarray, ndarray]:
        """Return X and y, standardized to mean 0 and variance 1 over the hypercube."""
        points = np.random.default_rng(seed).random((row_count, self.input_count))
        reference_points = np.random.default_rng(0).random((self.input_count, REFERENCE_ROW_COUNT))
        reference_values = self.evaluate(*reference_points)
        y = (self.evaluate(*points.T) - reference_values.mean()) / reference_values.std()
        return (points - 0.5) * sqrt(12), y


def scale_to_range(unit_values: ndarray, low: float, high: float) -> ndarray:
    return low + (high - low) * unit_values


def evaluate_forrester(x: ndarray) -> ndarray:
    return (6 * x - 2) ** 2 * sin(12 * x - 4)


def evaluate_franke(x: ndarray, y: ndarray) -> ndarray:
    x, y = 9 * x, 9 * y
    return (
        0.75 * exp(-((x - 2) ** 2 + (y - 2) ** 2) / 4)
        + 0.75 * exp(-((x + 1) ** 2) / 49 - (y + 1) / 10)
        + 0.5 * exp(-((x - 7) ** 2 + (y - 3) ** 2) / 4)
        - 0.2 * exp(-((x - 4) ** 2) - (y - 7) ** 2)
    )


def evaluate_branin(x: ndarray, y: ndarray) -> ndarray:
    x, y = 15 * x - 5, 15 * y
    return (y - 5.1 * x**2 / (4 * pi**2) + 5 * x / pi - 6) ** 2 + 10 * (1 - 1 / (8 * pi)) * cos(x)


def evaluate_ishigami(*inputs: ndarray) -> ndarray:
    x, y, z = (scale_to_range(values, -pi, pi) for values in inputs)
    return sin(x) + 7 * sin(y) ** 2 + 0.1 * z**4 * sin(x)


def evaluate_friedman(x1: ndarray, x2: ndarray, x3: ndarray, x4: ndarray, x5: ndarray) -> ndarray:
    return 10 * sin(pi * x1 * x2) + 20 * (x3 - 0.5) ** 2 + 10 * x4 + 5 * x5


def evaluate_robot_arm(*inputs: ndarray) -> ndarray:
    """Return the x coordinate of a planar arm's end, given three angles and three link lengths."""
    angles = np.cumsum(inputs[:3], axis=0) * pi / 2
    return np.sum(np.array(inputs[3:]) * cos(angles), axis=0)


def evaluate_borehole(*inputs: ndarray) -> ndarray:
    """Return the flow rate through a borehole between an upper and a lower aquifer."""
    lower_bounds = (0.05, 100, 63_070, 990, 63.1, 700, 1120, 9855)
    upper_bounds = (0.15, 50_000, 115_600, 1110, 116, 820, 1680, 12_045)
    (
        radius,
        influence_radius,
        upper_transmissivity,
        upper_head,
        lower_transmissivity,
        lower_head,
        length,
        conductivity,
    ) = map(scale_to_range, inputs, lower_bounds, upper_bounds)
    log_radius_ratio = log(influence_radius / radius)
    resistance = (
        1
        + 2 * length * upper_transmissivity / (log_radius_ratio * radius**2 * conductivity)
        + upper_transmissivity / lower_transmissivity
    )
    head_difference = upper_head - lower_head
    return 2 * pi * upper_transmissivity * head_difference / (log_radius_ratio * resistance)


FUNCTIONS = {
    "Forrester": SmoothFunction(1, evaluate_forrester, width=15),
    "Franke": SmoothFunction(2, evaluate_franke, width=30),
    "Branin": SmoothFunction(2, evaluate_branin, width=20),
    "Ishigami": SmoothFunction(3, evaluate_ishigami, width=30),
    "Friedman": SmoothFunction(5, evaluate_friedman, width=20),
    "Robot arm": SmoothFunction(6, evaluate_robot_arm, width=25),
    "Borehole": SmoothFunction(8, evaluate_borehole, width=15),
}
