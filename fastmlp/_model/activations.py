"""The table of activation functions, and the parsing of their names."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from fastmlp._utils.checks import check_choice

#: One name for a whole layer, or one for each of its units.
LayerActivation: TypeAlias = str | tuple[str, ...]


class Activation(NamedTuple):
    formula: str  # an expression in x; see fastmlp/_io/exporters/formulas.py
    derivative: str = ""  # an expression in x
    onnx_operator: str = ""  # the equivalent ONNX operator, if there is one
    is_rectifier: bool = False  # zeroes about half of its inputs, so it needs He initialization
    is_output_only: bool = False
    max_slope: float = 1.0  # approximate
    magnitude_range: tuple[float, float] = (0, math.inf)  # typical of its outputs


class _ActivationTable(dict[str, Activation]):
    def __missing__(self, name: str) -> Activation:
        """Return the entry of "leaky_relu(slope)" for any slope."""
        negative_slope = name.removeprefix("leaky_relu(").removesuffix(")")
        formula = f"max(x, 0) + {negative_slope} * min(x, 0)"
        derivative = f"1 + ({negative_slope} - 1) * {_IS_INACTIVE}"
        return Activation(formula, derivative, is_rectifier=True)


_LEAKY_RELU_PATTERN = re.compile(r"leaky_relu\((-?\d+(?:\.\d*)?(?:e-?\d{1,2})?)\)\Z", re.ASCII)
_DEFAULT_NEGATIVE_SLOPE = 0.01
_IS_INACTIVE = "(max(x, 0) == 0)"
_GELU_GATE = "sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x))"
_NORMAL_CDF = "0.5 * (1 + erf(0.7071067811865476 * x))"
ACTIVATIONS = _ActivationTable(
    identity=Activation("x", "1"),
    sigmoid=Activation(
        "sigmoid(x)", "sigmoid(x) * sigmoid(-x)", max_slope=0.25, magnitude_range=(0.5, 0.5)
    ),
    tanh=Activation("tanh(x)", "1 - tanh(x) * tanh(x)", magnitude_range=(0, 1)),
    relu=Activation("max(x, 0)", f"1 - {_IS_INACTIVE}", "Relu", is_rectifier=True),
    leaky_relu=Activation(
        "max(x, 0.01 * x)", f"1 - 0.99 * {_IS_INACTIVE}", "LeakyRelu", is_rectifier=True
    ),
    elu=Activation("max(x, 0) + expm1(min(x, 0))", "exp(min(x, 0))", "Elu", is_rectifier=True),
    silu=Activation("x * sigmoid(x)", "sigmoid(x) * (1 + x * sigmoid(-x))", is_rectifier=True),
    gelu=Activation(
        f"x * {_GELU_GATE}",
        f"{_GELU_GATE} + x * {_GELU_GATE} * (1 - {_GELU_GATE})"
        " * 1.5957691216057308 * (1 + 0.134145 * x * x)",
        is_rectifier=True,
    ),
    exact_gelu=Activation(
        f"x * {_NORMAL_CDF}",
        f"{_NORMAL_CDF} + 0.3989422804014327 * x * exp(-0.5 * x * x)",
        is_rectifier=True,
    ),
    softplus=Activation(
        "max(x, 0) + log1p(exp(-abs(x)))",
        "sigmoid(x)",
        "Softplus",
        is_rectifier=True,
        magnitude_range=(0.7, math.inf),
    ),
    sin=Activation("sin(x)", "cos(x)", magnitude_range=(0, 1)),
    exp=Activation("exp(x)", "exp(x)", is_output_only=True),
    # These depend on the whole layer, so they have no element-wise formula.
    softmax=Activation("", onnx_operator="Softmax", is_output_only=True),
    log_softmax=Activation("", onnx_operator="LogSoftmax", is_output_only=True),
)
SOFTMAX_ACTIVATIONS = ("softmax", "log_softmax")
_CANONICAL_NAMES = {name: name for name in ACTIVATIONS} | {"logistic": "sigmoid"}


def get_unit_activations(activation: LayerActivation, unit_count: int) -> tuple[str, ...]:
    return (activation,) * unit_count if isinstance(activation, str) else activation


def is_rectifier(activation: LayerActivation) -> bool:
    return all(ACTIVATIONS[name].is_rectifier for name in get_unit_activations(activation, 1))


def compute_mean_slope(activation: object) -> float:
    """Return the mean `max_slope` of the names in `activation`. Weights scale inversely with it."""
    if isinstance(activation, str):
        return ACTIVATIONS[_CANONICAL_NAMES.get(activation, "identity")].max_slope
    entries = list(activation) if _is_sequence(activation) else []  # type: ignore[call-overload]
    return float(np.mean([compute_mean_slope(entry) for entry in entries] or 1))


def parse_activations(
    hidden: object, output: object, layer_sizes: tuple[int, ...]
) -> tuple[LayerActivation, ...]:
    """Return the validated activation of each layer after the input."""
    widths = layer_sizes[1:-1]
    if not _is_sequence(hidden):
        _parse_name(hidden, "activation")
    entries = list(hidden) if _is_sequence(hidden) else [hidden] * len(widths)  # type: ignore[call-overload]
    if len(entries) != len(widths):
        raise ValueError(
            f"activation has {len(entries)} entries for {len(widths)} hidden layers; give one "
            "name, or one entry per hidden layer (an entry may list one name per unit)"
        )
    return (
        *(_parse_layer(*pair, "activation") for pair in zip(entries, widths, strict=True)),
        _parse_layer(output, layer_sizes[-1], "output"),
    )


def _is_sequence(value: object) -> bool:
    return isinstance(value, Sequence | np.ndarray) and not isinstance(value, str)


def _parse_name(value: object, argument: str) -> str:
    if isinstance(value, str) and (match := _LEAKY_RELU_PATTERN.match(value)):
        slope = float(match[1])
        return (
            "leaky_relu"
            if slope == _DEFAULT_NEGATIVE_SLOPE
            else f"leaky_relu({slope!r})".replace("+", "")
        )
    name = _CANONICAL_NAMES[check_choice(value, argument, _CANONICAL_NAMES)]
    if ACTIVATIONS[name].is_output_only and argument != "output":
        raise ValueError(f"{argument}={name!r} is only for the output layer")
    return name


def _parse_layer(entry: object, unit_count: int, argument: str) -> LayerActivation:
    if not _is_sequence(entry):
        name = _parse_name(entry, argument)
        if name in SOFTMAX_ACTIVATIONS and unit_count < 2:
            raise ValueError(
                f"output={name!r} requires at least 2 units; for 1 unit, use 'sigmoid'"
            )
        return name
    names = tuple(_parse_name(value, argument) for value in entry)  # type: ignore[attr-defined]
    if len(names) != unit_count:
        raise ValueError(f"{argument} lists {len(names)} names for a layer of {unit_count} units")
    for name in names:
        if name in SOFTMAX_ACTIVATIONS or (name not in ACTIVATIONS and len(set(names)) > 1):
            raise ValueError(
                f"{argument} lists {name!r} for a unit, but it applies to a whole layer"
            )
    return names[0] if len(set(names)) == 1 else names
