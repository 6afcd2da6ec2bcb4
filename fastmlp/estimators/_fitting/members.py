"""Concurrent training of ensemble members, each on its own rows."""

import math
from contextlib import closing
from dataclasses import replace
from time import perf_counter

from fastmlp import _core
from fastmlp._data.array_dataset import Split
from fastmlp._model.model import Model
from fastmlp._training.callbacks import Callback, TrainerState
from fastmlp._training.progress import ProgressBar
from fastmlp._training.trainer import Trainer
from fastmlp._utils.parallel import map_in_threads
from fastmlp.estimators._fitting.callbacks import Scheduler, ValidationScore, make_callbacks
from fastmlp.estimators._fitting.context import FitContext, FitResult
from fastmlp.estimators._fitting.hyperparameters import Hyperparameters

_MAX_TIMED_ROWS = 8192
_MAX_TIMING_FRACTION = 0.125  # of the time budget
_TIMING_MARGIN = 1.15


class Member:
    """One model with its rows, options and callbacks."""

    def __init__(
        self,
        context: FitContext,
        index: int,
        model: Model,
        params: Hyperparameters,
        split: Split | None,
    ) -> None:
        """`split` divides `context.data.sample`. Without one, the member trains on all rows."""
        self.model = model
        data = context.data
        if split and not context.validation:
            data = data.select_training_rows(split)
        self.data = data.assign_member(index, params.members)
        self.options = params.to_options(context.task)
        self._checkpoint = context.checkpoint.get_entry(index)
        self.scheduler = Scheduler(params, bool(split and params.early_stopping))
        self.scheduler.row_count = context.log.scheduler_state.row_count
        # A score costs a second pass, so it is computed only if the user asked for validation.
        self.score = None
        if split and (context.validation or params.get_explicit_param("early_stopping")):
            self.score = ValidationScore(context.task, split.validation)
        is_validated = self.scheduler.monitors_validation or self.score
        self._validation = split.validation if split and is_validated else None
        params = params._replace(verbose=False) if index else params
        self._callbacks = make_callbacks(params, context.task, self.scheduler, self.score)

    def make_trainer(
        self, thread_count: int | None, max_seconds: float, progress: Callback
    ) -> Trainer:
        return Trainer(
            self.model,
            self.data,
            replace(self.options, threads=thread_count, max_seconds=max_seconds),
            self._validation,
            [*self._callbacks, progress],
            restore_best=self.scheduler.monitors_validation,
            checkpoint=self._checkpoint,
        )


class _SharedProgress(Callback):
    def __init__(self, bar: ProgressBar) -> None:
        self._bar = bar

    def on_epoch_end(self, state: TrainerState) -> None:
        self._bar.advance(state.history)


def train_members(
    context: FitContext, params: Hyperparameters, members: list[Member], max_seconds: float
) -> tuple[list[Model], FitResult]:
    """Return the trained models, and a result that describes the first.

    After Ctrl-C, the other members that have not finished an epoch are omitted.
    """
    trainers, interruption = _run_trainers(params, members, max_seconds)
    first = members[0]
    history = trainers[0].state.history
    if history.stop_reason == "patience" and params.verbose:
        print(f"No gain of {params.tol:g} in {params.n_iter_no_change} epochs. Stopping.")
    state = first.scheduler.copy_state()
    if first.scheduler.monitors_validation:  # `best_loss_` is a training loss
        state = state._replace(best_loss=math.inf)
    log = context.log.append_fit(history, first.score.scores if first.score else [], state)
    # A schedule is meant to use all of its epochs.
    limits = {"max_evaluations": "max_fun", "epochs": "" if first.options.schedule else "max_iter"}
    limit = limits.get(history.stop_reason, "")
    models = [
        trainer.model
        for index, trainer in enumerate(trainers)
        if not (index and interruption) or trainer.state.history.loss
    ]
    return models, FitResult(models[0], log, params, None, limit, interruption)


def estimate_max_epochs(members: list[Member], time_budget_seconds: float) -> float:
    """Return the epoch count that takes `time_budget_seconds`, by timing a subsample."""
    first = members[0]
    if time_budget_seconds == math.inf or not first.options.schedule:
        return math.inf
    concurrency = (
        first.data.remote_thread_count or first.options.threads or _core.get_thread_limit()
    )
    wave_count = math.ceil(len(members) / concurrency)
    subsample = first.data.sample.subsample(_MAX_TIMED_ROWS)
    max_seconds = _MAX_TIMING_FRACTION * time_budget_seconds
    options = replace(first.options, epochs=1, threads=1, max_seconds=max_seconds)
    seconds = Trainer(first.model.copy(), subsample, options).train().seconds
    epoch_seconds = wave_count * seconds * first.data.row_count / subsample.row_count
    return max(int(time_budget_seconds / (_TIMING_MARGIN * epoch_seconds + 1e-9)), 1)


def _run_trainers(
    params: Hyperparameters, members: list[Member], max_seconds: float
) -> tuple[list[Trainer], KeyboardInterrupt | None]:
    """Return the trainers that started, in order, and the Ctrl-C that ended them, if any."""
    deadline = perf_counter() + max_seconds
    thread_count = params.n_jobs or _core.get_thread_limit()
    is_remote = bool(members[0].data.remote_thread_count)  # then a local thread only waits
    worker_count = len(members) if is_remote else min(thread_count, len(members))
    own_threads = params.n_jobs if worker_count == 1 or is_remote else thread_count // worker_count
    bar = ProgressBar(len(members) * params.max_iter, "epoch", False if params.verbose else None)
    trainers: dict[int, Trainer] = {}

    def train_member(index: int) -> None:
        remaining_waves = math.ceil((len(members) - index) / worker_count)
        seconds = max(deadline - perf_counter(), 0) / remaining_waves
        trainers[index] = members[index].make_trainer(own_threads, seconds, _SharedProgress(bar))
        trainers[index].train()

    def cancel_trainers() -> None:
        for trainer in list(trainers.values()):
            trainer.cancel()

    interruption = None
    try:
        with closing(bar):
            map_in_threads(train_member, range(len(members)), worker_count, cancel_trainers)
    except KeyboardInterrupt as error:
        if 0 not in trainers:
            raise
        interruption = error
    return [trainers[index] for index in sorted(trainers)], interruption
