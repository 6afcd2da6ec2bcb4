"""The core's argument validation, instruction set detection and task composition."""

import sys
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
from helpers import assert_bitwise_equal, make_random_network, make_regression_data
from model_cases import make_network_and_inputs

from fastmlp import _core
from fastmlp._data.validation import make_array_dataset
from fastmlp._model.architecture import Branch
from fastmlp._model.input_encoder import Features, InputEncoder
from fastmlp._model.layers import make_dense_layers
from fastmlp._network import copy_model, get_model
from fastmlp._training.options import parse_options
from fastmlp._training.trainer import Trainer

NUMPY_CPU_FEATURES = {
    "avx2": ["AVX2", "FMA3"],
    "avx512": ["AVX512F", "AVX512DQ", "AVX512VL", "AVX512BW"],
    "avx512_vnni": ["AVX512VNNI"],
    "dotprod": ["ASIMDDP"],
}


@pytest.mark.parametrize("name", [name for name in _core.BUILT_ISAS if name in NUMPY_CPU_FEATURES])
def test_isa_detection_matches_numpy(name):
    if sys.platform == "darwin" and "512" in name:
        pytest.skip("macOS enables these registers only on first use")
    cpu_features = import_module("numpy._core._multiarray_umath").__cpu_features__
    assert (name in _core.SUPPORTED_ISAS) == all(map(cpu_features.get, NUMPY_CPU_FEATURES[name]))


@pytest.mark.parametrize("sizes", [[3, 9, 2], [150, 300, 2]], ids=str)
@pytest.mark.parametrize("settings", [{"weight_decay": 0.1}, {"solver": "sgd", "momentum": 0.9}])
def test_gradient_then_update_equals_training_step(sizes, settings, dtype, isa):
    X, y = make_regression_data(50, sizes[0], sizes[-1])
    net = make_random_network(sizes, dtype=dtype)
    settings = settings | {"learning_rate": 0.01, "l2": 0.01, "batch_size": 50}
    model = copy_model(net)
    options = parse_options(model.architecture, settings)
    solver = Trainer(
        model, make_array_dataset(model.architecture, options.loss, X, y, None), options
    ).solver
    gradient = model.architecture.allocate_parameters()
    for _ in range(3):
        solver.objective.compute_loss(gradient)
        solver.optimizer.apply(model.compiled, gradient, 0.01)
    net.fit(X, y, epochs=3, **settings)
    assert_bitwise_equal(model.parameters, net.get_parameters())


@pytest.mark.parametrize("depth", [-2, 3, 2**40])
def test_run_layers_rejects_invalid_depth(depth):
    with pytest.raises(ValueError, match="depth must be from -1 to 2"):
        _core.run_layers(make_random_network([2, 3, 1]), np.ones(2), depth, True, None, None)


def test_inconsistent_architecture_is_rejected():
    model = get_model(make_network_and_inputs("encoded")[0])
    architecture = model.architecture
    (branch,) = architecture.branches
    records = branch.encoder.features.records.copy()
    records["column"][3] = 4
    for encoder, layers in (
        (InputEncoder(features=Features(records)), branch.layers),
        (InputEncoder(features=Features(records[:2])), branch.layers),
        (None, branch.layers),
        (branch.encoder, make_dense_layers((18, 11, 3), branch.activations)),
        (branch.encoder, branch.layers[:1]),
        (branch.encoder, make_dense_layers(branch.layer_sizes, (("tanh", "relu"), "tanh"))),
    ):
        with pytest.raises(ValueError, match="must"):
            model.replace_architecture(architecture.replace_branches(Branch(encoder, layers)))


def test_mismatched_data_and_vectors_are_rejected():
    model, (X, y) = get_model(make_random_network([3, 1])), make_regression_data(9)
    loss = parse_options(model.architecture, {}).loss
    data = make_array_dataset(model.architecture, loss, X, y, None)
    for change in (
        {"row_indices": np.array([9])},
        {"inputs": X[:, :2]},
        {"targets": y[1:]},
        {"weights": y[1:]},
    ):
        with pytest.raises(ValueError, match=r"^(row_indices|data|weights) must"):
            _core.Objective(model.compiled, replace(data, **change), loss, None)
    with pytest.raises(ValueError, match="gradient must be 4 contiguous float64"):
        data.make_objective(model, loss, None).compute_loss(np.zeros(3))
    with pytest.raises(ValueError, match="must be 3 contiguous"):
        _core.compute_dot(np.zeros(3), np.zeros(2))
