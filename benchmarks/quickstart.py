"""Size and train a network on scikit-learn's digits, and compare its speed with NumPy's."""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import fastmlp
from fastmlp import sizing

# A script's sys.path does not include the repository root, which contains `benchmarks`.
sys.path.append(str(Path(__file__).resolve().parents[1]))

from benchmarks.common.machine import describe_machine
from benchmarks.common.numpy_mlp import NumpyMLP
from benchmarks.common.timing import time_interleaved

EPOCH_COUNT = 30
BATCH_SIZE = 32
LEARNING_RATE = 1e-3

X, y = load_digits(return_X_y=True)
X = (X / 16).astype(np.float32)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

fastmlp.show_config()
layer_sizes = [64, *sizing.fractal(64, 10), 10]
assessment = sizing.assess(layer_sizes)
print(
    f"\nfractal sizing: {layer_sizes}, where D_C = {assessment.connection_dimension:.2f} "
    f">= D_E = {assessment.expectation_dimension:.2f}"
)

network = fastmlp.Network(layer_sizes, "relu", "softmax", scale=False, seed=0)
history = network.fit(X_train, y_train, dropout=0.2, label_smoothing=0.05)
accuracy = np.mean(network.predict(X_test).argmax(axis=1) == y_test)
print(f"test accuracy: {accuracy:.2%} after {len(history.loss)} epochs in {history.seconds:.2f} s")

network = fastmlp.Network(layer_sizes, "relu", "softmax", scale=False, seed=0)
baseline = NumpyMLP(list(network.weights), list(network.biases), "relu", "softmax")
seconds = time_interleaved(
    {
        "fastmlp": lambda: network.fit(
            X_train, y_train, epochs=EPOCH_COUNT, batch_size=BATCH_SIZE, learning_rate=LEARNING_RATE
        ),
        "NumPy": lambda: baseline.fit(
            X_train, y_train, EPOCH_COUNT, BATCH_SIZE, LEARNING_RATE, "adam"
        ),
    },
    round_count=3,
)
print(
    f"\n{EPOCH_COUNT} Adam epochs: fastmlp {seconds['fastmlp'] * 1e3:.0f} ms, plain NumPy "
    f"{seconds['NumPy'] * 1e3:.0f} ms, so {seconds['NumPy'] / seconds['fastmlp']:.1f} times as fast"
)
print(describe_machine())
