"""Estimation of the fractal dimension of a point set from nearest-neighbor distances."""

import numpy as np
from numpy.typing import ArrayLike

from fastmlp._utils.arrays import Array, as_real_array, check_finite

_MIN_POINTS = 16
_MAX_SAMPLED_POINTS = 20_000
_MAX_QUERY_POINTS = 1000
_QUERY_BLOCK_POINTS = 50
# The slope is fitted over a range of neighbor ranks. Lower ranks are biased by the sampling, and
# higher ranks by the boundary of the set.
_MAX_FIRST_RANK = 12
_MIN_LAST_RANK = 8
_MAX_LAST_RANK = 480
_LAST_RANK_FRACTION = 1 / 12  # of the point count
_RANK_COUNT = 24


def fractal_dimension(points: ArrayLike) -> float:
    """Estimate the dimension D of the set from which `points` (rows, coordinates) were sampled.

    A ball of radius r contains about r^D points, so D is the slope of log k against the mean log
    distance to the k-th nearest neighbor. All coordinates should have the same unit. Above about
    five dimensions, D is underestimated unless the sample is very large.

    >>> t = np.linspace(0, 1, 2000)
    >>> round(fractal_dimension(np.column_stack([t, t**2, -t])), 1)
    1.0
    """
    sample = _sample_distinct_points(points)
    if len(sample) == 1:
        return 0.0
    if len(sample) < _MIN_POINTS:
        raise ValueError(
            f"points must have at least {_MIN_POINTS} distinct rows, "
            f"got {len(sample)} distinct rows"
        )
    last_rank = int(min(max(len(sample) * _LAST_RANK_FRACTION, _MIN_LAST_RANK), _MAX_LAST_RANK))
    first_rank = min(_MAX_FIRST_RANK, last_rank // 4)
    ranks = np.unique(np.geomspace(first_rank, last_rank, _RANK_COUNT).round().astype(int))
    # The unbiased rank offset is ½ for random points and at most 0 for a lattice; ¼ suits both.
    slope = np.polyfit(np.log(ranks - 0.25), _compute_mean_log_distances(sample, ranks), 1)[0]
    if slope < 1e-9:
        raise ValueError("the rows of points are all equally far apart, so D is undefined")
    return float(1 / slope)


def _sample_distinct_points(points: ArrayLike) -> Array:
    """Return a shuffled sample, centered and scaled to avoid cancellation and overflow."""
    array = as_real_array(points, "points")
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(f"points must have shape (rows, coordinates), got {array.shape}")
    array = array.reshape(len(array), -1)
    check_finite(array, "points")
    rng = np.random.default_rng(0)
    row_indices = rng.choice(len(array), min(len(array), _MAX_SAMPLED_POINTS), replace=False)
    sample = rng.permutation(np.unique(array[row_indices].astype(np.float64), axis=0))
    sample -= np.median(sample, axis=0)
    return sample / (abs(sample).max() or 1)


def _compute_mean_log_distances(points: Array, ranks: Array) -> Array:
    """Return the mean log distance to the neighbor of each rank. Rank 0 is the query point."""
    squared_norms = np.einsum("ij,ij->i", points, points)
    log_distances = []
    for start in range(0, min(len(points), _MAX_QUERY_POINTS), _QUERY_BLOCK_POINTS):
        block = slice(start, start + _QUERY_BLOCK_POINTS)
        squares = squared_norms[block, None] + squared_norms - 2 * points[block] @ points.T
        nearest = np.sort(np.partition(squares, ranks[-1])[:, : ranks[-1] + 1])
        log_distances.append(np.log(np.maximum(nearest[:, ranks], 1e-300)) / 2)
    return np.concatenate(log_distances).mean(axis=0)
