import math

import numpy as np
import pytest

from fastmlp.sizing import fractal_dimension


def make_koch_curve(level):
    z = np.array([0, 1 + 0j])
    for _ in range(level):
        start, third = z[:-1, None], np.diff(z)[:, None] / 3
        z = np.append(start + third * [0, 1, 1 + np.exp(1j * np.pi / 3), 2], 1)
    return np.column_stack([z.real, z.imag])


def sample_sierpinski_triangle(point_count):
    corners = np.array([[0, 0], [1, 0], [0.5, math.sqrt(0.75)]])
    return 0.5 ** np.arange(1, 30) @ np.random.default_rng(0).choice(corners, (point_count, 29))


@pytest.mark.parametrize(
    ("points", "expected"),
    [
        (np.linspace(0, 1, 300), 1),
        (np.outer(np.random.default_rng(0).random(3000), [1, -2, 3]), 1),
        (make_koch_curve(5), math.log(4, 3)),
        (make_koch_curve(7), math.log(4, 3)),
        (sample_sierpinski_triangle(2000), math.log2(3)),
        (sample_sierpinski_triangle(30_000), math.log2(3)),
        (np.ones((50, 2)), 0),
    ],
)
def test_fractal_dimension_of_known_sets(points, expected):
    assert fractal_dimension(points) == pytest.approx(expected, abs=0.05)


def test_fractal_dimension_is_invariant_to_scale_offset_and_duplicates():
    points = make_koch_curve(5)
    expected = pytest.approx(fractal_dimension(points), abs=0.005)
    for transformed in (points * 1e200, points + 1e8, np.repeat(points, 3, axis=0)):
        assert fractal_dimension(transformed) == expected


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (np.arange(5), "5 distinct rows"),
        ([[0, np.nan]], "NaN"),
        (np.zeros((0, 2)), "shape"),
        (np.eye(30), "equally far apart"),
    ],
)
def test_fractal_dimension_rejects_invalid_points(points, message):
    with pytest.raises(ValueError, match=message):
        fractal_dimension(points)
