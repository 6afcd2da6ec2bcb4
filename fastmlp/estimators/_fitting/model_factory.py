"""Untrained models that share their scalings and initially predict the best constant."""

from dataclasses import replace

import numpy as np

from fastmlp._data.array_dataset import Split
from fastmlp._model.activations import compute_mean_slope, get_unit_activations
from fastmlp._model.architecture import Architecture, Branch
from fastmlp._model.input_encoder import InputEncoder
from fastmlp._model.layers import Dense
from fastmlp._model.model import Model
from fastmlp._utils.arrays import Array
from fastmlp.estimators._fitting.context import FitContext
from fastmlp.estimators._fitting.defaults import get_numeric_encoding
from fastmlp.estimators._fitting.ensembles import is_ensemble
from fastmlp.estimators._fitting.hidden_layers import add_hidden_layers, make_base_architecture
from fastmlp.estimators._fitting.hyperparameters import Hyperparameters
from fastmlp.estimators._fitting.preset import Preset
from fastmlp.estimators._preprocessing.column_statistics import (
    compute_class_fractions,
    compute_column_statistics,
    fit_output_scaling,
)
from fastmlp.estimators._preprocessing.encoders import make_linear_encoder, make_member_encoder

_MIN_CLASS_FRACTION = 1e-4  # keeps the initial logits finite


class ModelFactory:
    def __init__(self, context: FitContext, params: Hyperparameters, preset: Preset) -> None:
        self._context = context
        self._preset = preset
        initial = context.initial_model
        previous = initial.architecture if initial and is_ensemble(initial) else None
        self.statistics = compute_column_statistics(
            context.data.sample,
            context.category_counts,
            context.date_columns,
            context.is_stream,
            previous,
        )
        self._base = previous or self._fit_base_architecture(params)
        self._output_biases = self._compute_output_biases()

    def make_architecture(
        self, params: Hyperparameters, split: Split | None = None
    ) -> Architecture:
        """Return a member's architecture. `split` is used if its layer sizes are searched."""
        encoding = get_numeric_encoding(self._preset, params, self._context.task)
        base = self._attach_encoder(make_member_encoder(self.statistics, encoding))
        return add_hidden_layers(base, self._context, params, split)

    def make_member(
        self, params: Hyperparameters, index: int, architecture: Architecture | None = None
    ) -> Model:
        seed = self._context.seed
        model = Model.from_architecture(
            architecture or self.make_architecture(params), seed + index
        )
        model.initialize_parameters("auto", np.random.default_rng([seed, index]))
        for weights in model.weights:
            weights /= compute_mean_slope(params.activation)
        if params.solver_type.is_adaptive:
            model.weights[-1][...] = 0
        model.biases[-1][...] = self._output_biases
        return model

    def make_members(self, params: Hyperparameters) -> list[Model]:
        architecture = self.make_architecture(params)
        return [self.make_member(params, index, architecture) for index in range(params.members)]

    def make_linear_model(self) -> Model:
        encoder = make_linear_encoder(self.statistics, self._base)
        model = Model.from_architecture(self._attach_encoder(encoder))
        model.biases[-1][...] = self._output_biases
        return model

    def _fit_base_architecture(self, params: Hyperparameters) -> Architecture:
        context = self._context
        loss = context.task.loss
        base = make_base_architecture(context, params)
        quantile_order = None
        if loss.quantiles is not None and context.task.scored_output is not None:
            quantile_order = tuple(np.argsort(loss.quantiles, kind="stable").tolist())
        # Outliers inflate a standard deviation, and only a least-squares `fit` winsorizes them.
        is_robust = context.is_stream or not loss.is_least_squares
        return replace(
            base,
            input_scaling=self.statistics.scaling,
            output_scaling=fit_output_scaling(base, context.data.sample, is_robust),
            derived_features=self.statistics.derived_features,
            quantile_order=quantile_order,
        )

    def _compute_output_biases(self) -> Array:
        context = self._context
        task = context.task
        if task.is_classification and not context.is_stream:
            fractions = compute_class_fractions(context.data.sample, task.output_count)
            fractions = fractions.clip(_MIN_CLASS_FRACTION, 1 - _MIN_CLASS_FRACTION)
            reference = fractions.mean() if task.activation == "softmax" else 1 - fractions
            return np.log(fractions / reference)
        # A ReLU output has no gradient at 0, so it starts at 1, the mean of its scaled target.
        return 1.0 * np.equal(get_unit_activations(task.activation, task.output_count), "relu")

    def _attach_encoder(self, encoder: InputEncoder | None) -> Architecture:
        base = self._base
        input_count = encoder.input_count if encoder else base.column_count
        layer = Dense(input_count, base.output_count, base.output_activation)
        return base.replace_branches(Branch(encoder, (layer,)))
