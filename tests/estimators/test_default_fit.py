"""The default fit: noise estimation, degenerate inputs and collinear columns."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import assert_bitwise_equal
from numpy.testing import assert_allclose
from scipy import special
from sklearn.linear_model import LinearRegression

import fastmlp
from fastmlp import MLPClassifier, MLPRegressor
from fastmlp.estimators._fitting import baselines, callbacks

TRAIN_ROW_COUNT = 400  # the remaining rows are the test set
X = np.random.default_rng(0).normal(size=(800, 4))
noise = np.random.default_rng(1).normal(size=800)
y = X[:, 0] + np.sin(2 * X[:, 1]) + 0.1 * noise

# The first two columns of X_COLLINEAR differ by 1e-3 * column_difference.
column_difference = X[:, 1]
X_COLLINEAR = np.c_[X[:, 0], X[:, 0] + 1e-3 * column_difference, X[:, 2:]]


def make_regressor(**parameters):
    return MLPRegressor(random_state=0, **parameters)


def make_classifier(**parameters):
    return MLPClassifier(random_state=0, **parameters)


def fit_and_score(model, X, y, train_count=TRAIN_ROW_COUNT, **fit_params):
    """Fit on the first `train_count` rows and return the score on the remaining rows."""
    model.fit(X[:train_count], y[:train_count], **fit_params)
    return model.score(X[train_count:], y[train_count:])


@pytest.fixture
def noise_ratios(monkeypatch):
    """Return a list that records each result of estimate_noise_ratio during the test."""
    ratios = []
    estimate_noise_ratio = baselines.estimate_noise_ratio

    def record_noise_ratio(*arguments):
        ratios.append(estimate_noise_ratio(*arguments))
        return ratios[-1]

    monkeypatch.setattr(baselines, "estimate_noise_ratio", record_noise_ratio)
    return ratios


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber", "quantile"])
@pytest.mark.parametrize("expected_ratio", [0.1, 0.6, 1])
def test_estimated_noise_ratio_matches_true_ratio(noise_ratios, loss, expected_ratio):
    target = 50 + 9 * (np.sqrt(1 - expected_ratio**2) * X[:, 0] + expected_ratio * noise)
    make_regressor(loss=loss, max_iter=10).fit(X, target)
    assert noise_ratios[0] == pytest.approx(expected_ratio, abs=0.12)


def test_noise_ratio_is_low_for_large_poisson_counts(noise_ratios):
    counts = np.random.default_rng(0).poisson(1e4 * np.exp(X[:, 0] / 2))
    assert fit_and_score(make_regressor(loss="poisson"), X, counts) > 0.95
    assert noise_ratios[0] < 0.2


@pytest.mark.parametrize(
    "labels",
    [y > 0, X[:, :3].argmax(axis=1), X[:, :2] > 0],
    ids=["binary", "multiclass", "multilabel"],
)
def test_fit_each_classification_task(labels):
    assert fit_and_score(make_classifier(), X, labels) > 0.9


def test_pure_noise_is_not_overfitted():
    assert fit_and_score(make_regressor(), X, noise) > -0.05


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber", "poisson"])
@pytest.mark.parametrize("value", [0, 5])
def test_fit_constant_target(loss, value):
    model = make_regressor(loss=loss).fit(X[:60], np.full(60, value))
    assert_allclose(model.predict(X), value, atol=1e-3)


@pytest.mark.parametrize("rows_per_class", [1, 2, 60])
def test_fit_with_any_class_count(rows_per_class):
    labels = np.arange(60) // rows_per_class
    inputs = X[labels] + 0.01 * X[-60:]
    assert make_classifier().fit(inputs, labels).score(inputs, labels) > 0.9


@pytest.mark.parametrize("train_count", [12, 39, 40])
def test_fit_with_few_rows(train_count):
    assert fit_and_score(make_regressor(), X, X[:, 0], train_count) > 0.9


@pytest.mark.parametrize(
    ("inputs", "target"),
    [(X, y), (X_COLLINEAR, column_difference)],
    ids=["independent", "collinear"],
)
def test_zero_weight_rows_affect_no_stage_of_fit(inputs, target):
    is_used = noise > 0.5
    X_corrupt = np.where(is_used[:, None], inputs, 1e9)
    y_corrupt = np.where(is_used, target, -1e9)
    assert_allclose(
        make_regressor().fit(X_corrupt, y_corrupt, sample_weight=is_used).predict(inputs),
        make_regressor().fit(inputs[is_used], target[is_used]).predict(inputs),
        atol=1e-12,  # the summation order of the target mean differs
    )


def test_training_attributes_describe_first_member():
    model = make_regressor(max_iter=12, validation_fraction=0.125, early_stopping=False).fit(X, y)
    assert (model.n_iter_, len(model.loss_curve_), model.t_) == (12, 12, 12 * len(X) * 0.875)
    assert model.validation_loss_curve_ is None


@pytest.mark.parametrize(
    "parameters", [{}, {"dtype": "float64"}, {"hidden_layer_sizes": ()}, {"early_stopping": True}]
)
def test_fit_collinear_column_difference(parameters):
    assert fit_and_score(make_regressor(**parameters), X_COLLINEAR, column_difference) > 0.95


def test_classifier_fits_collinear_difference_with_weights_and_validation_data():
    fit_params = {
        "sample_weight": np.exp(noise[:TRAIN_ROW_COUNT]),
        "X_val": X_COLLINEAR[-99:],
        "y_val": column_difference[-99:] > 0,
    }
    model = make_classifier()
    assert fit_and_score(model, X_COLLINEAR, column_difference > 0, **fit_params) > 0.9
    assert len(model.validation_scores_) == model.n_iter_


def test_uninformative_collinear_difference_is_not_amplified():
    model = make_regressor(max_iter=10).fit(X_COLLINEAR, X[:, 0] + 0.3 * noise)
    X_perturbed = X_COLLINEAR + np.array([0, 0.05, 0, 0])
    assert abs(model.predict(X_perturbed) - model.predict(X_COLLINEAR)).max() < 0.2


def test_collinear_fit_resumes_from_file_or_pickle(tmp_path):
    model = make_regressor().fit(X_COLLINEAR[:TRAIN_ROW_COUNT], column_difference[:TRAIN_ROW_COUNT])
    model.save(tmp_path / "model", solver_state=True)
    restored_models = fastmlp.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))
    model.partial_fit(X_COLLINEAR, column_difference)
    assert model.score(X_COLLINEAR, column_difference) > 0.95
    for restored in restored_models:
        assert_bitwise_equal(
            restored.partial_fit(X_COLLINEAR, column_difference).predict(X_COLLINEAR),
            model.predict(X_COLLINEAR),
        )


def test_collinear_fit_exports_onnx_model_with_raw_inputs(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = make_regressor().fit(X_COLLINEAR[:TRAIN_ROW_COUNT], column_difference[:TRAIN_ROW_COUNT])
    model.to_onnx(tmp_path / "model.onnx", io_dtype="float64")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    outputs = session.run(None, {session.get_inputs()[0].name: X_COLLINEAR})[0]
    assert_allclose(outputs[:, 0], model.predict(X_COLLINEAR), atol=5e-3)


def test_interrupted_collinear_fit_keeps_trained_weights(monkeypatch):
    def interrupt_after_epoch_60(self, state):
        if len(state.history.loss) > 60:
            raise KeyboardInterrupt

    monkeypatch.setattr(callbacks.EpochPrinter, "on_epoch_end", interrupt_after_epoch_60)
    model = make_regressor(verbose=True)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X_COLLINEAR, column_difference)
    assert model.score(X_COLLINEAR, column_difference) > 0.9


@pytest.mark.parametrize("class_count", [2, 3])
def test_soft_labels_are_not_treated_as_noise(noise_ratios, class_count):
    probabilities = special.softmax(np.c_[y, X[:, 2 : class_count + 1]] / 2, axis=1)
    model = make_classifier().fit(X[:TRAIN_ROW_COUNT], probabilities[:TRAIN_ROW_COUNT])
    assert noise_ratios[0] < 0.3
    assert abs(model.predict_proba(X) - probabilities)[TRAIN_ROW_COUNT:].mean() < 0.02


def test_logistic_activation_fits_noisy_data():
    y_noisy = y + 1.5 * noise
    linear_score = fit_and_score(LinearRegression(), X, y_noisy)
    score = fit_and_score(make_regressor(activation="logistic"), X, y_noisy)
    assert score > 0.75 * linear_score > 0


def test_logistic_activation_fits_few_noisy_rows():
    assert fit_and_score(make_regressor(activation="logistic"), X, y + 1.5 * noise, 200) > 0.15


def test_members_learn_interaction_detected_by_noise_estimator():
    inputs = np.random.default_rng(0).normal(size=(2000, 10))
    model = make_classifier()
    assert fit_and_score(model, inputs, inputs[:, :3].prod(axis=1) > 0, 1000) > 0.8
    assert len(model.loss_curve_) == model.n_iter_


def test_partial_fit_after_collinear_fit_without_hidden_layers():
    inputs = X_COLLINEAR[:, :2]
    model = make_regressor(hidden_layer_sizes=(), n_bins=0).fit(inputs, column_difference)
    assert model.partial_fit(inputs, column_difference).score(inputs, column_difference) > 0.9


def test_warm_starts_after_collinear_fit_preserve_score():
    model = make_regressor(warm_start=True, max_iter=100)
    for _ in range(3):
        assert fit_and_score(model, X_COLLINEAR, column_difference) > 0.995
    assert len(model.loss_curve_) == 300


def test_mean_probability_of_rare_class_matches_frequency():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 4))
    is_rare = X[:, 0] > np.quantile(X[:, 0], 0.997)
    probabilities = MLPClassifier(random_state=0).fit(X, is_rare).predict_proba(X)[:, 1]
    assert probabilities.mean() == pytest.approx(is_rare.mean(), rel=0.4)


def test_wide_mixed_type_frame_matches_numeric_encoding():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(100, 12))).add_prefix("x")
    frame.insert(3, "town", rng.choice(["a", "b"], 100))
    frame["count"] = np.arange(100)
    model = MLPRegressor(8, max_iter=3, random_state=0).fit(frame, frame.x5)
    encoded_rows = frame.assign(town=frame.town == "b").to_numpy(float)
    np.testing.assert_array_equal(model.predict(frame), model.network_.predict(encoded_rows)[:, 0])
