"""Approximate a smooth function. `Network` standardizes the inputs and targets itself."""

import numpy as np

from fastmlp import Network


def compute_damped_wave(seconds: np.ndarray) -> np.ndarray:
    return 300 + 40 * np.exp(-seconds / 200) * np.cos(seconds / 50)


seconds = np.linspace(0, 500, 400)
y = compute_damped_wave(seconds)
net = Network([1, 20, 1], activation="tanh", output="identity", init="nguyen_widrow", seed=0)
net.fit(seconds, y, epochs=2000)

test_seconds = seconds[:-1] + 0.6
error = np.abs(net.predict(test_seconds)[:, 0] - compute_damped_wave(test_seconds)).max()
print(f"max error: {error:.2f}; target range: {np.ptp(y):.0f}")
assert error < 1
