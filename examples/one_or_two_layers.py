"""Compare one and two hidden layers, at equal parameter counts, on a target with a flat region.

Each unit of a single layer is a ridge function that extends across the whole plane, so the units
must cancel wherever the target is flat. A second layer can suppress them there by saturating.
"""

import numpy as np

from fastmlp import Network


def compute_bump(X: np.ndarray) -> np.ndarray:
    """Return a smooth function of `X` that is exactly zero outside the unit circle."""
    return np.maximum(1 - np.sum(X**2, axis=1), 0) ** 3


X, X_test = np.random.default_rng(0).uniform(-2, 2, (2, 1500, 2))
y_test = compute_bump(X_test)


def measure_errors(hidden_sizes: list[int], seed: int) -> tuple[float, float]:
    """Train a network, and return its test RMSE on all rows and on the flat region."""
    net = Network([2, *hidden_sizes, 1], seed=seed)
    net.fit(X, compute_bump(X), solver="lm", epochs=200)
    squared_errors = (net.predict(X_test)[:, 0] - y_test) ** 2
    return np.sqrt(squared_errors.mean()), np.sqrt(squared_errors[y_test == 0].mean())


print("hidden    parameters  test RMSE   flat RMSE  (median of three seeds)")
for one_layer, two_layers in ([[9], [4, 4]], [[24], [8, 7]]):
    flat_errors = []
    for hidden_sizes in (one_layer, two_layers):
        errors = [measure_errors(hidden_sizes, seed) for seed in range(3)]
        test_error, flat_error = np.median(errors, axis=0)
        flat_errors.append(flat_error)
        parameter_count = Network([2, *hidden_sizes, 1]).n_parameters
        print(f"{hidden_sizes!s:9} {parameter_count:10} {test_error:10.4f} {flat_error:11.4f}")
    assert flat_errors[1] < flat_errors[0]
