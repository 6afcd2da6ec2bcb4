"""The network architectures and synthetic data of the speed benchmarks."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

import fastmlp
from benchmarks.common.numpy_mlp import NumpyMLP

LEARNING_RATE = 1e-3
PREDICTION_ROW_COUNTS = (2000, 20, 3, 1)


@dataclass(frozen=True)
class Workload:
    layer_sizes: tuple[int, ...]
    batch_size: int
    row_count: int
    activation: str = "relu"
    is_classification: bool = False
    solver: str = "adam"
    dtype: str = "float32"

    def __str__(self) -> str:
        parts = ["-".join(map(str, self.layer_sizes)), self.activation]
        if self.solver == "sgd":
            parts.append("SGD")
        if self.dtype == "float64":
            parts.append("float64")
        return " ".join(parts)

    @property
    def input_count(self) -> int:
        return self.layer_sizes[0]

    @property
    def hidden_layer_sizes(self) -> tuple[int, ...]:
        return self.layer_sizes[1:-1]

    @property
    def output_count(self) -> int:
        return self.layer_sizes[-1]

    @property
    def output_activation(self) -> str:
        return "softmax" if self.is_classification else "identity"

    @property
    def weight_count(self) -> int:
        return sum(fan_in * fan_out for fan_in, fan_out in pairwise(self.layer_sizes))

    @property
    def steps_per_epoch(self) -> int:
        return self.row_count // self.batch_size

    @property
    def flops_per_step(self) -> int:
        """The FLOPs of three GEMMs per layer, excluding the first layer's input gradient."""
        first_layer_weight_count = self.layer_sizes[0] * self.layer_sizes[1]
        return 2 * self.batch_size * (3 * self.weight_count - first_layer_weight_count)

    def format_with_batch_size(self) -> str:
        return f"{self}, batch {self.batch_size:,}"

    def generate_data(self, row_count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return X and a learnable y: class indices, or an array of shape (rows, outputs)."""
        rng = np.random.default_rng(0)
        weights = rng.normal(size=(self.input_count, self.output_count)) / np.sqrt(self.input_count)
        X = rng.normal(size=(row_count or self.row_count, self.input_count)).astype(self.dtype)
        scores = X @ weights
        if self.is_classification:
            return X, scores.argmax(axis=1)
        return X, np.sin(scores).astype(self.dtype)

    def generate_test_data(self) -> tuple[np.ndarray, np.ndarray]:
        """Return `row_count` rows from the training distribution that are not training rows."""
        X, y = self.generate_data(2 * self.row_count)
        return X[self.row_count :], y[self.row_count :]

    def generate_parameters(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return the Glorot-uniform weights and zero biases that initialize every library."""
        rng = np.random.default_rng(1)
        weights = [
            (rng.uniform(-1, 1, shape) * np.sqrt(6 / sum(shape))).astype(self.dtype)
            for shape in pairwise(self.layer_sizes)
        ]
        return weights, [np.zeros(size, self.dtype) for size in self.layer_sizes[1:]]

    def create_network(self) -> fastmlp.Network:
        return fastmlp.Network.from_weights(
            *self.generate_parameters(), self.activation, self.output_activation
        )

    def create_numpy_mlp(self) -> NumpyMLP:
        return NumpyMLP(*self.generate_parameters(), self.activation, self.output_activation)

    def compute_loss(self, outputs: np.ndarray, y: np.ndarray) -> float:
        """Return the mean cross-entropy, or half the mean squared error summed over outputs."""
        if self.is_classification:
            return float(-np.mean(np.log(outputs[np.arange(len(y)), y])))
        return float(np.sum((outputs.reshape(y.shape) - y) ** 2) / (2 * len(y)))


BASE_WORKLOADS = [
    Workload((16, 32, 1), 1, 2048),
    Workload((8, 16, 1), 32, 8192),
    Workload((64, 100, 10), 200, 8000, is_classification=True),
    Workload((32, 128, 128, 1), 256, 8192),
    Workload((784, 256, 10), 128, 4096, is_classification=True),
    Workload((512, 1024, 1024, 10), 256, 2048, is_classification=True),
    Workload((4, 32, 16, 4), 10_000, 10_000, "tanh"),
]
ALL_WORKLOADS = [
    *BASE_WORKLOADS,
    replace(BASE_WORKLOADS[0], activation="sigmoid", solver="sgd"),
    *(replace(BASE_WORKLOADS[index], activation="sigmoid") for index in (1, 3)),
    *(replace(BASE_WORKLOADS[index], dtype="float64") for index in (1, 2, 4)),
]
