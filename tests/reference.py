"""A reference MLP in float64 NumPy, written from the equations."""

import numpy as np
from scipy import special, stats


def _compute_gelu(x):
    return x * special.expit(2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))


def _compute_gelu_derivative(x):
    t = np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))
    return (1 + t) / 2 + x * (1 - t**2) * np.sqrt(2 / np.pi) * (1 + 3 * 0.044715 * x**2) / 2


FORMULAS = {  # value, derivative
    "identity": (lambda x: x, np.ones_like),
    "sigmoid": (special.expit, lambda x: special.expit(x) * special.expit(-x)),
    "tanh": (np.tanh, lambda x: 1 - np.tanh(x) ** 2),
    "relu": (lambda x: np.maximum(x, 0), lambda x: 1.0 * (x > 0)),
    "leaky_relu": (lambda x: np.where(x > 0, x, 0.01 * x), lambda x: np.where(x > 0, 1, 0.01)),
    "elu": (
        lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
        lambda x: np.exp(np.minimum(x, 0)),
    ),
    "silu": (
        lambda x: x * special.expit(x),
        lambda x: special.expit(x) * (1 + x * special.expit(-x)),
    ),
    "gelu": (_compute_gelu, _compute_gelu_derivative),
    "exact_gelu": (
        lambda x: x * special.ndtr(x),
        lambda x: special.ndtr(x) + x * stats.norm.pdf(x),
    ),
    "softplus": (lambda x: np.logaddexp(0, x), special.expit),
    "sin": (np.sin, np.cos),
    "exp": (np.exp, np.exp),
}
HIDDEN_ACTIVATIONS = [name for name in FORMULAS if name != "exp"]


def apply_activation(activation, z, derivative=False):
    if activation == "softmax":
        return special.softmax(z, axis=1)
    if activation == "log_softmax":
        return special.log_softmax(z, axis=1)
    if isinstance(activation, str):
        return FORMULAS[activation][derivative](z)
    return np.column_stack(
        [apply_activation(name, z[:, j], derivative) for j, name in enumerate(activation)]
    )


def run_forward(net, X):
    """Return each layer's pre-activations and outputs, for an unscaled network."""
    preactivations, outputs = [], [np.asarray(X, np.float64)]
    for W, b, activation in zip(
        net.weights, net.biases, [*net.activation, net.output], strict=True
    ):
        preactivations.append(outputs[-1] @ W.astype(np.float64) + b)
        outputs.append(apply_activation(activation, preactivations[-1]))
    return preactivations, outputs


def predict(net, X):
    return run_forward(net, X)[1][-1]


def backpropagate_activation(activation, z, output_gradient):
    if activation != "softmax":
        return output_gradient * apply_activation(activation, z, derivative=True)
    p = special.softmax(z, axis=1)
    return p * (output_gradient - np.sum(output_gradient * p, axis=1, keepdims=True))


def compute_output_losses(loss, output, z, y, t, quantile=0.5):
    """Return each output's loss and its derivative with respect to the pre-activation `z`."""
    e = y - t
    if loss == "poisson":
        return special.kl_div(t, y), e
    if loss == "gamma":
        return stats.expon.logpdf(t, scale=t) - stats.expon.logpdf(t, scale=y), e / y
    if loss == "tweedie":  # of power 1.5
        return 2 * (np.sqrt(t) - np.sqrt(y)) ** 2 / np.sqrt(y), e / np.sqrt(y)
    if loss == "cross_entropy" and output == "softmax":
        return -t * special.log_softmax(z, axis=1), e
    if loss == "cross_entropy":
        return -t * stats.logistic.logcdf(z) - (1 - t) * stats.logistic.logcdf(-z), e
    value, derivative = {
        "squared_error": (e**2 / 2, e),
        "absolute_error": (abs(e), np.sign(e)),
        "huber": (special.huber(1, e), np.clip(e, -1, 1)),
        "quantile": (np.maximum(-quantile * e, (1 - quantile) * e), (e > 0) - quantile),
    }[loss]
    return value, backpropagate_activation(output, z, derivative)


def compute_loss_and_gradient(net, X, y, loss="squared_error", sample_weight=None, **options):
    preactivations, outputs = run_forward(net, X)
    y = np.asarray(y)
    if net.output == "softmax" and y.ndim == 1:
        y = np.eye(net.layer_sizes[-1])[y]
    weight = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
    weight = (weight / weight.sum())[:, None]
    value, delta = compute_output_losses(
        loss, net.output, preactivations[-1], outputs[-1], y.reshape(len(y), -1), **options
    )
    delta = delta * weight
    parts = []
    for i in reversed(range(len(preactivations))):
        parts = [(outputs[i].T @ delta).ravel(), delta.sum(axis=0), *parts]
        if i:
            delta = backpropagate_activation(
                net.activation[i - 1], preactivations[i - 1], delta @ net.weights[i].T
            )
    return np.sum(value * weight), np.concatenate(parts)


def make_weight_mask(net):
    """Return 1 for each weight and 0 for each bias, in the order of the parameter vector."""
    return np.concatenate(
        [[1.0] * W.size + [0.0] * b.size for W, b in zip(net.weights, net.biases, strict=True)]
    )


def compute_central_differences(function, x, step=1e-6):
    """Return the Jacobian of `function` at the vector `x`, whose elements index the last axis."""
    steps = step * np.eye(len(x))
    return np.stack([(function(x + h) - function(x - h)) / (2 * step) for h in steps], axis=-1)
