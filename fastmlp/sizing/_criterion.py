"""Sizing rules that use no data: the fractal criterion and the classic heuristics.

The criterion is that of Yang Zong-chang (2013), as reconstructed in docs/sizing.md.
Pickles refer to `Assessment` by this module's name.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from fastmlp._utils.checks import check_choice, check_integer, check_layer_sizes, check_number

#: The size of a pair of layers, for each value of `count`.
_PAIR_SIZE_FUNCTIONS: dict[str, Callable[[float, float], float]] = {
    "neurons": operator.add,
    "connections": operator.mul,
}


@dataclass(frozen=True, init=False)
class Assessment:
    """The fractal criterion evaluated for one architecture.

    Attributes
    ----------
    expectation_dimension : float
        D_E, the complexity that the task requires.
    connection_dimension : float
        D_C, the complexity of the layers.
    ratio : float
        D_C / D_E. The criterion's ideal is just above 1.
    satisfied : bool
        Whether D_C >= D_E.
    terms : tuple of float
        The contribution of each pair of adjacent layers to D_C.
    """

    expectation_dimension: float
    connection_dimension: float
    ratio: float
    satisfied: bool
    terms: tuple[float, ...]

    # A pickle passes four fields to `__new__`, sets `terms` afterwards, and does not call
    # `__init__`. A named tuple or a generated `__init__` could therefore not restore it.
    def __new__(
        cls,
        expectation_dimension: float,
        connection_dimension: float,
        ratio: float,
        satisfied: bool,
        terms: tuple[float, ...] = (),
    ) -> "Assessment":
        self = super().__new__(cls)
        vars(self).update(
            expectation_dimension=expectation_dimension,
            connection_dimension=connection_dimension,
            ratio=ratio,
            satisfied=satisfied,
            terms=terms,
        )
        return self

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.expectation_dimension, self.connection_dimension, self.ratio, self.satisfied

    def __getstate__(self) -> dict[str, Any]:
        return {"terms": self.terms}


def expectation_dimension(
    n_inputs: int, n_outputs: int, *, k: float = 1, count: str = "neurons"
) -> float:
    """Return D_E, the complexity required by a task with `n_inputs` and `n_outputs`.

    `k` is the exponent of the ratio of the two sizes. `count` defines the size of a pair of
    layers with a and b units: "neurons" (a + b) or "connections" (a b).

    >>> round(expectation_dimension(13, 3), 4)
    21.4148
    """
    return _compute_expectation_dimension(*_check_unit_counts(n_inputs, n_outputs), k, count)


def connection_dimension(
    layer_sizes: Sequence[int], *, k: float = 1, count: str = "neurons"
) -> float:
    """Return D_C, the complexity of `layer_sizes`, which includes the input and output layers."""
    return sum(_compute_terms(check_layer_sizes(layer_sizes), k, count))


def assess(layer_sizes: Sequence[int], *, k: float = 1, count: str = "neurons") -> Assessment:
    """Return D_E and D_C of `layer_sizes`, their ratio, whether D_C >= D_E, and D_C's terms."""
    sizes = check_layer_sizes(layer_sizes)
    required = _compute_expectation_dimension(sizes[0], sizes[-1], k, count)
    terms = _compute_terms(sizes, k, count)
    actual = sum(terms)
    return Assessment(required, actual, actual / required, actual >= required, terms)


def fractal(
    n_inputs: int, n_outputs: int, *, depth: int = 1, k: float = 1, count: str = "neurons"
) -> tuple[int, ...]:
    """Return the sizes of the narrowest `depth` equal hidden layers with D_C >= D_E.

    The criterion does not use the data. With `count="neurons"`, it gives one unit when
    `n_inputs` equals `n_outputs`, and about N² / 2M units for N inputs and M ≪ N outputs.

    >>> fractal(64, 10), fractal(64, 10, count="connections")
    ((169,), (47,))
    """
    input_count, output_count = _check_unit_counts(n_inputs, n_outputs)
    depth = check_integer(depth, "depth")
    return (find_min_width(input_count, output_count, depth, k, count),) * depth


def rules(n_inputs: int, n_outputs: int, *, k: float = 1) -> dict[str, tuple[int, ...]]:
    """Return the hidden layer sizes that each classic rule gives for N inputs and M outputs.

    The rules are the fractal criterion with each value of `count`, Hecht-Nielsen's 2N + 1,
    Heaton's ⅔N + M, the mean of N and M, and Masters' pyramid with one and two layers.

    >>> rules(8, 1)["hecht_nielsen"]
    (17,)
    """
    n, m = _check_unit_counts(n_inputs, n_outputs)
    ratio = (n / m) ** (1 / 3)
    return {
        "fractal": fractal(n, m, k=k),
        "fractal_connections": fractal(n, m, k=k, count="connections"),
        "hecht_nielsen": (2 * n + 1,),
        "heaton": (round(2 * n / 3 + m),),
        "mean": (round((n + m) / 2),),
        "pyramid": (round((n * m) ** 0.5),),
        "pyramid_two_layers": (round(m * ratio**2), round(m * ratio)),
    }


def find_min_width(
    input_count: float, output_count: float, depth: int, k: float, count: str
) -> int:
    """Return the smallest width at which `depth` equal hidden layers have D_C >= D_E."""
    required = _compute_expectation_dimension(input_count, output_count, k, count)

    def is_width_sufficient(width: int) -> bool:
        sizes = (input_count, *[width] * depth, output_count)
        return sum(_compute_terms(sizes, k, count)) >= required

    # D_C increases strictly with the width, so an exponential search finds the minimum.
    low, high = 0, 1
    while not is_width_sufficient(high):
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if is_width_sufficient(middle) else (middle, high)
    return high


def _check_unit_counts(n_inputs: int, n_outputs: int) -> tuple[int, int]:
    return check_integer(n_inputs, "n_inputs"), check_integer(n_outputs, "n_outputs")


def _compute_expectation_dimension(
    input_count: float, output_count: float, k: float, count: str
) -> float:
    ratio = max(input_count, output_count) / min(input_count, output_count)
    return _compute_dimension(ratio, _compute_pair_size(input_count, output_count, count), k)


def _compute_terms(sizes: Sequence[float], k: float, count: str) -> tuple[float, ...]:
    """Return the contribution of each pair of adjacent layers to D_C."""
    input_output_size = _compute_pair_size(sizes[0], sizes[-1], count)
    pair_sizes = (_compute_pair_size(a, b, count) for a, b in pairwise(sizes))
    return tuple(_compute_dimension(size / input_output_size, size, k) for size in pair_sizes)


def _compute_pair_size(first: float, second: float, count: str) -> float:
    return _PAIR_SIZE_FUNCTIONS[check_choice(count, "count", _PAIR_SIZE_FUNCTIONS)](first, second)


def _compute_dimension(ratio: float, size: float, k: float) -> float:
    """Return ln((1 + ratio^k) size) / ln(1 + 1 / ratio), in log space to avoid overflow."""
    exponent = check_number(k, "k") * math.log(ratio)
    log_weight = max(exponent, 0) + math.log1p(math.exp(-abs(exponent)))
    return (log_weight + math.log(size)) / math.log1p(1 / ratio)
