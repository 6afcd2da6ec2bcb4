"""With preprocessing=None, the model and its training match scikit-learn's MLP."""

import numpy as np
import pytest
from helpers import make_regression_data
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neural_network
from sklearn.exceptions import NotFittedError

import fastmlp
from fastmlp import MLPRegressor

X, Y = make_regression_data(230, 5, 3)
TASKS = {
    "binary": ("MLPClassifier", Y[:, 0] > 0, {}),
    "multiclass": ("MLPClassifier", Y.argmax(axis=1), {}),
    "multilabel": ("MLPClassifier", (Y > 0).astype(int), {}),
    "regression": ("MLPRegressor", Y[:, 0], {}),
    "multioutput": ("MLPRegressor", Y, {}),
}
if "loss" in neural_network.MLPRegressor().get_params():
    TASKS["poisson"] = ("MLPRegressor", np.round(3 * abs(Y[:, 0])), {"loss": "poisson"})
PARAMETER_SETS = {
    "defaults": {},
    "adam": {"hidden_layer_sizes": (9, 7), "activation": "tanh", "alpha": 0.1, "batch_size": 32},
    "nesterov": {"solver": "sgd", "activation": "logistic", "learning_rate_init": 0.05},
    "momentum": {"solver": "sgd", "nesterovs_momentum": False, "batch_size": 1},
    "invscaling": {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.2},
    "adaptive": {"solver": "sgd", "learning_rate": "adaptive", "tol": 0.3, "n_iter_no_change": 1},
    "stopping": {"tol": 0.1, "n_iter_no_change": 2},
}


def make_model_pair(class_name, **parameters):
    """Return fastmlp's and scikit-learn's estimators named `class_name`, with equal parameters."""
    reference = getattr(neural_network, class_name)(shuffle=False, random_state=3, **parameters)
    return getattr(fastmlp, class_name)(**reference.get_params(), preprocessing=None), reference


def assert_same_weights(model, reference):
    for actual, expected in zip(
        [*model.coefs_, *model.intercepts_], reference.coefs_ + reference.intercepts_, strict=True
    ):
        assert_allclose(actual, expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("parameter_set", PARAMETER_SETS)
@pytest.mark.parametrize("task", TASKS)
def test_fit_matches_sklearn(task, parameter_set):
    class_name, y, task_params = TASKS[task]
    epoch_count = 2 if parameter_set == "momentum" else 15
    model, reference = (
        estimator.fit(X, y)
        for estimator in make_model_pair(
            class_name, max_iter=epoch_count, **PARAMETER_SETS[parameter_set], **task_params
        )
    )
    assert_same_weights(model, reference)
    # With multiple outputs, the penalty term of the reported loss is an estimate.
    assert_allclose(
        model.loss_curve_, reference.loss_curve_, 1e-3 if task == "multioutput" else 1e-9
    )
    for attribute in ("n_iter_", "t_", "n_layers_", "n_outputs_", "out_activation_"):
        assert getattr(model, attribute) == getattr(reference, attribute)
    actual, expected = model.predict(X), reference.predict(X)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert_allclose(actual, expected, atol=1e-8)
    if class_name == "MLPClassifier":
        assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-8)


@pytest.mark.parametrize("solver", ["sgd", "adam"])
def test_partial_fit_on_sparse_input_matches_sklearn(solver):
    models = make_model_pair("MLPRegressor", solver=solver, learning_rate_init=0.01)
    for model in models:
        for start in range(0, 200, 40):
            batch_slice = slice(start, start + 40)
            model.partial_fit(sparse.csr_matrix(np.maximum(X[batch_slice], 0)), Y[batch_slice])
    assert_same_weights(*models)
    assert_allclose(models[0].loss_curve_, models[1].loss_curve_)


def test_auto_parameters_resolve_to_sklearn_defaults():
    common_params = {"shuffle": False, "random_state": 0}
    model = MLPRegressor(preprocessing=None, **common_params).fit(X, Y[:, 0])
    assert_same_weights(model, neural_network.MLPRegressor(**common_params).fit(X, Y[:, 0]))


def test_lbfgs_converges_to_ridge_solution():
    model = MLPRegressor((), preprocessing=None, solver="lbfgs", alpha=30, tol=1e-10).fit(X, Y)
    X_centered = X - X.mean(axis=0)
    expected_weights = np.linalg.solve(X_centered.T @ X_centered + 30 * np.eye(5), X_centered.T @ Y)
    assert_allclose(model.coefs_[0], expected_weights, atol=1e-7)
    penalty = 15 * np.sum(expected_weights**2) / len(X)
    assert model.loss_ == pytest.approx(np.mean((model.predict(X) - Y) ** 2) / 2 + penalty)


@pytest.mark.parametrize("class_name", ["MLPClassifier", "MLPRegressor"])
def test_all_public_sklearn_attributes_exist(class_name):
    model, reference = (
        estimator.fit(X, Y[:, 0] > 0) for estimator in make_model_pair(class_name, max_iter=2)
    )
    public_attributes = [attribute for attribute in dir(reference) if not attribute.startswith("_")]
    assert [attribute for attribute in public_attributes if not hasattr(model, attribute)] == []


def test_coefs_can_be_edited_and_assigned():
    model, reference = (
        estimator.fit(X, Y) for estimator in make_model_pair("MLPRegressor", max_iter=1)
    )
    for estimator in (model, reference):
        estimator.coefs_[0][2] = 0
        estimator.coefs_[1] = 2 * estimator.coefs_[1]
        estimator.intercepts_ = [np.ones(100), np.arange(3.0)]
    assert_allclose(model.predict(X), reference.predict(X))
    with pytest.raises(ValueError, match="shape"):
        model.coefs_ = [np.ones((2, 2))] * 2


def test_assigned_coefs_initialize_warm_start():
    model = MLPRegressor((), preprocessing=None, warm_start=True, learning_rate_init=1e-12)
    with pytest.raises(NotFittedError):
        model.coefs_  # noqa: B018
    model.coefs_, model.intercepts_ = [np.ones((5, 3))], [np.zeros(3)]
    assert_array_equal(model.fit(X, Y).coefs_[0].round(6), 1)


def test_coefs_raise_attribute_error_with_preprocessing():
    model = MLPRegressor(4, max_iter=1).fit(X, Y)
    with pytest.raises(AttributeError, match="preprocessing=None"):
        model.coefs_  # noqa: B018
    with pytest.raises(AttributeError, match="preprocessing=None"):
        model.intercepts_ = []


def test_logistic_initialization_without_hidden_layers_matches_sklearn():
    models = make_model_pair(
        "MLPRegressor", hidden_layer_sizes=(), activation="logistic", max_iter=1
    )
    assert_same_weights(*(model.fit(X, Y) for model in models))
