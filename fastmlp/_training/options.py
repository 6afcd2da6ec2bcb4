"""The options of a training call: one table of their types, checks and defaults."""

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from fastmlp import _core
from fastmlp._history import Epoch
from fastmlp._model.architecture import Architecture
from fastmlp._model.losses import LOSS_OPTIONS, Loss, parse_loss
from fastmlp._training.schedules import Schedule
from fastmlp._training.solvers import SOLVERS
from fastmlp._training.solvers.base import Solver
from fastmlp._utils import checks
from fastmlp._utils.checks import check_flag, check_fraction, check_integer, check_number


def _allow_auto(check: checks.Check) -> checks.Check:
    return lambda value, name: None if checks.is_auto(value) else check(value, name)


def _check_callable(value: object, name: str) -> object:
    if not callable(value):
        raise TypeError(f"{name} must be callable, not {value!r}")
    return value


def _check_l2(value: object, name: str) -> object:
    if isinstance(value, str) and value != "bayes":
        raise ValueError(f"{name} must be a number or 'bayes', not {value!r}")
    return value if isinstance(value, str) else check_number(value, name)


class OptimizerTuning(NamedTuple):
    """Settings of the compiled optimizer that `Network.fit` does not expose."""

    embedding_rate: float = 0.5  # relative to the learning rate of the weights
    embedding_decay: float = 1.0  # relative to their weight decay
    deep_l1_factor: float = 1.0  # multiplies l1 in the layers after the first
    l1_warmup_fraction: float = 0.0  # of the run, over which l1 increases from zero
    two_sided_soap: bool = True  # SOAP preconditions a layer's outputs as well as its inputs
    l2_per_batch: bool = False  # l2 is divided by the batch size and included in the loss


@dataclass(slots=True)  # treated as immutable; `frozen=True` would measurably slow small fits
class Options:
    """`Network.fit` documents the fields that have a check. None selects the solver's default."""

    loss: Loss
    solver: Annotated[str, checks.skip_check] = "adam"
    batch_size: Annotated[int | None, _allow_auto(check_integer)] = None
    learning_rate: Annotated[float | None, _allow_auto(checks.check_positive)] = None
    schedule: Annotated[Schedule | None, _allow_auto(checks.skip_check)] = None
    momentum: Annotated[float, partial(check_number, high=1, brackets="[]")] = 0.0
    nesterov: Annotated[bool, check_flag] = False
    beta1: Annotated[float, check_fraction] = 0.9
    beta2: Annotated[float, check_fraction] = 0.999
    epsilon: Annotated[float, checks.check_positive] = 1e-8
    l1: Annotated[float, check_number] = 0.0
    l2: Annotated[float | Literal["bayes"], _check_l2] = 0.0
    weight_decay: Annotated[float, check_number] = 0.0
    dropout: Annotated[float, check_fraction] = 0.0
    shuffle: Annotated[bool, check_flag] = True
    precision: Annotated[str, partial(checks.check_choice, choices=_core.PRECISION_CODES)] = "full"
    max_gradient_norm: Annotated[float | None, checks.check_positive] = None
    frozen: Annotated[bytes, checks.skip_check] = b""  # a flag for each segment, or empty
    tolerance: Annotated[float, check_number] = 0.0
    max_evaluations: Annotated[int | None, check_integer] = None
    epochs: Annotated[int | None, _allow_auto(check_integer)] = None
    patience: Annotated[int | None, check_integer] = None
    target_loss: Annotated[float | None, partial(check_number, low=-math.inf, brackets="[]")] = None
    max_seconds: Annotated[float | None, partial(check_number, brackets="[]")] = None
    callback: Annotated[Callable[[Epoch], object] | None, _check_callable] = None
    progress: Annotated[bool | None, _allow_auto(check_flag)] = None
    threads: Annotated[int | None, lambda value, name: _core.check_thread_count(value)] = None
    tuning: OptimizerTuning = OptimizerTuning()  # noqa: RUF009


CHECKS = checks.get_annotated_checks(Options)
OPTION_NAMES = LOSS_OPTIONS | CHECKS.keys()
_DEFAULTS = {field.name: field.default for field in fields(Options)}
_SOLVER_OPTIONS = frozenset().union(*(solver.supported_options for solver in SOLVERS.values()))
_UNSUPPORTED_OPTIONS = {
    solver: sorted(_SOLVER_OPTIONS - solver.supported_options) for solver in SOLVERS.values()
}


def parse_options(architecture: Architecture, arguments: dict[str, Any]) -> Options:
    """Validate the keyword `arguments` of a training call."""
    if isinstance(solver := arguments.get("solver"), str) and solver in SOLVERS:
        arguments = SOLVERS[solver].default_options | arguments
    loss_options: dict[str, Any] = {}
    options: dict[str, Any] = {}
    for name, value in arguments.items():
        if name == "frozen":
            options[name] = _parse_frozen(architecture, value)
        elif name in CHECKS:
            if type(value) is not type(default := _DEFAULTS[name]) or value != default:
                options[name] = CHECKS[name](value, name)
        elif name in LOSS_OPTIONS:
            loss_options[name] = value
        else:
            raise TypeError(f"unknown training option {name!r}")
    return Options(parse_loss(architecture, **loss_options), **options)


def get_solver_type(options: Options) -> type[Solver]:
    """Return the selected solver, after rejecting any option that it would ignore."""
    solver = SOLVERS[checks.check_choice(options.solver, "solver", SOLVERS)]
    for option in _UNSUPPORTED_OPTIONS[solver]:
        if getattr(options, option) != _DEFAULTS[option]:
            names = [name for name, other in SOLVERS.items() if option in other.supported_options]
            raise ValueError(_describe_unsupported(options.solver, option, names))
    if options.l2 == "bayes" and not solver.supports_bayes_l2:
        names = [name for name, other in SOLVERS.items() if other.supports_bayes_l2]
        raise ValueError(_describe_unsupported(options.solver, "l2='bayes'", names))
    return solver


def _describe_unsupported(solver: str, option: str, alternatives: list[str]) -> str:
    *others, last = map(repr, alternatives)
    listed = f"{', '.join(others)} and {last}" if others else last
    return f"solver={solver!r} does not support {option}, which is for {listed}"


def _parse_frozen(architecture: Architecture, indices: Any) -> bytes:
    """Return a flag for each segment. A first layer is frozen together with its embeddings."""
    if indices is None:
        return b""
    if not isinstance(indices, Iterable):
        raise TypeError(f"frozen must list indices into weights, as in [0, 1], not {indices!r}")
    layer_count = len(architecture.weight_segments)
    layers = set()
    for index in indices:
        if check_integer(index, "each of frozen", -layer_count) >= layer_count:
            raise ValueError(
                f"frozen has the index {index}, but there are {layer_count} layers of weights"
            )
        segment = architecture.weight_segments[index]
        layers.add((segment.branch_index, segment.spec.layer_index))
    if len(layers) == layer_count:
        raise ValueError("frozen lists every layer; at least one must be trainable")
    flags = ((s.branch_index, s.spec.layer_index) in layers for s in architecture.segments)
    return bytes(flags) if layers else b""


class OptionsCache:
    """The base of objects that are reused while a call's arguments stay the same."""

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        # Mutable values are copied so that a change in place is detected.
        self._arguments = tuple(
            copy.copy(value) if isinstance(value, list | set | np.ndarray) else value
            for value in arguments
        )

    def has_arguments(self, arguments: tuple[Any, ...]) -> bool:
        old = self._arguments
        if _core.are_identical(old, arguments):
            return True
        return len(old) == len(arguments) and all(map(_is_equal, old, arguments))


def _is_equal(old: Any, new: Any) -> bool:
    if type(old) is not type(new):
        return False
    return np.array_equal(old, new) if isinstance(old, np.ndarray) else (old == new) is True
