"""Import of a PyTorch module whose traced graph is one chain of operations."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from operator import attrgetter
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from fastmlp._io.importers.introspection import get_defining_class_name
from fastmlp._io.importers.weights import import_layers
from fastmlp._model.activations import ACTIVATIONS
from fastmlp._model.input_stage import Scaling
from fastmlp._model.model import Model
from fastmlp._utils.arrays import Array

_SAMPLE_ROW_COUNT = 8
_MAX_RELATIVE_ERROR = 1e-3


class _Argument(NamedTuple):
    default: object  # in PyTorch's function
    supported_values: tuple[object, ...] = ()  # empty if every value is supported


class _Operation(NamedTuple):
    module_name: str
    activation: str = "identity"
    arguments: Mapping[str, _Argument] = MappingProxyType({})  # after the input, in order


_SOFTMAX_ARGUMENTS = {"dim": _Argument(None, (1, -1, None))}
#: The supported operations without parameters, keyed by the name of the function or method.
_OPERATIONS = {
    "dropout": _Operation(
        "Dropout", arguments={"p": _Argument(0.5), "training": _Argument(True, (False,))}
    ),
    "alpha_dropout": _Operation(
        "AlphaDropout", arguments={"p": _Argument(0.5), "training": _Argument(False, (False,))}
    ),
    "sigmoid": _Operation("Sigmoid", "sigmoid"),
    "tanh": _Operation("Tanh", "tanh"),
    "relu": _Operation("ReLU", "relu"),
    "leaky_relu": _Operation("LeakyReLU", "leaky_relu", {"negative_slope": _Argument(0.01)}),
    "elu": _Operation("ELU", "elu", {"alpha": _Argument(1, (1,))}),
    "silu": _Operation("SiLU", "silu"),
    "gelu": _Operation("GELU", "gelu", {"approximate": _Argument("none")}),
    "softplus": _Operation(
        "Softplus", "softplus", {"beta": _Argument(1, (1,)), "threshold": _Argument(20, (20,))}
    ),
    "softmax": _Operation("Softmax", "softmax", _SOFTMAX_ARGUMENTS),
    "log_softmax": _Operation("LogSoftmax", "log_softmax", _SOFTMAX_ARGUMENTS),
}
_OPERATIONS_BY_MODULE = {operation.module_name: operation for operation in _OPERATIONS.values()}
# The importer skips these operations, and `_check_outputs` verifies that they have no effect.
_SKIPPED_OPERATIONS = {
    "Identity",
    "Flatten",
    "flatten",
    "view",
    "reshape",
    "squeeze",
    "contiguous",
    "float",
}


def import_torch(model: Any, dtype: Any) -> Model:
    """Return a model that computes what the module `model` does in evaluation mode."""
    class_name = type(model).__name__
    if not get_defining_class_name(model, "named_modules", "torch.nn"):
        raise TypeError(f"model must be a torch.nn.Module, got {class_name}")
    for module in model.modules():
        if module._forward_hooks or module._forward_pre_hooks:
            raise ValueError(
                f"from_torch cannot import a {type(module).__name__} with forward hooks, which "
                "can change its outputs; remove them first"
            )
    import torch.fx

    try:
        # Accessing a parametrized weight can modify the module, so a copy is traced.
        root = torch.nn.Sequential(copy.deepcopy(model)).eval()
        graph = torch.fx.Tracer().trace(root)
    except Exception as error:
        raise ValueError(
            f"from_torch cannot import {class_name}, which torch.fx cannot trace: {error}"
        ) from error
    builder = _ModelBuilder()
    for node in _iterate_operations(graph):
        if not builder.add_node(root, node):
            parents = [cls.__name__ for _, cls in node.meta.get("nn_module_stack", {}).values()]
            name = parents.pop() if node.op == "call_module" else _get_target_name(node)
            raise ValueError(
                f"from_torch cannot import {name}, in {'.'.join(parents) or class_name}; it "
                f"supports Linear, BatchNorm1d, {', '.join(_OPERATIONS_BY_MODULE)}, and their "
                "functional forms"
            )
    imported = builder.build_model(dtype)
    _check_outputs(root, imported, builder.skipped_operations)
    return imported


def _check_outputs(root: Any, imported: Model, skipped_operations: list[str]) -> None:
    """Raise ValueError unless `imported` matches `root` on random rows.

    A trace can differ from the module, for example if `forward` branches on the type of its input.
    """
    import torch

    column_count = imported.architecture.column_count
    offset, spread = imported.architecture.input_scaling or (0, 1)
    X = offset + spread * np.random.default_rng(0).normal(size=(_SAMPLE_ROW_COUNT, column_count))
    is_float64 = any(parameter.element_size() == 8 for parameter in root.parameters())
    inputs = torch.tensor(X, dtype=torch.float64 if is_float64 else torch.float32, device="cpu")
    subject = type(root[0]).__name__ + "".join(f", with {name}" for name in skipped_operations)
    actual = imported.predict(inputs.numpy())
    try:
        expected = _to_array(root.to("cpu", inputs.dtype)(inputs))
    except Exception as error:
        raise ValueError(
            f"from_torch cannot import {subject}, which fails on an input of shape {X.shape}: "
            f"{error}"
        ) from error
    expected = expected[:, None] if expected.ndim == 1 else expected
    tolerance = _MAX_RELATIVE_ERROR * (1 + abs(actual).max())
    if expected.shape != actual.shape or abs(expected - actual).max() > tolerance:
        raise ValueError(
            f"from_torch cannot import {subject}, whose outputs differ from those of its traced "
            "layers"
        )


def _get_target_name(node: Any) -> str:
    """Return the name of the node's function or method, without the in-place suffix."""
    return getattr(node.target, "__name__", node.target).removesuffix("_")


def _is_shape_query(node: Any) -> bool:
    """Return whether `node` is an expression such as x.size(0) or x.shape[0]."""
    if node.op == "call_function" and _get_target_name(node) == "getitem":
        return _is_shape_query(node.args[0])
    is_shape = node.op == "call_function" and node.args[1:] == ("shape",)
    return is_shape or (node.op == "call_method" and node.target == "size")


def _is_data_node(node: Any) -> bool:
    return node.op != "get_attr" and not _is_shape_query(node)


def _iterate_operations(graph: Any) -> Iterator[Any]:
    """Yield the operations, and raise ValueError unless each one's only input is the previous."""
    previous = None
    for node in filter(_is_data_node, graph.nodes):
        inputs = list(filter(_is_data_node, node.all_input_nodes))
        if node.op not in ("placeholder", "output"):
            yield node
        if previous is not None and (
            inputs != [previous] or (node.op == "output" and node.args[0] is not previous)
        ):
            raise ValueError(
                f"from_torch cannot import the node {node.name!r}: the graph must be one chain "
                "from one input to one output"
            )
        previous = node


class _ModelBuilder:
    """Accumulates dense layers, and folds each batch norm into an adjacent one."""

    def __init__(self) -> None:
        self._weights: list[Array] = []
        self._biases: list[Array] = []
        self._activations: list[str] = []
        self._pending_affine: tuple[Array, Array] | None = None  # a factor and a shift to fold
        self._input_scaling: Scaling | None = None
        self._has_float64_weights = False
        self.skipped_operations: list[str] = []

    def add_node(self, root: Any, node: Any) -> bool:
        """Add the operation of `node`, and return whether it is supported."""
        if node.op == "call_module":
            return self._add_module(root.get_submodule(node.target))
        name = _get_target_name(node)
        if not (getattr(node.target, "__module__", None) or "torch").startswith("torch"):
            return False
        if name == "linear":
            arguments = dict(zip(("weight", "bias"), node.args[1:], strict=False)) | node.kwargs
            operands = arguments["weight"], arguments.get("bias")
            self._add_linear(*(item and attrgetter(item.target)(root) for item in operands))
        elif operation := _OPERATIONS.get(name):
            arguments = {key: argument.default for key, argument in operation.arguments.items()}
            arguments |= dict(zip(arguments, node.args[1:], strict=False)) | node.kwargs
            self._add_activation(operation, arguments)
        else:
            self.skipped_operations.append(name)
            return name in _SKIPPED_OPERATIONS
        return True

    def build_model(self, dtype: Any) -> Model:
        if not self._weights:
            raise ValueError("from_torch requires a module with at least one Linear")
        self._fold_pending_affine()
        *hidden, output = self._activations
        for name in hidden:
            if ACTIVATIONS[name].is_output_only:
                raise ValueError(
                    f"from_torch cannot import a {_OPERATIONS[name].module_name} before the last "
                    "Linear"
                )
        if dtype is None:
            dtype = "float64" if self._has_float64_weights else "float32"
        unscaled = import_layers(self._weights, self._biases, hidden, output, dtype)
        architecture = replace(unscaled.architecture, input_scaling=self._input_scaling)
        return unscaled.replace_architecture(architecture)

    def _add_module(self, module: Any) -> bool:
        class_name = get_defining_class_name(module, "forward", "torch.nn")
        if class_name == "Linear":
            self._add_linear(module.weight, module.bias)
        elif get_defining_class_name(module, "_check_input_dim", "torch.nn") == "BatchNorm1d":
            self._add_batch_norm(module)
        elif class_name in _OPERATIONS_BY_MODULE:
            self._add_activation(_OPERATIONS_BY_MODULE[class_name], vars(module))
        else:
            self.skipped_operations.append(class_name)
            return class_name in _SKIPPED_OPERATIONS
        return True

    def _add_linear(self, weight: Any, bias: Any) -> None:
        self._has_float64_weights |= weight.element_size() > 4
        self._add_layer(_to_array(weight).T, 0 if bias is None else _to_array(bias))

    def _add_layer(self, weights: Array, bias: Any) -> None:
        input_count = len(weights)
        factor, shift = self._pending_affine or (np.ones(input_count), np.zeros(input_count))
        if len(factor) != input_count:
            raise ValueError(
                f"from_torch cannot import a BatchNorm1d with num_features={len(factor)} before a "
                f"Linear with in_features={input_count}"
            )
        self._weights.append(factor[:, None] * weights)
        self._biases.append(shift @ weights + bias)
        self._activations.append("identity")
        self._pending_affine = None

    def _add_batch_norm(self, module: Any) -> None:
        if module.running_mean is None:
            raise ValueError("from_torch cannot import a BatchNorm1d with no running statistics")
        mean = _to_array(module.running_mean)
        std = np.sqrt(_to_array(module.running_var) + module.eps)
        gamma = np.ones_like(mean) if module.weight is None else _to_array(module.weight)
        beta = np.zeros_like(mean) if module.bias is None else _to_array(module.bias)
        if not (self._weights or self._pending_affine):
            # The input scaling is computed in float64, which avoids cancellation for a large mean.
            self._input_scaling = Scaling(mean, std)
            self._pending_affine = gamma, beta
            return
        factor, shift = self._pending_affine or (1, 0)
        self._pending_affine = factor * gamma / std, (shift - mean) * gamma / std + beta

    def _fold_pending_affine(self) -> None:
        """Fold a pending batch norm into the last layer, or a new one if that has an activation."""
        if self._pending_affine is None:
            return
        factor, shift = self._pending_affine
        if self._activations[-1:] == ["identity"]:
            self._weights[-1] = self._weights[-1] * factor
            self._biases[-1] = self._biases[-1] * factor + shift
            self._pending_affine = None
        else:
            self._add_layer(np.eye(len(factor)), 0)

    def _add_activation(self, operation: _Operation, arguments: dict[str, Any]) -> None:
        name = operation.activation
        for key, (_, supported_values) in operation.arguments.items():
            if supported_values and arguments[key] not in supported_values:
                raise ValueError(
                    f"from_torch cannot import {operation.module_name} with "
                    f"{key}={arguments[key]!r}; it requires {key}={supported_values[0]!r}"
                )
        if name == "identity":
            return
        self._fold_pending_affine()
        if self._activations[-1:] != ["identity"]:
            raise ValueError(
                f"from_torch cannot import a {operation.module_name} that does not follow a Linear"
            )
        if name == "leaky_relu":
            name = f"leaky_relu({float(arguments['negative_slope'])!r})"
        self._activations[-1] = "exact_gelu" if arguments.get("approximate") == "none" else name


def _to_array(tensor: Any) -> Array:
    return tensor.detach().cpu().double().numpy()
