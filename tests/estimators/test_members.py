"""Ensemble members, prediction intervals, the time budget, fit attributes and validation folds."""

import pickle

import numpy as np
import pytest
from helpers import assert_bitwise_equal
from numpy.testing import assert_allclose
from sklearn.base import clone

import fastmlp
from fastmlp import MLPClassifier, MLPRegressor
from fastmlp._data.array_dataset import ArrayDataset
from fastmlp._data.splitters import FoldSplitter


def make_heteroscedastic_data(row_count, rng):
    """Return (X, y), where the noise in y increases with the first column of X."""
    X = rng.normal(size=(row_count, 4))
    noise = 0.2 * np.exp(X[:, 0] / 2) * rng.normal(size=row_count)
    return X, X[:, 0] + np.sin(2 * X[:, 1]) + noise


rng = np.random.default_rng(0)
X, y = make_heteroscedastic_data(3600, rng)
TRAIN_ROW_COUNT = 600
FAST_PARAMS = {"hidden_layer_sizes": (16, 8), "max_iter": 20, "random_state": 0}


def fit_regressor(target=y, **parameters):
    return MLPRegressor(**FAST_PARAMS | parameters).fit(
        X[:TRAIN_ROW_COUNT], target[:TRAIN_ROW_COUNT]
    )


@pytest.fixture(scope="module")
def model():
    return fit_regressor()


@pytest.mark.parametrize("preprocessing", ["auto", None])
@pytest.mark.parametrize("members", [1, 3, 6])
def test_members_are_bitwise_identical_on_one_or_many_threads(members, preprocessing):
    serial, parallel = (
        fit_regressor(members=members, preprocessing=preprocessing, n_jobs=n_jobs)
        for n_jobs in (1, 4)
    )
    assert_bitwise_equal(serial.predict(X), parallel.predict(X))
    assert serial.hidden_layer_sizes_ == (16, 8)
    assert sum(weights.shape[1] == 16 for weights in serial.network_.weights) == members


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_intervals_have_nominal_coverage_and_scale_with_noise(coverage):
    # The sampling error of the coverage decreases with the number of validation rows.
    rng = np.random.default_rng(0)
    model = MLPRegressor(**FAST_PARAMS).fit(*make_heteroscedastic_data(12_000, rng))
    X_test, y_test = make_heteroscedastic_data(12_000, rng)
    low, high = model.predict_interval(X_test, coverage).T
    assert np.mean((low <= y_test) & (y_test <= high)) == pytest.approx(coverage, abs=0.07)
    widths = high - low
    assert widths[y_test > 1.5].mean() > 1.3 * widths[y_test < -1.5].mean()


def test_intervals_match_prediction_shape_and_are_nonnegative_for_poisson():
    assert fit_regressor(np.c_[y, -y]).predict_interval(X[:5]).shape == (5, 2, 2)
    assert fit_regressor(rng.poisson(np.exp(y - 2)), loss="poisson").predict_interval(X).min() >= 0


def test_predict_interval_after_partial_fit_raises():
    model = fit_regressor().partial_fit(X, y)
    with pytest.raises(ValueError, match="at least 8 validation rows"):
        model.predict_interval(X)


def test_save_and_pickle_preserve_intervals_resolved_params_and_history(model, tmp_path):
    model.save(tmp_path / "model")
    for restored in fastmlp.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_bitwise_equal(restored.predict_interval(X), model.predict_interval(X))
        assert restored.resolved_params_ == model.resolved_params_
        assert restored.history_ == model.history_


def test_onnx_export_includes_all_stacked_models(model, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model.to_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    X_extrapolated = 3 * X.astype("f4")
    outputs = session.run(None, {session.get_inputs()[0].name: X_extrapolated})[0]
    assert_allclose(outputs[:, 0], model.predict(X_extrapolated), atol=1e-3)


def test_resolved_params_list_auto_parameters_and_reproduce_score(model):
    resolved = model.resolved_params_
    assert resolved["solver"] == "soap"
    assert not resolved.keys() & FAST_PARAMS.keys()
    refitted = clone(model).set_params(**resolved).fit(X[:TRAIN_ROW_COUNT], y[:TRAIN_ROW_COUNT])
    assert refitted.score(X, y) == pytest.approx(model.score(X, y), abs=0.02)


def test_history_covers_only_last_fit():
    model = fit_regressor(warm_start=True).fit(X, y)
    assert model.history_.loss == model.loss_curve_[20:]


def test_max_seconds_limits_epoch_count():
    model = fit_regressor(max_iter=10**8, max_seconds=0.5)
    assert model.n_iter_ < 10**6
    assert model.score(X, y) > 0.4


def test_one_hot_targets_are_treated_as_multiclass():
    targets = np.eye(3, dtype=int)[X[:TRAIN_ROW_COUNT, :3].argmax(axis=1)]
    model = MLPClassifier(**FAST_PARAMS).fit(X[:TRAIN_ROW_COUNT], targets)
    assert np.all(model.predict(X).sum(axis=1) == 1)
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


def test_groups_of_wrong_length_raise():
    with pytest.raises(ValueError, match="groups"):
        MLPRegressor(**FAST_PARAMS).fit(X, y, groups=[1, 2])


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("has_groups", [False, True])
def test_folds_keep_groups_and_duplicate_rows_together(seed, has_groups):
    rng = np.random.default_rng(seed)
    group_ids = rng.integers(rng.integers(60, 300), size=500)
    inputs = X[:500] if has_groups else X[group_ids]
    dataset = ArrayDataset(inputs, group_ids[:, None] % 3, True, 500)
    splitter = FoldSplitter(dataset, group_ids if has_groups else None, True)
    splitter.assign_folds(4, 0.1, seed)
    validation_indices = [fold.validation.row_indices for fold in splitter.get_folds()]
    assert len(validation_indices) == 4
    assert_bitwise_equal(
        np.sort(np.concatenate(validation_indices)), splitter.get_validation_data().row_indices
    )
    for training, validation in splitter.get_folds() + splitter.get_merged_folds():
        assert training.row_count + validation.row_count == 500
        assert not set(group_ids[training.row_indices]) & set(group_ids[validation.row_indices])
        assert set(group_ids[training.row_indices] % 3) == {0, 1, 2}
