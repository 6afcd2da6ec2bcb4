"""A network that models a damped pendulum's acceleration, shared by the simulation examples."""

import numpy as np

from fastmlp import Network

TIME_STEP_SECONDS = 0.001
# A state is (angle, angular velocity).
INITIAL_STATES = np.column_stack([np.linspace(0.2, 1.2, 4), np.zeros(4)])


def compute_acceleration(states: np.ndarray) -> np.ndarray:
    return -9.81 * np.sin(states[:, 0]) - 0.3 * states[:, 1]


def train_network() -> Network:
    states = np.random.default_rng(0).uniform([-1.5, -4], [1.5, 4], (2000, 2))
    net = Network([2, 16, 1], seed=0)
    net.fit(states, compute_acceleration(states), epochs=300)
    return net


def check_final_states(actual: np.ndarray, step_count: int) -> None:
    """Assert that `actual` matches `step_count` integration steps of the exact equation."""
    expected = INITIAL_STATES.copy()
    for _ in range(step_count):
        expected[:, 1] += TIME_STEP_SECONDS * compute_acceleration(expected)
        expected[:, 0] += TIME_STEP_SECONDS * expected[:, 1]
    error = np.abs(actual - expected).max()
    print(f"max error after {step_count} steps: {error:.4f}")
    assert error < 0.05
