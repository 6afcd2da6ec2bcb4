"""Predict the mean and standard deviation of a Gaussian, using a custom loss."""

import numpy as np

from fastmlp import Network


def compute_gaussian_nll(outputs: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's negative log-likelihood and its gradient with respect to `outputs`.

    The columns of `outputs` are the mean and the logarithm of the standard deviation.
    """
    mean, log_std = outputs.T
    z = (y - mean) * np.exp(-log_std)
    return log_std + z**2 / 2, np.column_stack([-z * np.exp(-log_std), 1 - z**2])


rng = np.random.default_rng(0)
x = rng.uniform(-2, 2, 4000)
y = np.sin(2 * x) + (0.1 + 0.1 * x**2) * rng.normal(size=len(x))

net = Network([1, 32, 32, 2], seed=0)
net.fit(x, y, loss=compute_gaussian_nll, epochs=40, validation=0.2, max_gradient_norm=1)

grid = np.linspace(-1.8, 1.8, 19)
mean, log_std = net.predict(grid).T
print("standard deviation at x=0 and x=1.8:", np.exp(log_std[[9, 18]]).round(2))
assert np.allclose(mean, np.sin(2 * grid), atol=0.1)
assert np.allclose(np.exp(log_std), 0.1 + 0.1 * grid**2, rtol=0.2)
