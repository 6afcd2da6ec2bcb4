"""A generator of random tabular datasets with varied shapes, signals, noise and defects.

Functions that take `traits` append to it a description of each property that they add.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator

DATASETS_PER_SEED = 200
MIN_ROW_COUNT = 20
MAX_ROW_COUNT = 100_000
# Row counts are log-uniform up to this value and less frequent above it, which limits the
# datasets of one seed to about 500,000 rows in total.
MAX_LOG_UNIFORM_ROW_COUNT = 3000
TEST_ROW_COUNT = 3000
MAX_COLUMN_COUNT = 500
MAX_ELEMENT_COUNT = 1_000_000
MAX_CLASS_COUNT = 20
MAX_COEFFICIENT_COUNT = 2000  # Bounds columns * classes, which determines the peers' fit time.
NOISE_VARIANCE_FRACTIONS = (0, 0.01, 0.1, 0.1, 0.3, 0.3, 0.5, 0.7, 0.9, 1)


class SyntheticDataset(NamedTuple):
    X_train: pd.DataFrame
    y_train: np.ndarray  # Integers for classification, floats for regression.
    X_test: pd.DataFrame
    y_test: np.ndarray
    description: str

    @property
    def is_classification(self) -> bool:
        return self.y_train.dtype.kind == "i"


def standardize_columns(values: np.ndarray) -> np.ndarray:
    scale = values.std(axis=0)
    return (values - values.mean(axis=0)) / np.where(scale > 0, scale, 1)


def draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()


def sample_columns(rng: Generator, Z: np.ndarray, min_count: int, max_count: int) -> np.ndarray:
    return Z[:, rng.permutation(Z.shape[1])[: rng.integers(min_count, max_count + 1)]]


def draw_dense_linear_signal(rng: Generator, Z: np.ndarray) -> np.ndarray:
    weights = rng.normal(size=Z.shape[1])
    if len(weights) > 1 and rng.random() < 0.5:
        # With zero-sum weights, the signal lies in the differences between correlated columns.
        weights -= weights.mean()
    return Z @ weights


def draw_sparse_linear_signal(rng: Generator, Z: np.ndarray) -> np.ndarray:
    return draw_dense_linear_signal(rng, sample_columns(rng, Z, 1, 5))


def draw_additive_signal(rng: Generator, Z: np.ndarray) -> np.ndarray:
    functions = (np.sin, np.tanh, np.abs, np.square, np.arcsinh)
    terms = [
        functions[rng.integers(len(functions))](rng.uniform(0.5, 3) * (z - rng.normal(0, 0.5)))
        for z in sample_columns(rng, Z, 2, 10).T
    ]
    return standardize_columns(np.column_stack(terms)) @ rng.normal(size=len(terms))


def draw_interaction_signal(rng: Generator, Z: np.ndarray) -> np.ndarray:
    Z = sample_columns(rng, Z, 2, 8) + rng.normal(0, 0.5)  # The offset adds main effects.
    terms = [sample_columns(rng, Z, 2, 3).prod(axis=1) for _ in range(Z.shape[1])]
    return standardize_columns(np.column_stack(terms)) @ rng.normal(size=len(terms))


def draw_step_signal(rng: Generator, Z: np.ndarray) -> np.ndarray:
    Z = sample_columns(rng, Z, 2, 8)
    signal = np.zeros(len(Z))
    for _ in range(rng.integers(2, 13)):
        columns = sample_columns(rng, Z, 1, 3)
        thresholds = np.quantile(columns, rng.uniform(0.1, 0.7), axis=0)
        signal += rng.normal() * (columns >= thresholds).all(axis=1)
    return signal


def draw_parity_signal(rng: Generator, Z: np.ndarray) -> np.ndarray:
    columns = sample_columns(rng, Z, 2, 5)
    # The threshold is halfway between the median and the mean of 0, because ties at the median
    # could put every row on one side of it.
    thresholds = np.median(columns, axis=0) / 2
    return rng.normal() * np.where(columns > thresholds, 1, -1).prod(axis=1)


SIGNALS: dict[str, Callable[[Generator, np.ndarray], np.ndarray]] = {
    "dense linear": draw_dense_linear_signal,
    "sparse linear": draw_sparse_linear_signal,
    "additive": draw_additive_signal,
    "interactions": draw_interaction_signal,
    "steps": draw_step_signal,
    "parity": draw_parity_signal,
}


def draw_shape(seed: int, dataset_index: int) -> tuple[int, int, bool]:
    """Return the row count, the column count and whether the task is classification.

    The row counts of one seed are a permutation of fixed quantiles, so every seed includes the
    smallest and the largest size.
    """
    rng = np.random.default_rng([seed, 0, dataset_index // DATASETS_PER_SEED])
    rank = int(rng.permutation(DATASETS_PER_SEED)[dataset_index % DATASETS_PER_SEED])
    sizes = np.geomspace(MIN_ROW_COUNT, MAX_ROW_COUNT, 10_000)
    cumulative_mass = np.cumsum(np.minimum(1, MAX_LOG_UNIFORM_ROW_COUNT / sizes))
    quantile = rank / (DATASETS_PER_SEED - 1)
    row_count = round(np.interp(quantile * cumulative_mass[-1], cumulative_mass, sizes))
    max_column_count = min(MAX_COLUMN_COUNT, MAX_ELEMENT_COUNT // row_count)
    # The logarithm of the column count is triangular, because most real datasets have tens of
    # columns. One dataset in 35 has the maximum count, and one in 35 has a single column.
    exponent = 1 if rank % 35 == 7 else rng.triangular(0, 0.4, 1, DATASETS_PER_SEED)[rank]
    column_count = 1 if rank % 35 == 24 else round(max_column_count**exponent)
    return row_count, column_count, (rank + seed) % 2 == 1


def draw_features(
    rng: Generator, row_count: int, column_count: int, traits: list[str]
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the model's input frame, and the standardized values that determine the signal."""
    Z = rng.normal(size=(row_count, column_count))
    if column_count > 1 and rng.random() < 0.3:
        factor_count = rng.integers(1, 6)
        factors = rng.normal(size=(row_count, factor_count))
        common_part = factors @ rng.normal(size=(factor_count, column_count))
        Z = standardize_columns(standardize_columns(common_part) + rng.uniform(0.3, 1) * Z)
        traits.append("correlated")
    elif column_count > 1 and rng.random() < 0.2:
        Z = rng.normal(size=(row_count, 1)) + draw_log_uniform(rng, 1e-3, 0.1) * Z
        traits.append("nearly collinear")

    type_names = ["normal", "skewed", "integer", "text"]
    weights = rng.exponential(size=4) * (rng.random(4) < [0.75, 0.4, 0.35, 0.35])
    probabilities = weights / weights.sum() if weights.any() else [1, 0, 0, 0]
    column_types = rng.choice(type_names, column_count, p=probabilities)
    traits += [name for name in type_names[1:] if name in column_types]
    skew = rng.uniform(0.5, 2)
    columns = {}
    for index, column_type in enumerate(column_types):
        z = Z[:, index].copy()
        if column_type == "text":
            # Wide datasets get fewer categories, to bound the number of one-hot columns.
            max_category_count = np.clip(MAX_COLUMN_COUNT / column_count, 3, 100)
            category_count = round(draw_log_uniform(rng, 2, max_category_count))
            edges = np.quantile(z, np.cumsum(rng.dirichlet(np.ones(category_count)))[:-1])
            codes = np.searchsorted(edges, z)
            values = np.array([f"c{code}" for code in rng.permutation(category_count)])[codes]
            Z[:, index] = rng.normal(size=category_count)[codes]
        elif column_type == "integer":
            values = np.floor(draw_log_uniform(rng, 0.5, 10) * np.exp(z / 2)).astype(np.int64)
            Z[:, index] = values
        else:
            Z[:, index] = np.exp(skew * z) if column_type == "skewed" else z + rng.normal(0, 3)
            values = Z[:, index] * draw_log_uniform(rng, 0.01, 1000)
        columns[f"x{index}"] = values
    return pd.DataFrame(columns), standardize_columns(Z)


def corrupt_features(rng: Generator, X: pd.DataFrame, traits: list[str]) -> pd.DataFrame:
    """Return `X` with random outliers and missing values that are independent of the target."""
    columns = dict(X.items())
    float_columns = X.select_dtypes(float).columns
    if len(float_columns) and rng.random() < 0.2:
        outlier_fraction = draw_log_uniform(rng, 0.002, 0.02)
        factor = draw_log_uniform(rng, 10, 1000)
        for name in float_columns[: max(1, len(float_columns) // 3)]:
            is_outlier = rng.random(len(X)) < outlier_fraction
            columns[name] = columns[name] * np.where(is_outlier, factor, 1)
        traits.append("input outliers")
    if rng.random() < 0.25:
        missing_fraction = draw_log_uniform(rng, 0.02, 0.3)
        for name in X.columns[::2]:
            columns[name] = columns[name].mask(rng.random(len(X)) < missing_fraction)
        traits.append("missing values")
    return pd.DataFrame(columns)


def draw_regression_targets(
    rng: Generator, signal: np.ndarray, noise_fraction: float, traits: list[str]
) -> np.ndarray:
    noise = rng.normal(size=len(signal))
    y = np.sqrt(1 - noise_fraction) * standardize_columns(signal) + np.sqrt(noise_fraction) * noise
    if rng.random() < 0.15:
        # The transform is linear above 3, so that no single row dominates the squared error.
        y = np.exp(np.minimum(y, 3)) * (1 + np.maximum(y - 3, 0))
        traits.append("skewed target")
    if rng.random() < 0.15:
        y += (rng.random(len(y)) < 0.01) * rng.normal(0, rng.uniform(5, 20) * y.std(), len(y))
        traits.append("target outliers")
    return (y + rng.normal(0, 3)) * draw_log_uniform(rng, 0.01, 10_000)


def draw_labels(rng: Generator, signals: np.ndarray, noise_fraction: float) -> np.ndarray:
    """Return the argmax of `signals` plus Gumbel noise, which is a sample from a softmax model."""
    scores = standardize_columns(signals)
    if scores.shape[1] == 1:
        scores = np.hstack([-scores, scores]) / np.sqrt(2)
    noise = standardize_columns(rng.gumbel(size=scores.shape))
    return np.argmax(np.sqrt(1 - noise_fraction) * scores + np.sqrt(noise_fraction) * noise, axis=1)


def subsample_rows(
    rng: Generator, labels: np.ndarray, row_count: int, odd_class_weight: float
) -> np.ndarray:
    """Return `row_count` shuffled row indices, sampling odd labels with `odd_class_weight`."""
    keys = rng.exponential(size=len(labels)) / np.where(labels % 2, odd_class_weight, 1)
    return rng.permutation(np.argsort(keys)[:row_count])


def draw_dataset(
    rng: Generator, row_count: int, column_count: int, is_classification: bool
) -> SyntheticDataset | None:
    """Return a dataset with `row_count` training rows, or None if their target is constant."""
    signal_name, draw_signal = list(SIGNALS.items())[rng.integers(len(SIGNALS))]
    noise_fraction = rng.choice(NOISE_VARIANCE_FRACTIONS)
    traits = ["pure noise" if noise_fraction == 1 else f"{signal_name}, {noise_fraction:.0%} noise"]
    total_row_count = row_count + TEST_ROW_COUNT
    oversampling_factor = 3 if is_classification else 1
    X, Z = draw_features(rng, oversampling_factor * total_row_count, column_count, traits)
    if is_classification:
        max_class_count = min(
            MAX_CLASS_COUNT, row_count // 6, MAX_COEFFICIENT_COUNT // column_count
        )
        class_count = (
            2 if rng.random() < 0.5 else int(draw_log_uniform(rng, 3, max_class_count + 1))
        )
        if rng.random() < 0.05:
            class_count = max_class_count
        signals = [draw_signal(rng, Z) for _ in range(1 if class_count == 2 else class_count)]
        y = draw_labels(rng, np.column_stack(signals), noise_fraction)
        odd_class_weight = 1.0
        if rng.random() < 0.3:
            odd_class_weight = draw_log_uniform(rng, max(0.003, class_count / row_count), 0.2)
        row_indices = subsample_rows(rng, y, total_row_count, odd_class_weight)
        X, y = X.iloc[row_indices].reset_index(drop=True), y[row_indices]
        # A class needs two training rows to occur in the training part of every fold, so smaller
        # classes are merged into the largest one.
        counts = np.bincount(y[:row_count], minlength=class_count)
        y = np.unique(np.where(counts[y] < 2, counts.argmax(), y), return_inverse=True)[1]
        counts = np.bincount(y[:row_count])
        task = f"{len(counts)} classes (rarest {counts.min():,} rows)"
    else:
        y = draw_regression_targets(rng, draw_signal(rng, Z), noise_fraction, traits)
        task = "regression"
    if np.ptp(y[:row_count]) == 0:
        return None
    X = corrupt_features(rng, X, traits)
    description = ", ".join([f"{row_count:,} × {column_count}", task, *traits])
    return SyntheticDataset(
        X.iloc[:row_count], y[:row_count], X.iloc[row_count:], y[row_count:], description
    )


def generate_dataset(seed: int, dataset_index: int) -> SyntheticDataset:
    """Return a dataset that depends only on `seed` and `dataset_index`."""
    shape = draw_shape(seed, dataset_index)
    rng = np.random.default_rng([seed, 1, dataset_index])
    while (dataset := draw_dataset(rng, *shape)) is None:
        pass
    return dataset
