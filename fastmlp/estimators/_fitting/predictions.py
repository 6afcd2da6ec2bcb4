"""Raw predictions, which precede the output activation, and their conversion to outputs."""

import numpy as np

from fastmlp._data.array_dataset import Split
from fastmlp._model.architecture import Architecture
from fastmlp._model.model import Model
from fastmlp._utils.arrays import Array


def apply_output_stage(raw_predictions: Array, architecture: Architecture) -> Array:
    """Apply the output activation, the quantile order and the output scaling."""
    identity_layer = Architecture.from_layer_sizes(
        (architecture.output_count,) * 2,
        (architecture.output_activation,),
        np.float64,
        output_scaling=architecture.output_scaling,
        quantile_order=architecture.quantile_order,
    )
    model = Model.from_architecture(identity_layer)
    np.fill_diagonal(model.weights[0], 1)
    return model.predict(raw_predictions, threads=1)


def predict_out_of_fold(models: list[Model], folds: list[Split], row_indices: Array) -> Array:
    """Return each validation row's raw predictions by the model of the fold that holds it out."""
    out = np.empty((len(row_indices), models[0].architecture.output_count))
    for model, (_, validation) in zip(models, folds, strict=True):
        if (is_in_fold := np.isin(row_indices, validation.get_row_indices())).any():
            out[is_in_fold] = model.predict_raw(validation.inputs, row_indices[is_in_fold])
    return out
