import numpy as np
import reference
from helpers import make_random_network, make_regression_data


def test_rprop_matches_reference_update_rule():
    X, y = make_regression_data()
    net, reference_net = make_random_network([3, 5, 1]), make_random_network([3, 5, 1])
    expected = reference_net.get_parameters()
    step_sizes = np.full(len(expected), 0.01)
    previous_gradient = np.zeros(len(expected))
    for _ in range(60):
        gradient = reference.compute_loss_and_gradient(reference_net, X, y)[1]
        for i, product in enumerate(gradient * previous_gradient):
            if product > 0:
                step_sizes[i] = min(1.2 * step_sizes[i], 50)
            elif product < 0:
                step_sizes[i] = max(0.5 * step_sizes[i], 1e-6)
                gradient[i] = 0
        expected = expected - np.sign(gradient) * step_sizes
        previous_gradient = gradient
        reference_net.set_parameters(expected)
    net.fit(X, y, solver="rprop", epochs=60)
    np.testing.assert_allclose(net.get_parameters(), expected, atol=1e-12)
