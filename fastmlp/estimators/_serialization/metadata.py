"""Conversion between a fitted state and built-in types and arrays, for pickles and files.

Stored keys are string literals and never change; docs/files.md lists them.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmlp._history import History
from fastmlp._network import Network, get_model
from fastmlp._utils.arrays import Array
from fastmlp._utils.checks import check_choice, check_integer, check_number
from fastmlp.estimators._fitted_state import STRATEGIES, FittedState
from fastmlp.estimators._fitting.callbacks import SchedulerState
from fastmlp.estimators._fitting.intervals import Intervals
from fastmlp.estimators._fitting.training_log import TrainingLog
from fastmlp.estimators._preprocessing.parsers import (
    CategoryParser,
    ColumnParser,
    DateParser,
    DurationParser,
    IgnoredParser,
    NumberParser,
)
from fastmlp.estimators._preprocessing.schema import Schema
from fastmlp.estimators._preprocessing.targets import LabelEncoder, RegressionTargetEncoder
from fastmlp.estimators._serialization.migrations import upgrade_fitted_metadata
from fastmlp.estimators._streaming.drift_monitor import WINDOW_SIZE, DriftMonitor
from fastmlp.estimators._streaming.warmup import WarmupBuffer

#: For each stored column type, its parser and the attributes that are stored, in their order.
_PARSER_FORMATS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "number": (NumberParser, ("decimal_separator", "unit")),
    "date": (DateParser, ("field_orders", "pivot_year")),
    "duration": (DurationParser, ()),
    "ignored": (IgnoredParser, ("reason", "seen_hashes", "repeat_count")),
    "category": (CategoryParser, ("is_literal", "aliases")),
}
_CLASSIFIER_KINDS = ("binary", "multiclass", "multilabel", "one_hot")


def serialize_fitted_state(fitted: FittedState, log: TrainingLog) -> dict[str, Any]:
    """Return the metadata of `fitted` and `log`, excluding the network."""
    schema = fitted.schema
    intervals = fitted.intervals
    monitor = fitted.drift_monitor
    buffer = fitted.warmup_buffer
    history = log.history
    return {
        "column_labels": schema.labels,
        "columns_are_named": schema.has_feature_names,
        "categories": {j: parser.values for j, parser in schema.category_parsers.items()},
        "readings": {j: (p.kind, *_serialize_parser(p)) for j, p in schema.parsers.items()},
        "optional_keys": sorted(schema.optional_keys),
        "watch": monitor
        and (
            monitor.ranges,
            monitor.buffered_count,
            monitor.get_outlier_and_missing_rows(),
            monitor.extended_at,
        ),
        "targets": _serialize_target_encoder(fitted.target_encoder),
        # The attribute names are scikit-learn's.
        "record": log.get_attributes() | {"_slowdown": log.scheduler_state.lr_divisor},
        "ending": (history.stop_reason, history.best_epoch, history.seconds, log.validation_count),
        "resolved": fitted.resolved_params,
        "intervals": intervals
        and (intervals.bin_centers, intervals.residual_scales, intervals.quantiles),
        "seed": fitted.seed,
        "first_rows": buffer
        and {
            "columns": buffer.columns,
            "declared": buffer.categorical_indices,
            "y": buffer.y,
            "weights": buffer.weights,
        },
    }


def deserialize_fitted_state(
    network: Network, metadata: dict[str, Any]
) -> tuple[FittedState, TrainingLog]:
    """Raise LookupError, TypeError or ValueError unless `metadata` is valid for `network`."""
    output_count = network.layer_sizes[-1]
    metadata = upgrade_fitted_metadata(metadata, output_count)
    schema = _read_schema(metadata, network)
    fitted = FittedState(
        STRATEGIES[schema.has_preprocessing],
        network,
        schema,
        _read_target_encoder(metadata["targets"], network),
        check_integer(metadata["seed"], "seed", low=0),
        dict(metadata["resolved"] or {}),
        _read_intervals(metadata["intervals"], output_count),
        _read_drift_monitor(metadata["watch"], network),
        _read_warmup_buffer(metadata["first_rows"], network.n_inputs),
    )
    return fitted, _read_training_log(metadata["record"], metadata["ending"])


def _serialize_parser(parser: ColumnParser) -> tuple[Any, ...]:
    return tuple(getattr(parser, name) for name in _PARSER_FORMATS[parser.kind][1])


def _serialize_target_encoder(encoder: LabelEncoder | RegressionTargetEncoder) -> Any:
    if isinstance(encoder, RegressionTargetEncoder):
        return [_serialize_parser(parser) for parser in encoder.parsers]
    return {
        "classes": encoder.classes,
        "kind": encoder.kind,
        "indicator_dtype": encoder.indicator_dtype,
    }


def _check_condition(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _check_distinct(values: Any, name: str) -> Array:
    _check_condition(
        isinstance(values, np.ndarray) and values.ndim == 1, f"{name} are not a vector"
    )
    _check_condition(len(set(values.tolist())) == len(values), f"{name} repeat a value")
    return values


def _read_parser(kind: object, fields: Sequence[Any], *arguments: Any) -> Any:
    parser_type, names = _PARSER_FORMATS[check_choice(kind, "kind of column", _PARSER_FORMATS)]
    _check_condition(
        len(fields) <= len(names), f"a {kind} column has {len(names)} fields, got {len(fields)}"
    )
    return parser_type(*arguments, **dict(zip(names, fields, strict=False)))


def _read_schema(metadata: dict[str, Any], network: Network) -> Schema:
    column_count = network.n_inputs
    labels = metadata["column_labels"]
    is_named = metadata["columns_are_named"]
    _check_condition(isinstance(is_named, bool), "columns_are_named is not true or false")
    if labels is not None or is_named:
        _check_condition(
            isinstance(labels, list)
            and len(labels) == column_count
            and all(isinstance(label, str) for label in labels),
            f"column_labels are not {column_count} names, one for each of the network's columns",
        )
    categories = metadata["categories"]
    parsers: dict[int, ColumnParser] = {}
    for column in {**categories, **metadata["readings"]}:
        _check_condition(
            check_integer(column, "a categorical column", low=0) < column_count,
            f"there are categories or a parser for column {column}, but only {column_count} "
            "columns",
        )
        kind, *fields = metadata["readings"][column]
        if kind == "category":
            values = _check_distinct(categories[column], f"the categories of column {column}")
            parsers[column] = _read_parser(kind, fields, values)
        else:
            parsers[column] = _read_parser(kind, fields)
    has_preprocessing = get_model(network).architecture.input_scaling is not None
    optional_keys = frozenset(metadata["optional_keys"])
    return Schema(column_count, labels, is_named, parsers, has_preprocessing, optional_keys)


def _read_drift_monitor(values: Any, network: Network) -> DriftMonitor | None:
    if values is None:
        return None
    ranges, buffered_count, outlier_rows, extended_at = values
    ranges = np.array(ranges, float, ndmin=2)
    architecture = get_model(network).architecture
    target_counts = (0, 1, architecture.output_count) if architecture.output_scaling else (0,)
    _check_condition(
        len(ranges) == 2
        and check_integer(buffered_count, "watch[1]", low=0) < WINDOW_SIZE
        and ranges.shape[1] - architecture.column_count in target_counts
        and architecture.encoder is not None,
        f"watch, with ranges of shape {ranges.shape} and {buffered_count} rows, does not fit the "
        "network",
    )
    extended_at = check_integer(extended_at, "watch[3]", low=0)
    return DriftMonitor(
        ranges, architecture.column_count, buffered_count, outlier_rows, extended_at
    )


def _read_target_encoder(targets: Any, network: Network) -> LabelEncoder | RegressionTargetEncoder:
    output_count = network.layer_sizes[-1]
    if isinstance(targets, list):
        _check_condition(
            len(targets) in (1, output_count),
            f"{len(targets)} targets do not match {output_count} outputs",
        )
        return RegressionTargetEncoder(tuple(_read_parser("number", fields) for fields in targets))
    labels = LabelEncoder(targets["classes"], targets["kind"], targets["indicator_dtype"])
    class_count = len(_check_distinct(labels.classes, "the classes"))
    check_choice(labels.kind, "kind of classifier", _CLASSIFIER_KINDS)
    _check_condition(
        np.dtype(labels.indicator_dtype).kind in "biuf", "indicator_dtype is not numeric"
    )
    _check_condition(
        (labels.output_count, labels.activation) == (output_count, network.output)
        and (labels.kind != "binary" or class_count in (1, 2)),
        f"{class_count} {labels.kind} classes do not match {output_count} {network.output} outputs",
    )
    return labels


def _read_warmup_buffer(values: dict[str, Any] | None, column_count: int) -> WarmupBuffer | None:
    if values is None:
        return None
    buffer = WarmupBuffer(values["columns"], values["declared"], values["y"], values["weights"])
    lengths = {buffer.y.shape[:1], buffer.weights.shape[:1], *((len(c),) for c in buffer.columns)}
    _check_condition(
        len(lengths) == 1 and len(buffer.columns) == column_count,
        f"first_rows are not a table of {column_count} columns",
    )
    return buffer


def _read_intervals(arrays: Any, output_count: int) -> Intervals | None:
    if arrays is None:
        return None
    centers, scales, quantiles = (np.array(array, float, ndmin=2) for array in arrays)
    _check_condition(
        centers.shape == scales.shape and len(centers) == len(quantiles) == output_count,
        f"intervals of shapes {centers.shape}, {scales.shape} and {quantiles.shape} do not match "
        f"{output_count} outputs",
    )
    return Intervals(bin_centers=centers, residual_scales=scales, quantiles=quantiles)


def _read_training_log(record: dict[str, Any], ending: Sequence[Any]) -> TrainingLog:
    def read_count(key: str) -> int:
        return check_integer(record[key], key, low=0)

    def read_curve(key: str) -> list[float]:
        values = [] if record[key] is None else record[key]
        is_curve = isinstance(values, list) and all(type(value) is float for value in values)
        _check_condition(is_curve, f"{key} is not a list of numbers")
        return list(values)

    for key in ("loss_", "best_loss_", "best_validation_score_"):
        _check_condition(isinstance(record[key], float | None), f"{key} is not a number")
    state = SchedulerState(
        read_count("t_"),
        math.inf if record["best_loss_"] is None else record["best_loss_"],
        read_count("_no_improvement_count"),
        check_number(record["_slowdown"], "_slowdown", low=1),
    )
    stop_reason, best_epoch, seconds, validation_count = ending
    curves = read_curve("loss_curve_"), read_curve("validation_loss_curve_")
    return TrainingLog(
        History(*curves, str(stop_reason), best_epoch, float(seconds)),
        read_curve("validation_scores_"),
        state,
        read_count("n_iter_"),
        check_integer(validation_count, "ending", low=0),
    )
