"""Linear extrapolation of a regressor beyond the range of its training data."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastmlp._data.array_dataset import ArrayDataset
from fastmlp._model.architecture import Branch
from fastmlp._model.input_encoder import Encoder, FeatureKind, Features, InputEncoder
from fastmlp._model.input_stage import Scaling
from fastmlp._model.layers import Dense
from fastmlp._model.model import Model
from fastmlp.estimators._preprocessing.column_statistics import ColumnStatistics
from fastmlp.estimators._preprocessing.encoders import FeatureRecord, limit_extrapolation

_MAX_COLUMNS = 128
_MIN_DISTINCT_VALUES = 8
_SAMPLE_ROW_COUNT = 24
_TAIL_FRACTION = 0.25  # of the rows, over which the slope is measured
_MIN_TAIL_WIDTH = 0.05  # of the range; a narrower tail indicates a bounded column


def add_extrapolation_terms(
    model: Model, data: ArrayDataset, statistics: ColumnStatistics
) -> Model:
    """Extrapolate each column's outer slope linearly, for a distance equal to its range.

    The members are nearly constant beyond the data. The slope is the model's own, averaged over a
    sample of rows.
    """
    architecture = model.architecture
    samples = {j: z for j, z in (statistics.samples or {}).items() if j < architecture.column_count}
    if len(samples) > _MAX_COLUMNS:
        return model
    rows = np.asarray(data.inputs[data.sample_by_weight(_SAMPLE_ROW_COUNT)])
    offset, spread = statistics.scaling
    ramps: list[FeatureRecord] = []
    probes = []
    tail_widths = []  # relative to the ramp's length
    for j, z in samples.items():
        for ordered in (z, z[::-1]) if len(np.unique(z)) >= _MIN_DISTINCT_VALUES else ():
            end = ordered[-1]
            width = end - ordered[0]
            inner = ordered[int((1 - _TAIL_FRACTION) * (len(z) - 1))]
            if (end - inner) / width > _MIN_TAIL_WIDTH:
                length = np.copysign(limit_extrapolation(abs(width), architecture), width)
                probes.append(np.array([rows] * 3, float))
                probes[-1][..., j] = offset[j] + spread[j] * np.c_[[inner, end, end + length]]
                ramps.append((FeatureKind.RAMP, j, end, 1 / length))
                tail_widths.append((end - inner) / length)
    if not ramps:
        return model
    table = np.hstack([np.reshape(probes, (-1, len(offset))), np.tile(rows, (3 * len(ramps), 1))])
    raw = _duplicate_columns(model).predict_raw(table)
    output_count = architecture.output_count
    inner, end, beyond = raw.reshape(len(ramps), 3, -1, output_count).mean(axis=2).swapaxes(0, 1)
    encoder = InputEncoder(features=Features.from_records(ramps))
    branch = Branch(encoder, (Dense(len(ramps), output_count),))
    extrapolation = Model.from_architecture(architecture.replace_branches(branch))
    extrapolation.weights[0][...] = (end - inner) / np.c_[tail_widths] - (beyond - end)
    return Model.join_branches([model, extrapolation])


def _duplicate_columns(model: Model) -> Model:
    """Return a model that takes each column twice and derives features from the second copy.

    A probe can then move a date without moving its cyclical features.
    """
    architecture = model.architecture
    column_count = architecture.column_count
    assert architecture.input_scaling

    def shift_derived_indices(encoder: Encoder) -> Any:
        records = encoder.records.copy()
        records["column"] += column_count * (records["column"] >= column_count)
        return replace(encoder, records=records)

    doubled = replace(
        architecture,
        branches=tuple(
            Branch(InputEncoder(*map(shift_derived_indices, branch.encoder or ())), branch.layers)
            for branch in architecture.branches
        ),
        input_scaling=Scaling(*(np.tile(values, 2) for values in architecture.input_scaling)),
        derived_features=tuple(
            [term._replace(column=term.column + column_count) for term in feature]
            for feature in architecture.derived_features
        ),
    )
    return model.replace_architecture(doubled)
