"""Layer types. Each declares its parameters, their initialization, stored names and export."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastmlp._model.activations import LayerActivation, is_rectifier
from fastmlp._model.exporter import Exporter, Value
from fastmlp._model.initializers import fill_glorot, fill_he, fill_nguyen_widrow
from fastmlp._model.parameters import ParameterSpec
from fastmlp._utils.arrays import Array


class Dense(NamedTuple):
    """A fully connected layer: activation(x @ weights + biases)."""

    input_count: int
    unit_count: int
    activation: LayerActivation = "identity"

    def list_parameters(self, index: int, is_last: bool) -> list[ParameterSpec]:
        """Return the trainable arrays of the layer at `index` in its branch."""
        shape = (self.input_count, self.unit_count)
        return [
            ParameterSpec("weights", index, shape, f"weights.{index}", index, True, is_last),
            ParameterSpec("biases", index, shape[1:], f"biases.{index}", index, False, is_last),
        ]

    def initialize_parameters(
        self, parameters: Sequence[Array], scheme: str, is_last: bool, rng: np.random.Generator
    ) -> None:
        """Fill the zeroed arrays of `list_parameters`. "auto" is He for hidden rectifiers."""
        weights, biases = parameters
        if scheme == "nguyen_widrow" and not is_last:
            fill_nguyen_widrow(weights, biases, self.activation, rng)
        elif scheme == "he" or (scheme == "auto" and not is_last and is_rectifier(self.activation)):
            fill_he(weights, rng)
        else:
            fill_glorot(weights, rng)

    def export(
        self, exporter: Exporter[Value], x: Value, parameters: Sequence[Array], index: int
    ) -> Value:
        """Add the layer at `index` in its branch to `exporter`, and return its output for `x`."""
        weights, biases = parameters
        x = exporter.add_dense(x, weights, biases, index)
        return exporter.add_activation(x, self.activation, index)


def make_dense_layers(
    layer_sizes: Sequence[int], activations: Sequence[LayerActivation]
) -> tuple[Dense, ...]:
    """Return one layer for each pair of adjacent `layer_sizes`."""
    shapes = zip(pairwise(layer_sizes), activations, strict=True)
    return tuple([Dense(inputs, units, activation) for (inputs, units), activation in shapes])
