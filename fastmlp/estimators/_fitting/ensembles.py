"""Joining members and a linear branch into one model, and extracting the members again."""

from typing import NamedTuple

import numpy as np

from fastmlp._model.architecture import Branch
from fastmlp._model.model import Model
from fastmlp._utils.arrays import Array


class StackingWeights(NamedTuple):
    """The raw prediction is Σ coefficients[k] · base prediction k + intercept."""

    coefficients: Array  # (base models, outputs)
    intercept: Array

    def combine(self, base_predictions: Array) -> Array:
        return np.einsum("rko,ko->ro", base_predictions, self.coefficients) + self.intercept


def combine_models(groups: list[list[Model]], weights: StackingWeights) -> Model:
    """Return the weighted sum of the groups' means. A last group of weight zero can be omitted."""
    branches = []
    for models, coefficients in zip(groups, weights.coefficients, strict=False):
        for model in models:
            branches.append(model.copy())
            branches[-1].scale_outputs(coefficients / len(models))
    for member in branches[: len(groups[0])]:
        member.biases[-1] += weights.intercept / len(groups[0])
    return Model.join_branches(branches)


def average_models(models: list[Model]) -> Model:
    output_count = models[0].architecture.output_count
    weights = StackingWeights(np.ones((1, output_count)), np.zeros(output_count))
    return combine_models([models], weights)


def is_ensemble(model: Model) -> bool:
    return len(model.architecture.branches) > 1


def extract_members(ensemble: Model) -> list[Model]:
    """Return each member as a separate model. Its outputs keep the members' stacking weight."""
    architecture = ensemble.architecture
    first = architecture.branches[0]
    members = [
        model.replace_architecture(
            architecture.replace_branches(Branch(branch.encoder, first.layers))
        )
        for branch, model in zip(architecture.branches, ensemble.split_branches(), strict=True)
        if branch.has_same_structure(first)
    ]
    for index, member in enumerate(members):
        member.solver_state.seed += index
        member.scale_outputs(len(members))
    return members
