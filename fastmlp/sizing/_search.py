"""Search over hidden layer sizes by successive halving."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from threading import Event
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmlp import _core
from fastmlp._network import Network
from fastmlp._training.progress import ProgressBar
from fastmlp._utils.blas import limit_blas_threads
from fastmlp._utils.parallel import Item, Result, map_in_threads
from fastmlp.sizing._candidates import Candidate, refit_with_defaults, train_round
from fastmlp.sizing._context import HiddenSizes, SearchContext, make_search_context
from fastmlp.sizing._criterion import rules
from fastmlp.sizing._trials import Selection, make_selection, select_candidate

_ROUND_BUDGETS = (1, 3, 9)
_REDUCTION_FACTOR = 3  # one in this many candidates advances to the next round
_WIDTH_GRID_BY_DEPTH = {
    1: (1, 2, 3, 4, 6, 8, 11, 16, 23, 32, 64, 128, 256),
    2: (4, 8, 16, 32, 64, 128),
}
_RESTARTS_PER_ROUND = 2


def search(
    X: ArrayLike,
    y: ArrayLike,
    *,
    task: str,
    target_error: float | None = None,
    seed: int | np.random.Generator | None = None,
    sample_weight: ArrayLike | None = None,
    activation: str = "tanh",
    validation: float = 0.2,
    max_seconds: float | None = None,
    threads: int | None = None,
    like: Network | None = None,
    **loss_options: Any,
) -> Selection:
    """Find the smallest network whose validation loss is within one standard error of the best.

    The candidates are the sizes from `rules` and a grid of widths with one and two hidden layers.
    Widths above 4 are capped so that there are no more parameters than training targets.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (rows, inputs)
    y : array-like of shape (rows,) or (rows, outputs)
        For classification, labels of any type, or a column of probabilities for each class.
    task : "regression" or "classification"
    target_error : float, optional
        Select instead the smallest network whose validation error is at least one standard error
        below this value. The error is the RMSE divided by the targets' standard deviation, or the
        misclassification rate. If no network qualifies, warn and use the default selection.
    seed : int or numpy.random.Generator, optional
        Makes the result reproducible for any number of threads, unless `max_seconds` is reached.
    sample_weight : array-like of shape (rows,), optional
    activation : str
        The activation of every hidden layer.
    validation : float
        The fraction of rows in the validation set, on which candidates are compared.
    max_seconds : float, optional
        The time limit. When it is reached, the partly trained candidates are compared.
    threads : int, optional
        The number of candidates that train concurrently; by default, one per core. Inside
        `joblib.parallel_config`, they run on that backend instead.
    like : Network, optional
        A template for the candidates' input stage, output layer, scalings and dtype. `y` must
        then have the format that its `fit` accepts.
    **loss_options
        `loss`, `quantile`, `huber_delta` and `label_smoothing`, as in `Network.fit`.
    """
    _core.check_thread_count(threads)
    context = make_search_context(
        X,
        y,
        sample_weight,
        task=task,
        like=like,
        loss_options=loss_options,
        activation=activation,
        seed=seed,
        validation_fraction=validation,
        max_seconds=max_seconds,
        target_error=target_error,
    )
    candidates = _run_successive_halving(context, threads)
    selected, _ = select_candidate(context, candidates)
    candidates = [refit_with_defaults(context, c) if c is selected else c for c in candidates]
    return make_selection(context, candidates)


def search_hidden_sizes(context: SearchContext, thread_count: int | None) -> HiddenSizes:
    """Return only the selected sizes, for a caller that trains its own model."""
    selected, _ = select_candidate(context, _run_successive_halving(context, thread_count))
    return selected.hidden_sizes


def _run_successive_halving(context: SearchContext, thread_count: int | None) -> list[Candidate]:
    """Return the best candidate of each trained architecture. At least one is always trained."""
    active = [Candidate(context.make_model(sizes)) for sizes in _list_hidden_sizes(context)]
    best_by_sizes: dict[HiddenSizes, Candidate] = {}
    for round_count, budget in enumerate(_ROUND_BUDGETS, 1):
        active = map_candidates(
            partial(_train_unless_expired, context, budget), active, thread_count
        )
        for candidate in active:
            if candidate.loss < math.inf:  # It was trained before the deadline.
                previous = best_by_sizes.get(candidate.hidden_sizes, candidate)
                best_by_sizes[candidate.hidden_sizes] = min(
                    candidate, previous, key=lambda c: c.loss
                )
        if not context.seconds_left or round_count == len(_ROUND_BUDGETS):
            break
        selected, _ = select_candidate(context, best_by_sizes.values())
        remaining = [best_by_sizes[sizes] for sizes in {c.hidden_sizes for c in active}]
        if context.is_within_target_error(selected.model):  # Only a smaller one can replace it.
            remaining = [c for c in remaining if c.parameter_count < selected.parameter_count]
        active = _promote_candidates(remaining, selected)
        active += _make_restarts(context, best_by_sizes.values(), selected, round_count)
    return list(best_by_sizes.values()) or [train_round(context, 1, active[0])]


def _list_hidden_sizes(context: SearchContext) -> list[HiddenSizes]:
    """Return the sizes to train. Those from `rules` are first, in case `max_seconds` is short."""
    max_widths = {depth: context.compute_max_width(depth) for depth in _WIDTH_GRID_BY_DEPTH}

    def cap_and_sort_sizes(uncapped: Iterable[HiddenSizes]) -> list[HiddenSizes]:
        capped = {
            tuple(min(width, max_widths[len(sizes)]) for width in sizes) for sizes in uncapped
        }
        return sorted(
            capped, key=lambda sizes: (context.make_architecture(sizes).parameter_count, sizes)
        )

    layer_sizes = context.architecture.layer_sizes
    rule_sizes = cap_and_sort_sizes(rules(layer_sizes[0], layer_sizes[-1]).values())
    grid_sizes = cap_and_sort_sizes(
        (width,) * depth for depth, widths in _WIDTH_GRID_BY_DEPTH.items() for width in widths
    )
    return rule_sizes + [sizes for sizes in grid_sizes if sizes not in rule_sizes]


def _train_unless_expired(
    context: SearchContext, budget: int, candidate: Candidate, cancel_event: Event | None
) -> Candidate:
    if not context.seconds_left:
        return candidate
    return train_round(context, budget, candidate, cancel_event)


def _promote_candidates(candidates: list[Candidate], selected: Candidate) -> list[Candidate]:
    """Return the best third of `candidates`, `selected`, and the best candidate smaller than it."""
    ranked = sorted(candidates, key=lambda candidate: (candidate.loss, candidate.hidden_sizes))
    smaller = [c for c in ranked if c.parameter_count < selected.parameter_count]
    promoted = [*ranked[: math.ceil(len(ranked) / _REDUCTION_FACTOR)], selected, *smaller[:1]]
    unique = {candidate.hidden_sizes: candidate for candidate in promoted}
    # Starting the largest candidates first balances the load of the threads.
    return sorted(unique.values(), key=lambda candidate: -candidate.parameter_count)


def _make_restarts(
    context: SearchContext, candidates: Iterable[Candidate], selected: Candidate, round_count: int
) -> list[Candidate]:
    """Return reinitialized candidates for the widest single layers smaller than `selected`.

    A layer that is barely wide enough often converges to a poor local minimum.
    """
    smaller_sizes = [
        candidate.hidden_sizes
        for candidate in candidates
        if len(candidate.hidden_sizes) == 1 and candidate.parameter_count < selected.parameter_count
    ]
    return [
        Candidate(context.make_model(sizes, restart_index=round_count), round_count=round_count)
        for sizes in sorted(smaller_sizes)[-_RESTARTS_PER_ROUND:]
    ]


def map_candidates(
    function: Callable[[Item, Event | None], Result],
    candidates: Sequence[Item],
    thread_count: int | None,
) -> list[Result]:
    """Map `function` on the caller's joblib backend if there is one, and otherwise in threads.

    In threads, `function` also receives an event, and must return soon after it is set.
    """
    if job_count := _get_joblib_job_count():
        from joblib import Parallel, delayed

        return Parallel(job_count)(delayed(function)(candidate, None) for candidate in candidates)
    cancel_event = Event()
    bar = ProgressBar(len(candidates), "candidate")

    def process_candidate(candidate: Item) -> Result:
        result = function(candidate, cancel_event)
        bar.advance()
        return result

    thread_count = thread_count or _core.get_thread_limit()
    with limit_blas_threads(1), closing(bar):
        return map_in_threads(process_candidate, candidates, thread_count, cancel_event.set)


def _get_joblib_job_count() -> int:
    """Return `n_jobs` for the joblib backend that the caller configured, or 0 if there is none."""
    parallel: Any = sys.modules.get("joblib.parallel")
    if parallel is None:
        return 0
    backend, job_count = parallel.get_active_backend()
    is_local = isinstance(backend, parallel.LokyBackend | parallel.ThreadingBackend)
    # joblib itself activates a local backend, both by default and inside its workers.
    if is_local and (backend.nesting_level or job_count in (None, 1)):
        return 0
    return job_count or -1
