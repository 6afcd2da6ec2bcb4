"""Warm starts, partial_fit, and the fitted state after divergence or an interrupt."""

import pickle
import signal

import pytest
from helpers import assert_bitwise_equal, make_regression_data
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_val_score

from fastmlp import DivergenceError, MLPClassifier, MLPRegressor
from fastmlp._training.callbacks import ValidationLoss
from fastmlp._training.divergence import DivergenceGuard
from fastmlp.estimators._fitting import callbacks

X, Y = make_regression_data(1000, 3, 3)
y = Y[:, 0]
FAST_PARAMS = {"hidden_layer_sizes": 16, "max_iter": 30, "random_state": 0}
CONSTANT_RATE_PARAMS = FAST_PARAMS | {
    "learning_rate": "constant",
    "early_stopping": False,
    "max_iter": 3,
}


@pytest.mark.parametrize("preprocessing", ["auto", None])
def test_divergence_raises_and_preserves_previous_fit(preprocessing):
    model = MLPRegressor(**CONSTANT_RATE_PARAMS, solver="sgd", preprocessing=preprocessing)
    model.fit(X, y)
    expected_predictions = model.predict(X)
    expected_curve = list(model.loss_curve_)
    for warm_start in (False, True):
        with pytest.raises(DivergenceError, match=r"epoch 1.*learning_rate_init"):
            model.set_params(learning_rate_init=1e4, warm_start=warm_start).fit(X, y)
        assert_bitwise_equal(model.predict(X), expected_predictions)
        assert model.loss_curve_ == expected_curve


@pytest.mark.parametrize("solver", ["adam", "sgd"])
@pytest.mark.parametrize("schedule", ["constant", "invscaling"])
def test_continued_training_is_bitwise_identical_to_single_fit(solver, schedule):
    parameters = CONSTANT_RATE_PARAMS | {
        "solver": solver,
        "learning_rate": schedule,
        "dropout": 0.1,
    }
    parameters |= {"preprocessing": None, "warm_start": True}
    uninterrupted = MLPRegressor(**parameters | {"max_iter": 7}).fit(X, y)
    resumed = pickle.loads(pickle.dumps(MLPRegressor(**parameters).fit(X, y)))
    resumed.partial_fit(X, y).fit(X, y)
    assert_bitwise_equal(resumed.predict(X), uninterrupted.predict(X))
    assert resumed.loss_curve_ == uninterrupted.loss_curve_


def test_warm_start_resets_stopping_state():
    model = MLPRegressor(16, preprocessing=None, warm_start=True, random_state=0)
    model.set_params(learning_rate_init=0.02, n_iter_no_change=2).fit(X, y)
    assert model.n_iter_ < 200
    assert model.fit(X, 20 * Y[:, 1]).score(X, 20 * Y[:, 1]) > 0.98


def test_changed_parameters_take_effect_or_raise():
    model = MLPRegressor(**CONSTANT_RATE_PARAMS, warm_start=True)
    model.partial_fit(X, y).partial_fit(X, y)
    expected = model.predict(X)
    model.set_params(learning_rate_init=1e-12).partial_fit(X, -y).fit(X, -y)
    assert_allclose(model.predict(X), expected, atol=1e-5)
    incompatible_params = {
        "hidden_layer_sizes": 3,
        "activation": "tanh",
        "dtype": "float64",
        "preprocessing": None,
        "loss": "poisson",
    }
    for name, value in incompatible_params.items():
        changed = pickle.loads(pickle.dumps(model)).set_params(**{name: value})
        for method in (changed.fit, changed.partial_fit):
            with pytest.raises(ValueError, match="cannot change"):
                method(X, abs(y))


def test_warm_start_with_singleton_and_absent_classes():
    labels = (y > 0).astype(int)
    labels[:2] = 2, 3
    model = MLPClassifier(
        **FAST_PARAMS, early_stopping=True, class_weight="balanced", warm_start=True
    )
    model.fit(X, labels).fit(X[2:], labels[2:])
    assert model.classes_.tolist() == [0, 1, 2, 3]
    assert model.score(X, labels) > 0.95
    with pytest.raises(ValueError, match="classes not in"):
        model.fit(X, labels + 1)


def test_keyboard_interrupt_propagates_and_leaves_usable_model(monkeypatch):
    def interrupt_at_epoch_20(line):
        if line.startswith("Iteration 20,"):
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(callbacks, "print", interrupt_at_epoch_20, raising=False)
    original_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    model = MLPRegressor(**FAST_PARAMS, verbose=True)
    try:
        with pytest.raises(KeyboardInterrupt):
            cross_val_score(model, X, y)
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, y)
    finally:
        signal.signal(signal.SIGINT, original_handler)
    assert model.n_iter_ == 20
    assert model.score(X, y) > 0.9


def test_state_size_is_bounded_during_single_row_partial_fit():
    model = MLPRegressor(16, random_state=0)
    pickle_sizes = []
    for _ in range(2):
        for row, target in zip(1e4 + 50 * X, 3e5 + 1e3 * y, strict=True):
            model.partial_fit(row[None], [target])
        pickle_sizes.append(len(pickle.dumps(model)))
    assert (len(model.loss_curve_), model.t_) == (1000, 2000)
    assert pickle_sizes[1] < pickle_sizes[0] + 50
    assert model.score(1e4 + 50 * X, 3e5 + 1e3 * y) > 0.95


def test_keyboard_interrupt_during_noise_estimation_does_not_expose_baseline(monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(DivergenceGuard, "on_epoch_end", raise_interrupt)
    model = MLPRegressor(**FAST_PARAMS)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert getattr(model, "hidden_layer_sizes_", (16,)) == (16,)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_interrupt_during_validation_leaves_losses_averaged_over_outputs(monkeypatch):
    params = FAST_PARAMS | {"preprocessing": None, "early_stopping": True, "max_iter": 3}
    expected = MLPRegressor(**params).fit(X, Y).loss_curve_
    validate = ValidationLoss.on_epoch_end

    def interrupt_third_validation(self, state):
        if len(state.history.loss) == 3:
            raise KeyboardInterrupt
        validate(self, state)

    monkeypatch.setattr(ValidationLoss, "on_epoch_end", interrupt_third_validation)
    model = MLPRegressor(**params)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y)
    assert model.loss_curve_ == expected
