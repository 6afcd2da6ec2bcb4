"""Tabular datasets and their train/test splits.

A data directory contains one NAME.csv.gz per dataset and an index.json. The index is a list of
objects with the keys `name`, `task` ("classification" or "regression"), `targets` and
`categorical`; the last two are lists of column names. Only an empty CSV field is a missing value.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

TEST_FRACTION = 0.2


@dataclass
class Dataset:
    name: str
    is_classification: bool
    X: pd.DataFrame
    y: np.ndarray  # Two-dimensional only if there are several targets.
    categorical_columns: list[str]

    @property
    def row_count(self) -> int:
        return len(self.y)

    @property
    def numeric_columns(self) -> list[str]:
        return [column for column in self.X if column not in self.categorical_columns]

    def get_split_seeds(self, max_split_count: int | None = None) -> range:
        """Return one seed per split. Small datasets get more splits, to reduce the variance."""
        split_count = 5 if self.row_count < 2500 else 2 if self.row_count < 10_000 else 1
        return range(split_count)[:max_split_count]

    def split_indices(self, seed: int) -> list[np.ndarray]:
        """Return the training and test row indices, stratified by class for classification."""
        return train_test_split(
            np.arange(self.row_count),
            test_size=TEST_FRACTION,
            random_state=seed,
            stratify=self.y if self.is_classification else None,
        )

    def select_rows(self, row_indices: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
        return self.X.iloc[row_indices], self.y[row_indices]

    def create_mlp(self, module: Any, **parameters: Any) -> Any:
        """Return the MLPClassifier or MLPRegressor of `module`, according to the task."""
        estimator_class = module.MLPClassifier if self.is_classification else module.MLPRegressor
        return estimator_class(**parameters)

    def create_preprocessor(self, *, numeric_first: bool = True) -> ColumnTransformer:
        """Return a transformer that imputes and scales numbers, and one-hot encodes categories.

        `numeric_first` sets the order of the output columns, which affects the result of a seed.
        """
        scaler = make_pipeline(
            SimpleImputer(strategy="median", add_indicator=True), StandardScaler()
        )
        one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        transformers = [
            ("numeric", scaler, self.numeric_columns),
            ("categorical", one_hot, self.categorical_columns),
        ]
        return ColumnTransformer(transformers if numeric_first else transformers[::-1])


def read_dataset(data_directory: Path, entry: dict[str, Any]) -> Dataset:
    """Read the dataset that an `entry` of index.json describes."""
    frame = pd.read_csv(
        data_directory / f"{entry['name']}.csv.gz",
        keep_default_na=False,
        na_values=[""],
        dtype=dict.fromkeys(entry["categorical"], str),
    )
    y = frame[entry["targets"]].to_numpy()
    return Dataset(
        name=entry["name"],
        is_classification=entry["task"] == "classification",
        X=frame.drop(columns=entry["targets"]),
        y=y[:, 0] if y.shape[1] == 1 else y,
        categorical_columns=entry["categorical"],
    )


def read_datasets(data_directory: Path, names: list[str] | None = None) -> list[Dataset]:
    """Read the datasets in `names`, or all datasets in the directory if `names` is None."""
    index_path = data_directory / "index.json"
    entries = {entry["name"]: entry for entry in json.loads(index_path.read_text("utf-8"))}
    if unknown_names := [name for name in names or () if name not in entries]:
        raise ValueError(f"dataset names must be listed in {index_path}, got {unknown_names}")
    return [read_dataset(data_directory, entries[name]) for name in names or entries]
