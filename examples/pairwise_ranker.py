"""Learn a ranking from pairwise comparisons, in a custom loop with `backward` and `step`."""

import numpy as np

from fastmlp import Network

rng = np.random.default_rng(0)
items = rng.normal(size=(2000, 4))
quality = items[:, 0] * items[:, 1] + np.sin(2 * items[:, 2])

net = Network([4, 48, 48, 1], "silu", scale=False, seed=0)
for learning_rate in np.linspace(0.01, 0.0001, 1500):
    pairs = rng.integers(1500, size=(64, 2))  # the last 500 items are the test set
    pairs = np.take_along_axis(pairs, np.argsort(-quality[pairs]), axis=1)
    X = items[pairs.T.ravel()]  # 64 preferred items, then the 64 other items
    preferred_scores, other_scores = net.predict(X).reshape(2, -1)
    # This is the derivative of the pairwise logistic loss with respect to other_scores.
    score_gradient = 1 / (1 + np.exp(preferred_scores - other_scores))
    output_gradient = np.concatenate([-score_gradient, score_gradient]) / len(pairs)
    gradient, _ = net.backward(X, output_gradient)
    net.step(gradient, learning_rate=learning_rate)

scores = net.predict(items[1500:])
expected = quality[1500:, None]
accuracy = np.mean((scores > scores.T) == (expected > expected.T))
print(f"pairwise test accuracy: {accuracy:.1%}")
assert accuracy > 0.95
