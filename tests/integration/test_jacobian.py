"""Jacobians through scalings, encoders and branches."""

import numpy as np
import pytest
from model_cases import CASES, make_network_and_inputs
from reference import compute_central_differences


@pytest.mark.parametrize("case", CASES)
def test_jacobian_matches_central_differences_in_raw_units(case):
    net, X = make_network_and_inputs(case, "float64")
    X = X[2:]  # the step is below the floating-point spacing of the two outliers
    expected = [compute_central_differences(net.predict, x, step=1e-7) for x in X]
    # The output is discontinuous at a category code, so that column is excluded.
    continuous_columns = slice(3) if case.startswith("encoded") else slice(None)
    np.testing.assert_allclose(
        net.jacobian(X)[..., continuous_columns],
        np.array(expected)[..., continuous_columns],
        rtol=1e-5,
        atol=1e-5,
    )
