"""The strategy of `preprocessing="auto"`, and the stages of its fit.

Baselines estimate the table's noise, which sets the regularization. Each member then holds out one
fold, and the validation errors determine the stacking weights.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from fastmlp._data.array_dataset import Split
from fastmlp._data.splitters import FoldSplitter
from fastmlp._model.architecture import Architecture
from fastmlp._model.model import Model
from fastmlp._utils.arrays import Array
from fastmlp._utils.blas import limit_blas_threads
from fastmlp.estimators._fitting import calibration, defaults, ensembles, outliers, stacking
from fastmlp.estimators._fitting.baselines import BaselineResult, fit_baselines
from fastmlp.estimators._fitting.context import FitContext, FitResult
from fastmlp.estimators._fitting.extrapolation import add_extrapolation_terms
from fastmlp.estimators._fitting.hyperparameters import Hyperparameters
from fastmlp.estimators._fitting.linear import LinearBaseline
from fastmlp.estimators._fitting.members import Member, estimate_max_epochs, train_members
from fastmlp.estimators._fitting.model_factory import ModelFactory
from fastmlp.estimators._fitting.predictions import apply_output_stage, predict_out_of_fold
from fastmlp.estimators._fitting.preset import Preset
from fastmlp.estimators._fitting.strategy import FitStrategy
from fastmlp.estimators._fitting.task import Task
from fastmlp.estimators._preprocessing.encoders import NumericEncoding

# Fractions of the remaining time budget
_TRAINING_TIME_FRACTION = 0.85
_REFIT_TIME_FRACTION = 0.5

# Under a time budget, the intercept is calibrated on a subsample.
_MIN_CALIBRATION_ROWS = 8192
_TRAINED_ROWS_PER_CALIBRATION_ROW = 3


@dataclass(eq=False)
class DefaultStrategy(FitStrategy):
    has_preprocessing = True

    preset: Preset = field(default_factory=Preset)

    def fit(self, context: FitContext) -> FitResult:
        with limit_blas_threads(1):  # BLAS's rounding depends on its thread count
            data = context.data.drop_negligible_weights()
            if context.task.predicts_mean:
                data = outliers.clip_extreme_targets(data)
            result = _DefaultFit(replace(context, data=data), self.preset).run_stages()
        if result.reached_limit == "max_iter" and "max_iter" not in context.params.explicit:
            return result._replace(reached_limit="")  # the default is a budget, not a failure
        return result

    def draw_seed(self, random_state: np.random.RandomState) -> int:
        return int(random_state.randint(2**31))

    def make_model(self, context: FitContext, params: Hyperparameters) -> Model:
        factory = ModelFactory(context, params, self.preset)
        return ensembles.average_models(factory.make_members(params))

    def allocate_output(self, row_count: int, output_count: int) -> Array:
        return np.empty((row_count, output_count))  # a target's offset can require float64

    def resolve_stream_params(
        self, params: Hyperparameters, task: Task, has_dates: bool
    ) -> Hyperparameters:
        return defaults.resolve_stream_params(self.preset, params, task, has_dates)

    def get_numeric_encoding(self, params: Hyperparameters, task: Task) -> NumericEncoding:
        return defaults.get_numeric_encoding(self.preset, params, task)

    def adapt_stream_learning_rate(
        self, params: Hyperparameters, architecture: Architecture, extended_at: int
    ) -> Hyperparameters:
        return defaults.adapt_stream_learning_rate(self.preset, params, architecture, extended_at)


class _DefaultFit:
    def __init__(self, context: FitContext, preset: Preset) -> None:
        # A warm start continues an ensemble member by member and stacks it again. A single model
        # has trained on all rows, so it has no validation rows to be stacked on.
        initial = context.initial_model
        self._is_stackable = initial is None or ensembles.is_ensemble(initial)
        self._initial_members: list[Model] = []
        if initial:
            models = ensembles.extract_members(initial) if self._is_stackable else [initial]
            self._initial_members = models
            context = replace(
                context, params=context.params.set_explicit_params(members=len(models))
            )
        self._context = context
        self._task = context.task
        self._preset = preset
        self._true_data = context.data  # `_context.data` can have winsorized targets
        sample = context.data.sample
        self._splitter = FoldSplitter(
            sample, context.groups, self._task.is_classification, len(context.category_counts)
        )
        sampling_ratio = context.data.row_count / sample.row_count
        self._effective_rows = self._splitter.effective_row_count * sampling_ratio

    def run_stages(self) -> FitResult:
        initial_params = defaults.get_initial_params(
            self._preset, self._context, self._effective_rows
        )
        self._assign_folds(initial_params)
        linear, noise_ratio = self._fit_baselines(initial_params)
        params = self._resolve_params(initial_params, noise_ratio)
        self._assign_folds(params)  # these folds are subsets of the first ones
        folds = self._select_folds(params)
        members, result = self._train_members(params, folds)
        if not self._is_stackable:
            return calibration.add_validation_intervals(
                result, self._task, self._context.validation
            )
        if linear and not result.interruption:
            result = self._stack_models(result, members, folds, linear)
        else:
            result = result._replace(model=ensembles.average_models(members))
        if self._task.predicts_mean and not result.interruption:
            self._calibrate_intercept(result)
        return result

    def _assign_folds(self, params: Hyperparameters) -> None:
        context = self._context
        fraction = context.data.to_sample_fraction(params.validation_fraction, params.members)
        self._splitter.assign_folds(params.members, fraction, context.seed, context.validation)

    def _fit_baselines(self, params: Hyperparameters) -> BaselineResult:
        """Fit the baselines, and again if the linear one reveals outliers among the targets."""
        result = self._fit_baselines_once(params)
        if not (result.linear and self._task.predicts_mean and self._task.loss.is_least_squares):
            return result
        data = self._context.data
        linear = result.linear.fold_models[0]
        limit = outliers.compute_residual_limit(data.sample, linear)
        winsorized = data.map_targets(partial(outliers.winsorize_targets, linear, limit))
        self._context = replace(self._context, data=winsorized)
        if winsorized.sample.targets is data.sample.targets:
            return result
        self._splitter.data = winsorized.sample
        return self._fit_baselines_once(params)

    def _fit_baselines_once(self, params: Hyperparameters) -> BaselineResult:
        self._factory = ModelFactory(self._context, params, self._preset)
        folds = self._splitter.get_merged_folds()
        return fit_baselines(
            self._preset, self._context, params, self._factory, folds, self._effective_rows
        )

    def _resolve_params(
        self, initial: Hyperparameters, noise_ratio: float | None
    ) -> Hyperparameters:
        context = self._context
        resolve = partial(
            defaults.resolve_params,
            self._preset,
            replace(context, data=self._true_data),
            effective_rows=self._effective_rows,
            noise_ratio=context.checkpoint.get_or_store("noise_ratio", noise_ratio),
        )
        params = resolve(initial)
        if not isinstance(params.hidden_layer_sizes, str):
            return params
        # Other parameters depend on the layer sizes, so they are resolved again.
        if context.initial_model:
            architecture = context.initial_model.architecture
        else:
            fold = next(iter(self._splitter.get_merged_folds()), None)
            architecture = self._factory.make_architecture(params, fold)
        return resolve(
            initial.set_explicit_params(hidden_layer_sizes=architecture.layer_sizes[1:-1])
        )

    def _select_folds(self, params: Hyperparameters) -> list[Split]:
        is_needed = self._is_stackable or params.early_stopping or self._context.validation
        return self._splitter.get_folds() if is_needed else []

    def _train_members(
        self, params: Hyperparameters, folds: list[Split]
    ) -> tuple[list[Model], FitResult]:
        context = self._context
        members = self._make_members(params, folds)
        max_epochs = estimate_max_epochs(members, context.get_time_budget(_TRAINING_TIME_FRACTION))
        max_epochs = context.checkpoint.get_or_store("max_epochs", max_epochs)
        if max_epochs < params.max_iter:  # shorten the schedule, so that it decays in time
            params = params._replace(max_iter=int(max_epochs))
            members = self._make_members(params, folds)
        seconds = context.get_time_budget(_TRAINING_TIME_FRACTION)
        return train_members(context, params, members, seconds)

    def _make_members(self, params: Hyperparameters, folds: list[Split]) -> list[Member]:
        """Return the members. Those beyond `len(folds)` train on all rows."""
        members = []
        for i, model in enumerate(self._initial_members or self._factory.make_members(params)):
            own_params = defaults.get_member_params(self._preset, params, i, model.architecture)
            fold = folds[i] if i < len(folds) else None
            members.append(Member(self._context, i, model, own_params, fold))
        return members

    def _stack_models(
        self, result: FitResult, members: list[Model], folds: list[Split], linear: LinearBaseline
    ) -> FitResult:
        """Combine the members with the linear branch, and calibrate a regressor on the folds."""
        context = self._context
        task = self._task
        architecture = members[0].architecture
        validation = self._splitter.get_validation_data()
        base_predictions = self._predict_validation_rows(members, folds, linear)
        row_weights = validation.get_row_weights(validation.get_row_indices())
        fraction = validation.row_count / context.data.sample.row_count
        effective_rows = min(
            row_weights.sum() ** 2 / (row_weights @ row_weights),
            self._splitter.effective_row_count * fraction,
        )
        constant = self._factory.make_linear_model()
        weights = stacking.fit_weights(base_predictions, constant, validation, task, effective_rows)
        if task.loss.quantiles is not None and task.activation == "identity":
            raw = weights.combine(base_predictions)
            shifts = calibration.compute_quantile_shifts(raw, validation, architecture, task)
            weights = weights._replace(intercept=weights.intercept + shifts)
        groups = [members]
        if weights.coefficients[1].any():
            seconds = context.get_time_budget(_REFIT_TIME_FRACTION)
            groups.append([linear.refit(context.data, result.params.n_jobs, seconds)])
        model = ensembles.combine_models(groups, weights)
        if task.is_classification:
            return result._replace(model=model)
        predictions = apply_output_stage(weights.combine(base_predictions), architecture)
        statistics = self._factory.statistics
        return result._replace(
            model=add_extrapolation_terms(model, context.data.sample, statistics),
            intervals=calibration.fit_intervals(predictions, validation),
        )

    def _predict_validation_rows(
        self, members: list[Model], folds: list[Split], linear: LinearBaseline
    ) -> Array:
        """Return raw predictions of shape (rows, 2, outputs): members first, linear second."""
        validation = self._splitter.get_validation_data()
        rows = validation.get_row_indices()
        if self._context.validation:
            of_members = np.mean([m.predict_raw(validation.inputs, rows) for m in members], axis=0)
        else:
            of_members = predict_out_of_fold(members[: len(folds)], folds, rows)
        of_linear = predict_out_of_fold(linear.fold_models, linear.folds, rows)
        return np.stack([of_members, of_linear], axis=1)

    def _calibrate_intercept(self, result: FitResult) -> None:
        data = self._true_data
        if self._context.deadline < math.inf:
            row_count = result.log.scheduler_state.row_count // _TRAINED_ROWS_PER_CALIBRATION_ROW
            data = data.sample.subsample(max(row_count, _MIN_CALIBRATION_ROWS))
        calibration.calibrate_intercept(result.model, data, result.params.n_jobs)
