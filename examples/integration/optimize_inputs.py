"""Find the inputs that maximize a network's output, with its Jacobian as the gradient."""

import numpy as np
from scipy.optimize import minimize

from fastmlp import Network

# A reactor's yield, measured with noise, peaks at 450 K and 2.5 bar.
rng = np.random.default_rng(0)
low = np.array([400, 1.0])
high = np.array([520, 4.0])
optimum = np.array([450, 2.5])
X = rng.uniform(low, high, (1000, 2))
yields = 90 * np.exp(-np.sum(((X - optimum) / [50, 1.2]) ** 2, axis=1)) + rng.normal(0, 0.5, 1000)

net = Network([2, 16, 1], dtype="float64", seed=0)
net.fit(X, yields, solver="lm", epochs=60)

result = minimize(
    lambda x: -net.predict(x)[0],
    x0=[500, 1.5],
    jac=lambda x: -net.jacobian(x)[0],  # per kelvin and per bar
    bounds=np.column_stack([low, high]),
)
print(f"max yield: {-result.fun:.1f} at {result.x[0]:.0f} K and {result.x[1]:.2f} bar")
assert np.all(np.abs(result.x - optimum) < 0.02 * (high - low))
