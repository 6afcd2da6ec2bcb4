"""Training with each library through its public interface, from the same initial parameters.

A factory returns None if its library does not support the workload.
"""

import ctypes
import ctypes.util
import tempfile
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common.workloads import LEARNING_RATE, Workload

# Values of the enums in FANN's fann_data.h.
FANN_LINEAR = 0
FANN_SIGMOID = 3
FANN_TRAIN_INCREMENTAL = 0
FANN_ERRORFUNC_LINEAR = 0

Predictor = Callable[[np.ndarray], np.ndarray]


class Trainer(NamedTuple):
    train: Callable[[int], object]  # Continues training for the given number of epochs.
    predict: Predictor


def create_fastmlp_trainer(workload: Workload, precision: str = "full") -> Trainer:
    X, y = workload.generate_data()
    network = workload.create_network()
    options = {
        "solver": workload.solver,
        "batch_size": workload.batch_size,
        "learning_rate": LEARNING_RATE,
        "precision": precision,
    }
    return Trainer(
        lambda epoch_count: network.fit(X, y, epochs=epoch_count, **options), network.predict
    )


def create_numpy_trainer(workload: Workload) -> Trainer:
    X, y = workload.generate_data()
    model = workload.create_numpy_mlp()

    def train_epochs(epoch_count: int) -> None:
        model.fit(X, y, epoch_count, workload.batch_size, LEARNING_RATE, workload.solver)

    return Trainer(train_epochs, model.predict)


def create_sklearn_model(workload: Workload) -> Any:
    """Return a fitted scikit-learn MLP whose parameters are the workload's initial ones."""
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    warnings.simplefilter("ignore")
    model = (MLPClassifier if workload.is_classification else MLPRegressor)(
        hidden_layer_sizes=workload.hidden_layer_sizes,
        activation=workload.activation.replace("sigmoid", "logistic"),
        solver=workload.solver,
        alpha=0,
        batch_size=workload.batch_size,
        learning_rate_init=LEARNING_RATE,
        momentum=0,
        nesterovs_momentum=False,
        shuffle=workload.batch_size < workload.row_count,
        n_iter_no_change=np.inf,
        max_iter=1,
        warm_start=True,
    )
    model.fit(*workload.generate_data(500))
    model.coefs_, model.intercepts_ = workload.generate_parameters()
    return model


def create_sklearn_trainer(workload: Workload) -> Trainer:
    X, y = workload.generate_data()
    model = create_sklearn_model(workload)
    predict = model.predict_proba if workload.is_classification else model.predict
    return Trainer(lambda epoch_count: model.set_params(max_iter=epoch_count).fit(X, y), predict)


def create_torch_model(workload: Workload) -> Any:
    """Return the workload's network as a PyTorch module, without the output activation."""
    import torch

    activations = {"relu": torch.nn.ReLU, "sigmoid": torch.nn.Sigmoid, "tanh": torch.nn.Tanh}
    layers = []
    for W, b in zip(*workload.generate_parameters(), strict=True):
        linear = torch.nn.Linear(*W.shape)
        linear.weight.data = torch.tensor(W.T.copy())
        linear.bias.data = torch.tensor(b)
        layers += [linear, activations[workload.activation]()]
    return torch.nn.Sequential(*layers[:-1])


def create_torch_trainer(workload: Workload, use_bfloat16: bool = False) -> Trainer | None:
    import torch
    from torch.nn import functional

    if use_bfloat16 and workload.dtype != "float32":
        return None
    torch.manual_seed(0)
    autocast = partial(torch.autocast, "cpu", torch.bfloat16) if use_bfloat16 else nullcontext
    X, y = map(torch.from_numpy, workload.generate_data())
    model = create_torch_model(workload)
    optimizer_class = torch.optim.Adam if workload.solver == "adam" else torch.optim.SGD
    optimizer = optimizer_class(model.parameters(), lr=LEARNING_RATE, fused=True)
    batch_size = workload.batch_size
    mse_scale = workload.output_count / 2  # Converts mse_loss to Workload.compute_loss.

    def train_epochs(epoch_count: int) -> None:
        for _ in range(epoch_count):
            order = torch.randperm(len(X)) if batch_size < len(X) else slice(None)
            for inputs, targets in zip(
                X[order].split(batch_size), y[order].split(batch_size), strict=True
            ):
                optimizer.zero_grad()
                with autocast():
                    if workload.is_classification:
                        loss = functional.cross_entropy(model(inputs), targets)
                    else:
                        loss = functional.mse_loss(model(inputs), targets) * mse_scale
                loss.backward()
                optimizer.step()

    def predict(inputs: np.ndarray) -> np.ndarray:
        outputs = model(torch.from_numpy(inputs)).detach()
        return (outputs.softmax(1) if workload.is_classification else outputs).numpy()

    return Trainer(train_epochs, predict)


def create_jax_trainer(workload: Workload) -> Trainer:
    import jax
    from jax import numpy as jnp

    jax.config.update("jax_enable_x64", workload.dtype == "float64")
    activations = {"relu": jax.nn.relu, "sigmoid": jax.nn.sigmoid, "tanh": jnp.tanh}
    activation = activations[workload.activation]
    X, y = map(jnp.asarray, workload.generate_data())
    rng = np.random.default_rng(0)

    def compute_logits(layers: Any, inputs: Any) -> Any:
        for W, b in layers[:-1]:
            inputs = activation(inputs @ W + b)
        return inputs @ layers[-1][0] + layers[-1][1]

    def compute_loss(layers: Any, inputs: Any, targets: Any) -> Any:
        logits = compute_logits(layers, inputs)
        if workload.is_classification:
            log_probabilities = jax.nn.log_softmax(logits)
            one_hot = jax.nn.one_hot(targets, logits.shape[1])
            return -jnp.sum(log_probabilities * one_hot) / len(targets)
        return jnp.sum((logits - targets) ** 2) / (2 * len(targets))

    def run_step(state: Any, batch: Any) -> Any:
        layers, first_moment, second_moment, step_count = state
        gradient = jax.grad(compute_loss)(layers, *batch)
        if workload.solver == "sgd":
            layers = jax.tree.map(lambda p, g: p - LEARNING_RATE * g, layers, gradient)
            return (layers, *state[1:]), None
        step_count += 1
        step_size = LEARNING_RATE * jnp.sqrt(1 - 0.999**step_count) / (1 - 0.9**step_count)
        first_moment = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first_moment, gradient)
        second_moment = jax.tree.map(
            lambda v, g: 0.999 * v + 0.001 * g * g, second_moment, gradient
        )
        layers = jax.tree.map(
            lambda p, m, v: p - step_size * m / (jnp.sqrt(v) + 1e-8),
            layers,
            first_moment,
            second_moment,
        )
        return (layers, first_moment, second_moment, step_count), None

    @partial(jax.jit, donate_argnums=0)
    def run_epoch(state: Any, X: Any, y: Any, order: Any) -> Any:
        batches = (X[None], y[None]) if order is None else (X[order], y[order])
        return jax.lax.scan(run_step, state, batches)[0]

    layers = jax.tree.map(jnp.asarray, list(zip(*workload.generate_parameters(), strict=True)))
    moments = (jax.tree.map(jnp.zeros_like, layers) for _ in range(2))
    state = (layers, *moments, jnp.zeros((), workload.dtype))

    def train_epochs(epoch_count: int) -> None:
        nonlocal state
        for _ in range(epoch_count):
            order = None
            if workload.batch_size < workload.row_count:
                order = rng.permutation(workload.row_count).reshape(-1, workload.batch_size)
            state = run_epoch(state, X, y, order)
        jax.block_until_ready(state)

    def predict(inputs: np.ndarray) -> np.ndarray:
        logits = compute_logits(state[0], inputs)
        return np.asarray(jax.nn.softmax(logits) if workload.is_classification else logits)

    return Trainer(train_epochs, predict)


def create_fann_network(workload: Workload) -> tuple[ctypes.CDLL, ctypes.c_void_p]:
    """Return the FANN library, and a FANN network with sigmoid layers and a linear output."""
    path = ctypes.util.find_library("floatfann")
    if path is None:
        raise ImportError("libfann is not installed")
    fann = ctypes.CDLL(path)
    fann.fann_create_standard_array.restype = ctypes.c_void_p
    fann.fann_read_train_from_file.restype = ctypes.c_void_p
    fann.fann_run.restype = ctypes.POINTER(ctypes.c_float)
    layer_count = len(workload.layer_sizes)
    layer_sizes = (ctypes.c_uint * layer_count)(*workload.layer_sizes)
    network = ctypes.c_void_p(fann.fann_create_standard_array(layer_count, layer_sizes))
    # At its default steepness, FANN_SIGMOID is the logistic function.
    fann.fann_set_activation_function_hidden(network, FANN_SIGMOID)
    fann.fann_set_activation_function_output(network, FANN_LINEAR)
    fann.fann_set_activation_steepness_output(network, ctypes.c_float(1))
    # FANN numbers neurons consecutively across layers, and each layer ends with a bias neuron.
    input_offset = 0
    for W, b in zip(*workload.generate_parameters(), strict=True):
        output_offset = input_offset + len(W) + 1
        for (i, j), value in np.ndenumerate(np.vstack([W, b])):
            fann.fann_set_weight(
                network, input_offset + i, output_offset + j, ctypes.c_float(value)
            )
        input_offset = output_offset
    return fann, network


def create_fann_trainer(workload: Workload) -> Trainer | None:
    if (workload.batch_size, workload.solver, workload.activation) != (1, "sgd", "sigmoid"):
        return None
    fann, network = create_fann_network(workload)
    X, y = workload.generate_data()
    fann.fann_set_training_algorithm(network, FANN_TRAIN_INCREMENTAL)
    fann.fann_set_train_error_function(network, FANN_ERRORFUNC_LINEAR)
    fann.fann_set_learning_rate(network, ctypes.c_float(LEARNING_RATE))
    with tempfile.NamedTemporaryFile() as file:
        header = f"{workload.row_count} {workload.input_count} {workload.output_count}"
        np.savetxt(file.name, np.hstack([X, y]), header=header, comments="")
        data = ctypes.c_void_p(fann.fann_read_train_from_file(file.name.encode()))

    def train_epochs(epoch_count: int) -> None:
        for _ in range(epoch_count):
            fann.fann_shuffle_train_data(data)
            fann.fann_train_epoch(network, data)

    def predict(inputs: np.ndarray) -> np.ndarray:
        return np.array(
            [fann.fann_run(network, row.ctypes)[: workload.output_count] for row in inputs]
        )

    return Trainer(train_epochs, predict)


TRAINER_FACTORIES: dict[str, Callable[[Workload], Trainer | None]] = {
    "fastmlp": create_fastmlp_trainer,
    "fastmlp int16": partial(create_fastmlp_trainer, precision="int16"),
    "fastmlp int8": partial(create_fastmlp_trainer, precision="int8"),
    "NumPy": create_numpy_trainer,
    "scikit-learn": create_sklearn_trainer,
    "PyTorch": create_torch_trainer,
    "PyTorch bfloat16": partial(create_torch_trainer, use_bfloat16=True),
    "JAX": create_jax_trainer,
    "FANN": create_fann_trainer,
}
