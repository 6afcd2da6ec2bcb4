"""The NumPy baseline: an MLP that computes in one dtype and updates its parameters in place."""

import numpy as np


def compute_sigmoid(z: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    out = np.negative(z, out=out)
    np.exp(out, out=out)
    out += 1
    return np.reciprocal(out, out=out)


def apply_activation(
    name: str, z: np.ndarray, needs_derivative: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the activation of `z`, and its derivative if `needs_derivative` is true.

    `z` is overwritten where possible. Any `name` without a branch of its own is evaluated as
    softmax. That includes "exact_gelu", which requires the erf function that NumPy lacks.
    """
    if name == "identity":
        return z, None
    if name == "relu":
        return np.maximum(z, 0, out=z), z > 0 if needs_derivative else None
    if name == "sigmoid":
        return compute_sigmoid(z, z), z * (1 - z) if needs_derivative else None
    if name == "tanh":
        return np.tanh(z, out=z), 1 - z * z if needs_derivative else None
    if name == "leaky_relu":
        derivative = np.maximum(z > 0, z.dtype.type(0.01)) if needs_derivative else None
        return np.maximum(z, 0.01 * z, out=z), derivative
    if name == "elu":
        exponential = np.exp(np.minimum(z, 0))
        return np.maximum(z, exponential - 1, out=z), exponential
    if name == "silu":
        gate = compute_sigmoid(z)
        return np.multiply(z, gate, out=z), gate + z * (1 - gate) if needs_derivative else None
    if name == "gelu":
        tanh = np.tanh(z * (0.7978845608 + 0.0356774081 * z * z))
        derivative = None
        if needs_derivative:
            derivative = 0.5 * (
                1 + tanh + z * (1 - tanh * tanh) * (0.7978845608 + 0.1070322243 * z * z)
            )
        return 0.5 * z * (1 + tanh), derivative
    if name == "softplus":
        derivative = compute_sigmoid(z) if needs_derivative else None
        return np.log1p(np.exp(z, out=z), out=z), derivative
    if name == "sin":
        derivative = np.cos(z) if needs_derivative else None
        return np.sin(z, out=z), derivative
    z -= z.max(axis=-1, keepdims=True)
    np.exp(z, out=z)
    z /= z.sum(axis=-1, keepdims=True)
    return z, None


class NumpyMLP:
    """An MLP with squared error for an identity output, or cross-entropy for a softmax output."""

    def __init__(
        self,
        weights: list[np.ndarray],
        biases: list[np.ndarray],
        activation: str,
        output_activation: str,
    ) -> None:
        # With one flat parameter vector, the number of NumPy calls per update is independent of
        # the number of layers.
        arrays = [array for pair in zip(weights, biases, strict=True) for array in pair]
        self.parameters = np.concatenate([array.ravel() for array in arrays])
        self.gradient, self.first_moment, self.second_moment, self.scratch = np.zeros(
            (4, self.parameters.size), self.parameters.dtype
        )
        offsets = np.cumsum([array.size for array in arrays])[:-1]

        def split_into_views(vector: np.ndarray) -> list[np.ndarray]:
            segments = zip(np.split(vector, offsets), arrays, strict=True)
            return [segment.reshape(array.shape) for segment, array in segments]

        parameter_views = split_into_views(self.parameters)
        gradient_views = split_into_views(self.gradient)
        activations = [activation] * (len(weights) - 1) + [output_activation]
        self.layers = list(
            zip(parameter_views[::2], parameter_views[1::2], activations, strict=True)
        )
        self.layer_gradients = list(zip(gradient_views[::2], gradient_views[1::2], strict=True))
        self.step_count = 0
        self.rng = np.random.default_rng(0)

    def predict(self, X: np.ndarray) -> np.ndarray:
        X = X.astype(self.parameters.dtype, copy=False)
        for W, b, activation in self.layers:
            X = X @ W
            X += b
            X = apply_activation(activation, X, False)[0]
        return X

    def fit(
        self,
        X: np.ndarray,
        y: np.ndarray,
        epoch_count: int,
        batch_size: int,
        learning_rate: float,
        solver: str,
    ) -> None:
        """Train with `solver` "adam" or "sgd". For a softmax output, `y` holds class indices."""
        X = X.astype(self.parameters.dtype, copy=False)
        for _ in range(epoch_count):
            order = self.rng.permutation(len(X)) if batch_size < len(X) else slice(None)
            X_shuffled, y_shuffled = X[order], y[order]
            for start in range(0, len(X), batch_size):
                self._compute_gradient(
                    X_shuffled[start : start + batch_size], y_shuffled[start : start + batch_size]
                )
                if solver == "adam":
                    self._apply_adam_update(learning_rate)
                else:
                    self.gradient *= learning_rate
                    self.parameters -= self.gradient

    def _compute_gradient(self, X: np.ndarray, y: np.ndarray) -> None:
        outputs = [X]
        derivatives: list[np.ndarray | None] = [None]
        for W, b, activation in self.layers:
            z = outputs[-1] @ W
            z += b
            output, derivative = apply_activation(activation, z, True)
            outputs.append(output)
            derivatives.append(derivative)
        delta = outputs[-1]
        if self.layers[-1][2] == "softmax":
            delta[np.arange(len(y)), y] -= 1
        else:
            delta -= y
        delta /= len(y)
        for index in reversed(range(len(self.layers))):
            np.dot(outputs[index].T, delta, out=self.layer_gradients[index][0])
            np.add.reduce(delta, axis=0, out=self.layer_gradients[index][1])
            if index:
                delta = np.dot(delta, self.layers[index][0].T)
                if derivatives[index] is not None:
                    delta *= derivatives[index]

    def _apply_adam_update(self, learning_rate: float) -> None:
        self.step_count += 1
        gradient = self.gradient
        scratch = self.scratch
        self.first_moment *= 0.9
        self.first_moment += np.multiply(gradient, 0.1, out=scratch)
        self.second_moment *= 0.999
        gradient *= gradient
        gradient *= 0.001
        self.second_moment += gradient
        np.sqrt(self.second_moment, out=scratch)
        scratch += 1e-8
        np.divide(self.first_moment, scratch, out=scratch)
        scratch *= learning_rate * (1 - 0.999**self.step_count) ** 0.5 / (1 - 0.9**self.step_count)
        self.parameters -= scratch
