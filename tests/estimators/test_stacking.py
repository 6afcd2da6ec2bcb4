"""Stacking weights for base predictions with known errors."""

import numpy as np
import pytest

from fastmlp import MLPRegressor
from fastmlp._utils.blas import limit_blas_threads
from fastmlp.estimators._fitting import stacking
from fastmlp.estimators._fitting.stacking import fit_weights


@pytest.mark.parametrize("output_count", [1, 2, 5, 30])
def test_inaccurate_linear_branch_does_not_degrade_accurate_members(output_count, monkeypatch):
    calls = []

    def record_call(*arguments):
        calls.append(arguments)
        return fit_weights(*arguments)

    monkeypatch.setattr(stacking, "fit_weights", record_call)
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(4000, 3)), rng.normal(size=(4000, output_count))
    MLPRegressor(max_iter=1, random_state=0).fit(X, y.squeeze())
    _, constant, validation, task, effective_rows = calls[0]
    offset, scale = constant.architecture.output_scaling
    targets = (validation.targets[validation.get_row_indices()] - offset) / scale

    for member_noise in np.geomspace(3e-4, 0.1, 60):
        linear_noise = rng.uniform(0.05, 0.6, output_count)
        member_predictions = targets + member_noise * rng.normal(size=targets.shape)
        linear_errors = linear_noise * rng.normal(size=targets.shape)
        linear_predictions = (1 - linear_noise**2) * targets + linear_errors
        base_predictions = np.stack([member_predictions, linear_predictions], axis=1)
        with limit_blas_threads(1):  # fit applies the same limit
            weights = fit_weights(base_predictions, constant, validation, task, effective_rows)
        stacked_error = np.mean((weights.combine(base_predictions) - targets) ** 2)
        assert stacked_error < 1.1 * np.mean((member_predictions - targets) ** 2)
