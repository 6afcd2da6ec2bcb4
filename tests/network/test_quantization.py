"""Quantized networks and estimators: prediction, serialization, snapshots and export."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import (
    assert_bitwise_equal,
    make_random_network,
    make_regression_data,
    row_counts,
    seeds,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from model_cases import make_network_and_inputs
from scipy import sparse

import fastmlp
from fastmlp import MLPClassifier, MLPRegressor, Network
from fastmlp._io.model_file import write_model
from fastmlp._network import serialize_network

MAX_RELATIVE_ERROR = {"int16": 0.001, "int8": 0.025}


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.fixture
def net():
    return make_random_network([200, 300, 100, 4], "relu", dtype="float32")


@pytest.fixture
def X():
    return make_regression_data(70, 200)[0].astype("f4")


@settings(max_examples=settings().max_examples // 2)
@given(
    sizes=st.lists(st.integers(8, 150) | st.integers(500, 1100), min_size=2, max_size=4),
    activation=st.sampled_from(["relu", "tanh", "sigmoid", "gelu"]),
    row_count=row_counts,
    seed=seeds,
)
def test_predictions_are_accurate_and_independent_of_batch_size(
    precision, isa, sizes, activation, row_count, seed
):
    net, X = (
        make_random_network(sizes, activation, seed=seed),
        make_regression_data(row_count, sizes[0], 1, seed)[0],
    )
    quantized = net.quantize(precision)
    outputs = quantized.predict(X, threads=1)
    assert compute_relative_error(outputs, net.predict(X)) < MAX_RELATIVE_ERROR[precision]
    assert_bitwise_equal(quantized.predict(X, threads=3), outputs)
    assert_bitwise_equal(quantized.predict(X[-1]), outputs[-1])
    for batch_size in (2, 5, 20):
        assert_bitwise_equal(quantized.predict(X[:batch_size], threads=2), outputs[:batch_size])


def test_accuracy_is_independent_of_column_and_unit_scales(net, X, precision):
    rng = np.random.default_rng(0)
    column_scales, unit_scales = 10 ** rng.uniform(-6, 6, 200), 10 ** rng.uniform(-4, 4, 300)
    net.weights[0] = net.weights[0] / column_scales[:, None] * unit_scales
    net.biases[0], net.weights[1] = (
        net.biases[0] * unit_scales,
        net.weights[1] / unit_scales[:, None],
    )
    net.weights[0][0] = 0
    X = X * column_scales
    X[:, 0] = 1e20  # the weights of this column are zero
    assert (
        compute_relative_error(net.quantize(precision).predict(X), net.predict(X))
        < MAX_RELATIVE_ERROR[precision]
    )


@pytest.mark.parametrize("activation", ["relu", "tanh", "gelu"])
@pytest.mark.parametrize("units", [3, slice(10, None), slice(None)], ids=str)
def test_units_and_columns_with_all_zero_weights(activation, units, X, precision):
    net = make_random_network([200, 90, 70, 4], activation, dtype="float32")
    net.weights[0][:, units] = net.biases[0][units] = net.weights[0][7] = 0
    assert (
        compute_relative_error(net.quantize(precision).predict(X), net.predict(X))
        < MAX_RELATIVE_ERROR[precision]
    )


def test_accuracy_with_near_zero_weights_of_irrelevant_columns(precision):
    X = make_regression_data(1000, 60)[0]
    net = Network([60, 128, 128, 1], "relu", scale=False, seed=3)
    net.fit(X, np.sin(X[:, 0]) + X[:, 1] * X[:, 2], epochs=60, l1=1e-3)
    assert (
        compute_relative_error(net.quantize(precision).predict(X), net.predict(X))
        < MAX_RELATIVE_ERROR[precision]
    )


def test_accuracy_is_independent_of_row_scale(precision):
    net = Network([60, 60], scale=False, seed=0)
    X = make_regression_data(5, 60)[0] * np.array([[0], [1e-20], [1], [1e10], [1e30]])
    outputs = net.quantize(precision).predict(X)
    assert not outputs[0].any()
    assert all(
        map(
            MAX_RELATIVE_ERROR[precision].__gt__,
            map(compute_relative_error, outputs[1:], net.predict(X)[1:]),
        )
    )


@pytest.mark.parametrize("row_count", [1, 3, 64])
def test_nan_input_is_rejected_and_overflow_propagates(net, X, row_count, precision, isa):
    X = X[:row_count]
    X[-1, 7] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        net.quantize(precision).predict(X)
    X[-1] = 3e38
    net.weights[0] = 100 * net.weights[0]
    outputs = net.quantize(precision).predict(X)
    assert np.isfinite(outputs[:-1]).all()
    assert not np.isfinite(outputs[-1]).any()


def test_quantized_network_is_frozen_and_original_is_trainable(net, X, precision):
    before, y = net.predict(X), np.zeros((len(X), 4))
    net.note = "user attribute"
    quantized = pickle.loads(pickle.dumps(net.quantize(precision).quantize(precision)))
    assert quantized.note == net.note
    assert_bitwise_equal(quantized.predict(X), net.quantize(precision).predict(X))
    assert (net.precision, quantized.precision) == ("full", precision)
    for mutate in (
        lambda: quantized.fit(X, y),
        lambda: quantized.partial_fit(X, y),
        lambda: quantized.learn_scaling(X, y),
        lambda: quantized.set_parameters(net.get_parameters()),
        lambda: setattr(quantized, "biases", net.biases),
        lambda: quantized.weights.__setitem__(0, net.weights[0]),
    ):
        with pytest.raises(ValueError, match="frozen"):
            mutate()
    with pytest.raises(ValueError, match="read-only"):
        quantized.weights[0][0, 0] = 1
    assert_bitwise_equal(net.predict(X), before)
    net.fit(X, y, epochs=1)
    assert compute_relative_error(quantized.predict(X), before) < MAX_RELATIVE_ERROR[precision]


def test_serialized_copies_are_smaller_and_bitwise_identical(net, X, precision, tmp_path):
    quantized, max_size_ratio = net.quantize(precision), np.dtype(precision).itemsize / 4 + 0.03
    for name, model in {"full": net, "fast": quantized}.items():
        model.save(tmp_path / name)
    assert (tmp_path / "fast").stat().st_size < max_size_ratio * (tmp_path / "full").stat().st_size
    assert len(pickle.dumps(quantized)) < max_size_ratio * len(pickle.dumps(net))
    for restored in fastmlp.load(tmp_path / "fast"), copy.deepcopy(quantized):
        assert_bitwise_equal(restored.predict(X), quantized.predict(X))
        assert_bitwise_equal(restored.get_parameters(), quantized.get_parameters())


@pytest.mark.parametrize("row_count", [1, 3, 20, 70])
def test_snapshot_matches_predict_bitwise(net, X, row_count, precision, isa):
    quantized, out = net.quantize(precision), np.empty((row_count, 4), "f4")
    snapshot = quantized.snapshot()
    scratch = snapshot.new_scratch()
    assert not snapshot.ctypes.predictf(
        snapshot.handle, X.ctypes, row_count, out.ctypes, scratch.ctypes
    )
    assert_bitwise_equal(out, quantized.predict(X[:row_count]))


def test_onnx_export_matches_predict(X, precision, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    quantized = make_random_network([200, 90, 70, 4], dtype="float32").quantize(precision)
    quantized.to_onnx(tmp_path / "fast.onnx")
    exported = onnxruntime.InferenceSession(tmp_path / "fast.onnx").run(None, {"X": X})[0]
    assert compute_relative_error(exported, quantized.predict(X)) < MAX_RELATIVE_ERROR[precision]


def test_jacobian_and_sparse_input_are_within_tolerance(X, precision):
    net = make_random_network([200, 90, 70, 4], dtype="float32")
    quantized = net.quantize(precision)
    assert (
        compute_relative_error(quantized.predict(sparse.csr_array(X)), quantized.predict(X))
        < MAX_RELATIVE_ERROR[precision]
    )
    assert (
        compute_relative_error(quantized.jacobian(X), net.jacobian(X))
        < MAX_RELATIVE_ERROR[precision]
    )


def test_ensemble_with_input_encoder_is_quantized(precision, isa):
    net, X = make_network_and_inputs("wide_members")
    quantized = net.quantize(precision)
    assert (
        0
        < compute_relative_error(quantized.predict(X), net.predict(X))
        < 2 * MAX_RELATIVE_ERROR[precision]
    )
    assert_bitwise_equal(quantized.predict(X[5]), quantized.predict(X)[5])


def test_small_network_is_not_quantized(precision):
    net, X = make_random_network([3, 9, 1]), make_regression_data()[0]
    assert_bitwise_equal(net.quantize(precision).predict(X), net.predict(X))


def test_quantize_rejects_full_precision_and_overflowing_weights():
    net = make_random_network([40, 40])
    with pytest.raises(ValueError, match="int16"):
        net.quantize("full")
    net.weights[0][0, 0] = 1e60
    with pytest.raises(ValueError, match="overflow float32"):
        net.quantize("int8")


@pytest.mark.parametrize(
    ("array_name", "value"), [("integers", 32767), ("scales", 3e38), ("balance", np.nan)]
)
def test_load_rejects_weights_that_could_overflow_accumulator(net, array_name, value, tmp_path):
    state = serialize_network(net.quantize("int16"), False)
    state.arrays[f"weights.0.{array_name}"][...] = value
    write_model(tmp_path / "model", state)
    with pytest.raises(ValueError, match=r"inconsistent: weights\.0"):
        fastmlp.load(tmp_path / "model")


def test_quantized_estimator_predicts_on_data_frames(precision, tmp_path):
    X, y = make_regression_data(500, 12)
    X = pd.DataFrame(X).add_prefix("x").assign(kind=np.array(["a", "b"])[np.arange(500) % 2])
    model = MLPRegressor(max_iter=10, random_state=0).fit(X, y[:, 0])
    quantized = model.quantize(precision)
    assert (model.network_.precision, quantized.network_.precision) == ("full", precision)
    assert (
        0
        < compute_relative_error(quantized.predict(X), model.predict(X))
        < MAX_RELATIVE_ERROR[precision]
    )
    assert quantized.predict_interval(X).shape == (500, 2)
    quantized.save(tmp_path / "model")
    for restored in fastmlp.load(tmp_path / "model"), pickle.loads(pickle.dumps(quantized)):
        assert_bitwise_equal(restored.predict(X), quantized.predict(X))
    for train in quantized.partial_fit, quantized.set_params(warm_start=True).fit:
        with pytest.raises(ValueError, match="frozen"):
            train(X, y[:, 0])
    assert quantized.set_params(warm_start=False).fit(X, y[:, 0]).network_.precision == "full"


def test_auto_precision_depends_on_noise_level():
    X, y = make_regression_data(800, 2)
    noisy_labels = y[:, 0] + np.random.default_rng(0).normal(size=800) > 0

    def resolve_precision(model, y):
        return model.set_params(random_state=0).fit(X, y).resolved_params_["precision"]

    assert resolve_precision(MLPClassifier(), noisy_labels) == "int8"
    assert resolve_precision(MLPRegressor(), y[:, 0]) == "int16"
    assert resolve_precision(MLPClassifier(preprocessing=None, tol=0.1), noisy_labels) == "full"
    assert resolve_precision(MLPClassifier(solver="lbfgs", tol=0.1), noisy_labels) == "full"
