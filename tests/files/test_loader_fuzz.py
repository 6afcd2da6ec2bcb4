"""A mutated file with a valid checksum must raise ValueError or load as a usable network."""

import json
from contextlib import suppress

import numpy as np
import pytest
from model_cases import make_network_and_inputs

from fastmlp import Network
from fastmlp._io.model_file import write_model
from fastmlp._io.serialization import SerializedModel
from fastmlp._network import serialize_network
from fastmlp._training.solvers import SOLVERS

METADATA_VALUES = [None, True, False, -1, 0, 1, 2, 4, 10, 2**31, 2**63, 10**30, 1.5, np.nan, np.inf]
METADATA_VALUES += ["", "tanh", "softmax", "adam", "lm", "float64", "f4,f4", "\ud800", {}, {"a": 1}]
METADATA_VALUES += [[], [[]], [4, 3], [4, 2**40, 3], ["relu"] * 10, [["relu"] * 10, "exp"]]
ARRAY_VALUES = [0, -1, 1, 4, 1e-320, 2**31 - 1, 1e30, 1e300, np.nan, np.inf]


def choose_item(rng, choices):
    return list(choices)[rng.integers(len(choices))]


def mutate_metadata(rng, node):
    key = choose_item(rng, node if isinstance(node, dict) else range(len(node)))
    if isinstance(node[key], list) and node[key] and rng.random() < 0.6:
        mutate_metadata(rng, node[key])
    elif rng.random() < 0.2:
        del node[key]
    else:
        node[key] = json.loads(json.dumps(choose_item(rng, METADATA_VALUES)))


def mutate_arrays(rng, arrays):
    name = choose_item(rng, arrays)
    array = arrays.pop(name)
    match rng.integers(7):
        case 0:
            arrays[name] = np.resize(
                array, choose_item(rng, [(), 0, 1, array.size + 1, (1, array.size)])
            )
        case 1:
            arrays[name] = array.astype(choose_item(rng, ["?", "u1", "i4", "i8", "f2", "f4", "f8"]))
        case 2:
            arrays[choose_item(rng, [name + "0", "estimator.x", "solver.x", *arrays])] = array
        case 3:  # delete all arrays with the same prefix
            for other in [other for other in arrays if other.split(".")[0] == name.split(".")[0]]:
                del arrays[other]
        case 4 | 5 if array.size:
            array.flat[rng.integers(array.size)] = np.array(choose_item(rng, ARRAY_VALUES)).astype(
                array.dtype
            )
            arrays[name] = array


def predict_and_fit(net, solver):
    X = np.random.default_rng(0).normal(size=(20, net.n_inputs))
    with suppress(ValueError):  # extreme but valid numbers may overflow, or diverge
        assert net.jacobian(X).shape == (*net.predict(X).shape, net.n_inputs)
        net.fit(X, np.ones((20, net.layer_sizes[-1])), solver=solver, epochs=1)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("case", ["encoded", "per_unit"])
def test_mutated_file_loads_or_raises_value_error(case, solver, tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)  # fsync would dominate the run time
    path = tmp_path / "fuzzed"
    rng = np.random.default_rng(list(f"{case} {solver}".encode()))
    net, X = make_network_and_inputs(case)
    net.fit(X, np.ones((len(X), 3)), solver=solver, epochs=2)
    messages = []
    iteration_count = 200
    for _ in range(iteration_count):
        metadata, arrays = serialize_network(net, True)
        metadata = json.loads(json.dumps(metadata))
        for _ in range(rng.integers(1, 3)):
            if rng.random() < 0.5:
                mutate_metadata(rng, metadata)
            else:
                with np.errstate(all="ignore"):
                    mutate_arrays(rng, arrays)
        write_model(path, SerializedModel(metadata, arrays))
        try:
            loaded = Network.load(path)
        except ValueError as error:
            messages.append(str(error))
        else:
            predict_and_fit(loaded, solver)
    assert iteration_count / 2 < len(messages) < iteration_count
    assert all(
        message.startswith((f"{path} is inconsistent: ", f"{path} is of format"))
        for message in messages
    )
