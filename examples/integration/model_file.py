"""Save a network with its solver state, and resume training with bitwise identical results."""

import numpy as np

import fastmlp

X = np.random.default_rng(0).uniform(0, 100, (500, 3))
y = X[:, 0] * X[:, 1] - X[:, 2] ** 2

net = fastmlp.Network([3, 16, 1], seed=0)
net.fit(X, y, epochs=20)
net.save("model.safetensors", solver_state=True)
resumed = fastmlp.load("model.safetensors")

net.fit(X, y, epochs=20)
resumed.fit(X, y, epochs=20)
print(resumed)
assert np.array_equal(resumed.predict(X), net.predict(X))
