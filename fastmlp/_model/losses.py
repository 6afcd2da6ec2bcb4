"""The table of loss functions, and the parsing of their options."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastmlp._model.activations import SOFTMAX_ACTIVATIONS
from fastmlp._model.architecture import Architecture
from fastmlp._utils.arrays import Array, as_real_array
from fastmlp._utils.checks import check_choice, check_fraction, check_number, check_positive

#: Maps a batch's outputs and targets to each row's loss and its gradient with respect to them.
LossFunction: TypeAlias = Callable[[Array, Array], tuple[Any, Any]]


class Loss(NamedTuple):
    name: str
    option: str = ""  # the name of its keyword option, if it has one
    link: tuple[str, ...] = ()  # if set, the required outputs; it then uses raw predictions
    target_range: tuple[float, float] = (-math.inf, math.inf)
    range_description: str = ""  # `target_range`, for error messages
    is_least_squares: bool = False
    has_linear_growth: bool = False  # it is proportional to the error, not its square
    takes_probabilities: bool = False
    shares_target: bool = False  # all outputs can share one column of y

    huber_delta: float = 1.0
    label_smoothing: float = 0.0
    tweedie_power: float = 1.5
    quantiles: Array | None = None  # float64, one for each output
    is_softmax: bool = False  # the raw predictions are the logits of one softmax
    function: LossFunction | None = None


LOSSES = {
    loss.name: loss
    for loss in (
        Loss("squared_error", is_least_squares=True),
        Loss("absolute_error", has_linear_growth=True),
        Loss("huber", "huber_delta"),
        Loss("quantile", "quantile", has_linear_growth=True, shares_target=True),
        Loss("poisson", "", ("exp",), (0, math.inf), "no negative target"),
        Loss("gamma", "", ("exp",), (math.ulp(0), math.inf), "only positive targets"),
        Loss("tweedie", "tweedie_power", ("exp",), (0, math.inf), "no negative target"),
        Loss(
            "cross_entropy", "label_smoothing", ("softmax", "sigmoid", "log_softmax", "identity"),
            (0, 1), "probabilities from 0 to 1", takes_probabilities=True,
        ),
    )
}  # fmt: skip
_LOSS_BY_OPTION = {loss.option: loss.name for loss in LOSSES.values() if loss.option}
LOSS_OPTIONS = frozenset({"loss", *_LOSS_BY_OPTION})
_LOSS_CHOICES = ("auto", *LOSSES)
_DEFAULT_LOSS_BY_OUTPUT: dict[object, str] = {
    "exp": "poisson",
    **dict.fromkeys(SOFTMAX_ACTIVATIONS, "cross_entropy"),
}


def parse_loss(
    architecture: Architecture,
    loss: str | LossFunction = "auto",
    quantile: object = None,
    huber_delta: float | None = None,
    label_smoothing: float = 0.0,
    tweedie_power: float | None = None,
    **unknown: object,
) -> Loss:
    if unknown:
        raise TypeError(
            f"unknown option {min(unknown)!r}; a loss takes quantile, huber_delta, "
            "tweedie_power and label_smoothing"
        )
    output = architecture.output_activation
    if callable(loss):
        selected = Loss("function", function=loss)
        loss = "function"
    else:
        if check_choice(loss, "loss", _LOSS_CHOICES) == "auto":
            loss = _DEFAULT_LOSS_BY_OUTPUT.get(output, "squared_error")
        selected = LOSSES[loss]
    if selected.link and output not in selected.link:
        required = " or ".join(map(repr, selected.link))
        raise ValueError(f"loss={loss!r} requires output={required}, not {output!r}")
    if selected.takes_probabilities:
        if output == "identity" and architecture.output_scaling:
            raise ValueError(
                "loss='cross_entropy' treats linear outputs as logits, but this network has an "
                "output_scaling; call with_output for a new last layer"
            )
        selected = selected._replace(
            is_softmax=output != "sigmoid" and architecture.output_count > 1
        )
    if quantile is not None or huber_delta is not None or label_smoothing or tweedie_power:
        values = huber_delta, quantile, tweedie_power, label_smoothing or None
        for option, value in zip(_LOSS_BY_OPTION, values, strict=True):
            if value is not None and option != selected.option:
                raise ValueError(
                    f"{option} requires loss={_LOSS_BY_OPTION[option]!r}, got {loss!r}"
                )
    if huber_delta is not None:
        return selected._replace(huber_delta=check_positive(huber_delta, "huber_delta"))
    if tweedie_power is not None:
        return selected._replace(
            tweedie_power=check_number(tweedie_power, "tweedie_power", 1, 2, "()")
        )
    if label_smoothing:
        return selected._replace(label_smoothing=check_fraction(label_smoothing, "label_smoothing"))
    if selected.option == "quantile":
        return selected._replace(quantiles=_parse_quantiles(quantile, architecture.output_count))
    return selected


def _parse_quantiles(quantile: object, output_count: int) -> Array:
    levels = as_real_array(0.5 if quantile is None else quantile, "quantile")
    if levels.shape not in ((), (output_count,)) or not np.all((levels > 0) & (levels < 1)):
        raise ValueError(
            f"quantile must be one number between 0 and 1, or one for each of the {output_count} "
            f"outputs, not {quantile!r}"
        )
    return np.full(output_count, levels, np.float64)
