"""The public `Network` class. Released pickles name this module, so it cannot move."""

from __future__ import annotations

import copyreg
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from threading import RLock
from typing import Any, Literal, Self, TypeAlias, TypeVar
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastmlp import _core
from fastmlp._data.backends import find_backend, make_dataset
from fastmlp._data.dataset import Objective
from fastmlp._data.scalers import fit_scalers
from fastmlp._data.validation import make_array_dataset
from fastmlp._history import Epoch, History
from fastmlp._io.atomic import FilePath
from fastmlp._io.checkpoint import open_checkpoint
from fastmlp._io.exporters.export import Export
from fastmlp._io.importers.pytorch import import_torch
from fastmlp._io.importers.scikit_learn import import_sklearn
from fastmlp._io.importers.weights import import_layers
from fastmlp._io.serialization import (
    SerializedModel,
    check_serialized_model,
    deserialize_model,
    serialize_model,
)
from fastmlp._io.snapshot import Snapshot
from fastmlp._model import transforms
from fastmlp._model.activations import LayerActivation, parse_activations
from fastmlp._model.architecture import SCALERS, Architecture, parse_dtype
from fastmlp._model.input_stage import Scaling
from fastmlp._model.inputs import check_inputs
from fastmlp._model.losses import LOSSES, LossFunction, parse_loss
from fastmlp._model.model import Model
from fastmlp._model.quantization import INTEGER_PRECISIONS
from fastmlp._model.views import LayerArrays, assign_layers, make_read_only
from fastmlp._training.incremental import (
    GradientStepper,
    IncrementalTrainer,
    parse_partial_fit_options,
)
from fastmlp._training.options import OPTION_NAMES, parse_options
from fastmlp._training.schedules import Schedule
from fastmlp._training.trainer import Trainer
from fastmlp._training.validation import parse_validation_data, split_dataset
from fastmlp._utils.arrays import Array, Table
from fastmlp._utils.checks import (
    check_choice,
    check_flag,
    check_integer,
    check_layer_sizes,
    check_seed,
    warn_caller,
)
from fastmlp._utils.extras import require_extra

Activations: TypeAlias = str | Sequence[str | Sequence[str]]
Auto: TypeAlias = Literal["auto"]
Result = TypeVar("Result")

# Any other attribute belongs to a user or a subclass, and is pickled unchanged.
_INTERNAL_ATTRIBUTES = frozenset(
    {"_model", "_lock", "_is_training", "_incremental_trainer", "_stepper"}
)


class Network(_core.Predictor):
    """A multilayer perceptron: net = Wᵀ o + θ and o = φ(net), layer after layer.

    Parameters
    ----------
    layer_sizes : sequence of int
        The width of every layer, input and output included.
    activation : str, or one entry per hidden layer
        "identity", "sigmoid" (or "logistic"), "tanh", "relu", "leaky_relu", "elu",
        "silu", "gelu", "exact_gelu", "softplus", "sin", or a slope as in "leaky_relu(0.2)".
        An entry may list one name per unit.
    output : str, or one name per output unit
        The last layer's activation: any of those, "exp", "softmax" or "log_softmax".
    dtype : "float32" or "float64"
        The dtype of the computation. Data of any real dtype is accepted.
    scale : bool
        Whether the first training call learns a standardization of the inputs, and of
        the targets of linear and positive outputs. Weights, gradients and losses are then
        in standardized units; predictions and Jacobians are in raw ones.
    init : "auto", "glorot", "he" or "nguyen_widrow"
        "auto" is He for hidden layers of the ReLU family, otherwise Glorot. A first
        tanh layer also gets random biases.
    seed : int or numpy.random.Generator, optional
        Fixes the initial weights, shuffling, dropout and validation split.

    Examples
    --------
    >>> X = np.linspace(-3, 3, 200)
    >>> net = Network([1, 16, 1], seed=0)
    >>> history = net.fit(X, np.sin(X))
    >>> round(float(net.predict([1.5])[0]), 1)
    1.0
    """

    def __init__(
        self,
        layer_sizes: Sequence[int],
        activation: Activations = "tanh",
        output: str | Sequence[str] = "identity",
        *,
        dtype: DTypeLike = "float32",
        scale: bool = True,
        init: str = "auto",
        seed: int | np.random.Generator | None = None,
    ) -> None:
        sizes = check_layer_sizes(layer_sizes)
        activations = parse_activations(activation, output, sizes)
        unfitted = SCALERS if check_flag(scale, "scale") else frozenset()
        rng = np.random.default_rng(check_seed(seed))
        architecture = Architecture.from_layer_sizes(
            sizes, activations, parse_dtype(dtype), unfitted_scalers=unfitted
        )
        model = Model.from_architecture(architecture)
        model.initialize_parameters(init, rng)
        model.solver_state.seed = int(rng.integers(2**63))
        self._attach_model(model)

    def _attach_model(self, model: Model) -> Self:
        self._lock = RLock()  # held by every method that modifies the network
        self._is_training = False
        self._replace_model(model)
        _NETWORKS[id(self)] = self
        return self

    def _replace_model(self, model: Model) -> None:
        self._check_not_training()
        self._model = model
        self._compiled = model.compiled
        self._incremental_trainer: IncrementalTrainer | None = None
        self._stepper: GradientStepper | None = None

    def _derive_network(self, transform: Callable[..., Model], *arguments: Any) -> Self:
        """Return a network of this class, with the transformed model and any extra attributes."""
        derived = type(self).__new__(type(self))
        vars(derived).update(self._get_extra_attributes())
        with self._lock:
            return derived._attach_model(transform(self._model, *arguments))

    def _get_extra_attributes(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in _INTERNAL_ATTRIBUTES
        }

    @classmethod
    def from_weights(
        cls,
        weights: Sequence[ArrayLike],
        biases: Sequence[ArrayLike],
        activation: Activations,
        output: str | Sequence[str] = "identity",
        *,
        dtype: DTypeLike | None = None,
        seed: int = 0,
    ) -> Self:
        """Make an unscaled network from copies of (fan_in, fan_out) weights and their biases.

        By default `dtype` is float32 if all the weights are, otherwise float64.
        `seed` fixes the shuffling and dropout of later training.
        """
        return cls.__new__(cls)._attach_model(
            import_layers(weights, biases, activation, output, dtype, seed)
        )

    @classmethod
    def from_sklearn(cls, model: Any, *, dtype: DTypeLike | None = None) -> Self:
        """Copy scikit-learn's fitted MLP, alone or at the end of a Pipeline of scalers.

        A classifier's outputs are its probabilities; with two classes, only the second's.
        """
        return cls.__new__(cls)._attach_model(import_sklearn(model, dtype))

    @classmethod
    def from_torch(cls, model: Any, *, dtype: DTypeLike | None = None) -> Self:
        """Copy a `torch.nn.Module` that is one chain of layers, as it is in `eval` mode.

        It may have linear layers, activations, `BatchNorm1d`, dropout and flattening, as modules
        or as functions. Anything else raises a ValueError that names it.
        """
        return cls.__new__(cls)._attach_model(import_torch(model, dtype))

    # Structure and parameters

    @property
    def layer_sizes(self) -> tuple[int, ...]:
        """The width of every layer, input and output included. For an ensemble, of one member."""
        return self._model.architecture.layer_sizes

    @property
    def n_inputs(self) -> int:
        """The number of columns of `X`, which an encoder can map to `layer_sizes[0]` inputs."""
        return self._model.architecture.column_count

    @property
    def n_parameters(self) -> int:
        """The number of weights, biases and embedding entries."""
        return len(self._model.parameters)

    @property
    def activation(self) -> tuple[LayerActivation, ...]:
        """Each hidden layer's activation: a name, or one for each unit."""
        return self._model.architecture.activations[:-1]

    @property
    def output(self) -> LayerActivation:
        """The last layer's activation."""
        return self._model.architecture.activations[-1]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the computation."""
        return self._model.architecture.dtype

    @property
    def precision(self) -> str:
        """The precision of `predict`: "full", or "int16" or "int8" after `quantize`."""
        return self._model.quantization.precision if self._model.quantization else "full"

    @property
    def weights(self) -> LayerArrays:
        """Each layer's live (fan_in, fan_out) weights, in standardized units, member by member."""
        weights = LayerArrays(self._model.weights)
        weights.before_assignment = self._warn_if_scalers_unfitted
        return weights

    @weights.setter
    def weights(self, values: Sequence[ArrayLike]) -> None:
        with self._lock:
            assign_layers(self.weights, values, "weights")
            self._warn_if_scalers_unfitted()

    @property
    def biases(self) -> LayerArrays:
        """Each layer's biases, in standardized units. Writes take effect."""
        return LayerArrays(self._model.biases)

    @biases.setter
    def biases(self, values: Sequence[ArrayLike]) -> None:
        with self._lock:
            assign_layers(self.biases, values, "biases")

    def get_parameters(self) -> Array:
        """Return a flat copy of W1 (row-major), θ1, W2, θ2, ..., in standardized units."""
        return self._model.parameters.copy()

    def set_parameters(self, flat: ArrayLike) -> None:
        """Set every parameter from a vector laid out as `get_parameters` returns it.

        Parameters are valid only with their network's scalings. To copy a whole network, use
        `copy.deepcopy`, or assign `input_scaling` and `output_scaling` first.
        """
        with self._lock:
            assign_layers([self._model.parameters], [flat], "the flat parameters array")
            self._warn_if_scalers_unfitted()

    def _warn_if_scalers_unfitted(self) -> None:
        if missing := " and ".join(sorted(self._model.architecture.unfitted_scalers)):
            warn_caller(
                f"This network has not learned its {missing} yet, so another network's weights "
                "give different predictions here. Copy a network with copy.deepcopy, or assign "
                "its scalings first. For weights in raw units, pass scale=False"
            )

    @property
    def input_scaling(self) -> Scaling | None:
        """None, or (offset, spread): the first layer takes (X − offset) / spread.

        Training does not replace a scaling that has been assigned.
        """
        return make_read_only(self._model.architecture.input_scaling)

    @input_scaling.setter
    def input_scaling(self, value: tuple[ArrayLike, ArrayLike] | None) -> None:
        self._assign_scaling("input_scaling", value)

    @property
    def output_scaling(self) -> Scaling | None:
        """None, or (offset, spread): a prediction is the last layer's output · spread + offset."""
        return make_read_only(self._model.architecture.output_scaling)

    @output_scaling.setter
    def output_scaling(self, value: tuple[ArrayLike, ArrayLike] | None) -> None:
        self._assign_scaling("output_scaling", value)

    def _assign_scaling(self, name: str, value: object) -> None:
        with self._lock:
            self._model.check_trainable()
            self._replace_model(transforms.assign_scaling(self._model, name, value))

    # Evaluation; `predict`, `jacobian` and `backward` are compiled

    def activations(self, X: ArrayLike, layer: int, *, threads: int | None = None) -> Array:
        """Return the outputs of the layer at this index of `layer_sizes`.

        Layer 0 is the scaled input, 1 the first hidden layer, and -1 equals `predict`.
        """
        layer_count = len(self.layer_sizes)
        if check_integer(layer, "layer", low=-layer_count) >= layer_count:
            raise ValueError(
                f"layer must be below {layer_count}, the number of layers, not {layer}"
            )
        return _core.run_layers(self, X, layer % layer_count, False, None, threads)

    def loss_and_gradient(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        loss: str | LossFunction = "auto",
        sample_weight: ArrayLike | None = None,
        threads: int | None = None,
        **loss_options: Any,
    ) -> tuple[float, Array]:
        """Return the mean loss and its flat gradient, both in standardized units.

        `loss_options` are those of `fit`, such as `quantile`.
        The call does not learn a scaling or modify the network.
        """
        objective = self._make_objective(X, y, sample_weight, threads, loss, loss_options)
        gradient = _core.allocate_padded(self.n_parameters, self.dtype)
        return objective.compute_loss(gradient), gradient

    def loss(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        loss: str | LossFunction = "auto",
        sample_weight: ArrayLike | None = None,
        threads: int | None = None,
        **loss_options: Any,
    ) -> float:
        """Return the mean loss alone, as `loss_and_gradient` would."""
        return self._make_objective(X, y, sample_weight, threads, loss, loss_options).compute_loss()

    def _make_objective(
        self, X: Any, y: Any, weights: Any, threads: int | None, name: Any, options: dict[str, Any]
    ) -> Objective:
        model = self._model
        loss = parse_loss(model.architecture, name, **options)
        return make_dataset(model.architecture, loss, X, y, weights).make_objective(
            model, loss, threads
        )

    def _convert_inputs(self, X: Any) -> Table:
        return self._model._convert_inputs(X)

    def _predict_lazily(self, X: Any, threads: int | None) -> Any:
        """Return lazy predictions if `X` is a partitioned collection, and otherwise None."""
        if (backend := find_backend(type(X))) is None:
            return None
        if X.ndim != 2:
            return self.predict(np.asarray(X), threads=threads)
        network = wrap_model(copy_model(self))  # later training must not change the result
        return backend.predict_lazily(partial(network.predict, threads=threads), X, 1)

    def _raise_for_non_finite(self, X: Table) -> None:
        self._model._raise_for_non_finite(X)

    # Training

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        loss: str | LossFunction = "auto",
        solver: str = "adam",
        epochs: int | Auto = "auto",
        batch_size: int | Auto = "auto",
        learning_rate: float | Auto = "auto",
        schedule: Schedule = "auto",
        momentum: float = 0.0,
        l2: float | Literal["bayes"] = 0.0,
        l1: float = 0.0,
        weight_decay: float = 0.0,
        dropout: float = 0.0,
        sample_weight: ArrayLike | None = None,
        validation: float | tuple[Any, ...] | None = None,
        patience: int | None = None,
        target_loss: float | None = None,
        max_seconds: float | None = None,
        shuffle: bool = True,
        frozen: Iterable[int] | None = None,
        max_gradient_norm: float | None = None,
        precision: str = "full",
        callback: Callable[[Epoch], object] | None = None,
        checkpoint: FilePath | None = None,
        progress: bool | Auto = "auto",
        threads: int | None = None,
        **options: Any,
    ) -> History:
        """Train from the current weights and solver state, and return the call's `History`.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask collection of shape (rows, inputs)
        y : array-like of shape (rows, outputs) or (rows,)
            For a softmax output, class indices or probabilities.
        loss : str or callable
            "squared_error" (½e²), "absolute_error", "huber", "quantile", "poisson",
            "gamma", "tweedie" or "cross_entropy", as a weighted mean over rows of the sum
            over outputs. "auto" is cross-entropy for a softmax output, Poisson for "exp",
            else squared error. Cross-entropy treats linear outputs as logits.
            A function is given a batch's outputs, (rows, outputs), and its rows of `y`, which
            may have any width. It returns each row's loss and its gradient with
            respect to the outputs.
        solver : "adam", "soap", "sgd", "rprop", "lbfgs" or "lm"
            For the last three, an epoch is one step on all rows.
        epochs, batch_size, learning_rate
            "auto" chooses each from the number of rows and the layers' widths.
        schedule : str or callable
            Multiplies the rate over this call: "constant", "linear", "cosine",
            "exponential", "warmup_linear", or a function of progress from 0 to 1.
            "auto" is "constant" if you give a `learning_rate`, else "warmup_linear"
            with a warm-up no longer than a default run, or 100 epochs if that is more.
        momentum : float
            For SGD; add `nesterov=True` for Nesterov's form.
        l2, l1 : float
            Add ½·l2·Σw² and l1·Σ|w| to the objective, but not to the reported loss.
            With "lm", `l2="bayes"` chooses the penalty from the evidence.
        weight_decay : float
            Each step shrinks weights by this times the rate. Biases are never penalized.
        dropout : float
            The probability that a hidden unit is dropped for a row.
        sample_weight : array-like of shape (rows,), or of the shape of `y`
            Rescaled to mean 1. A row or target of weight zero has no effect, and can be NaN.
        validation : fraction, (X, y) or (X, y, sample_weight)
            Scored after each epoch; the best weights are restored at the end.
        patience : int
            Stop after this many epochs with no new best validation loss, or training
            loss if there is no validation.
        target_loss, max_seconds : float
            Stop at this training loss, or after this long, even within an epoch.
        shuffle : bool
        frozen : list of int
            Indices into `weights` of the layers that are not trained, including their biases.
        max_gradient_norm : float
            Clip each batch's gradient to this norm, before any penalty.
        precision : "full", "int16" or "int8"
            The lowest precision of a step's matrix products. Layers that would not get faster
            stay in floating point. Weights, sums and validation keep the network's dtype.
        callback : callable
            Called with an `Epoch` after each one; a true result stops the run.
        checkpoint : path
            A file that is updated during training. If training is interrupted, the same call
            resumes from it. The file is deleted when training completes.
        progress : bool
            "auto" shows a bar once an interactive run has taken a second.
        threads : int
            By default, chosen from the size of the work. Results do not depend on it.
        **options
            `nesterov`; `beta1`, `beta2` (Adam's 0.9 and 0.999, SOAP's 0.95 and 0.98), `epsilon`;
            `quantile` (0.5, or one level per output), `huber_delta` (1), `tweedie_power`
            (1.5) and `label_smoothing` (0); for full-batch solvers `tolerance` (0), the
            largest gradient component at convergence, and for "lbfgs" `max_evaluations`.

        Raises
        ------
        DivergenceError
            If the loss or the weights diverge. The last good weights are restored.
        """
        options |= {name: value for name, value in locals().items() if name in OPTION_NAMES}
        with self._lock:
            model = self._model
            parsed = parse_options(model.architecture, options)
            data = make_dataset(model.architecture, parsed.loss, X, y, sample_weight)
            validation_data = parse_validation_data(validation, model.architecture, parsed.loss)
            fraction = None if validation_data else validation
            arguments = (
                options | {"network": repr(self), "validation": fraction} if checkpoint else {}
            )
            with open_checkpoint(checkpoint, arguments, data, validation_data) as file:
                state = model.solver_state
                state.seed = file.get_or_store("seed", state.seed)
                if fraction is not None:
                    data, validation_data = split_dataset(data, fraction, parsed.loss, state.seed)
                trainer = Trainer(
                    model, data, parsed, validation_data, checkpoint=file.get_entry(0)
                )
                self._incremental_trainer = None
                history = self._run_trainer(trainer)
                file.is_unfinished = history.stop_reason == "max_seconds"
                return history

    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None, **options: Any
    ) -> History:
        """Make one pass over these rows at a constant rate. The solver state is kept.

        It takes the options of `fit`, except those that span epochs.
        """
        arguments = (*options, *options.values())
        with self._lock:
            trainer = self._incremental_trainer
            if trainer is None or not trainer.has_arguments(arguments):
                parsed = parse_partial_fit_options(self._model.architecture, options)
                trainer = self._incremental_trainer = IncrementalTrainer(arguments, parsed)
            return trainer.train(self._model, self._run_trainer, (X, y, sample_weight))

    def step(
        self,
        gradient: ArrayLike,
        solver: str = "adam",
        learning_rate: float | Auto = "auto",
        **options: Any,
    ) -> None:
        """Take one step of "sgd", "adam" or "soap" along a gradient, such as `backward` returns.

        It takes the solver's options in `fit`, the penalties, `max_gradient_norm` and `frozen`.
        The solver state is kept. After a step, training learns no scaling.
        """
        arguments = (solver, *options, *options.values())
        with self._lock:
            self._check_not_training()
            stepper = self._stepper
            if stepper is None or not stepper.has_arguments(arguments):
                stepper = GradientStepper(arguments, self._model, options | {"solver": solver})
            stepper.apply_gradient(gradient, learning_rate)
            if stepper is not self._stepper:
                self._replace_model(stepper.model)
                self._stepper = stepper

    def learn_scaling(
        self, X: ArrayLike, y: ArrayLike | None = None, *, sample_weight: ArrayLike | None = None
    ) -> None:
        """Learn the scaling from a sample, before training on batches too small to estimate it.

        Without `y`, as for a custom loss, the outputs stay unscaled.
        """
        with self._lock:
            self._model.check_trainable()
            architecture = self._model.architecture
            if not architecture.unfitted_scalers:
                raise ValueError("learn_scaling needs an untrained network made with scale=True")
            if y is None:
                y = np.zeros((check_inputs(architecture, X).shape[0], 1))
                architecture = replace(
                    architecture,
                    unfitted_scalers=architecture.unfitted_scalers - {"output_scaling"},
                )
            # The quantile loss accepts every target shape that any other loss does.
            data = make_array_dataset(architecture, LOSSES["quantile"], X, y, sample_weight)
            self._replace_model(self._model.replace_architecture(fit_scalers(architecture, data)))

    def _check_not_training(self) -> None:
        if self._is_training:
            raise RuntimeError("a callback cannot train the network that is calling it")

    def _run_trainer(self, trainer: Trainer) -> History:
        self._check_not_training()
        self._stepper = None
        previous = self._model
        initial = previous.parameters.copy() if previous.architecture.unfitted_scalers else None
        self._model = trainer.model
        self._compiled = trainer.model.compiled
        self._is_training = True
        try:
            return trainer.train()
        except BaseException:
            # A call that changed no parameter does not keep the scalings that it fitted.
            if initial is not None and np.array_equal(initial, previous.parameters):
                self._model = previous
                self._compiled = previous.compiled
            raise
        finally:
            self._is_training = False

    # Derived networks

    def quantize(self, precision: str = "int16") -> Self:
        """Return a frozen copy for serving, whose wide layers multiply in "int16" or "int8".

        Their weights are quantized and packed once, and take half or a quarter of the space in
        files and pickles. Each input row is quantized separately, so no calibration data is needed.
        Outputs typically change by under 0.1% of their magnitude in int16, and 1% to 2% in int8.
        """
        return self._derive_network(
            Model.quantize, check_choice(precision, "precision", INTEGER_PRECISIONS)
        )

    def astype(self, dtype: DTypeLike) -> Self:
        """Return a copy that computes in "float32" or "float64". Its solver state is reset."""
        return self._derive_network(transforms.convert_dtype, parse_dtype(dtype))

    def unscaled(self) -> Self:
        """Return a copy with both scalings folded into its weights.

        Then o = φ(Wᵀ o + θ), layer after layer, gives `predict` from raw inputs.
        """
        return self._derive_network(transforms.fold_scalings)

    def with_output(self, units: int, output: str | Sequence[str] = "identity") -> Self:
        """Return a copy with the same input encoding and hidden layers, and a new last layer.

        If it has an input scaling, its first training call learns only that of the new targets.
        """
        return self._derive_network(
            transforms.replace_output_layer, check_integer(units, "units"), output
        )

    # Pickles, files and exports; each format is imported on first use

    def __getstate__(self) -> tuple[Any, ...]:
        return (*serialize_network(self, True), self._get_extra_attributes())

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._attach_model(deserialize_model(SerializedModel(*state[:2])))
        vars(self).update(*state[2:])

    def __reduce__(self) -> tuple[Any, ...]:
        return copyreg.__newobj__, (type(self),), self.__getstate__()  # type: ignore[attr-defined]

    def save(self, path: FilePath, *, solver_state: bool = False) -> None:
        """Write a safetensors file. If that fails, an existing file at `path` is unchanged.

        With `solver_state=True` the file also holds the solver state (for Adam, twice the size
        of the weights), and training that resumes from it is bitwise identical.
        """
        from fastmlp._io.model_file import write_model

        state = serialize_network(self, solver_state)
        check_serialized_model(state)  # never write a file that `load` would reject
        write_model(path, state)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a saved network, or the network of a saved estimator.

        Raises
        ------
        ValueError
            If the file is truncated, corrupt, foreign, inconsistent or of a newer format.
        """
        from fastmlp._io.model_file import read_model

        return cls.__new__(cls)._attach_model(read_model(path)[0])

    def snapshot(self) -> Snapshot:
        """Return an immutable copy that C, Cython, ctypes and Numba call without the GIL."""
        return Snapshot(copy_model(self).compiled)

    def to_c(
        self,
        path: FilePath,
        name: str = "model",
        *,
        jacobian: bool = False,
        io_dtype: DTypeLike | None = None,
        feature_names: Iterable[object] | None = None,
        labels: Iterable[object] | None = None,
        categories: Mapping[Any, Iterable[object]] | None = None,
    ) -> None:
        """Write one C99 file that defines `void NAME_predict(const T *x, T *y)` for a row.

        It needs only libm, and no heap. For a `.c` path it also writes a `.h` header.
        `jacobian=True` adds `void NAME_jacobian(const T *x, T *y, T *dy_dx)`. The other keywords
        are those of `to_onnx`; the names become arrays of strings.
        """
        from fastmlp._io.exporters.c_files import write_c

        export = Export(copy_model(self), io_dtype, feature_names, labels, categories)
        write_c(path, export, name, check_flag(jacobian, "jacobian"))

    def to_onnx(
        self,
        path: FilePath,
        *,
        io_dtype: DTypeLike | None = None,
        feature_names: Iterable[object] | None = None,
        labels: Iterable[object] | None = None,
        categories: Mapping[Any, Iterable[object]] | None = None,
    ) -> None:
        """Write an ONNX graph from `X` (rows, inputs) to `y`, which equals `predict(X)`.

        Parameters
        ----------
        io_dtype : "float32" or "float64"
            The dtype of `X` and `y`; by default the network's. float32 is rejected if it would
            round a column or target by over 0.1% of its standard deviation, or change an output
            by over 1% of its standard deviation.
        feature_names, labels : optional
            A name for each column, and the classes. They are stored in the metadata as JSON.
        categories : mapping, optional
            Maps a column's index or name to its categories, in the order of their codes.
        """
        with require_extra("onnx", "to_onnx"):
            from fastmlp._io.exporters.onnx_graph import write_onnx

        write_onnx(path, Export(copy_model(self), io_dtype, feature_names, labels, categories))

    def __repr__(self) -> str:
        hidden = self.activation
        activation = (
            hidden[0] if len(set(hidden)) == 1 and isinstance(hidden[0], str) else list(hidden)
        )
        quantized = f", quantized to {self.precision}" if self._model.quantization else ""
        return (
            f"<Network {list(self.layer_sizes)}, activation={activation!r}, "
            f"output={self.output!r}, "
            f"dtype={self.dtype}{quantized}, {self.n_parameters:,} parameters>"
        )


# The only access that higher layers have to a network's internals


def wrap_model(model: Model) -> Network:
    return Network.__new__(Network)._attach_model(model)


def get_model(network: Network) -> Model:
    """Return the live model, which the caller must not modify."""
    return network._model


def copy_model(network: Network, include_solver: bool = False) -> Model:
    return deserialize_model(serialize_network(network, include_solver))


def serialize_network(network: Network, include_solver: bool) -> SerializedModel:
    with network._lock:
        return serialize_model(network._model, include_solver)


def train_incrementally(
    network: Network,
    arguments: tuple[Any, ...],
    make_trainer: Callable[[tuple[Any, ...], Any], Any],
    context: Any,
    train: Callable[[Any, Model, Callable[[Trainer], History], Any], Result],
) -> Result:
    """Run `partial_fit` with a subclass of `IncrementalTrainer`. Both callables get `context`."""
    with network._lock:
        trainer = network._incremental_trainer
        if trainer is None or not trainer.has_arguments(arguments):
            trainer = network._incremental_trainer = make_trainer(arguments, context)
        return train(trainer, network._model, network._run_trainer, context)


_NETWORKS: WeakValueDictionary[int, Network] = WeakValueDictionary()


def _reset_locks_after_fork() -> None:
    """Replace the locks held by threads that a forked child does not have."""
    for network in list(_NETWORKS.values()):
        if network._lock.acquire(blocking=False):
            network._lock.release()
        else:
            network._lock = RLock()
            network._is_training = False


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_reset_locks_after_fork)
