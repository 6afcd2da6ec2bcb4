"""Generalization of the default fit where a plain MLP is worse than a linear or constant model."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import log_loss, roc_auc_score

from fastmlp import MLPClassifier, MLPRegressor


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def make_regressor(**parameters):
    return MLPRegressor(random_state=7, **parameters)


def make_classifier(**parameters):
    return MLPClassifier(random_state=7, **parameters)


def fit_and_score(model, X, y, train_count, **fit_params):
    """Fit on the first `train_count` rows and return the score on the remaining rows."""
    model.fit(X[:train_count], y[:train_count], **fit_params)
    return model.score(X[train_count:], y[train_count:])


def fit_and_compute_log_loss(model, X, y, train_count, repeat_count=1):
    """Fit on repeats of the first `train_count` rows and return the log loss on the others."""
    model.fit(X[:train_count].repeat(repeat_count, axis=0), y[:train_count].repeat(repeat_count))
    return log_loss(y[train_count:], model.predict_proba(X[train_count:]))


def test_trend_is_extrapolated_for_one_training_range_then_clipped(rng):
    day = np.arange(1000.0)
    model = make_regressor().fit(day[:500, None], 3 * day[:500] + rng.normal(0, 20, 500))
    assert model.score(day[500:, None], 3 * day[500:]) > 0.9
    assert abs(model.predict([[1e30], [-1e30]])).max() < 3 * 1500


def test_fit_sum_of_skewed_columns(rng):
    X = rng.lognormal(0, 1.5, (1500, 40))
    assert fit_and_score(make_regressor(), X, X.sum(axis=1), 1000) > 0.99


def test_fit_small_difference_of_large_columns_with_missing_values(rng):
    start_times = rng.uniform(1.6e9, 1.7e9, 1200)
    durations = rng.exponential(100, 1200)
    X = np.c_[start_times, start_times + durations]
    X[:10, 0] = np.nan
    model = make_regressor()
    assert fit_and_score(model, X, durations, 800) > 0.95
    assert abs(model.predict([[np.nan, 1.65e9]])[0]) < 1000


def test_fit_with_sentinel_value(rng):
    fraction = rng.random(1200)
    is_sentinel = rng.random(1200) < 0.3
    X = np.where(is_sentinel, 0, 1.7e9 + 86_400 * fraction)[:, None]
    assert fit_and_score(make_regressor(), X, np.where(is_sentinel, 0.5, fraction), 800) > 0.95


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("train_count", "class_count", "repeat_count"), [(150, 2, 1), (150, 2, 6), (1000, 20, 1)]
)
def test_log_loss_on_linear_classes_is_close_to_logistic_regression(
    rng, train_count, class_count, repeat_count
):
    y = rng.integers(class_count, size=train_count + 2000)
    X = 0.3 * rng.normal(size=(class_count, 30))[y] + rng.normal(size=(len(y), 30))
    linear_loss = fit_and_compute_log_loss(
        LogisticRegressionCV(Cs=6, scoring="neg_log_loss"), X, y, train_count
    )
    assert (
        fit_and_compute_log_loss(make_classifier(), X, y, train_count, repeat_count)
        < 1.1 * linear_loss
    )


def test_score_on_few_noisy_rows_is_close_to_ridge(rng):
    score_differences = []
    for _ in range(5):
        X = rng.normal(size=(1030, 3))
        y = X.sum(axis=1) + 1.4 * rng.normal(size=1030)
        score_differences.append(
            fit_and_score(RidgeCV(), X, y, 30) - fit_and_score(make_regressor(), X, y, 30)
        )
    assert np.mean(score_differences) < 0.1


def test_single_target_outlier_has_limited_effect(rng):
    X = rng.normal(size=(2000, 4))
    y = X[:, 0] - X[:, 1] + rng.normal(0, 0.1, 2000)
    y[3] = 900
    assert fit_and_score(make_regressor(), X, y, 1000) > 0.5


def test_ranking_with_ten_positive_rows(rng):
    X = rng.normal(size=(5000, 6))
    y = np.r_[np.arange(4000) < 10, np.arange(1000) < 500]
    X[y, :2] += 1.5
    probabilities = make_classifier().fit(X[:4000], y[:4000]).predict_proba(X[4000:])[:, 1]
    assert roc_auc_score(y[4000:], probabilities) > 0.85


def test_fit_checkerboard(rng):
    X = rng.random((3000, 2))
    assert fit_and_score(make_classifier(), X, (X * 6).astype(int).sum(axis=1) % 2, 2000) > 0.93


@pytest.mark.parametrize("repeat_count", [1, 3, 200])
def test_fit_xor_truth_table(repeat_count):
    X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    y = X[:, 0] ^ X[:, 1]
    model = make_classifier().fit(np.tile(X, (repeat_count, 1)), np.tile(y, repeat_count))
    assert model.score(X, y) == 1


def test_repeated_categories_are_not_treated_as_duplicates(rng):
    towns = rng.integers(150, size=3000)
    X = pd.DataFrame({"town": pd.Categorical(towns)})
    town_effects = rng.normal(size=150)
    assert fit_and_score(make_regressor(), X, town_effects[towns], 2000) > 0.95


def test_repeated_inputs_with_mixed_labels_are_not_treated_as_duplicates(rng):
    point_indices = rng.integers(100, size=5000)
    X = rng.normal(size=(100, 6))[point_indices]
    probabilities = rng.choice([0.15, 0.85], 100)[point_indices]
    assert fit_and_score(make_classifier(), X, rng.random(5000) < probabilities, 3000) > 0.8


@pytest.mark.parametrize("activation", ["tanh", "logistic"])
def test_saturating_activation_fits_noisy_product(rng, activation):
    X = rng.normal(size=(3000, 10))
    y = X[:, 0] * X[:, 1] + rng.normal(0, 0.5, 3000) > 0
    assert fit_and_score(make_classifier(activation=activation), X, y, 1500) > 0.7


def test_rows_with_negligible_weight_do_not_affect_scaling(rng):
    X = rng.normal(size=(1500, 2))
    X[:500] = 1e4 + 1e3 * X[:500]
    weights = np.where(np.arange(1000) < 500, 1e-9, 1)
    assert fit_and_score(make_regressor(), X, X.prod(axis=1), 1000, sample_weight=weights) > 0.9


def test_groups_prevent_leakage_between_folds(rng):
    subjects = np.arange(2400) // 12
    X = rng.normal(size=(200, 4))[subjects] + rng.normal(0, 0.01, (2400, 4))
    y = rng.normal(size=200)[subjects]  # independent of X, so unpredictable for a new subject
    groups = [f"s{subject}" for subject in subjects[:1200]]
    models = [MLPRegressor(random_state=seed) for seed in range(7, 10)]
    assert np.mean([fit_and_score(model, X, y, 1200) for model in models]) < -0.2
    assert np.mean([fit_and_score(model, X, y, 1200, groups=groups) for model in models]) > -0.15


@pytest.fixture
def noisy_data(rng):
    """Return (X, y) on which a linear model has an R² of 0.2 and a log loss of 0.63 for y > 0."""
    X = rng.normal(size=(4500, 10))
    return X, X[:, 0] + 2 * rng.normal(size=4500)


@pytest.mark.parametrize("split", ["five groups", "a class in one group", "X_val of one class"])
def test_imbalanced_validation_split_still_prevents_overfitting(noisy_data, split):
    X, target = noisy_data
    y = target > 0
    row_indices = np.arange(500)
    fit_params_by_split = {
        "five groups": {"groups": row_indices % 5},
        "a class in one group": {"groups": np.where(y[:500], -1, row_indices)},
        "X_val of one class": {"X_val": X[~y][-50:], "y_val": y[~y][-50:]},
    }
    model = make_classifier().fit(X[:500], y[:500], **fit_params_by_split[split])
    assert log_loss(y[500:], model.predict_proba(X[500:])) < np.log(2)


def test_single_group_raises(noisy_data):
    with pytest.raises(ValueError, match="groups has one value"):
        make_regressor().fit(*noisy_data, groups=np.zeros(4500))


def test_repeated_measurements_do_not_leak(noisy_data, rng):
    X, y = noisy_data
    model = make_regressor().fit(
        X[:500].repeat(3, axis=0), y[:500].repeat(3) + rng.normal(0, 0.1, 1500)
    )
    assert model.score(X[500:], y[500:]) > 0.13


def test_oversampled_rows_of_discrete_columns_do_not_leak(noisy_data, rng):
    X, y = noisy_data
    X = X[:, :8] > 0
    sampled_indices = rng.integers(500, size=2500)
    assert (
        make_regressor().fit(X[sampled_indices], y[sampled_indices]).score(X[500:], y[500:]) > 0.05
    )


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_continued_training_preserves_test_score(noisy_data, method):
    X, y = noisy_data
    model = make_regressor(warm_start=True).fit(X[:500], y[:500])
    before = model.score(X[500:], y[500:])
    assert getattr(model, method)(X[:500], y[:500]).score(X[500:], y[500:]) > before - 0.03


def test_warm_start_keeps_members_and_adapts_to_shifted_data(rng):
    X = rng.normal(size=(1600, 2))
    X[800:] += 2
    y = np.sin(2 * X[:, 0]) * X[:, 1]
    model = make_regressor(warm_start=True).fit(X[:800], y[:800])
    assert fit_and_score(model, X[800:], y[800:], 600) > 0.9
    assert sum(weights.shape == (48, 1) for weights in model.network_.weights) == 4


def test_poisson_predictions_are_bounded_on_skewed_columns(rng):
    X = rng.lognormal(0, 1.5, (6000, 5))
    y = rng.poisson(1 + X[:, 0] + X[:, 1])
    assert make_regressor(loss="poisson").fit(X[:500], y[:500]).predict(X[500:]).max() < 3 * y.max()


def test_fit_nested_categories_with_few_rows_each(rng):
    shops = rng.integers(60, size=2250)
    X = pd.DataFrame({"shop": shops, "street": shops // 2, "town": shops // 4}).astype("category")
    y = rng.normal(size=60)[shops] + rng.normal(0, 0.3, 2250)
    assert fit_and_score(make_regressor(), X, y, 250) > 0.75


def test_exact_linear_target_is_recovered_with_underdetermined_folds():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 30))
    y = X @ rng.normal(size=30)
    model = MLPRegressor(random_state=0).fit(X[:44], y[:44])
    assert np.std(model.predict(X) - y) < 0.005 * y.std()


def test_warm_start_distinguishes_members_from_branches_of_equal_size():
    X = np.random.default_rng(0).normal(size=(600, 8))
    frame = pd.DataFrame(X).assign(code=pd.Categorical(np.arange(600) % 20)).rename(columns=str)
    model = MLPRegressor(hidden_layer_sizes=(), n_bins=0, warm_start=True, random_state=0)
    assert model.fit(frame, X.sum(axis=1)).fit(frame, X.sum(axis=1)).score(frame, X.sum(1)) > 0.99


@pytest.mark.parametrize("outlier", [1e4, 1e6, -1e9])
def test_single_extreme_target_does_not_shift_predictions(rng, outlier):
    X = rng.normal(size=(2000, 3))
    y = X[:, 0] + np.sin(2 * X[:, 1]) + 0.3 * rng.normal(size=2000)
    assert make_regressor().fit(X, np.r_[outlier, y[1:]]).score(X, y) > 0.9


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
def test_single_nonfinite_target_raises_instead_of_being_clipped(rng, value):
    X = rng.normal(size=(200, 3))
    with pytest.raises(ValueError, match=r"infinity|NaN"):
        make_regressor().fit(X, np.r_[value, X[1:, 0]])
