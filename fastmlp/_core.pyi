from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmlp._data.dataset import Dataset
from fastmlp._model.architecture import Architecture
from fastmlp._model.input_stage import Scaling
from fastmlp._model.losses import Loss
from fastmlp._model.model import Model
from fastmlp._model.quantization import Quantization
from fastmlp._training.options import Options
from fastmlp._utils.arrays import Array, Table

BUILT_ISAS: tuple[str, ...]
SUPPORTED_ISAS: tuple[str, ...]
ENTRY_POINTS: dict[str, int]
FEATURE_CODES: dict[str, int]
PRECISION_CODES: dict[str, int]
EMBEDDING_CHANNELS: int
INT16_TERMS: int
INT16_INPUTS: int

def current_isa() -> str: ...
def select_isa(name: str) -> None: ...
def thread_limit() -> int: ...
def set_thread_limit(limit: int) -> None: ...
def requested_threads(threads: int | None) -> int: ...
def padded_zeros(count: int, dtype: np.dtype[Any]) -> Array: ...
def padded_copy(array: Array) -> Array: ...
def all_finite(vector: Array) -> bool: ...
def dot(a: Array, b: Array) -> float: ...
def apply_inverse_hessian(vector: Array, pairs: Array, scalars: Array, count: int) -> None: ...
def cholesky_solve(lower: Array, vector: Array) -> None: ...
def column_ranges(table: Table, data: Dataset) -> Array: ...
def column_moments(table: Array, data: Dataset, scaling: Scaling) -> Array: ...
def can_take(compiled: CompiledModel, ranges: Array, is_target: bool, takes_nan: bool) -> bool: ...
def run_layers(
    network: Predictor,
    X: Any,
    depth: int,
    stops_at_net: bool,
    out: Array | None,
    threads: int | None,
) -> Array: ...
def sigmoid(x: ArrayLike, out: Array | None = None) -> Array: ...
def sigmoid_derivative(y: ArrayLike, out: Array | None = None) -> Array: ...
def dense_forward(
    X: ArrayLike, W: ArrayLike, b: ArrayLike, activation: str = "identity", out: Array | None = None
) -> Array: ...
def dense_backward(X: ArrayLike, W: ArrayLike, delta: ArrayLike) -> tuple[Array, Array, Array]: ...

class CompiledModel:
    parameters: Array
    rotation_count: int
    quantization: Quantization | None
    def __init__(
        self, architecture: Architecture, parameters: Array, quantization: Quantization | None = ...
    ) -> None: ...

class Predictor:
    _compiled: CompiledModel
    def predict(self, X: Any, *, out: Array | None = None, threads: int | None = None) -> Array: ...
    def jacobian(
        self, X: Any, *, out: Array | None = None, threads: int | None = None
    ) -> Array: ...
    def backward(
        self, X: Any, output_gradient: ArrayLike, *, threads: int | None = None
    ) -> tuple[Array, Array]: ...

class HandleOwner:
    handle: int
    n_inputs: int
    n_outputs: int
    scratch_bytes: int
    def __init__(self, compiled: CompiledModel) -> None: ...

class CompiledOptimizer:
    def __init__(
        self,
        options: Options,
        batch_size: int,
        schedule: Array,
        seed: int,
        counters: Array,
        *moments: Array,
    ) -> None: ...
    def apply(
        self, model: CompiledModel, gradient: Array, learning_rate: float, frozen: bytes = ...
    ) -> None: ...

class Problem:
    model: CompiledModel
    data: Dataset
    def __init__(
        self,
        model: CompiledModel,
        data: Dataset,
        loss: Loss,
        threads: int | None,
        frozen: bytes = ...,
    ) -> None: ...
    def loss(self, gradient: Array | None = None, batch: int = 0) -> float: ...
    def cancel(self) -> None: ...
    def sample_loss(self) -> float: ...
    def residual_jacobian(self, start: int, stop: int, buffer: Array) -> Array: ...
    def train_epoch(
        self,
        optimizer: CompiledOptimizer,
        learning_rate: float,
        epoch: int,
        epochs: int,
        seconds_left: float,
    ) -> tuple[float, int]: ...

class Backup:
    def __init__(self, model: Model) -> None: ...
    def save(self) -> None: ...
    def restore(self) -> None: ...

class OnlinePass:
    def __init__(
        self,
        problem: Problem,
        optimizer: CompiledOptimizer,
        backup: Backup,
        target_range: tuple[float, float],
        worst_rise: float,
    ) -> None: ...
    def train(self, X: Any, y: Any, learning_rate: float) -> float | None: ...
