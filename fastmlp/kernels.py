"""The compiled kernels, for use on your own arrays."""

from fastmlp._core import dense_backward, dense_forward, sigmoid, sigmoid_derivative

__all__ = ["dense_backward", "dense_forward", "sigmoid", "sigmoid_derivative"]
