"""Train on a memory-mapped int16 array, and write the predictions to a second memory map."""

import numpy as np
from numpy.lib.format import open_memmap

from fastmlp import Network

rng = np.random.default_rng(0)
measurements = rng.integers(0, 4096, (100_000, 16), np.int16)
np.save("X.npy", measurements)
np.save("y.npy", np.hypot(measurements[:, 0], measurements[:, 1]))

X, y = np.load("X.npy", mmap_mode="r"), np.load("y.npy", mmap_mode="r")
net = Network([16, 32, 1], seed=0)
net.fit(X, y, epochs=3)
predictions = net.predict(X, out=open_memmap("predictions.npy", "w+", np.float32, (len(X), 1)))

error = np.std(predictions[:, 0] - y) / np.std(y)
print(f"error: {error:.1%} of the standard deviation of y")
assert error < 0.1
