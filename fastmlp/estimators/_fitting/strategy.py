"""The interface to everything that the `preprocessing` parameter selects."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from fastmlp._model.architecture import Architecture
from fastmlp._model.model import Model
from fastmlp._utils.arrays import Array
from fastmlp.estimators._fitting.context import FitContext, FitResult
from fastmlp.estimators._fitting.hyperparameters import Hyperparameters
from fastmlp.estimators._fitting.task import Task
from fastmlp.estimators._preprocessing.encoders import NumericEncoding


class FitStrategy(ABC):
    #: Whether X can hold text and missing values. The network then has an input scaling.
    has_preprocessing: ClassVar[bool]

    @abstractmethod
    def fit(self, context: FitContext) -> FitResult: ...

    @abstractmethod
    def draw_seed(self, random_state: np.random.RandomState) -> int: ...

    @abstractmethod
    def make_model(self, context: FitContext, params: Hyperparameters) -> Model:
        """Return an untrained model."""

    @abstractmethod
    def allocate_output(self, row_count: int, output_count: int) -> Array | None:
        """Return the array to predict into, or None for one in the dtype of X."""

    def resolve_stream_params(
        self, params: Hyperparameters, task: Task, has_dates: bool
    ) -> Hyperparameters:
        """Resolve each "auto" for `partial_fit`, where the total row count is unknown."""
        return params

    def get_numeric_encoding(self, params: Hyperparameters, task: Task) -> NumericEncoding:
        """Return the encoding of the columns that a stream adds to a model."""
        return NumericEncoding()

    def adapt_stream_learning_rate(
        self, params: Hyperparameters, architecture: Architecture, extended_at: int
    ) -> Hyperparameters:
        """Adjust the learning rate to a model whose encoder last changed at row `extended_at`."""
        return params
