"""Features derived from date columns, and their ONNX export."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastmlp import MLPClassifier, MLPRegressor

START_DATE = pd.Timestamp("2019-01-01")


def test_cycles_and_trend_extrapolate():
    rng = np.random.default_rng(0)
    days = np.sort(rng.uniform(0, 1460, 5000))
    timestamps = START_DATE + pd.to_timedelta(days, "D")
    y = (
        days / 400
        + np.sin(days / 58.13)
        + 1.0 * (timestamps.day_of_week == 2)
        + np.cos(timestamps.hour / 3.82)
    )
    X = pd.DataFrame({"when": timestamps})
    y = y + rng.normal(0, 0.1, 5000)
    assert MLPRegressor(random_state=0).fit(X[:3750], y[:3750]).score(X[3750:], y[3750:]) > 0.9


def test_fit_learns_small_date_difference():
    rng = np.random.default_rng(0)
    ordered = START_DATE + pd.to_timedelta(rng.uniform(0, 2000, 1500), "D")
    minutes = rng.uniform(0, 60, 1500)
    X = pd.DataFrame({"ordered": ordered, "sent": ordered + pd.to_timedelta(minutes, "min")})
    y = abs(minutes - 30) < 10
    assert MLPClassifier(random_state=0).fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.95


@pytest.fixture(scope="module")
def model_and_table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "blank": None,
            "y": START_DATE + pd.to_timedelta(rng.uniform(0, 900, 600), "D"),
            "add_1": rng.choice([f"Town {i}" for i in range(20)] + [None], 600),
            "_constant_0": rng.choice(["free", "paid", "paid  "], 600),
            "size": rng.normal(size=600),
        }
    )
    X.loc[::9, "y"] = None
    y = X["size"] + (X.y.dt.hour > 12) + (X.add_1 == "Town 3") + (X._constant_0 == "paid")
    return MLPRegressor(16, random_state=0).fit(X, y), X


def run_onnx(path, feeds):
    return onnxruntime.InferenceSession(path).run(None, feeds)[0][:, 0]


def test_network_and_onnx_export_accept_encoded_rows(model_and_table, tmp_path):
    model, X = model_and_table
    rows = model.encode(X)
    assert rows[1, 1] == pytest.approx(X.y[1].timestamp(), abs=1e-5)
    assert np.array_equal(model.network_.predict(rows)[:, 0], model.predict(X))
    model.to_onnx(tmp_path / "model.onnx")
    assert_allclose(run_onnx(tmp_path / "model.onnx", {"X": rows}), model.predict(X), atol=1e-4)


def test_onnx_column_inputs_accept_conflicting_names(model_and_table, tmp_path):
    model, X = model_and_table
    X = X.assign(add_1=X.add_1.str.upper().replace("TOWN 1", "unseen"))
    model.to_onnx(tmp_path / "model.onnx", inputs="columns")
    feeds = {"y": model.encode(X)[:, 1], "size": X["size"].to_numpy()}
    feeds |= {name: X[name].fillna("").to_numpy(object) for name in ("add_1", "_constant_0")}
    assert_allclose(run_onnx(tmp_path / "model.onnx", feeds), model.predict(X), atol=1e-4)
