"""Import of plain weight matrices and bias vectors."""

from typing import Any

import numpy as np

from fastmlp._model.activations import parse_activations
from fastmlp._model.architecture import Architecture, parse_dtype
from fastmlp._model.model import Model
from fastmlp._model.views import assign_layers
from fastmlp._utils.arrays import as_real_array
from fastmlp._utils.checks import check_integer


def import_layers(
    weights: Any, biases: Any, activation: object, output: object, dtype: Any, seed: int = 0
) -> Model:
    """Return a model of dense layers. `dtype=None` is float32 only if all `weights` are float32."""
    matrices = [as_real_array(matrix, f"weights[{i}]") for i, matrix in enumerate(weights)]
    if not matrices or any(matrix.ndim != 2 or not matrix.size for matrix in matrices):
        raise ValueError(
            "weights must be a list of 2-D arrays of shape (fan_in, fan_out), got the shapes "
            f"{[matrix.shape for matrix in matrices]}"
        )
    if dtype is None:
        dtype = "float32" if all(matrix.dtype == np.float32 for matrix in matrices) else "float64"
    layer_sizes = (len(matrices[0]), *(matrix.shape[1] for matrix in matrices))
    architecture = Architecture.from_layer_sizes(
        layer_sizes, parse_activations(activation, output, layer_sizes), parse_dtype(dtype)
    )
    model = Model.from_architecture(architecture, check_integer(seed, "seed", low=0) % 2**63)
    assign_layers(model.weights, matrices, "weights")
    assign_layers(model.biases, biases, "biases")
    return model
