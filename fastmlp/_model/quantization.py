"""Post-training quantization of weights. It requires no calibration data."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastmlp import _core
from fastmlp._model.activations import ACTIVATIONS, get_unit_activations
from fastmlp._model.architecture import Architecture
from fastmlp._model.input_encoder import FeatureKind
from fastmlp._model.parameters import Segment
from fastmlp._utils.arrays import Array

INTEGER_PRECISIONS = ("int16", "int8")

# Quantizing an input or rescaling an output costs about this many multiply-adds.
_CONVERSION_COST = 16
# The limit on the sum of the weight magnitudes that share one int32 accumulator.
_MAX_GROUP_SUM = (2**31 - 1) // _core.INT16_MAX_INPUT
_MIN_RELATIVE_MAGNITUDE = 1e-24
_MIN_SCALE = float(np.finfo(np.float32).tiny)
_MAX_FLOAT32 = float(np.finfo(np.float32).max)


class QuantizedWeights(NamedTuple):
    """W[k, j] = smoothing_scales[k] · integers[k, j] · scales[j]."""

    integers: Array
    scales: Array
    smoothing_scales: Array

    def dequantize(self) -> Array:
        return self.smoothing_scales[:, None] * self.integers * self.scales

    def can_overflow(self) -> bool:
        magnitudes = np.abs(self.integers, dtype=np.int32)
        max_weights = magnitudes.max(axis=0) * self.scales.astype(float)
        max_weight = abs(max_weights * abs(self.smoothing_scales).max()).max()
        return bool(_sum_groups(magnitudes).max() > _MAX_GROUP_SUM or max_weight > _MAX_FLOAT32)


class Quantization(NamedTuple):
    precision: str
    layers: dict[int, QuantizedWeights]  # by index into the weights; others stay in floating point


def quantize_layers(architecture: Architecture, parameters: Array, precision: str) -> Quantization:
    layers = {}
    estimates = _estimate_input_magnitudes(architecture, parameters)
    for index, (segment, weights, input_magnitudes) in enumerate(estimates):
        if _should_quantize(architecture, segment):
            layers[index] = _quantize_weights(weights, input_magnitudes, precision)
    return Quantization(precision, layers)


def _should_quantize(architecture: Architecture, segment: Segment) -> bool:
    encoder = architecture.branches[segment.branch_index].encoder
    # A linear branch can depend on small differences between unclipped columns.
    if not segment.spec.index and encoder and encoder.features.find_columns(FeatureKind.LINEAR):
        return False
    input_count, unit_count = segment.spec.shape
    return input_count * unit_count >= _CONVERSION_COST * (input_count + unit_count)


def _estimate_input_magnitudes(
    architecture: Architecture, parameters: Array
) -> Iterator[tuple[Segment, Array, Array]]:
    """Yield each layer's segment, its weights, and its input magnitudes as the weights imply."""
    all_biases = architecture.get_views("biases", parameters)
    for segment, biases in zip(architecture.weight_segments, all_biases, strict=True):
        weights = segment.get_view(parameters).astype(np.float64)
        if not segment.spec.index:
            magnitudes = np.ones(len(weights))
            if architecture.input_scaling is None:  # a column of small values has large weights
                magnitudes /= _clip_to_positive(np.linalg.norm(weights, axis=1))
                output_norms = np.linalg.norm(magnitudes[:, None] * weights, axis=0)
                magnitudes /= np.median(_clip_to_positive(output_norms))
        yield segment, weights, magnitudes
        activation = architecture.branches[segment.branch_index].activations[segment.spec.index]
        names = get_unit_activations(activation, len(biases))
        bounds = np.transpose([ACTIVATIONS[name].magnitude_range for name in names])
        magnitudes = np.hypot(np.linalg.norm(magnitudes[:, None] * weights, axis=0), biases)
        magnitudes = _clip_to_positive(magnitudes.clip(*bounds))


def _clip_to_positive(magnitudes: Array) -> Array:
    return magnitudes.clip(_MIN_RELATIVE_MAGNITUDE * magnitudes.max() or 1)


def _quantize_weights(weights: Array, input_magnitudes: Array, precision: str) -> QuantizedWeights:
    # Smoothing equalizes the ranges of inputs and weights, so that one large input does not
    # determine the quantization step of the others.
    smoothing = np.sqrt(np.linalg.norm(weights, axis=1) / input_magnitudes)
    smoothing = (smoothing / (smoothing.max() or 1)).astype(np.float32).clip(_MIN_SCALE)
    weights = weights / smoothing[:, None]
    magnitudes = abs(weights)
    scales = np.maximum(
        magnitudes.max(axis=0) / np.iinfo(precision).max,
        _sum_groups(magnitudes).max(axis=0) / (_MAX_GROUP_SUM - _core.INT16_GROUP_SIZE),
    )
    with np.errstate(over="ignore"):
        scales = scales.astype(np.float32).clip(_MIN_SCALE)
    return QuantizedWeights(np.rint(weights / scales).astype(precision), scales, smoothing)


def _sum_groups(magnitudes: Array) -> Array:
    return np.add.reduceat(magnitudes, np.arange(0, len(magnitudes), _core.INT16_GROUP_SIZE))
