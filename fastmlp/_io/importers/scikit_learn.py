"""Import of scikit-learn's MLPs, alone or after scalers in a Pipeline."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastmlp._io.importers.introspection import get_defining_class_name
from fastmlp._io.importers.weights import import_layers
from fastmlp._model.input_stage import Scaling
from fastmlp._model.model import Model

_MLP_CLASSES = ("MLPClassifier", "MLPRegressor")
_SCALER_CLASSES = ("StandardScaler", "RobustScaler", "MinMaxScaler", "MaxAbsScaler")


def import_sklearn(model: Any, dtype: Any) -> Model:
    """Return the MLP of `model`, with the composition of its scalers as the input scaling."""
    steps = [model]
    if get_defining_class_name(model, "predict", "sklearn") == "Pipeline":
        steps = [step for _, step in model.steps if step not in (None, "passthrough")]
    *scalers, mlp = steps
    if get_defining_class_name(mlp, "predict", "sklearn") not in _MLP_CLASSES:
        raise TypeError(
            "model must be scikit-learn's MLPClassifier or MLPRegressor, alone or after scalers "
            f"in a Pipeline, got {type(mlp).__module__}.{type(mlp).__name__}"
        )
    _check_fitted(mlp, "coefs_")
    scaling = _compose_scalers(scalers, len(mlp.coefs_[0])) if scalers else None
    names = tuple(map(str, getattr(steps[0], "feature_names_in_", ()))) or None
    unscaled = import_layers(
        mlp.coefs_, mlp.intercepts_, mlp.activation, mlp.out_activation_, dtype
    )
    return unscaled.replace_architecture(
        replace(unscaled.architecture, input_scaling=scaling, column_names=names)
    )


def _check_fitted(step: object, attribute: str) -> None:
    if not hasattr(step, attribute):
        raise ValueError(f"this {type(step).__name__} is not fitted: it has no {attribute}")


def _compose_scalers(scalers: list[Any], column_count: int) -> Scaling:
    offset = np.zeros(column_count)
    spread = np.ones(column_count)
    for scaler in scalers:
        shift, divisor = _get_shift_and_divisor(scaler)
        offset = offset + spread * shift
        spread = spread * divisor
    is_finite = np.isfinite(offset) & np.isfinite(spread)
    if not is_finite.all():
        raise ValueError(
            "from_sklearn cannot import a scaler with non-finite statistics for column "
            f"{is_finite.argmin()}, as when all of its training values are missing"
        )
    return Scaling(offset, spread)


def _get_shift_and_divisor(scaler: Any) -> tuple[Any, Any]:
    """Return the values for which `scaler` computes (x - shift) / divisor."""
    class_name = get_defining_class_name(scaler, "transform", "sklearn")
    if class_name not in _SCALER_CLASSES:
        raise ValueError(
            f"from_sklearn cannot import the Pipeline's {type(scaler).__name__} step; the "
            f"supported scalers are {', '.join(_SCALER_CLASSES)}"
        )
    if getattr(scaler, "clip", False):
        raise ValueError(f"from_sklearn cannot import a {class_name} with clip=True")
    _check_fitted(scaler, "scale_")
    scale = 1.0 if scaler.scale_ is None else scaler.scale_.astype(np.float64)
    if class_name == "MinMaxScaler":
        return -scaler.min_ / scale, 1 / scale
    if class_name == "StandardScaler" and scaler.with_mean:
        return scaler.mean_, scale
    if class_name == "RobustScaler" and scaler.with_centering:
        return scaler.center_, scale
    return 0.0, scale
