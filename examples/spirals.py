"""Classify two interlocking three-turn spirals with two hidden layers."""

import numpy as np

from fastmlp import Network

rng = np.random.default_rng(0)
labels = rng.integers(2, size=3000)
radius = rng.uniform(0.1, 1, 3000)
angle = 6 * np.pi * radius + np.pi * labels
X = np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])

net = Network([2, 32, 32, 2], activation="relu", output="softmax", seed=0)
net.fit(X[:2000], labels[:2000], epochs=300)

accuracy = np.mean(net.predict(X[2000:]).argmax(axis=1) == labels[2000:])
print(f"test accuracy: {accuracy:.1%}")
assert accuracy > 0.98
