"""The peers of the accuracy benchmarks, each with its default hyperparameters.

Every factory returns an estimator that accepts the raw data frame. Libraries other than
scikit-learn are imported by their factory, so only the requested ones must be installed.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn import neural_network
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.accuracy.scoring import ModelFactory
from benchmarks.common.datasets import Dataset
from benchmarks.common.metrics import compute_log_losses


class FrameEstimator:
    """An estimator that applies `convert(X, X_train)` to every data frame that it receives."""

    def __init__(
        self,
        model: Any,
        convert: Callable[[pd.DataFrame, pd.DataFrame], pd.DataFrame],
        **predict_options: Any,
    ) -> None:
        self.model = model
        self.convert = convert
        self.predict_options = predict_options

    @property
    def classes_(self) -> np.ndarray:
        return self.model.classes_

    def fit(self, X: pd.DataFrame, y: np.ndarray) -> Self:
        self.X_train = X
        self.model.fit(self.convert(X, X), y)
        return self

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        return self.model.predict(self.convert(X, self.X_train), **self.predict_options)

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        return self.model.predict_proba(self.convert(X, self.X_train), **self.predict_options)


class PerTargetRegressor:
    """A regressor that fits one model from `create_model` to each column of y."""

    def __init__(self, create_model: Callable[[], Any]) -> None:
        self.create_model = create_model

    def fit(self, X: pd.DataFrame, y: np.ndarray) -> Self:
        self.models = [self.create_model().fit(X, target) for target in y.T]
        return self

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        return np.column_stack([model.predict(X) for model in self.models])


def convert_to_categorical(
    X: pd.DataFrame, X_train: pd.DataFrame, columns: list[str]
) -> pd.DataFrame:
    """Give `columns` the categorical dtypes of `X_train`. Unseen categories become missing."""
    X = X.copy()
    for column in columns:
        dtype = X_train[column].astype("category").dtype
        X[column] = X[column].where(X[column].isin(dtype.categories)).astype(dtype)
    return X


def compute_negative_log_loss(model: Any, X: Any, y: np.ndarray) -> float:
    """Score a fold. Unlike scikit-learn's "neg_log_loss", this allows a fold to lack a class."""
    return -compute_log_losses(model.predict_proba(X), np.searchsorted(model.classes_, y)).mean()


def create_linear_estimator(is_classification: bool) -> Any:
    """Return a logistic or ridge regression that cross-validates its regularization strength."""
    if is_classification:
        return LogisticRegressionCV(Cs=np.logspace(-4, 4, 9), scoring=compute_negative_log_loss)
    return RidgeCV(alphas=np.logspace(-6, 6, 25))


def create_linear_model(dataset: Dataset, seed: int) -> Any:
    """Return the cross-validated linear model. It is deterministic, so `seed` is unused."""
    estimator = create_linear_estimator(dataset.is_classification)
    return make_pipeline(dataset.create_preprocessor(), estimator)


def create_sklearn_mlp(dataset: Dataset, seed: int) -> Any:
    model = dataset.create_mlp(neural_network, random_state=seed)
    if not dataset.is_classification:
        model = TransformedTargetRegressor(model, transformer=StandardScaler())
    return make_pipeline(dataset.create_preprocessor(), model)


def create_hist_gradient_boosting(dataset: Dataset, seed: int) -> FrameEstimator:
    estimator_class = (
        HistGradientBoostingClassifier
        if dataset.is_classification
        else HistGradientBoostingRegressor
    )
    convert = partial(convert_to_categorical, columns=dataset.categorical_columns)
    return FrameEstimator(estimator_class(random_state=seed), convert)


def create_lightgbm(dataset: Dataset, seed: int) -> FrameEstimator:
    from lightgbm import LGBMClassifier, LGBMRegressor

    estimator_class = LGBMClassifier if dataset.is_classification else LGBMRegressor

    def convert_frame(X: pd.DataFrame, X_train: pd.DataFrame) -> pd.DataFrame:
        # LightGBM rejects column names that contain JSON punctuation.
        X = convert_to_categorical(X, X_train, dataset.categorical_columns)
        return X.set_axis([f"x{index}" for index in range(X.shape[1])], axis=1)

    return FrameEstimator(estimator_class(random_state=seed, n_jobs=1, verbose=-1), convert_frame)


def create_catboost(dataset: Dataset, seed: int) -> FrameEstimator:
    from catboost import CatBoostClassifier, CatBoostRegressor

    estimator_class = CatBoostClassifier if dataset.is_classification else CatBoostRegressor
    model = estimator_class(
        random_state=seed,
        cat_features=dataset.categorical_columns,
        thread_count=1,
        verbose=False,
        allow_writing_files=False,
    )
    # CatBoost rejects NaN in a categorical column.
    fill_values = dict.fromkeys(dataset.categorical_columns, "(missing)")
    return FrameEstimator(model, lambda X, _: X.fillna(fill_values), thread_count=1)


def create_realmlp(dataset: Dataset, seed: int) -> FrameEstimator:
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    estimator_class = RealMLP_TD_Classifier if dataset.is_classification else RealMLP_TD_Regressor
    model = estimator_class(device="cpu", n_threads=1, random_state=seed)
    columns = dataset.categorical_columns

    def convert_frame(X: pd.DataFrame, X_train: pd.DataFrame) -> pd.DataFrame:
        # Missing numbers get the training median, and missing categories a category of their own.
        fill_values = dict(X_train.median(numeric_only=True)) | dict.fromkeys(columns, "missing")
        return convert_to_categorical(X.fillna(fill_values), X_train.fillna(fill_values), columns)

    return FrameEstimator(model, convert_frame)


def create_tabm(dataset: Dataset, seed: int) -> Any:
    from benchmarks.accuracy.tabm_estimator import TabMEstimator

    return TabMEstimator(
        dataset.is_classification, dataset.numeric_columns, dataset.categorical_columns, seed
    )


def create_per_target_model(create_model: ModelFactory, dataset: Dataset, seed: int) -> Any:
    """Return the model of `create_model`, or one such model per target if there are several."""
    if dataset.y.ndim == 1:
        return create_model(dataset, seed)
    return PerTargetRegressor(partial(create_model, dataset, seed))


class Peer(NamedTuple):
    label: str
    create_model: ModelFactory


# The keys are those of the JSON file of peer scores.
PEERS = {
    "realmlp": Peer("RealMLP-TD", create_realmlp),
    "tabm": Peer("TabM", create_tabm),
    "catboost": Peer("CatBoost", partial(create_per_target_model, create_catboost)),
    "lightgbm": Peer("LightGBM", partial(create_per_target_model, create_lightgbm)),
    "hist_gradient_boosting": Peer(
        "HistGradientBoosting", partial(create_per_target_model, create_hist_gradient_boosting)
    ),
    "sklearn_mlp": Peer("scikit-learn's MLP", create_sklearn_mlp),
    "linear": Peer("Linear model", create_linear_model),
}
