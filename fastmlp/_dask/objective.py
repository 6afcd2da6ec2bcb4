"""The `Objective` of a partitioned dataset."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastmlp._dask.local_sgd import LocalSGD
from fastmlp._data.array_dataset import ArrayDataset
from fastmlp._model.losses import Loss
from fastmlp._model.model import Model
from fastmlp._training.solvers.stochastic import StochasticSolver
from fastmlp._utils.arrays import Array

if TYPE_CHECKING:
    from fastmlp._dask.dataset import PartitionedDataset


class PartitionedObjective:
    def __init__(
        self,
        data: PartitionedDataset,
        model: Model,
        loss: Loss,
        thread_count: int | None,
        frozen: bytes,
    ) -> None:
        self.data = data
        self._model = model
        self._thread_count = thread_count or (1 if data.executor.is_remote else None)
        self._chunk_arguments = loss, self._thread_count, frozen
        self._sample_objective = data.sample.make_objective(model, loss, thread_count, frozen)
        self._is_cancelled = False

    def compute_loss(self, gradient: Array | None = None, batch_size: int = 0) -> float:
        model = self._model.select_solver("")  # the workers do not need the solver state
        task = partial(_sum_losses, model, self._chunk_arguments, gradient is not None, batch_size)
        means = self.data.map_reduce(task) / self.data.row_count
        if gradient is not None:
            gradient[...] = means[1:]
        return float(means[0])

    def estimate_loss(self) -> float:
        return self._sample_objective.estimate_loss()

    def make_optimizer(self, solver: StochasticSolver) -> LocalSGD:
        solver.compile_optimizer()  # validates the options and allocates the solver state
        if not solver.options.shuffle:
            raise ValueError(
                "shuffle=False is not supported on a Dask collection, whose partitions are "
                "interleaved. To keep their order, call partial_fit on each in turn"
            )
        return LocalSGD(solver, self.data, self._thread_count)

    def train_epoch(
        self,
        optimizer: LocalSGD,
        learning_rate: float,
        epoch_index: int,
        epoch_count: int,
        seconds_left: float,
    ) -> tuple[float, int]:
        return optimizer.train_epoch(
            learning_rate, epoch_index, epoch_count, seconds_left, lambda: self._is_cancelled
        )

    def cancel(self) -> None:
        self._is_cancelled = True


def _sum_losses(
    model: Model,
    arguments: tuple[Any, ...],
    include_gradient: bool,
    batch_size: int,
    chunk: ArrayDataset,
) -> Array:
    """Return the chunk's total loss, followed by its gradient if `include_gradient`."""
    gradient = model.architecture.allocate_parameters() if include_gradient else None
    loss = chunk.make_objective(model, *arguments).compute_loss(gradient, batch_size)
    return chunk.row_count * np.append(loss, () if gradient is None else gradient)
