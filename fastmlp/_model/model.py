"""An architecture with its parameters and solver state. `Network` is its public facade."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastmlp import _core
from fastmlp._model.architecture import Architecture
from fastmlp._model.initializers import parse_init_scheme
from fastmlp._model.inputs import check_inputs, raise_for_invalid_value
from fastmlp._model.quantization import Quantization, quantize_layers
from fastmlp._model.views import QUANTIZED_READ_ONLY_MESSAGE
from fastmlp._utils.arrays import BLOCK_SIZE, Array, SparseRows, Table

_MIN_BLOCK_ROWS = 32


@dataclass(slots=True, eq=False)
class SolverState:
    """Everything besides the parameters that persists between training calls."""

    seed: int
    solver: str = ""
    arrays: dict[str, Array] = field(default_factory=dict)  # solvers update them in place


class Model(_core.Predictor):
    """Training updates the arrays in place. Any other change makes a new model that shares them."""

    __slots__ = ("architecture", "compiled", "parameters", "solver_state")

    def __init__(
        self, architecture: Architecture, compiled: _core.CompiledModel, solver_state: SolverState
    ) -> None:
        self.architecture = architecture
        self.compiled = self._compiled = compiled
        self.parameters = compiled.parameters
        self.solver_state = solver_state

    @classmethod
    def from_architecture(cls, architecture: Architecture, seed: int = 0) -> Model:
        """Return a model whose parameters are all zero."""
        compiled = _core.CompiledModel(architecture, architecture.allocate_parameters())
        return cls(architecture, compiled, SolverState(seed))

    @classmethod
    def from_parameters(
        cls,
        architecture: Architecture,
        parameters: Array,
        state: SolverState,
        quantization: Quantization | None = None,
        *,
        copy: bool = True,
    ) -> Model:
        """Return a model with a copy of `state`.

        With `copy=False` it takes ownership of `parameters`, which must be padded. The weights of
        quantized layers are replaced by their dequantized values, and the vector is made read-only.
        """
        parameters = _core.copy_padded(parameters) if copy else parameters
        arrays = {name: _core.copy_padded(array) for name, array in state.arrays.items()}
        if quantization:
            weights = architecture.get_views("weights", parameters)
            for index, quantized in quantization.layers.items():
                weights[index][...] = quantized.dequantize()
            parameters.flags.writeable = False
        compiled = _core.CompiledModel(architecture, parameters, quantization)
        return cls(architecture, compiled, SolverState(state.seed, state.solver, arrays))

    @classmethod
    def join_branches(cls, models: list[Model]) -> Model:
        """Return the sum of the models' raw predictions. All other fields come from the first."""
        first, *others = (branch for model in models for branch in model.architecture.branches)
        others = [branch.replace_last_layer(activation="identity") for branch in others]
        architecture = models[0].architecture.replace_branches(first, *others)
        joined = cls.from_architecture(architecture, models[0].solver_state.seed)
        np.concatenate([model.parameters for model in models], out=joined.parameters)
        return joined

    def split_branches(self) -> list[Model]:
        """Return a copy of each branch as a separate model."""
        models = []
        start = 0
        for branch in self.architecture.branches:
            architecture = self.architecture.replace_branches(branch)
            models.append(Model.from_architecture(architecture, self.solver_state.seed))
            models[-1].parameters[...] = self.parameters[start:][: architecture.parameter_count]
            start += architecture.parameter_count
        return models

    def copy(self) -> Model:
        return Model.from_parameters(*self.__reduce__()[1])

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle for worker processes only; persistent pickles use `serialize_model`."""
        arguments = self.architecture, self.parameters, self.solver_state, self.quantization
        return Model.from_parameters, arguments

    def replace_architecture(self, architecture: Architecture) -> Model:
        compiled = _core.CompiledModel(architecture, self.parameters, self.quantization)
        return Model(architecture, compiled, self.solver_state)

    def select_solver(self, solver: str) -> Model:
        """Return a model with the same parameters, and an empty state if `solver` is a new one.

        The state's dict is copied, so that a rejected training call leaves this model unchanged.
        """
        state = self.solver_state
        arrays = dict(state.arrays) if solver == state.solver else {}
        return Model(self.architecture, self.compiled, SolverState(state.seed, solver, arrays))

    def quantize(self, precision: str) -> Model:
        if self.quantization and self.quantization.precision == precision:
            return self.copy()
        self.check_parameters()
        architecture = self.architecture
        quantization = quantize_layers(architecture, self.parameters, precision)
        if quantization.layers:  # float64 would slow the integer layers without adding accuracy
            architecture = replace(architecture, dtype=np.dtype(np.float32))
        with np.errstate(over="ignore", invalid="ignore"):
            parameters = self.parameters.astype(architecture.dtype)
            state = SolverState(self.solver_state.seed)
            model = Model.from_parameters(architecture, parameters, state, quantization)
        model.check_parameters()
        return model

    @property
    def quantization(self) -> Quantization | None:
        return self.compiled.quantization

    @property
    def weights(self) -> list[Array]:
        return self.architecture.get_views("weights", self.parameters)

    @property
    def biases(self) -> list[Array]:
        return self.architecture.get_views("biases", self.parameters)

    def group_parameters(self) -> list[list[Array]]:
        """Return views of the arrays of each layer and then each encoder of the first branch."""
        views = (segment.get_view(self.parameters) for segment in self.architecture.segments)
        groups = self.architecture.branches[0].parameter_specs
        return [[next(views) for _ in specs] for specs in groups]

    def initialize_parameters(self, init: str, rng: np.random.Generator) -> None:
        """Fill the zeroed parameters of a model that has one branch."""
        scheme = parse_init_scheme(init)
        (branch,) = self.architecture.branches
        groups = self.group_parameters()
        depth = len(branch.layers)
        for index, layer in enumerate(branch.layers):
            layer.initialize_parameters(groups[index], scheme, index == depth - 1, rng)
        for encoder, parameters in zip(branch.encoder or (), groups[depth:], strict=True):
            encoder.initialize_parameters(parameters, rng)
        if scheme == "auto" and depth > 1 and branch.activations[0] == "tanh":
            # With zero biases a tanh network is an odd function, and learns other ones slowly.
            _, biases = groups[0]
            biases[:] = rng.uniform(-1, 1, len(biases))

    def scale_outputs(self, factors: Array | float) -> None:
        """Multiply the raw predictions by `factors`, in place."""
        for segment in self.architecture.segments:
            if segment.spec.is_output:
                segment.get_view(self.parameters)[...] *= factors

    def predict_raw(
        self, table: Table, row_indices: Array | None = None, thread_count: int | None = 1
    ) -> Array:
        """Return float64 predictions before the output activation, ordering and scaling."""
        architecture = replace(self.architecture, output_scaling=None, quantile_order=None)
        model = self.replace_architecture(architecture)
        row_indices = np.arange(table.shape[0]) if row_indices is None else row_indices
        out = np.empty((len(row_indices), architecture.output_count))
        block_row_count = max(BLOCK_SIZE // table.shape[1], _MIN_BLOCK_ROWS)
        for start in range(0, len(row_indices), block_row_count):
            block = slice(start, start + block_row_count)
            _core.run_layers(model, table[row_indices[block]], -1, True, out[block], thread_count)
        return out

    def check_parameters(self) -> None:
        if not _core.is_all_finite(self.parameters):
            dtype = self.architecture.dtype
            raise ValueError(f"the network's weights contain NaN or infinity, or overflow {dtype}")

    def check_trainable(self) -> None:
        if self.quantization:
            raise ValueError(QUANTIZED_READ_ONLY_MESSAGE)

    # The compiled `Predictor` calls these for anything but a finite array of the right shape.

    def _convert_inputs(self, X: Any) -> Table:
        table = check_inputs(self.architecture, X)
        if isinstance(table, SparseRows):
            return table
        return table[0] if len(table) == 1 and np.ndim(X) == 1 else table

    def _raise_for_non_finite(self, X: Table) -> None:
        architecture = self.architecture
        is_encoded = architecture.encoder is not None
        raise_for_invalid_value(check_inputs(architecture, X), "X", architecture, is_encoded)

    def _predict_lazily(self, X: Any, threads: int | None) -> None:
        """Return None: only `Network` predicts lazily."""
