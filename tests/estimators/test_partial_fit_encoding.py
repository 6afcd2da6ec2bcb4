"""`partial_fit` updates the schema and the encoder without changing existing predictions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import assert_bitwise_equal
from numpy.testing import assert_allclose

import fastmlp
from fastmlp import MLPRegressor

ROW_COUNT = 8000
EARLY_ROW_COUNT = 500


def make_stream(start):
    """Return X and y whose first rows are unrepresentative in the way that `start` names."""
    rng = np.random.default_rng(0)
    is_early = np.arange(ROW_COUNT) < EARLY_ROW_COUNT
    area = rng.integers(30, size=ROW_COUNT)
    sensor = rng.uniform(10, 40, ROW_COUNT)
    if start == "one category":
        area[is_early] = 0
    if start in ("narrow range", "constant"):
        sensor[is_early] = 20 + (start != "constant") * rng.normal(0, 0.01, EARLY_ROW_COUNT)
    if start == "shifted range":
        sensor[is_early] -= 1e4
    y = rng.normal(size=30)[area] + 2 * np.sin(sensor / 4) + rng.normal(0, 0.2, ROW_COUNT)
    X = pd.DataFrame({"area": [f"a{a}" for a in area], "sensor": sensor})
    if start in X:
        X[start] = X[start].mask(is_early)
    if start.endswith("targets"):
        y = np.where(is_early, 0, y * {"huge": 1e6, "tiny": 1e-6}[start.split()[0]])
    return X, y


def fit_in_batches(model, X, y, batch_size):
    for start in range(0, len(y), batch_size):
        model.partial_fit(X[start : start + batch_size], y[start : start + batch_size])
    return model


START_CONDITIONS = [
    "one category",
    "narrow range",
    "constant",
    "shifted range",
    "area",
    "sensor",
    "huge targets",
    "tiny targets",
]


@pytest.mark.parametrize("start", START_CONDITIONS)
def test_stream_adapts_after_unrepresentative_start(start):
    X, y = make_stream(start)
    model = fit_in_batches(MLPRegressor(random_state=0), X[:7000], y[:7000], 50)
    assert (
        fit_in_batches(model, X[EARLY_ROW_COUNT:7000], y[EARLY_ROW_COUNT:7000], 50).score(
            X[7000:], y[7000:]
        )
        > 0.93
    )
    assert model.columns_ == {"area": "category", "sensor": "number"}


@pytest.mark.parametrize("solver", ["adam", "soap", "sgd"])
@pytest.mark.parametrize("first_method", ["fit", "partial_fit"])
def test_encoder_extension_preserves_predictions(first_method, solver):
    X, y = make_stream("narrow range")
    old = X[:EARLY_ROW_COUNT].assign(area=X.area.str[:2])
    new = X[EARLY_ROW_COUNT:1000].copy()
    model = getattr(MLPRegressor(8, solver=solver, random_state=0), first_method)(
        old, y[:EARLY_ROW_COUNT]
    )
    expected = model.predict(old)
    input_count = model.network_.layer_sizes[0]
    new.loc[::7, "sensor"] = np.nan
    model.set_params(learning_rate_init=1e-30).partial_fit(new, 100 * y[EARLY_ROW_COUNT:1000])
    assert model.network_.layer_sizes[0] > input_count
    assert len(model.categories_["area"]) == 30
    assert_allclose(model.predict(old), expected, atol=1e-4)


@pytest.mark.parametrize("start", ["one category", "narrow range", "sensor", "huge targets"])
def test_saved_stream_resumes_bitwise_identically(start, tmp_path):
    X, y = (part[:800] for part in make_stream(start))
    model = fit_in_batches(MLPRegressor(8, random_state=0), X[:505], y[:505], 5)
    model.save(tmp_path / "model", solver_state=True)
    models = model, fastmlp.load(tmp_path / "model")
    assert_bitwise_equal(
        *(fit_in_batches(candidate, X[505:], y[505:], 5).predict(X) for candidate in models)
    )


def test_failed_call_leaves_estimator_unchanged():
    X, y = make_stream("one category")
    model = MLPRegressor(8, random_state=0).partial_fit(X[:EARLY_ROW_COUNT], y[:EARLY_ROW_COUNT])
    expected = pickle.dumps(model)
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(X[EARLY_ROW_COUNT:700].assign(sensor=1e9), np.r_[y[:199], np.nan])
    assert pickle.dumps(model) == expected


def test_dtype_categories_are_known_after_first_batch():
    X = pd.DataFrame({"plan": pd.Categorical(["free"] * 50, ["free", "paid"])})
    model = MLPRegressor(4).partial_fit(X, np.arange(50))
    assert model.categories_["plan"].tolist() == ["free", "paid"]


def test_timestamps_and_identifiers_keep_input_count_bounded():
    timestamps = pd.date_range("2020", periods=20_000, freq="h")
    X = pd.DataFrame({"when": timestamps, "id": [f"u{i}" for i in range(20_000)]})
    y = np.sin(timestamps.hour / 3.82) + (timestamps.day_of_week > 4)
    model = MLPRegressor(32, random_state=0).partial_fit(X[:20], y[:20])
    with pytest.warns(UserWarning, match="'id'"):
        fit_in_batches(model, X[20:], y[20:], 40)
    assert model.network_.layer_sizes[0] < 100
    assert (
        fit_in_batches(model, X[-2000:], y[-2000:], 40).columns_["id"] == "ignored"
    )  # repeated rows
    assert model.score(X[-500:], y[-500:]) > 0.9


def test_pickle_excludes_streamed_rows():
    X = np.random.default_rng(0).normal(size=(230, 3))
    model = fit_in_batches(MLPRegressor(4).partial_fit(X[:200], X[:200, 0]), X[200:], X[200:, 0], 1)
    pickled = pickle.dumps(model)
    assert not any(value.tobytes() in pickled for value in X[200:].flat)


def compute_holdout_score(X, y, batch_size=16, **parameters):
    """Stream all but the last 500 rows, and return the score on those."""
    model = fit_in_batches(
        MLPRegressor(random_state=0, **parameters), X[:-500], y[:-500], batch_size
    )
    return model.score(X[-500:], y[-500:])


X_NORMAL = np.random.default_rng(0).normal(size=(4000, 3))


def test_stream_with_sorted_dates():
    X = pd.DataFrame({"day": pd.date_range("2020", periods=4000), "x": X_NORMAL[:, 0]})
    assert compute_holdout_score(X, X.x + 2 * np.sin(2 * np.pi * np.arange(4000) / 7)) > 0.9


@pytest.mark.parametrize(("loss", "start"), [("tweedie", 0), ("gamma", 0.01), ("poisson", 0)])
def test_stream_with_initially_small_positive_targets(loss, start):
    y = np.where(np.arange(4000) < 200, start, 100 * np.exp(X_NORMAL @ [0.3, 0.5, -0.3]))
    assert compute_holdout_score(X_NORMAL, y, loss=loss) > 0.9


def test_stream_with_initial_missing_values_or_target_outlier():
    y = X_NORMAL @ [1, 2, -1]
    assert compute_holdout_score(np.where(np.c_[:4000] < 64, np.nan, X_NORMAL), y, 64) > 0.95
    assert compute_holdout_score(X_NORMAL, np.r_[9999, y[1:]]) > 0.9


def test_cyclic_categories_are_not_ignored_permanently():
    stores = np.arange(4000) % 100
    with pytest.warns(UserWarning, match="'store'"):
        assert (
            compute_holdout_score(
                pd.DataFrame({"store": [f"s{s}" for s in stores]}),
                X_NORMAL[stores, 0] + X_NORMAL[:, 1] / 10,
                64,
            )
            > 0.9
        )


def test_initially_empty_date_column_gets_difference_features():
    rng = np.random.default_rng(0)
    start = rng.integers(1000, size=4000)
    days = rng.integers(14, size=4000)
    X = pd.DataFrame({"from": start.astype("M8[D]"), "to": (start + days).astype("M8[D]")})
    X.loc[:199, "to"] = None
    assert compute_holdout_score(X, days) > 0.95


def test_partial_fit_after_fit_learns_new_categories():
    codes = np.random.default_rng(0).integers(20, size=4000) % np.where(np.r_[:4000] < 500, 3, 20)
    X = pd.DataFrame({"x": X_NORMAL[:, 0], "k": [f"k{c}" for c in codes]})
    y = X_NORMAL[:, 0] + codes / 3
    model = fit_in_batches(
        MLPRegressor(random_state=0).fit(X[:500], y[:500]), X[500:3500], y[500:3500], 100
    )
    assert model.score(X[3500:], y[3500:]) > 0.95


def test_heavy_tailed_targets_keep_mean_prediction_stable():
    rng = np.random.default_rng(0)
    y = (rng.random(4000) < 0.15) * rng.lognormal(5, 1.5, 4000)
    model = MLPRegressor(loss="tweedie", random_state=0).fit(X_NORMAL[:2000], y[:2000])
    mean_ratios = []
    for start in range(2000, 4000, 64):
        model.partial_fit(X_NORMAL[start : start + 64], y[start : start + 64])
        mean_ratios.append(model.predict(X_NORMAL).mean() / y.mean())
    assert 0.3 < min(mean_ratios) < max(mean_ratios) < 3


def test_partial_fit_learns_column_that_was_constant_in_fit():
    X = np.c_[X_NORMAL[:, 0], (X_NORMAL[:, 1] > 0) & (np.r_[:4000] >= 500)]
    y = X @ [1, 2]
    model = fit_in_batches(
        MLPRegressor(random_state=0).fit(X[:500], y[:500]), X[500:3500], y[500:3500], 50
    )
    assert model.score(X[3500:], y[3500:]) > 0.95
