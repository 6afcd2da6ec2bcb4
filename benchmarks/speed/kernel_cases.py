"""Calls of the standalone kernels, with equivalent NumPy and PyTorch expressions."""

from collections.abc import Callable

import numpy as np

from benchmarks.common.numpy_mlp import compute_sigmoid
from fastmlp import kernels

ELEMENT_COUNT = 16_384
ROW_COUNT = 256
WIDTHS = (8, 32, 100, 256, 1024)

# Maps the name of a case to the call of each library.
Cases = dict[str, dict[str, Callable[[], object]]]


def create_elementwise_cases() -> Cases:
    x = np.random.default_rng(0).normal(size=ELEMENT_COUNT).astype(np.float32)
    y = compute_sigmoid(x)
    out = np.empty_like(x)
    return {
        "sigmoid": {
            "fastmlp": lambda: kernels.sigmoid(x, out),
            "NumPy": lambda: compute_sigmoid(x, out),
        },
        "sigmoid_derivative": {
            "fastmlp": lambda: kernels.sigmoid_derivative(y, out),
            "NumPy": lambda: np.multiply(np.subtract(1, y, out=out), y, out=out),
        },
    }


def create_torch_calls() -> dict[str, Callable[[], object]]:
    """Return PyTorch's call for each elementwise case."""
    import torch

    x = torch.randn(ELEMENT_COUNT)
    out = torch.empty(ELEMENT_COUNT)
    y = torch.sigmoid(x)
    one = torch.ones(())
    return {
        "sigmoid": lambda: torch.sigmoid(x, out=out),
        "sigmoid_derivative": lambda: torch.sub(one, y, out=out).mul_(y),
    }


def create_dense_cases(width: int) -> Cases:
    rng = np.random.default_rng(0)
    X, delta = rng.normal(size=(2, ROW_COUNT, width)).astype(np.float32)
    W = rng.normal(size=(width, width)).astype(np.float32)
    b = np.ones(width, np.float32)

    def compute_numpy_forward() -> np.ndarray:
        z = X @ W
        z += b
        return np.maximum(z, 0, out=z)

    return {
        f"dense_forward, {width} units": {
            "fastmlp": lambda: kernels.dense_forward(X, W, b, "relu"),
            "NumPy": compute_numpy_forward,
        },
        f"dense_backward, {width} units": {
            "fastmlp": lambda: kernels.dense_backward(X, W, delta),
            "NumPy": lambda: (delta @ W.T, X.T @ delta, delta.sum(axis=0)),
        },
    }


def create_kernel_cases() -> Cases:
    cases = create_elementwise_cases()
    for width in WIDTHS:
        cases |= create_dense_cases(width)
    return cases
