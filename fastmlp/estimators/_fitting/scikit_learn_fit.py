"""The strategy of `preprocessing=None`: scikit-learn's model, initialization and training."""

import copy
import math

import numpy as np

from fastmlp._model.model import Model
from fastmlp._model.views import assign_layers
from fastmlp.estimators._fitting.calibration import add_validation_intervals
from fastmlp.estimators._fitting.context import FitContext, FitResult
from fastmlp.estimators._fitting.ensembles import average_models
from fastmlp.estimators._fitting.hidden_layers import add_hidden_layers, make_base_architecture
from fastmlp.estimators._fitting.hyperparameters import Hyperparameters
from fastmlp.estimators._fitting.members import Member, train_members
from fastmlp.estimators._fitting.strategy import FitStrategy
from fastmlp.estimators._fitting.validation import split_validation


class ScikitLearnStrategy(FitStrategy):
    has_preprocessing = False

    def fit(self, context: FitContext) -> FitResult:
        params = context.params.set_defaults(early_stopping=context.validation is not None)
        if context.initial_model:
            models = [context.initial_model]
        else:
            models = [self.make_model(context, params) for _ in range(params.members)]
        split = None
        if context.validation or params.early_stopping:
            split = split_validation(context, params.validation_fraction)
        member_params = params._replace(members=len(models))
        members = [
            Member(context, i, model, member_params, split) for i, model in enumerate(models)
        ]
        models, result = train_members(context, params, members, context.get_time_budget())
        if len(models) > 1:
            result = result._replace(model=average_models(models))
        return add_validation_intervals(result, context.task, split.validation if split else None)

    def draw_seed(self, random_state: np.random.RandomState) -> int:
        # Drawing from a copy leaves `make_model` the same random numbers that scikit-learn gets.
        return int(copy.deepcopy(random_state).randint(2**31))

    def make_model(self, context: FitContext, params: Hyperparameters) -> Model:
        """Draw the weights in scikit-learn's order, so that a seed gives the same values."""
        architecture = add_hidden_layers(make_base_architecture(context, params), context, params)
        model = Model.from_architecture(architecture, context.seed)
        activations = set(architecture.activations[:-1] or [str(params.activation)])
        gain = 2 if activations <= {"sigmoid", "logistic"} else 6
        for weights, biases in zip(model.weights, model.biases, strict=True):
            bound = math.sqrt(gain / sum(weights.shape))
            for array in (weights, biases):
                array[...] = context.random_state.uniform(-bound, bound, array.shape)
        for kind, values in context.initial_weights.items():
            assign_layers(architecture.get_views(kind, model.parameters), values, kind)
        return model

    def allocate_output(self, row_count: int, output_count: int) -> None:
        return None
