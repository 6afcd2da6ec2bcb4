"""The scikit-learn estimators. They read raw tables; a `Network` does the arithmetic."""

from fastmlp._utils.extras import require_extra

with require_extra("sklearn", "An estimator"):
    from fastmlp.estimators._classifier import MLPClassifier
    from fastmlp.estimators._regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
