"""The MLP tests of the installed scikit-learn, run against fastmlp's estimators."""

import importlib.util
import inspect

import numpy as np
import pytest
from sklearn import neural_network

import fastmlp

USES_PRIVATE_ATTRIBUTES = "the test uses private attributes", AttributeError
EXPECTED_FAILURES = {
    "test_gradient": USES_PRIVATE_ATTRIBUTES,
    "test_learning_rate_warmstart": USES_PRIVATE_ATTRIBUTES,
    "test_adaptive_learning_rate": USES_PRIVATE_ATTRIBUTES,
    "test_warm_start": (
        "a warm start accepts data that lacks a known class",
        pytest.fail.Exception,
    ),
    "test_early_stopping_stratified": (
        "the validation split accepts rare classes",
        pytest.fail.Exception,
    ),
    "test_mlp_diverging_loss": ("divergence raises an error", fastmlp.DivergenceError),
}


def make_estimator_factory(name):
    """Return a constructor for fastmlp's class `name` that uses scikit-learn's defaults."""
    signature = inspect.signature(getattr(neural_network, name))
    defaults = {key: parameter.default for key, parameter in signature.parameters.items()}

    def make_estimator(**parameters):
        # Tests that omit random_state use the global seed, which _seed_global_rng sets.
        return getattr(fastmlp, name)(**defaults | parameters, preprocessing=None)

    make_estimator.__name__ = name
    return make_estimator


def load_sklearn_tests():
    """Return the functions of scikit-learn's test_mlp by name, bound to fastmlp's estimators."""
    spec = importlib.util.find_spec("sklearn.neural_network.tests.test_mlp")
    module = importlib.util.module_from_spec(spec)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("MLPClassifier", "MLPRegressor"):
            patch.setattr(neural_network, name, make_estimator_factory(name))
        spec.loader.exec_module(module)
    tests = {name: test for name, test in vars(module).items() if name.startswith("test_")}
    for name in EXPECTED_FAILURES.keys() & tests.keys():
        reason, error = EXPECTED_FAILURES[name]
        pytest.mark.xfail(reason=reason, raises=error, strict=True)(tests[name])
    return tests


@pytest.fixture(autouse=True)
def _seed_global_rng():
    np.random.seed(0)  # noqa: NPY002


@pytest.fixture
def global_random_seed():
    return 42


globals().update(load_sklearn_tests())
