"""Deep Q-learning on the cart-pole task. Per-target weights train only the action taken."""

import copy

import numpy as np

from fastmlp import Network

ENVIRONMENT_COUNT = 16
EVALUATION_EPISODE_COUNT = 20
MAX_UPDATES = 10_000
MAX_EPISODE_STEPS = 300
BATCH_SIZE = 256
DISCOUNT_FACTOR = 0.98
# A state is (position, velocity, angle, angular velocity).
STATE_RANGES = np.array([2.4, 2, 0.21, 2])
FAILURE_THRESHOLDS = STATE_RANGES * [1, np.inf, 1, np.inf]

rng = np.random.default_rng(0)


def sample_initial_states(state_count: int) -> np.ndarray:
    return rng.uniform(-0.05, 0.05, (state_count, 4))


def simulate_step(states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the next states and their failure flags after a force of ±10 N for 0.02 s.

    The cart has a mass of 1 kg. The pole has a mass of 0.1 kg and a length of 1 m.
    """
    _, velocity, angle, angular_velocity = states.T
    sine, cosine = np.sin(angle), np.cos(angle)
    force_per_mass = (20 * actions - 10 + 0.05 * angular_velocity**2 * sine) / 1.1
    angular_acceleration = (9.8 * sine - cosine * force_per_mass) / (2 / 3 - cosine**2 / 22)
    acceleration = force_per_mass - angular_acceleration * cosine / 22
    derivatives = np.column_stack([velocity, acceleration, angular_velocity, angular_acceleration])
    next_states = states + 0.02 * derivatives
    return next_states, np.any(abs(next_states) > FAILURE_THRESHOLDS, axis=1)


def evaluate_policy(net: Network) -> float:
    """Return the mean episode length of the greedy policy, in steps."""
    states = sample_initial_states(EVALUATION_EPISODE_COUNT)
    is_running = np.ones(EVALUATION_EPISODE_COUNT, bool)
    mean_length = 0.0
    for _ in range(MAX_EPISODE_STEPS):
        states, has_failed = simulate_step(states, net.predict(states).argmax(axis=1))
        is_running &= ~has_failed
        states[~is_running] = 0
        mean_length += is_running.mean()
    return mean_length


net = Network([4, 64, 64, 2], "relu", seed=0)
net.input_scaling = (0, STATE_RANGES / 2)
net.output_scaling = None
states = sample_initial_states(ENVIRONMENT_COUNT)
# Each row is a transition: state (4 columns), next state (4 columns), action and failure flag.
replay_buffer = np.zeros((MAX_UPDATES * ENVIRONMENT_COUNT, 10))

for update_index in range(MAX_UPDATES):
    if update_index % 25 == 0:
        target_net = copy.deepcopy(net)
    is_exploring = rng.random(ENVIRONMENT_COUNT) < max(1 - update_index / 500, 0.2)
    random_actions = rng.integers(2, size=ENVIRONMENT_COUNT)
    actions = np.where(is_exploring, random_actions, net.predict(states).argmax(axis=1))
    next_states, has_failed = simulate_step(states, actions)
    transitions = np.column_stack([states, next_states, actions, has_failed])
    transition_count = (update_index + 1) * ENVIRONMENT_COUNT
    replay_buffer[transition_count - ENVIRONMENT_COUNT : transition_count] = transitions
    states = np.where(has_failed[:, None], sample_initial_states(ENVIRONMENT_COUNT), next_states)

    batch = replay_buffer[rng.integers(transition_count, size=BATCH_SIZE)]
    next_values = target_net.predict(batch[:, 4:8]).max(axis=1)
    q_targets = np.where(batch[:, 9], -1, DISCOUNT_FACTOR * next_values)
    action_mask = np.eye(2)[batch[:, 8].astype(int)]
    options = {"sample_weight": action_mask, "batch_size": BATCH_SIZE, "learning_rate": 0.001}
    net.partial_fit(batch[:, :4], action_mask * q_targets[:, None], **options)
    if update_index % 100 == 99 and evaluate_policy(net) == MAX_EPISODE_STEPS:
        break

mean_length = evaluate_policy(net)
print(f"mean episode length after {update_index + 1} updates: {mean_length:.0f} steps")
assert mean_length > 0.9 * MAX_EPISODE_STEPS
