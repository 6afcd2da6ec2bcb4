"""The parameters that both estimators take, and their checks."""

import math
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from inspect import cleandoc
from numbers import Integral
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import numpy as np

from fastmlp import _core
from fastmlp._model.architecture import parse_dtype
from fastmlp._training.options import CHECKS
from fastmlp._training.schedules import SCHEDULES
from fastmlp._training.solvers import SOLVERS
from fastmlp._utils import checks
from fastmlp._utils.checks import check_choice, check_integer, check_number, is_auto

Auto: TypeAlias = Literal["auto"]
Estimator = TypeVar("Estimator", bound=type)

#: scikit-learn's values of `learning_rate`
SKLEARN_SCHEDULES = ("constant", "invscaling", "adaptive")

_PARAMETER_DOCS = """hidden_layer_sizes : int, sequence of int, "auto", "fractal" or "search"
        "fractal" applies `sizing.fractal` to the raw columns and the output units.
        "search" runs `sizing.search` first.
    activation : str, or one entry per hidden layer
        Any activation that `Network` accepts.
    preprocessing : "auto" or None
        "auto" accepts raw tables, and chooses each "auto" below from the data. None
        uses finite numbers unchanged, and each "auto" is scikit-learn's default.
    dtype : "auto", "float32" or "float64"
        The dtype of the computation. "auto" is float32, or that of X without preprocessing.
    precision : "auto", "full", "int16" or "int8"
        The lowest precision of the matrix products in training. "auto" is "full" without
        preprocessing.
    solver : "auto", "soap", "adam", "sgd", "lbfgs", "rprop" or "lm"
        "auto" is SOAP for `fit` on a dense table with preprocessing, and otherwise Adam.
    alpha : float or "auto"
        The L2 penalty, which is divided by the batch size.
    batch_size, max_iter : int or "auto"
        The rows per step, and the maximum number of epochs.
    learning_rate : str or callable
        "constant", "invscaling", "adaptive", or a schedule of `Network.fit`, which
        spans `max_iter` epochs. It applies to SGD, Adam and SOAP.
    learning_rate_init : float or "auto"
        The initial learning rate, or the peak of a schedule.
    power_t : float
        The exponent of "invscaling".
    shuffle : bool
    random_state : int, RandomState or None
    tol, n_iter_no_change : float and int, or "auto"
        Stop once the monitored loss has not improved by `tol` for more than this many
        epochs. For full-batch solvers, `tol` also bounds the gradient.
    verbose : bool
        Print each epoch's losses.
    warm_start : bool
        Continue from the weights, solver state and encoding of the last fit.
    momentum, nesterovs_momentum : float and bool
        For SGD.
    early_stopping : bool or "auto"
        Monitor the loss on `X_val`, or else on held-out rows, and keep the best weights.
    validation_fraction : float or "auto"
        The fraction of rows that each member holds out.
    beta_1, beta_2, epsilon : float
        For Adam and SOAP.
    max_fun : int
        The maximum number of loss evaluations by L-BFGS.
    dropout : float or "auto"
        The probability that a hidden unit is dropped for a row.
    weight_decay : float or "auto"
        Each step shrinks the weights by this times the rate.
    l1 : float or "auto"
        Adds this times Σ|w| to the loss, which suppresses uninformative columns.
    n_bins : int or "auto"
        The maximum number of bins in a numeric column's embedding; 0 for none.
    members : int or "auto"
        The number of networks in the ensemble. Each has `hidden_layer_sizes`.
    max_seconds : float or None
        The approximate time budget of `fit`. A fit that it shortens is not reproducible.
    n_jobs : int or None
        The thread count; -1 uses all CPUs, and None chooses by the size of the work. Results
        do not depend on it."""

_ATTRIBUTE_DOCS = """network_ : Network
        The trained network with its input encoder. It takes the result of `encode`.
    columns_ : dict
        The type of each column: "number", "category", "date", "duration" or "ignored".
    categories_ : dict of ndarray
        The categories of each categorical column, by its label, or by its index for an array.
    hidden_layer_sizes_ : tuple of int
    resolved_params_ : dict
        The value chosen for each "auto" parameter, in the form that `set_params` accepts.
    coefs_, intercepts_ : sequence of ndarray
        Live weights and biases, only with `preprocessing=None`.
    loss_, best_loss_, loss_curve_
        Training losses, with the penalty. `best_loss_` is None with early stopping.
    validation_loss_curve_ : list of float or None
    validation_scores_, best_validation_score_
        Accuracy or R² by epoch, given `early_stopping=True` or `X_val`; otherwise None.
    n_iter_, t_ : int
        The epochs of the last call, and the rows trained on in all calls.
    n_features_in_, feature_names_in_, n_layers_, n_outputs_, out_activation_
        As in scikit-learn."""


def insert_shared_docs(cls: Estimator) -> Estimator:
    # Python 3.13 strips the indentation of docstrings, and -OO removes them.
    shared = {
        "parameters": cleandoc(f"\n    {_PARAMETER_DOCS}"),
        "attributes": cleandoc(f"\n    {_ATTRIBUTE_DOCS}"),
    }
    cls.__doc__ = cleandoc(cls.__doc__ or "").format(**shared)
    return cls


class ParameterError(ValueError, TypeError):
    """An invalid parameter. Like scikit-learn's error, it is a ValueError and a TypeError."""


def parse_n_jobs(n_jobs: int | None, name: str = "n_jobs") -> int | None:
    if n_jobs is None:
        return None
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ParameterError(f"{name} must be None or an integer other than 0, not {n_jobs!r}")
    return int(n_jobs) if n_jobs > 0 else max(_core.count_usable_cpus() + 1 + int(n_jobs), 1)


def _check_hidden_layer_sizes(value: Any, name: str) -> tuple[int, ...] | str:
    if isinstance(value, str):
        return check_choice(value, name, ("auto", "fractal", "search"))
    sizes = tuple(value) if isinstance(value, Iterable) else (value,)
    if any(isinstance(size, Integral) and int(size) < 1 for size in sizes):
        raise ValueError(f"{name} must be > 0, got {list(sizes)}")
    return tuple(check_integer(size, f"each of {name}") for size in sizes)


def _check_bool(value: object, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _check_learning_rate(value: object, name: str) -> object:
    choices = dict.fromkeys(("auto", *SKLEARN_SCHEDULES, *SCHEDULES))
    return value if callable(value) else check_choice(value, name, choices)


def _check_epoch_count(value: object, name: str) -> object:
    return value if value == math.inf else check_integer(value, name)


def _check_max_seconds(value: object, name: str) -> float:
    return math.inf if value is None else check_number(value, name, brackets="[]")


@dataclass(eq=False, repr=False)
class Parameters:
    """A field without a check here is validated by that of its option in `OPTION_NAMES`."""

    hidden_layer_sizes: Annotated[Any, _check_hidden_layer_sizes] = "auto"
    activation: Annotated[Any, checks.skip_check] = "auto"
    _: KW_ONLY
    preprocessing: Auto | None = "auto"
    dtype: Annotated[Any, parse_dtype] = "auto"
    precision: str = "auto"
    solver: Annotated[str, partial(check_choice, choices=SOLVERS)] = "auto"
    alpha: Annotated[float | Auto, check_number] = "auto"
    batch_size: int | Auto = "auto"
    learning_rate: Annotated[str | Callable[[float], float], _check_learning_rate] = "auto"
    learning_rate_init: float | Auto = "auto"
    power_t: Annotated[float, check_number] = 0.5
    max_iter: int | Auto = "auto"
    shuffle: Annotated[bool, _check_bool] = True
    random_state: Any = None
    tol: float | Auto = "auto"
    verbose: Annotated[int, checks.check_flag] = False
    warm_start: Annotated[bool, _check_bool] = False
    momentum: float = 0.9
    nesterovs_momentum: Annotated[bool, _check_bool] = True
    early_stopping: Annotated[bool | Auto, _check_bool] = "auto"
    validation_fraction: Annotated[float | Auto, checks.check_fraction] = "auto"
    beta_1: float | Auto = "auto"
    beta_2: float | Auto = "auto"
    epsilon: float = 1e-8
    n_iter_no_change: Annotated[float | Auto, _check_epoch_count] = "auto"
    max_fun: int = 15_000
    dropout: float | Auto = "auto"
    weight_decay: float | Auto = "auto"
    l1: float | Auto = "auto"
    n_bins: Annotated[int | Auto, partial(check_integer, low=0)] = "auto"
    members: Annotated[int | Auto, check_integer] = "auto"
    max_seconds: Annotated[float | None, _check_max_seconds] = None
    n_jobs: Annotated[int | None, parse_n_jobs] = None


#: The parameters that are options of the trainer, and their names there.
OPTION_NAMES = {
    "solver": "solver",
    "precision": "precision",
    "alpha": "l2",
    "batch_size": "batch_size",
    "learning_rate_init": "learning_rate",
    "max_iter": "epochs",
    "shuffle": "shuffle",
    "tol": "tolerance",
    "momentum": "momentum",
    "nesterovs_momentum": "nesterov",
    "beta_1": "beta1",
    "beta_2": "beta2",
    "epsilon": "epsilon",
    "max_fun": "max_evaluations",
    "dropout": "dropout",
    "weight_decay": "weight_decay",
    "l1": "l1",
    "n_jobs": "threads",
}
_CHECKS = {name: CHECKS[option] for name, option in OPTION_NAMES.items()}
_CHECKS |= checks.get_annotated_checks(Parameters) | {"label_smoothing": checks.check_fraction}


def check_parameters(estimator: Parameters) -> dict[str, Any]:
    """Validate the parameters, and return those that are not "auto"."""
    values = {}
    try:
        for name, field in estimator.__dataclass_fields__.items():
            value = getattr(estimator, name)
            if name in _CHECKS and not (field.default == "auto" and is_auto(value)):
                values[name] = _CHECKS[name](value, name)
    except (TypeError, ValueError) as error:
        raise ParameterError(str(error)) from None
    if not (estimator.preprocessing is None or is_auto(estimator.preprocessing)):
        raise ParameterError(
            f"preprocessing must be 'auto' or None, not {estimator.preprocessing!r}"
        )
    if estimator.preprocessing is None and values.get("n_bins"):
        raise ParameterError("n_bins needs preprocessing='auto'")
    return values
