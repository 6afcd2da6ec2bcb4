"""Saving, loading, pickling and exporting the estimators."""

import copy
import ctypes
import datetime
import enum
import json
import pickle
import pickletools
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import assert_bitwise_equal, make_regression_data
from model_cases import SPECIAL_STRINGS, STRICT_C, run_command
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

import fastmlp
from fastmlp import MLPClassifier, MLPRegressor, Network
from fastmlp._io.model_file import read_model, write_model
from fastmlp._io.serialization import SerializedModel, serialize_model

X, Y = make_regression_data(120, 3, 3)
FAST_PARAMS = {"hidden_layer_sizes": (6, 5), "max_iter": 3, "random_state": 0}
FIXTURES_DIRECTORY = Path(__file__).with_name("fixtures")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def save_and_load(model, path, **options):
    model.save(path, **options)
    return fastmlp.load(path)


def get_types_and_values(array):
    return array.dtype, [(type(value), value) for value in array]


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (MLPClassifier(**FAST_PARAMS, class_weight={True: 2.5}, early_stopping=True), Y[:, 0] > 0),
        (
            MLPClassifier(**FAST_PARAMS, preprocessing=None, dtype=np.float32),
            (Y > 0).astype(np.uint8),
        ),
        (MLPRegressor(**FAST_PARAMS, activation=["tanh", "relu"], n_iter_no_change=np.inf), Y),
        (
            MLPRegressor(**FAST_PARAMS, loss="quantile", quantile=(0.2, 0.8), solver="rprop"),
            Y[:, 0],
        ),
    ],
)
def test_round_trip_preserves_predictions_parameters_and_attributes(model, y, path):
    loaded = save_and_load(model.fit(X, y), path)
    assert type(loaded) is type(model)
    assert loaded.get_params() == model.get_params()
    assert_bitwise_equal(loaded.predict(X), model.predict(X))
    assert_bitwise_equal(Network.load(path).predict(X), model.network_.predict(X))
    for name, value in vars(model).items():
        if name.endswith("_") and name != "network_":
            np.testing.assert_equal(getattr(loaded, name), value)


@pytest.mark.parametrize(
    "values",
    [
        np.array([-(2**62) - 1, 0, 2**62 + 1]),
        np.array([1, 2, 3], np.float32),
        np.array(["1", "a", "é"]),
        np.array([b"\xff", b"a", b"b"]),
        np.array(["2020", "2021", "2022"], "datetime64[ns]"),
        np.array(SPECIAL_STRINGS, object),
        np.array([1, "1", b"1", np.int8(2), Decimal("1.10")], object),
        np.array([datetime.date(2020, 1, day) for day in (1, 2, 3)]),
        np.asarray(pd.interval_range(0, 1.5, 3)),
        np.asarray(pd.period_range("2020-01", periods=3, freq="M")),
        np.asarray(pd.date_range("2020-01-01", periods=3, freq="ns", tz="UTC")),
        np.array([pd.Timedelta(nanoseconds) for nanoseconds in (1, 2, 3)], object),
        np.fromiter([(1, "a"), (1, "b"), (2, "a")], object),
    ],
    ids=lambda values: str(values.dtype),
)
def test_round_trip_preserves_label_and_category_types(values, path):
    labels = np.resize(values, len(X))
    categories = pd.Index(list(values), dtype=object, tupleize_cols=False)
    column = pd.Categorical.from_codes(np.arange(len(X)) % len(values), categories)
    frame = pd.DataFrame({"number": X[:, 0], 'a "kind"\n': column})
    model = MLPClassifier(**FAST_PARAMS).fit(frame, labels)
    loaded = save_and_load(model, path)
    assert get_types_and_values(loaded.classes_) == get_types_and_values(model.classes_)
    column_name = frame.columns[1]
    assert get_types_and_values(loaded.categories_[column_name]) == get_types_and_values(
        model.categories_[column_name]
    )
    assert_array_equal(loaded.feature_names_in_, frame.columns)
    assert_bitwise_equal(loaded.predict_proba(frame), model.predict_proba(frame))


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs", "rprop", "lm"])
def test_warm_start_after_load_is_bitwise_identical(solver, table, path):
    parameters = FAST_PARAMS | {"random_state": np.random.RandomState(1)}
    model = MLPRegressor(**parameters, solver=solver, warm_start=True).fit(*table)
    loaded = save_and_load(model, path, solver_state=True)
    assert_bitwise_equal(loaded.fit(*table).predict(table[0]), model.fit(*table).predict(table[0]))
    assert loaded.loss_curve_ == model.loss_curve_


@pytest.mark.parametrize("initial_row_count", [3, 200])
def test_partial_fit_after_load_is_bitwise_identical(initial_row_count, table, path):
    frame, y = table
    model = MLPRegressor(6, learning_rate="invscaling", dropout=0.2)
    model.partial_fit(frame[:initial_row_count], y[:initial_row_count])
    loaded = save_and_load(model, path, solver_state=True)
    expected = model.partial_fit(frame, y).predict(frame)
    assert_bitwise_equal(loaded.partial_fit(frame, y).predict(frame), expected)


def test_failed_save_raises_and_preserves_existing_file(path):
    with pytest.raises(NotFittedError):
        MLPRegressor().save(path)
    path.write_text("old")
    labels = np.resize(list(enum.Enum("Side", "LEFT RIGHT")), len(X))
    with pytest.raises(TypeError, match="Side"):
        MLPClassifier(**FAST_PARAMS).fit(X, labels).save(path)
    with pytest.raises(TypeError, match="function"):
        MLPRegressor(**FAST_PARAMS, learning_rate=lambda t: 1 - t).fit(X, Y).save(path)
    assert path.read_text() == "old"


def iterate_entries(node):
    """Yield each (container, key) in `node` recursively, visiting at most 3 items per list."""
    keys = node if isinstance(node, dict) else range(len(node))[:3]
    for key in keys:
        yield node, key
        if isinstance(node[key], dict | list):
            yield from iterate_entries(node[key])


def test_corrupt_metadata_raises_value_error_or_loads_consistent_model(table, path):
    frame = table[0]
    MLPClassifier(**FAST_PARAMS).fit(frame, np.digitize(table[1], [0, 2])).save(path)
    network, metadata = read_model(path)
    arrays = serialize_model(network, False).arrays
    rejection_count = 0
    for node, key in list(iterate_entries(metadata["estimator"])):
        for value in (None, -1, "x", [], {"array": ["<i8", [1], "00" * 8]}):
            original = node[key]
            node[key] = value
            write_model(path, SerializedModel(metadata, arrays))
            node[key] = original
            try:
                model = fastmlp.load(path)
            except ValueError as error:
                rejection_count += "inconsistent" in str(error)
            else:
                assert model.n_features_in_ == 7
                assert len(model.classes_) == model.n_outputs_ == 3
    assert rejection_count > 300


@pytest.mark.parametrize("estimator_type", ["classifier", "regressor"])
def test_load_format_version_1(estimator_type):
    expected = json.loads((FIXTURES_DIRECTORY / f"{estimator_type}-v1.json").read_text())
    model = fastmlp.load(FIXTURES_DIRECTORY / f"{estimator_type}-v1.safetensors")
    outputs = getattr(model, expected["method"])(pd.DataFrame(expected["rows"]))
    assert_allclose(outputs, expected["outputs"], rtol=1e-4)


def test_pickle_references_only_public_classes_and_deepcopy_is_independent(table):
    frame, y = table
    model = MLPClassifier(**FAST_PARAMS).partial_fit(frame, y > 0, classes=[False, True])
    model.partial_fit(frame, y > 0)
    strings = {
        value for _, value, _ in pickletools.genops(pickle.dumps(model)) if type(value) is str
    }
    assert {value for value in strings if value.startswith("fastmlp")} == {
        "fastmlp.estimators._classifier",
        "fastmlp._network",
    }
    expected = model.predict_proba(frame)
    copy.deepcopy(model).partial_fit(frame, y < 0)
    assert_bitwise_equal(model.predict_proba(frame), expected)
    assert len(model.loss_curve_) == 2


@pytest.fixture
def export_case(table):
    """Return a fitted classifier, numerically encoded rows and their expected probabilities."""
    frame = table[0][["colour", "age"]]
    model = MLPClassifier(**FAST_PARAMS).fit(
        frame, np.array(["a", "b", "c"])[np.digitize(table[1], [0, 2])]
    )
    rows = pd.DataFrame({"colour": ["red", "blue", "mauve", None], "age": [30, None, 5, 80]})
    encoded_rows = np.array([[2, 30], [0, np.nan], [-1, 5], [np.nan, 80]], np.float32)
    return model, encoded_rows, model.predict_proba(rows)


def test_onnx_export_matches_probabilities_and_stores_metadata(export_case, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, encoded_rows, expected = export_case
    model.to_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_allclose(session.run(None, {"X": encoded_rows})[0], expected, atol=1e-5)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["labels"]) == ["a", "b", "c"]
    assert json.loads(metadata["feature_names"]) == ["colour", "age"]
    assert list(json.loads(metadata["categories"]).values()) == [["blue", "green", "red"]]


def test_c_export_matches_probabilities(export_case, tmp_path):
    model, encoded_rows, expected = export_case
    model.to_c(tmp_path / "paint.c", name="paint")
    run_command(
        "cc", *STRICT_C, "-shared", "-fPIC", "paint.c", "-o", "paint.so", "-lm", cwd=tmp_path
    )
    predict = ctypes.CDLL(tmp_path / "paint.so").paint_predict
    outputs = np.empty((4, 3), "f4")
    for row, output in zip(encoded_rows, outputs, strict=True):
        predict(row.ctypes, output.ctypes)
    assert_allclose(outputs, expected, atol=1e-5)


def test_load_replaces_auto_with_default_for_momentum(path):
    MLPRegressor(**FAST_PARAMS).fit(X, Y).save(path)
    network, metadata = read_model(path)
    metadata["estimator"]["parameters"]["momentum"] = "auto"
    write_model(path, SerializedModel(metadata, serialize_model(network, False).arrays))
    assert fastmlp.load(path).momentum == 0.9
