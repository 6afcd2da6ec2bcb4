"""Conversion between a model and plain data: JSON-compatible metadata and named arrays.

Pickles and files are both restored by `deserialize_model`. The compiled code trusts its input, so
everything is validated here, before any array of a stored size is allocated. Stored keys are string
literals and never change; docs/files.md lists them.
"""

from typing import Any, NamedTuple

import numpy as np

from fastmlp._model.activations import parse_activations
from fastmlp._model.architecture import SCALERS, Architecture, Branch, parse_dtype
from fastmlp._model.input_encoder import InputEncoder
from fastmlp._model.input_stage import STORED_TERMS, Scaling, read_derived_features
from fastmlp._model.layers import make_dense_layers
from fastmlp._model.model import Model, SolverState
from fastmlp._model.parameters import get_branch_prefix
from fastmlp._model.quantization import INTEGER_PRECISIONS, Quantization, QuantizedWeights
from fastmlp._model.state import StateReader
from fastmlp._training.solvers import SOLVERS
from fastmlp._training.solvers.stochastic import COUNTERS_KEY, MOMENT_KEYS
from fastmlp._utils.arrays import Array
from fastmlp._utils.checks import check_choice, check_integer, check_layer_sizes
from fastmlp._version import __version__

FORMAT_VERSION = 2
_MAX_STEP_COUNT = 2**53  # the largest count that a float64 holds exactly


class SerializedModel(NamedTuple):
    metadata: dict[str, Any]
    arrays: dict[str, Array]


def serialize_model(model: Model, include_solver: bool) -> SerializedModel:
    model.check_parameters()
    arrays = _collect_arrays(model)
    if include_solver:
        arrays |= {f"solver.{key}": array for key, array in model.solver_state.arrays.items()}
    copies = {key: array.copy() for key, array in arrays.items()}
    return SerializedModel(_make_metadata(model, include_solver), copies)


def _make_metadata(model: Model, include_solver: bool) -> dict[str, Any]:
    architecture = model.architecture
    unfitted = architecture.unfitted_scalers
    required = {
        "version": FORMAT_VERSION,
        "layer_sizes": architecture.layer_sizes,
        "columns": architecture.column_count,
        "activations": architecture.activations,
        "dtype": architecture.dtype.name,
        "awaits_scaling": bool(unfitted),
        "seed": model.solver_state.seed,
        "solver": model.solver_state.solver if include_solver else "",
    }
    optional = {
        "column_names": architecture.column_names,
        "ascending": architecture.quantile_order,
        "has": unfitted and sorted(SCALERS - unfitted),
        "precision": model.quantization and model.quantization.precision,
        "branches": [
            {"layer_sizes": branch.layer_sizes, "activations": branch.activations}
            for branch in architecture.branches[1:]
        ],
    }
    return required | {key: value for key, value in optional.items() if value}


def _collect_arrays(model: Model) -> dict[str, Array]:
    architecture = model.architecture
    arrays = {segment.key: segment.get_view(model.parameters) for segment in architecture.segments}
    for index, quantized in model.quantization.layers.items() if model.quantization else ():
        key = architecture.weight_segments[index].key
        del arrays[key]
        arrays[f"{key}.integers"] = quantized.integers
        arrays[f"{key}.scales"] = quantized.scales
        arrays[f"{key}.balance"] = quantized.smoothing_scales
    scalings = {
        "input_scaling": architecture.input_scaling,
        "output_scaling": architecture.output_scaling,
    }
    for key, scaling in scalings.items():
        if scaling:
            arrays |= {f"{key}.offset": scaling.offset, f"{key}.spread": scaling.spread}
    if architecture.term_records is not None:
        arrays |= STORED_TERMS.to_arrays(architecture.term_records)
    for index, branch in enumerate(architecture.branches):
        state = branch.encoder.get_state() if branch.encoder else {}
        arrays |= {get_branch_prefix(index) + key: array for key, array in state.items()}
    return arrays


def check_version(metadata: dict[str, Any], subject: str) -> None:
    version = metadata.get("version")
    if type(version) is int and version > FORMAT_VERSION:
        raise ValueError(
            f"{subject} is of format version {version}, newer than version {FORMAT_VERSION}, "
            f"which fastmlp {__version__} reads; upgrade fastmlp"
        )


def deserialize_model(serialized: SerializedModel) -> Model:
    architecture, solver_state, quantization = check_serialized_model(serialized)
    parameters = architecture.allocate_parameters()
    for segment in architecture.segments:
        segment.get_view(parameters)[...] = serialized.arrays.get(segment.key, 0)
    return Model.from_parameters(architecture, parameters, solver_state, quantization, copy=False)


def check_serialized_model(
    serialized: SerializedModel,
) -> tuple[Architecture, SolverState, Quantization | None]:
    """Raise KeyError, TypeError or ValueError unless `serialized` is a complete, valid model."""
    metadata = serialized.metadata
    reader = StateReader(serialized.arrays)
    check_version(metadata, "this network")
    check_integer(metadata["version"], "version")
    architecture = _read_architecture(metadata, reader)
    quantization = _read_quantization(metadata, reader, architecture)
    quantized = (
        [architecture.weight_segments[i] for i in quantization.layers] if quantization else ()
    )
    for segment in architecture.segments:
        if segment not in quantized:
            reader.pop_array(segment.key, segment.spec.shape, architecture.dtype)
    solver_state = _read_solver_state(metadata, reader, architecture)
    if reader:
        raise ValueError(f"unexpected array {min(reader)!r}")
    return architecture, solver_state, quantization


def _read_architecture(metadata: dict[str, Any], reader: StateReader) -> Architecture:
    dtype = parse_dtype(check_choice(metadata["dtype"], "dtype", ("float32", "float64")))
    branches = tuple(
        _read_branch(branch, reader, get_branch_prefix(index))
        for index, branch in enumerate([metadata, *metadata.get("branches", ())])
    )
    first = branches[0]
    column_count = check_integer(metadata["columns"], "columns")
    input_scaling = _read_scaling(reader, "input_scaling", column_count)
    output_scaling = _read_scaling(reader, "output_scaling", first.layer_sizes[-1])
    if input_scaling is None and (first.encoder or column_count != first.layer_sizes[0]):
        raise ValueError(f"encoding {column_count} columns requires an input_scaling")
    awaits_scaling = metadata["awaits_scaling"]
    if not isinstance(awaits_scaling, bool):
        raise ValueError(f"awaits_scaling must be true or false, got {awaits_scaling!r}")
    fitted = {check_choice(name, "has", SCALERS) for name in metadata.get("has", ())}
    unfitted = SCALERS - fitted if awaits_scaling else frozenset()
    if "input_scaling" in unfitted and first.encoder:
        raise ValueError("awaits_scaling must be false for a network with features")
    names = tuple(metadata.get("column_names", ())) or None
    if names and (len(names) != column_count or not all(isinstance(name, str) for name in names)):
        raise ValueError(f"column_names must be {column_count} strings")
    order = tuple(check_integer(index, "ascending", 0) for index in metadata.get("ascending", ()))
    return Architecture(
        branches,
        dtype,
        unfitted,
        input_scaling,
        output_scaling,
        read_derived_features(reader),
        column_names=names,
        quantile_order=order or None,
    )


def _read_branch(metadata: dict[str, Any], reader: StateReader, prefix: str) -> Branch:
    layer_sizes = check_layer_sizes(metadata["layer_sizes"])
    *hidden, output = metadata["activations"]
    layers = make_dense_layers(layer_sizes, parse_activations(hidden, output, layer_sizes))
    return Branch(InputEncoder.from_state(reader, prefix), layers)


def _read_scaling(reader: StateReader, key: str, column_count: int) -> Scaling | None:
    if not reader.find_keys(f"{key}."):
        return None
    offset = np.array(reader.pop_array(f"{key}.offset", (column_count,), float))
    spread = np.array(reader.pop_array(f"{key}.spread", (column_count,), float))
    if spread.min() < np.finfo(np.float64).tiny:  # its reciprocal must be finite too
        raise ValueError(f"{key}.spread must be positive, but contains {spread.min():g}")
    return Scaling(offset, spread)


def _read_quantization(
    metadata: dict[str, Any], reader: StateReader, architecture: Architecture
) -> Quantization | None:
    if "precision" not in metadata:
        return None
    precision = check_choice(metadata["precision"], "precision", INTEGER_PRECISIONS)
    layers = {}
    for index, segment in enumerate(architecture.weight_segments):
        if (key := segment.key) in reader:
            continue
        shape = segment.spec.shape
        layers[index] = QuantizedWeights(
            np.array(reader.pop_array(f"{key}.integers", shape, precision)),
            np.array(reader.pop_array(f"{key}.scales", shape[1:], np.float32)),
            np.array(reader.pop_array(f"{key}.balance", shape[:1], np.float32)),
        )
        if layers[index].can_overflow():
            raise ValueError(f"{key} can overflow the int32 accumulator or float32")
    return Quantization(precision, layers)


def _read_solver_state(
    metadata: dict[str, Any], reader: StateReader, architecture: Architecture
) -> SolverState:
    seed = check_integer(metadata["seed"], "seed", low=0)
    if seed >= 2**64:
        raise ValueError(f"seed must be below 2**64, not {seed}")
    solver = check_choice(metadata["solver"], "solver", ("", *SOLVERS))
    names = [key.removeprefix("solver.") for key in reader.find_keys("solver.")]
    arrays = {name: _read_solver_array(reader, name, architecture) for name in names}
    return SolverState(seed, solver, arrays)


def _read_solver_array(reader: StateReader, name: str, architecture: Architecture) -> Array:
    """Validate the arrays that go directly to the core. Other solvers check their own shapes."""
    key = f"solver.{name}"
    if name == COUNTERS_KEY:
        counters = reader.pop_array(key, (4,), float)
        if counters.min() < 0 or counters[:2].max() > _MAX_STEP_COUNT or counters[2:].max() > 1:
            raise ValueError(
                f"{key} must be [step_count, epoch_count, beta1_power, beta2_power] with counts "
                f"in [0, 2**53] and powers in [0, 1], got {counters}"
            )
        return counters
    # Solver state can overflow even if the network itself is valid.
    if name in MOMENT_KEYS:
        shape = (architecture.parameter_count,)
        return reader.pop_array(key, shape, architecture.dtype, allow_non_finite=True)
    dtype = parse_dtype(reader[key].dtype)
    return reader.pop_array(key, reader[key].shape, dtype, allow_non_finite=True)
