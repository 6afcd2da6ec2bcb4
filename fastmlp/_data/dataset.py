"""The interfaces through which training reads its data, whether or not that is in memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from fastmlp._data.array_dataset import ArrayDataset, Split
from fastmlp._model.losses import Loss
from fastmlp._model.model import Model
from fastmlp._utils.arrays import Array


class Dataset(Protocol):
    """Validated rows, processed in chunks. An `ArrayDataset` is a single chunk.

    Anything that needs random access, such as choosing a split, works on `sample`.
    """

    @property
    def row_count(self) -> int: ...

    @property
    def sample(self) -> ArrayDataset:
        """Representative rows in memory; all rows unless `is_partitioned`."""

    @property
    def is_partitioned(self) -> bool: ...

    @property
    def remote_thread_count(self) -> int:
        """The number of threads in other processes that train on the rows."""

    def map_reduce(self, function: Callable[[ArrayDataset], Any]) -> Any:
        """Return the sum of `function` over the chunks."""

    def map_targets(self, function: Callable[[ArrayDataset], Array]) -> Dataset:
        """Return the dataset with the targets that `function` computes for each chunk."""

    def get_moment_matched_sample(self) -> ArrayDataset:
        """Return rows in memory that have the weighted means and variances of all rows."""

    def drop_negligible_weights(self) -> Dataset:
        """Exclude from `sample` the rows whose total weight is negligible.

        They do not affect the loss, but their extreme values would affect the scaling.
        """

    def to_sample_fraction(self, fraction: float, fold_count: int = 1) -> float:
        """Return the fraction of `sample` that gives each fold `fraction` of all rows."""

    def select_training_rows(self, split: Split) -> Dataset:
        """Return all rows except the validation rows of `split`, which divides `sample`."""

    def assign_member(self, index: int, member_count: int) -> Dataset:
        """Return the dataset for one of `member_count` models that train concurrently."""

    def make_objective(
        self, model: Model, loss: Loss, thread_count: int | None, frozen: bytes = b""
    ) -> Objective:
        """Return the objective of `model` and `loss`. `frozen` has a flag for each segment."""


class Objective(Protocol):
    """The mean loss of a model on a dataset, as a function of the model's live parameters."""

    @property
    def data(self) -> Dataset: ...

    def compute_loss(self, gradient: Array | None = None, batch_size: int = 0) -> float:
        """Return the loss, and fill any `gradient`. `batch_size` limits a custom loss's rows."""

    def estimate_loss(self) -> float:
        """Return the loss on a few rows."""

    def make_optimizer(self, solver: Any) -> Any:
        """Return the optimizer of a stochastic `solver` in the form that `train_epoch` takes."""

    def train_epoch(
        self,
        optimizer: Any,
        learning_rate: float,
        epoch_index: int,
        epoch_count: int,
        seconds_left: float,
        /,
    ) -> tuple[float, int]:
        """Return the mean loss of the epoch's batches, and the number of rows trained on."""

    def cancel(self) -> None:
        """End the epoch that another thread is training, and any later one."""
