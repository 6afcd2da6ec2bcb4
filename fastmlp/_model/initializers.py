"""Random initialization of weights. A seed gives the same values in both dtypes."""

import math

import numpy as np

from fastmlp._model.activations import LayerActivation, get_unit_activations
from fastmlp._utils.arrays import BLOCK_SIZE, Array
from fastmlp._utils.checks import check_choice

INIT_SCHEMES = ("auto", "glorot", "he", "nguyen_widrow")


def parse_init_scheme(init: object) -> str:
    name = init.replace("-", "_") if isinstance(init, str) else init
    return check_choice(name, "init", INIT_SCHEMES)


def fill_uniform(weights: Array, bound: float, rng: np.random.Generator) -> None:
    # Drawing in blocks avoids a float64 copy of the whole array.
    block_row_count = BLOCK_SIZE // weights.shape[1] + 1
    for start in range(0, len(weights), block_row_count):
        block = weights[start : start + block_row_count]
        block[...] = rng.uniform(-bound, bound, block.shape)


def fill_glorot(weights: Array, rng: np.random.Generator) -> None:
    fill_uniform(weights, math.sqrt(6 / sum(weights.shape)), rng)


def fill_he(weights: Array, rng: np.random.Generator) -> None:
    fill_uniform(weights, math.sqrt(6 / len(weights)), rng)


def fill_nguyen_widrow(
    weights: Array, biases: Array, activation: LayerActivation, rng: np.random.Generator
) -> None:
    """Distribute the units' active regions evenly over inputs in [-1, 1]."""
    fan_in, fan_out = weights.shape
    # The active region of a sigmoid is twice as wide as that of a tanh.
    widths = [2 if name == "sigmoid" else 1 for name in get_unit_activations(activation, fan_out)]
    norms = 0.7 * fan_out ** (1 / fan_in) * np.array(widths)
    fill_uniform(weights, 1, rng)
    weights *= norms / np.linalg.norm(weights, axis=0)
    biases[:] = rng.uniform(-norms, norms)
