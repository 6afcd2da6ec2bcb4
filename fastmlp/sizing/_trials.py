"""Selection among trained candidates, and the result types of `search` and `grow`.

Pickles refer to `Trial` and `Selection` by this module's name.
"""

from collections.abc import Iterable
from typing import NamedTuple

from fastmlp._network import Network, wrap_model
from fastmlp._utils.arrays import Array
from fastmlp._utils.checks import warn_caller
from fastmlp.sizing._candidates import Candidate
from fastmlp.sizing._context import SearchContext


class Trial(NamedTuple):
    """One trained architecture. `validation_loss` is in standardized units."""

    hidden_layer_sizes: tuple[int, ...]
    n_parameters: int
    validation_loss: float
    rounds: int  # training rounds; fewer for the candidates that `search` eliminated
    seconds: float


class Selection(NamedTuple):
    """The smallest trial that meets `target_error`, or is within one standard error of the best.

    Attributes
    ----------
    hidden_layer_sizes : tuple of int
    network : Network
        The selected network, which was not trained on the validation rows.
    trials : list of Trial
        Every trained architecture, sorted by ascending parameter count.
    standard_error : float
        The standard error of the lowest validation loss.
    classes : array or None
        The label of each output unit, if `y` contained class labels.
    """

    hidden_layer_sizes: tuple[int, ...]
    network: Network
    trials: list[Trial]
    standard_error: float
    classes: Array | None

    def __repr__(self) -> str:
        return f"Selection(hidden_layer_sizes={self.hidden_layer_sizes}, {len(self.trials)} trials)"


def select_candidate(
    context: SearchContext, candidates: Iterable[Candidate]
) -> tuple[Candidate, float]:
    """Return the selected candidate and the standard error of the lowest validation loss.

    The smallest candidate within `target_error` is selected. If there is none, the smallest
    within one standard error of the lowest loss is selected.
    """
    ranked = sorted(candidates, key=lambda candidate: candidate.loss)
    best = ranked[0]
    standard_error = context.estimate_standard_error(best.model)
    for candidate in sorted(ranked, key=lambda candidate: candidate.parameter_count):
        if context.is_within_target_error(candidate.model):
            return candidate, standard_error
    eligible = [best, *(other for other in ranked if other.loss <= best.loss + standard_error)]
    return min(eligible, key=lambda candidate: candidate.parameter_count), standard_error


def make_selection(context: SearchContext, candidates: list[Candidate]) -> Selection:
    """Return the public result, with a warning if no candidate meets `target_error`."""
    selected, standard_error = select_candidate(context, candidates)
    if context.target_error is not None and not context.is_within_target_error(selected.model):
        warn_caller(
            f"no candidate has a validation error at least one standard error below "
            f"target_error={context.target_error:g}; the selected network's error is "
            f"{context.estimate_error(selected.model).value:.3g}"
        )
    trials = [
        Trial(c.hidden_sizes, c.parameter_count, c.loss, c.round_count, c.seconds)
        for c in candidates
    ]
    trials.sort(key=lambda trial: trial.n_parameters)
    network = wrap_model(selected.model)
    return Selection(selected.hidden_sizes, network, trials, standard_error, context.classes)
