"""Pretrain a network on 5,000 rows, freeze its hidden layers, and fit a new output layer on 100."""

import numpy as np

from fastmlp import Network

rng = np.random.default_rng(0)
X = rng.normal(size=(6000, 12))
factors = np.column_stack([X[:, 0] * X[:, 1], np.abs(X[:, 2] - X[:, 3]), np.sin(2 * X[:, 4])])
labels = (factors @ [1, -1, 1] > -1).astype(int)

pretrained = Network([12, 64, 16, 3], "silu", seed=0)
pretrained.fit(X[:5000], factors[:5000], solver="soap", epochs=20)

tuned = pretrained.with_output(2, "softmax")
tuned.fit(X[:100], labels[:100], frozen=[0, 1], solver="lbfgs", l2=1e-4)
baseline = Network([12, 64, 16, 2], "silu", "softmax", seed=0)
baseline.fit(X[:100], labels[:100])

tuned_accuracy, baseline_accuracy = (
    np.mean(net.predict(X[5000:]).argmax(axis=1) == labels[5000:]) for net in (tuned, baseline)
)
print(f"test accuracy: {tuned_accuracy:.0%} fine-tuned, {baseline_accuracy:.0%} from scratch")
assert np.array_equal(tuned.weights[0], pretrained.weights[0])
assert tuned_accuracy > max(0.9, baseline_accuracy + 0.15)
