"""Epochs of SGD, Adam or SOAP on shards, by local SGD.

In each round, every shard of one replica group trains a copy of the model, and the copies are
averaged. Ensemble members use different groups at the same time, so they need less averaging.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastmlp._dask.blocks import CHUNK_BYTES, ChunkReader, RowBlock, read_slices
from fastmlp._model.model import Model
from fastmlp._training.options import Options
from fastmlp._training.schedules import Schedule
from fastmlp._training.solvers.base import EpochProgress
from fastmlp._training.solvers.stochastic import StochasticSolver
from fastmlp._utils.arrays import Array

if TYPE_CHECKING:
    from fastmlp._dask.dataset import PartitionedDataset

_MAX_BLOCKS_PER_CHUNK = 64
# Work is measured in rows times parameters.
_WORK_PER_ROUND = 3e9  # about a quarter of a second
_ROW_OVERHEAD = 1000
_MIN_ROUNDS_PER_REPLICA = 10  # over the whole run
_MIN_BATCH_SIZE = 32
_MAX_OUTER_MOMENTUM = 0.7
_OUTER_VELOCITY_KEY = "outer_velocity"


class _ReplicaConfig(NamedTuple):
    """What a worker needs to build its own solver."""

    solver_type: type[StochasticSolver]
    options: Options
    batch_size: int
    schedule: Schedule
    reader: ChunkReader
    thread_count: int | None


class _Round(NamedTuple):
    slices: list[tuple[int, int]]  # the index and the slice count of each chunk
    learning_rate: float
    run_index: int  # among the rounds of all epochs
    run_count: int
    seconds_left: float


class LocalSGD:
    def __init__(
        self, solver: StochasticSolver, data: PartitionedDataset, thread_count: int | None
    ) -> None:
        self._model = solver.model
        self._run_state = solver.run_state
        self._data = data
        shard_count = len(data.shards)
        work = data.row_count * (len(solver.parameters) + _ROW_OVERHEAD) / _WORK_PER_ROUND
        max_replicas = math.isqrt(int(work * solver.epoch_count / _MIN_ROUNDS_PER_REPLICA))
        replica_count = max(min(shard_count // data.member_count, max_replicas), 1)
        groups = np.array_split(np.arange(shard_count), shard_count // replica_count)
        self._replica_groups = [
            groups[(data.member_index + i) % len(groups)].tolist() for i in range(len(groups))
        ]
        # A shard's blocks form sets. A chunk is one slice of every block in a set.
        self._set_count = math.ceil(max(map(len, data.shards)) / _MAX_BLOCKS_PER_CHUNK)
        self._rounds_per_set = math.ceil(work / shard_count / self._set_count)
        shard_rounds = shard_count * self._set_count * self._rounds_per_set
        bytes_per_round = data.row_count * data.bytes_per_row / shard_rounds
        self._chunks_per_round = math.ceil(bytes_per_round / CHUNK_BYTES)
        # The replicas divide each batch, so that an epoch has as many steps as in memory.
        batch_size = max(
            solver.batch_size // replica_count, min(solver.batch_size, _MIN_BATCH_SIZE)
        )
        self._rate_factor = math.sqrt(batch_size / solver.batch_size)
        self._outer_momentum = min(1 - 1 / replica_count, _MAX_OUTER_MOMENTUM)
        if replica_count > 1:
            self._run_state.arrays[_OUTER_VELOCITY_KEY] = np.zeros_like(solver.parameters)
        options = replace(solver.options, callback=None)
        self._config = _ReplicaConfig(
            type(solver), options, batch_size, solver.schedule, data.reader, thread_count
        )

    def train_epoch(
        self,
        learning_rate: float,
        epoch_index: int,
        epoch_count: int,
        seconds_left: float,
        is_cancelled: Callable[[], bool],
    ) -> tuple[float, int]:
        """Return the mean loss of the epoch's batches, and the number of rows trained on."""
        deadline = perf_counter() + seconds_left
        state = self._run_state
        rng = np.random.default_rng([self._model.solver_state.seed, epoch_index])
        order = rng.permutation(self._set_count * self._rounds_per_set).tolist()
        rounds = list(product(order, self._replica_groups))
        chunk_count = self._chunks_per_round
        run_count = min(len(rounds) * epoch_count, sys.maxsize // chunk_count)
        for i in range(round(state.progress.fraction * len(rounds)), len(rounds)):
            if is_cancelled() or (seconds := deadline - perf_counter()) <= 0:
                break
            if i and state.on_progress:
                state.on_progress()
            position, replicas = rounds[i]
            round_in_set, set_index = divmod(position, self._set_count)
            slice_count = self._rounds_per_set * chunk_count
            slices = [(round_in_set * chunk_count + j, slice_count) for j in range(chunk_count)]
            rate = learning_rate * self._rate_factor
            plan = _Round(slices, rate, epoch_index * len(rounds) + i, run_count, seconds)
            loss, row_count = self._run_round(plan, set_index, replicas)
            state.progress = EpochProgress(
                (i + 1) / len(rounds),
                state.progress.total_loss + loss,
                state.progress.row_count + row_count,
            )
            if not math.isfinite(loss):
                break
        _, total_loss, row_count = state.progress
        state.progress = EpochProgress()
        return total_loss / max(row_count, 1), row_count

    def _run_round(self, plan: _Round, set_index: int, replicas: list[int]) -> tuple[float, int]:
        model = self._model
        task = partial(_train_replica, self._config, model, plan)
        shards = self._data.shards
        calls = [
            (i, partial(task, i == replicas[0]), shards[i][set_index :: self._set_count])
            for i in replicas
        ]
        copies, states, losses, row_counts = zip(*self._data.executor.run_calls(calls), strict=True)
        if any(row_counts):
            model.parameters[...] = self._average_parameters(np.array(copies), row_counts)
            for key, array in states[0].items():  # the first replica's moments represent all
                model.solver_state.arrays[key][...] = array
        return sum(losses), sum(row_counts)

    def _average_parameters(self, copies: Array, row_counts: tuple[int, ...]) -> Array:
        """Apply the mean update with Nesterov momentum, because averaging shortens it."""
        if len(copies) == 1:
            return copies[0]
        parameters = self._model.parameters
        velocity = self._run_state.arrays[_OUTER_VELOCITY_KEY]
        with np.errstate(all="ignore"):  # the trainer reports divergence
            update = np.average(copies - parameters, axis=0, weights=row_counts)
            velocity[...] = self._outer_momentum * velocity + update
            return parameters + update + self._outer_momentum * velocity


def _train_replica(
    config: _ReplicaConfig, initial: Model, plan: _Round, return_state: bool, *blocks: RowBlock
) -> tuple[Array, dict[str, Array], float, int]:
    """Return the trained parameters, the solver state if requested, the total loss and the rows."""
    deadline = perf_counter() + plan.seconds_left
    model = initial.copy()
    options = config.options
    solver = config.solver_type(model, options)
    solver.batch_size = config.batch_size
    solver.schedule = config.schedule
    optimizer = solver.compile_optimizer()
    total_loss = 0.0
    total_rows = 0
    chunk_count = len(plan.slices)
    # Each chunk counts as an epoch of the compiled optimizer, which advances the schedule.
    for index, chunk_slice in enumerate(
        plan.slices if blocks else (), plan.run_index * chunk_count
    ):
        chunk = config.reader.to_dataset(read_slices(blocks, *chunk_slice))
        if chunk.row_count and (seconds := deadline - perf_counter()) > 0:
            objective = chunk.make_objective(
                model, options.loss, config.thread_count, options.frozen
            )
            loss, row_count = objective.train_epoch(
                optimizer, plan.learning_rate, index, plan.run_count * chunk_count, seconds
            )
            total_loss += loss * row_count if row_count else 0
            total_rows += row_count
    state = model.solver_state.arrays if return_state else {}
    return model.parameters, state, total_loss, total_rows
