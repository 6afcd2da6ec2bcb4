"""Selection of the L2 penalty by the Bayesian evidence (MacKay 1992).

MacKay's update assumes a fixed curvature. In a network with redundant units, a larger penalty also
deactivates some of them, so the update converges to a penalty that is too low and those units fit
noise. After it has converged, the penalty is raised in stages while the evidence improves.

MacKay gives every parameter a prior. Biases have none here, which would leave the evidence
undefined, so γ and the evidence are approximations that count the hidden biases as penalized.
"""

import math
from enum import IntEnum

import numpy as np

from fastmlp._utils.arrays import Array
from fastmlp._utils.blas import call_interruptible

_INITIAL_PENALTY = 0.01  # on the summed loss
_MIN_RELATIVE_L2 = 1e-13  # of the largest curvature; smaller eigenvalues are rounding error
# Early in training, unfitted signal is mistaken for noise. An unlimited update would then raise
# the penalty until the network is constant.
_MAX_UPDATE_GROWTH = 1.1
_MIN_UPDATES = 40
_STAGE_GROWTH = 1.6
_INTERPOLATING_FRACTION = 0.8
_INTERPOLATING_STAGES = 4  # skipped while γ is near the target count, where l2 has little effect
_MIN_EFFECTIVE_WEIGHTS = 0.1
_MAX_FLOAT = 1e300
_EVALUATION_INTERVAL = 5  # steps between evaluations of the evidence
_CONVERGENCE_TOLERANCE = 0.5  # of the log evidence
_STOPPING_DECREASE = 4.0  # of the log evidence


class _Phase(IntEnum):
    UPDATING = 0
    INCREASING = 1
    DONE = 2


class Evidence:
    """The search for l2. Its state is the array `state` and the best stage's parameters."""

    STATE_SIZE = 8

    def __init__(
        self, state: Array, best_parameters: Array, row_count: int, output_count: int
    ) -> None:
        self._state = state
        self._best_parameters = best_parameters
        self._row_count = row_count
        self._output_count = output_count

    @property
    def l2(self) -> float:
        return float(self._state[0])

    @property
    def effective_parameters(self) -> float:
        """γ: the number of directions in weight space that the data, not the prior, determine."""
        return float(self._state[1])

    @property
    def is_done(self) -> bool:
        return self._state[2] == _Phase.DONE

    def reset_state(self) -> None:
        self._state[:] = 0
        self._state[0] = _INITIAL_PENALTY / self._row_count

    def update_l2(
        self, curvature: Array, loss: float, squared_weights: float, parameters: Array
    ) -> None:
        """Set l2 for the next step. At the end, copy the best stage to `parameters`."""
        l2, gamma, phase, steps, previous, best, best_l2, best_gamma = self._state.tolist()
        is_evaluated = steps % _EVALUATION_INTERVAL == 0
        if phase == _Phase.UPDATING or is_evaluated:
            l2 = max(l2, _MIN_RELATIVE_L2 * curvature.diagonal().max())
            ratios = call_interruptible(np.linalg.eigvalsh, curvature).clip(0) / l2
            gamma = np.sum(ratios / (1 + ratios))
        has_converged = False
        if is_evaluated:
            evidence = self._compute_log_evidence(ratios, loss + l2 / 2 * squared_weights)
            has_converged = steps >= _MIN_UPDATES and evidence < previous + _CONVERGENCE_TOLERANCE
            previous = evidence
        if has_converged and (phase == _Phase.UPDATING or evidence > best):
            best, best_l2, best_gamma = evidence, l2, gamma
            self._best_parameters[...] = parameters
        is_flat = gamma < self._output_count + _MIN_EFFECTIVE_WEIGHTS
        if has_converged and (evidence < best - _STOPPING_DECREASE or is_flat):
            l2, gamma, phase = best_l2, best_gamma, _Phase.DONE
            parameters[...] = self._best_parameters
        elif has_converged:
            is_interpolating = (
                gamma > _INTERPOLATING_FRACTION * self._row_count * self._output_count
            )
            l2 *= _STAGE_GROWTH ** (_INTERPOLATING_STAGES if is_interpolating else 1)
            phase, previous = _Phase.INCREASING, -_MAX_FLOAT
        elif phase == _Phase.UPDATING:
            l2 = min(
                _MAX_UPDATE_GROWTH * l2, self._compute_mackay_update(gamma, loss, squared_weights)
            )
        self._state[:] = l2, gamma, phase, steps + 1, previous, best, best_l2, best_gamma

    def _compute_mackay_update(self, gamma: float, loss: float, squared_weights: float) -> float:
        """Return the noise variance Σe² / (targets - γ) over the weight variance Σw² / γ."""
        noise = 2 * loss / max(self._row_count * self._output_count - gamma, 1)
        effective_weights = max(gamma - self._output_count, _MIN_EFFECTIVE_WEIGHTS)
        return noise * effective_weights / squared_weights if squared_weights else math.inf

    def _compute_log_evidence(self, ratios: Array, penalized_loss: float) -> float:
        """Return the log evidence at the most probable noise level, up to a constant."""
        misfit = (
            self._row_count * self._output_count * math.log(max(penalized_loss, 1 / _MAX_FLOAT))
        )
        return -float(misfit + np.log1p(ratios).sum()) / 2
