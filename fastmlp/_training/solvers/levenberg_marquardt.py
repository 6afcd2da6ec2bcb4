"""Levenberg-Marquardt, for squared error."""

import numpy as np

from fastmlp import _core
from fastmlp._data.dataset import Objective
from fastmlp._history import History
from fastmlp._training.solvers.evidence import Evidence
from fastmlp._training.solvers.full_batch import FullBatchSolver
from fastmlp._utils.arrays import Array
from fastmlp._utils.blas import call_interruptible, limit_blas_threads

MAX_PARAMETERS = 5000  # their normal matrix takes 200 MB, and a step takes seconds

_BLOCK_COLUMNS = 1024  # of the Jacobian per product; enough for BLAS's peak speed
_PARAMETERS_PER_THREAD = 200  # with fewer, waking BLAS's threads costs more than it saves
# Damping is relative to the largest diagonal entry of JᵀJ.
_INITIAL_DAMPING = 0.1
_MIN_DAMPING = 1e-15
_MAX_DAMPING = 1e8
_MIN_FLOAT32_DAMPING = 1e-6  # the minimum damping for float32 matrix products


class LevenbergMarquardt(FullBatchSolver):
    """Solves (JᵀJ / rows + l2 + damping) step = -gradient, in float64 for either dtype."""

    default_epoch_count = 500
    supports_bayes_l2 = True
    supports_partitions = False

    def start(self, objective: Objective) -> None:
        super().start(objective)
        size = len(self.parameters)
        self._output_count = self.model.architecture.output_count
        if not (loss := self.options.loss).is_least_squares:
            raise ValueError(
                f"solver='lm' requires loss='squared_error', not {loss.name!r}; use solver='lbfgs'"
            )
        if size > MAX_PARAMETERS:
            raise ValueError(
                f"solver='lm' takes at most {MAX_PARAMETERS:,} parameters, since its memory "
                f"grows with their square, but this network has {size:,}; use solver='lbfgs' "
                "or 'adam'"
            )
        assert isinstance(objective, _core.Objective)
        self._compute_jacobian = objective.compute_residual_jacobian
        self._block_rows = min(
            max(_BLOCK_COLUMNS // self._output_count, 1), self.objective.data.row_count
        )
        self._block = _core.allocate_padded(
            (size + 1) * self._block_rows * self._output_count, self.parameters.dtype
        )
        self._thread_count = self.options.threads or min(
            _core.get_thread_limit(), max(size // _PARAMETERS_PER_THREAD, 1)
        )
        self._damping = self.get_state_array("damping", (1,), np.float64)
        self._evidence = None
        if self.options.l2 == "bayes":
            self._evidence = Evidence(
                self.get_state_array("evidence", (Evidence.STATE_SIZE,), np.float64),
                self.get_state_array("likeliest"),
                self.objective.data.row_count,
                self._output_count,
            )

    def reset_state(self) -> None:
        self._damping[0] = _INITIAL_DAMPING
        if self._evidence:
            self._evidence.reset_state()

    def take_step(self) -> bool:
        if self._evidence and self._evidence.is_done:
            return False
        try:
            with limit_blas_threads(self._thread_count):
                curvature, gradient = self._compute_normal_equations()
                if not 0 < curvature.trace() < np.inf:
                    return False
                if self._evidence:
                    self._step_with_evidence(self._evidence, curvature, gradient)
                    return True
                return self._take_damped_step(curvature, gradient)
        except MemoryError as error:  # NumPy's error from LAPACK has no message
            raise MemoryError(
                "solver='lm' cannot allocate its square matrices of order "
                f"{len(self.parameters):,}; use solver='lbfgs' or 'adam'"
            ) from error

    def _step_with_evidence(self, evidence: Evidence, curvature: Array, gradient: Array) -> None:
        weights = self.parameters * self.is_penalized
        evidence.update_l2(
            curvature, self.loss, _core.compute_dot(weights, weights), self.parameters
        )
        self.l2 = evidence.l2
        self.evaluate_loss()
        # Convergence at the current `l2` does not stop training: `update_l2` can change it.
        if not (evidence.is_done or self._take_damped_step(curvature, gradient)):
            self.try_step(np.zeros_like(gradient))

    def _compute_normal_equations(self) -> tuple[Array, Array]:
        """Return JᵀJ and Jᵀr as means over rows, from one product of J augmented by r."""
        row_count = self.objective.data.row_count
        size = len(self.parameters)
        total = np.zeros((size + 1, size + 1))
        # The evidence needs the small eigenvalues, whatever the damping.
        requires_float64 = self._evidence or self._damping[0] < _MIN_FLOAT32_DAMPING
        for start in range(0, row_count, self._block_rows):
            self.check_deadline()
            stop = min(start + self._block_rows, row_count)
            block = self._compute_jacobian(start, stop, self._block)
            if requires_float64:
                block = block.astype(np.float64, copy=False)
            total += block @ block.T
        if self.options.frozen:  # zero curvature and gradient give frozen parameters no step
            is_trainable = np.append(self.is_trainable, 1)
            total *= np.outer(is_trainable, is_trainable)
        return total[:-1, :-1] / row_count, total[-1, :-1] / row_count

    def _take_damped_step(self, curvature: Array, gradient: Array) -> bool:
        """Raise the damping until a step lowers the loss, then adjust it by Nielsen's rule."""
        gradient = gradient + self.l2 * self.is_penalized * self.parameters.astype(np.float64)
        penalized_loss = self.penalized_loss
        undamped = curvature.diagonal() + self.l2 * self.is_penalized
        damping = max(self._damping[0], _MIN_DAMPING)
        growth = 2
        unit = undamped.max()
        while damping < _MAX_DAMPING:
            _get_diagonal(curvature)[:] = undamped + damping * unit
            step = _solve_cholesky(curvature, -gradient)
            if step is not None:
                self.try_step(step)
                if self.penalized_loss < penalized_loss:
                    predicted = step @ (damping * unit * step - gradient) / 2
                    gain = (penalized_loss - self.penalized_loss) / predicted
                    self._damping[0] = damping * max(1 / 3, 1 - (2 * gain - 1) ** 3)
                    return True
            damping, growth = damping * growth, 2 * growth
        return False

    def update_history(self, history: History) -> None:
        if self._evidence and history.loss:
            history.l2 = self._evidence.l2
            history.effective_parameters = self._evidence.effective_parameters


def _get_diagonal(matrix: Array) -> Array:
    """Return a writable view of the diagonal."""
    return matrix.reshape(-1)[:: len(matrix) + 1]


def _solve_cholesky(matrix: Array, vector: Array) -> Array | None:
    """Overwrite and return `vector`; None if rounding has left the matrix indefinite."""
    try:
        lower = call_interruptible(np.linalg.cholesky, matrix.T)  # symmetric; avoids a copy
    except np.linalg.LinAlgError:
        return None
    _core.solve_cholesky(np.ascontiguousarray(lower), vector)
    return vector
