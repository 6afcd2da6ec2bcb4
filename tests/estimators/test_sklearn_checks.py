"""scikit-learn's estimator checks, applied to both estimators."""

import pytest
from sklearn.utils import estimator_checks

from fastmlp import MLPClassifier, MLPRegressor

# scikit-learn expects the same failures of its own stochastic estimators, such as SGDClassifier.
EXPECTED_FAILED_CHECKS = dict.fromkeys(
    [
        "check_sample_weight_equivalence_on_dense_data",
        "check_sample_weight_equivalence_on_sparse_data",
    ],
    "minibatches of weighted rows differ from minibatches of repeated rows",
)
FAST_PARAMS = {"hidden_layer_sizes": 16, "max_iter": 60}


@estimator_checks.parametrize_with_checks(
    [
        MLPClassifier(**FAST_PARAMS),
        MLPRegressor(**FAST_PARAMS),
        MLPClassifier(preprocessing=None, learning_rate_init=0.02, **FAST_PARAMS),
        MLPRegressor(preprocessing=None, learning_rate_init=0.02, **FAST_PARAMS),
    ],
    expected_failed_checks=lambda estimator: EXPECTED_FAILED_CHECKS,
)
def test_estimator_passes_sklearn_check(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # scikit-learn otherwise skips its array API check
    check(estimator)


@pytest.mark.parametrize("estimator_class", [MLPClassifier, MLPRegressor])
def test_column_names_are_consistent(estimator_class):
    estimator_checks.check_dataframe_column_names_consistency(
        estimator_class.__name__, estimator_class(**FAST_PARAMS)
    )
