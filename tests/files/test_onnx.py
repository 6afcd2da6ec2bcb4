"""Exported ONNX graphs, run by ONNX Runtime and compared with the network."""

import json

import numpy as np
import onnx
import pytest
from helpers import DTYPES, make_random_network
from model_cases import CASES, SPECIAL_STRINGS, assert_matches_predict, make_network_and_inputs

import fastmlp

onnxruntime = pytest.importorskip("onnxruntime")  # it has no wheels for some platforms


def create_session(net, output_directory, **options):
    path = output_directory / "model.onnx"
    net.to_onnx(path, **options)
    onnx.checker.check_model(path, full_check=True)
    session_options = onnxruntime.SessionOptions()
    session_options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, session_options)


@pytest.mark.parametrize("io_dtype", DTYPES)
@pytest.mark.parametrize("case", CASES)
def test_runtime_matches_predict(case, dtype, io_dtype, tmp_path, capfd):
    net, X = make_network_and_inputs(case, dtype)
    X = X.astype(io_dtype)
    session = create_session(net, tmp_path, io_dtype=io_dtype)
    for row_count in (1, 3, len(X)):
        (y,) = session.run(None, {"X": X[:row_count]})
        assert y.dtype == io_dtype
        assert_matches_predict(y, net, X[:row_count])
    assert session.run(None, {"X": X[:0]})[0].shape == (0, 3)
    assert capfd.readouterr().err == ""  # ONNX Runtime warns of unused constants


@pytest.mark.parametrize("case", [name for name in CASES if name not in ("exp", "per_unit", "sin")])
def test_saturated_units_match_predict(case, dtype, tmp_path):
    net, X = make_network_and_inputs(case, dtype)
    net.weights[0] *= 300
    (y,) = create_session(net, tmp_path).run(None, {"X": X})
    tolerance = {"float32": 1e-3, "float64": 1e-11}[dtype]
    np.testing.assert_allclose(y, net.predict(X), rtol=tolerance, atol=tolerance, equal_nan=False)


def test_single_input_and_output_stay_two_dimensional(dtype, tmp_path):
    X = np.linspace(0, 9, 50, dtype=dtype)[:, None]
    net = fastmlp.Network([1, 4, 1], dtype=dtype, seed=0)
    net.fit(X, 3.1 * X, epochs=2)
    assert_matches_predict(create_session(net, tmp_path).run(None, {"X": X})[0], net, X)


def test_names_are_stored_in_metadata(tmp_path):
    net, _ = make_network_and_inputs("encoded_classifier")
    names = SPECIAL_STRINGS[:4]
    session = create_session(
        net,
        tmp_path,
        feature_names=names,
        labels=np.array([3, 5, 8]),
        categories={names[3]: SPECIAL_STRINGS, 0: [True, 1.5, np.datetime64("2020-01-02")]},
    )
    metadata = session.get_modelmeta().custom_metadata_map
    assert {key: json.loads(text) for key, text in metadata.items()} == {
        "feature_names": names,
        "labels": [3, 5, 8],
        "categories": {"3": SPECIAL_STRINGS, "0": [True, 1.5, "2020-01-02"]},
    }


@pytest.mark.parametrize("method", ["to_onnx", "to_c"])
@pytest.mark.parametrize("subject", ["column", "target"])
@pytest.mark.parametrize(("offset", "spread"), [(1.7e9, 3600), (0, 1e60), (0, 1e-60)])
def test_float32_is_rejected_if_a_column_loses_precision(method, subject, offset, spread, tmp_path):
    standardized = np.random.default_rng(0).normal(size=(50, 1))
    scaled = offset + spread * standardized
    X, y = (scaled, standardized) if subject == "column" else (standardized, scaled)
    net = fastmlp.Network([1, 4, 1], seed=0)
    net.fit(X, y, epochs=2)
    with pytest.raises(ValueError, match=f'{subject} 0.*io_dtype="float64"'):
        getattr(net, method)(tmp_path / "model")
    assert not list(tmp_path.iterdir())
    (actual,) = create_session(net, tmp_path, io_dtype="float64").run(None, {"X": X})
    np.testing.assert_allclose(actual, net.predict(X), rtol=0, atol=1e-5 * y.std())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"io_dtype": "int8"}, "io_dtype must be"),
        ({"feature_names": ["a"]}, "1 names for 2 columns"),
        ({"labels": ["a", "b", "c"]}, "3 names for 1 outputs"),
        ({"labels": "ab"}, "labels must be a list"),
        ({"categories": {2: ["a"]}}, "column name or an index from 0 to 1, got 2"),
    ],
)
def test_invalid_option_is_rejected(options, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        make_random_network([2, 1]).to_onnx(tmp_path / "model.onnx", **options)


def test_sigmoid_output_is_in_range_and_accurate_in_the_tail(tmp_path):
    net = fastmlp.Network.from_weights([np.ones((1, 1), "f4")], [[0]], [], "sigmoid")
    X = np.linspace(-200, 200, 40_001, dtype="f4")[:, None]
    (y,) = create_session(net, tmp_path).run(None, {"X": X})
    assert np.all((y > 0) & (y <= 1))
    np.testing.assert_allclose(y[X > -87], net.predict(X)[X > -87], rtol=1e-6)


@pytest.mark.parametrize("method", ["to_onnx", "to_c"])
def test_float32_is_rejected_if_a_difference_loses_precision(method, tmp_path):
    rng = np.random.default_rng(0)
    start = 1.7e9 + rng.uniform(0, 3e7, 500)
    seconds = rng.exponential(200, 500)
    net = fastmlp.Network([2, 1], dtype="float64", seed=0)
    net.fit(np.c_[start, start + seconds], seconds, solver="lm")
    with pytest.raises(ValueError, match=r'difference.*io_dtype="float64"'):
        getattr(net, method)(tmp_path / "model", io_dtype="float32")
    getattr(net, method)(tmp_path / "model")


def test_network_above_protobuf_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr("fastmlp._io.exporters.onnx_graph._MAX_FILE_BYTES", 2**21)
    with pytest.raises(ValueError, match=r"at most 2 GiB.*take 2,004,000 bytes"):
        make_random_network([500, 500]).to_onnx(tmp_path / "model.onnx")
