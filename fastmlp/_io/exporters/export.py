"""The validated contents of an export, and the traversal that all back ends share."""

from typing import Any, NamedTuple

import numpy as np

from fastmlp._model.architecture import parse_dtype
from fastmlp._model.exporter import Exporter, Value
from fastmlp._model.input_stage import Scaling
from fastmlp._model.model import Model
from fastmlp._utils.arrays import Array

# Errors from rounding to float32, and distances, are fractions of a scaling's spread.
_MAX_COLUMN_ERROR = 1e-3
_MAX_OUTPUT_ERROR = 1e-2
_MIN_SAMPLE_DISTANCE = 1e-7
_SAMPLE_ROW_COUNT = 64


class ColumnInput(NamedTuple):
    """A column that is a separate input of an ONNX graph."""

    name: str
    codes: dict[str, float] | None  # the code of each category string; None for a numeric column


class Export:
    """A model with its export options. Labels and categories are JSON-serializable."""

    def __init__(
        self, model: Model, io_dtype: Any, feature_names: Any, labels: Any, categories: Any
    ) -> None:
        self.architecture = architecture = model.architecture
        self._branch_models = model.split_branches()
        column_count = architecture.column_count
        output_count = architecture.output_count
        feature_names = architecture.column_names if feature_names is None else feature_names
        self.feature_names = names = list(map(str, _to_json_list(feature_names, "feature_names")))
        if feature_names is not None and len(names) != column_count:
            raise ValueError(f"feature_names has {len(names)} names for {column_count} columns")
        self.labels = _to_json_list(labels, "labels")
        if labels is not None and len(self.labels) not in (output_count, max(output_count, 2)):
            raise ValueError(f"labels has {len(self.labels)} names for {output_count} outputs")
        self.categories = {
            _parse_column_key(key, names, column_count): _to_json_list(values, "categories")
            for key, values in (categories or {}).items()
        }
        self.io_dtype = (
            architecture.dtype if io_dtype is None else parse_dtype(io_dtype, "io_dtype")
        )
        if self.io_dtype == np.float32:
            _check_float32_resolution(architecture.input_scaling, "column", names)
            _check_float32_resolution(architecture.output_scaling, "target", [])
            if architecture.input_scaling:
                _check_float32_output_error(model, *architecture.input_scaling)

    def traverse_branches(self, exporter: Exporter[Value]) -> Value:
        """Add each branch's encoders and layers to `exporter`, and return the raw predictions."""
        for branch_index, model in enumerate(self._branch_models):
            # The output activation applies to the sum of the branches, so the caller adds it.
            branch = model.architecture.branches[0].replace_last_layer(activation="identity")
            groups = model.group_parameters()
            exporter.begin_branch(branch_index)
            if branch.encoder is None:
                x = exporter.select_columns(branch.layer_sizes[0])
            else:
                encoder_groups = groups[len(branch.layers) :]
                for encoder, parameters in zip(branch.encoder, encoder_groups, strict=True):
                    if len(encoder.records):
                        encoder.export(exporter, parameters)
                x = exporter.concatenate_inputs()
            for layer_index, layer in enumerate(branch.layers):
                x = layer.export(exporter, x, groups[layer_index], layer_index)
            raw_predictions = exporter.end_branch(x)
        return raw_predictions


def _check_float32_output_error(model: Model, offset: Array, spread: Array) -> None:
    """Raise ValueError if rounding the inputs to float32 changes an output too much.

    A network can amplify the rounding error by subtracting nearly equal columns. Such differences
    are small in real data, so the sample rows lie at geometrically spaced distances from `offset`.
    """
    rng = np.random.default_rng(0)
    distances = np.geomspace(_MIN_SAMPLE_DISTANCE, 1, _SAMPLE_ROW_COUNT)[:, None]
    noise, jitter = rng.uniform(-1, 1, (2, _SAMPLE_ROW_COUNT, len(offset)))
    X = offset + spread * distances * noise + np.spacing(offset.astype(np.float32)) * jitter
    expected = model.predict(X)
    actual = model.predict(X.astype(np.float32))
    output_offset, output_spread = model.architecture.output_scaling or (0, 1)
    with np.errstate(invalid="ignore"):
        scale = np.maximum(output_spread, abs(expected - output_offset))
        error = np.nan_to_num(abs(actual - expected) / scale).max()
    if error > _MAX_OUTPUT_ERROR:
        raise ValueError(
            f"rounding X to float32 would change an output by {error:.0%} of its spread, which "
            "happens if the network uses a small difference of large columns; export with "
            'io_dtype="float64"'
        )


def _check_float32_resolution(scaling: Scaling | None, subject: str, names: list[str]) -> None:
    """Raise ValueError if float32 is too coarse for the typical values of a scaled column."""
    if scaling is None:
        return
    with np.errstate(over="ignore", invalid="ignore"):  # the spacing is NaN beyond float32's range
        spacing = np.spacing((abs(scaling.offset) + scaling.spread).astype(np.float32))
    is_resolved = spacing.astype(np.float64) / 2 <= scaling.spread * _MAX_COLUMN_ERROR
    if not is_resolved.all():
        index = int(is_resolved.argmin())
        raise ValueError(
            f"float32 would round {subject} {repr(names[index]) if names else index} (offset "
            f"{scaling.offset[index]:g}, spread {scaling.spread[index]:g}) by more than "
            f'{_MAX_COLUMN_ERROR:.1%} of its spread; export with io_dtype="float64"'
        )


def _to_json_list(values: Any, name: str) -> list[Any]:
    if isinstance(values, str):
        raise TypeError(f"{name} must be a list, got the string {values!r}")
    return [] if values is None else [_to_json_scalar(value) for value in values]


def _to_json_scalar(value: object) -> object:
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        value = value.item()
    is_json = isinstance(value, str | int) or (isinstance(value, float) and np.isfinite(value))
    return value if is_json else str(value)


def _parse_column_key(key: Any, names: list[str], column_count: int) -> int:
    """Return the column index for a `key` of `categories`, which is an index or a name."""
    if isinstance(key, str) and key in names:
        return names.index(key)
    if key not in range(column_count):
        raise ValueError(
            f"a key of categories must be a column name or an index from 0 to {column_count - 1}, "
            f"got {key!r}"
        )
    return int(key)
