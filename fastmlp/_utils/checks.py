"""Validation of single arguments, with error messages that name them."""

import math
import sys
import warnings
from collections.abc import Callable, Collection, Mapping, Set
from functools import partial
from numbers import Integral, Real
from typing import Annotated, Any, TypeAlias, get_origin, get_type_hints

import numpy as np

# The built-in types come first, because a test against an abstract base class is slow.
_INTEGERS = (int, Integral)
_REALS = (float, int, Real)
Check: TypeAlias = Callable[[Any, str], Any]  # maps a value and its name to the validated value


def get_annotated_checks(record_type: type) -> dict[str, Check]:
    """Return the check of each field that is declared as `Annotated[type, check]`."""
    hints = get_type_hints(record_type, include_extras=True)
    return {
        name: hint.__metadata__[0] for name, hint in hints.items() if get_origin(hint) is Annotated
    }


def skip_check(value: object, name: str) -> object:
    """Return `value`, for an argument that is validated where it is used."""
    return value


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def check_integer(value: object, name: str, low: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, _INTEGERS):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if int(value) < low:
        raise ValueError(f"{name} must be at least {low}, not {value}")
    return int(value)


def check_number(
    value: object, name: str, low: float = 0, high: float = math.inf, brackets: str = "[)"
) -> float:
    """Return `value` as a float. `brackets` gives the inclusion of the bounds, as in "[)"."""
    if isinstance(value, bool) or not isinstance(value, _REALS):
        raise TypeError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if not (
        low < number < high
        or (number, brackets[0]) == (low, "[")
        or (number, brackets[1]) == (high, "]")
    ):
        raise ValueError(
            f"{name} must be in {brackets[0]}{low:g}, {high:g}{brackets[1]}, not {value}"
        )
    return number


def check_flag(value: object, name: str) -> bool:
    if isinstance(value, Collection):  # the string "False" is truthy
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def check_choice(value: object, name: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"unknown {name} {value!r}; choose from {', '.join(choices)}")
    return value


def check_layer_sizes(layer_sizes: object) -> tuple[int, ...]:
    is_unordered = isinstance(layer_sizes, Set | Mapping)
    if is_unordered or not isinstance(layer_sizes, Collection) or len(layer_sizes) < 2:
        raise ValueError(
            "layer_sizes must list at least the input and output sizes, as in [8, 16, 1], "
            f"not {layer_sizes!r}"
        )
    return tuple(check_integer(size, "each of layer_sizes") for size in layer_sizes)


def check_seed(seed: object) -> Any:
    """Return a valid argument for `numpy.random.default_rng`."""
    is_valid = seed is None or isinstance(seed, np.random.Generator)
    return seed if is_valid else check_integer(seed, "seed", low=0)


check_positive = partial(check_number, brackets="()")
check_fraction = partial(check_number, high=1)

_INTERNAL_MODULE_PREFIXES = ("fastmlp.", "contextlib")


def warn_caller(message: str) -> None:
    """Issue a warning that points to the first stack frame outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(
        _INTERNAL_MODULE_PREFIXES
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
