"""The public attributes and results of a model, as JSON values that fixtures can record."""

import copy
import dataclasses
from collections.abc import Mapping

import numpy as np

from fastmlp import Network

SKLEARN_ATTRIBUTES = (
    "n_iter_", "t_", "loss_", "best_loss_", "loss_curve_", "validation_loss_curve_",
    "validation_scores_", "best_validation_score_", "n_features_in_", "feature_names_in_",
    "n_layers_", "n_outputs_", "out_activation_", "hidden_layer_sizes_", "classes_",
)  # fmt: skip
ESTIMATOR_ATTRIBUTES = ("columns_", "categories_", "classes_", "resolved_params_", "history_")
NETWORK_ATTRIBUTES = (
    "layer_sizes", "n_inputs", "n_parameters", "activation", "output", "dtype", "precision",
    "input_scaling", "output_scaling",
)  # fmt: skip
COVERAGES = (0.5, 0.8)


def to_comparable(value):
    """Return `value` as JSON that is equal only for equal values of the same type."""
    if value is None or type(value) in (bool, int, str):
        return value
    if isinstance(value, np.random.RandomState):
        return {"RandomState": copy.deepcopy(value).randint(2**31 - 1, size=3).tolist()}
    if isinstance(value, Network):
        return {"Network": to_comparable(value.get_parameters())}
    if dataclasses.is_dataclass(value):
        return to_comparable(dataclasses.asdict(value))
    if hasattr(value, "_asdict"):
        return to_comparable(value._asdict())
    if isinstance(value, Mapping):
        return {str(key): to_comparable(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        items = value.astype(str) if value.dtype.kind in "mM" else value
        return {value.dtype.name: to_comparable(items.tolist())}
    if isinstance(value, list | tuple):
        items = [to_comparable(item) for item in value]
        return {"tuple": items} if isinstance(value, tuple) else items
    return f"{type(value).__name__} {value}"


def get_sklearn_attributes(model):
    """Return the attributes that every release records, or "None" for those that are absent."""
    return {
        name: repr(np.asarray(getattr(model, name, None)).tolist()) for name in SKLEARN_ATTRIBUTES
    }


def get_fastmlp_attributes(model):
    """Return the attributes and parameters that fixtures record from version 2 on."""
    network = model if isinstance(model, Network) else model.network_
    attributes = {name: getattr(network, name) for name in NETWORK_ATTRIBUTES}
    if network is not model:
        attributes |= {name: getattr(model, name, None) for name in ESTIMATOR_ATTRIBUTES}
        attributes |= {f"params.{name}": value for name, value in model.get_params().items()}
    return to_comparable(attributes)


def encode_rows(estimator, rows):
    encoded = estimator.encode(rows)
    return (encoded.toarray() if hasattr(encoded, "toarray") else encoded).tolist()


def compute_intervals(model, rows):
    """Return the prediction intervals for each of COVERAGES, or None if the model has none."""
    try:
        return [model.predict_interval(rows, coverage).tolist() for coverage in COVERAGES]
    except (AttributeError, ValueError):
        return None


def get_result_fields(result):
    """Return the public fields of a History, Epoch, Selection, Trial, Assessment or Scaling."""
    fields = to_comparable(result) | to_comparable(getattr(result, "__dict__", {}))
    return {"type": type(result).__name__, **fields}
