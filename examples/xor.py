"""Train a 2-2-1 sigmoid network on XOR by backpropagation, with a batch size of 1."""

import numpy as np

from fastmlp import Network

X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
y = np.array([0, 1, 1, 0])

net = Network([2, 2, 1], activation="sigmoid", output="sigmoid", scale=False, seed=0)
history = net.fit(
    X, y, solver="sgd", learning_rate=1.0, batch_size=1, epochs=20_000, target_loss=1e-3
)

outputs = net.predict(X)[:, 0]
print(f"{outputs.round(2)} after {len(history.loss)} epochs")
assert np.abs(outputs - y).max() < 0.1
