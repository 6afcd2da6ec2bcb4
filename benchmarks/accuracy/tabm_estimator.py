"""A training loop and an estimator interface for TabM, whose package provides only the module."""

import copy
import math
from typing import Self

import numpy as np
import pandas as pd
import torch
from rtdl_num_embeddings import PiecewiseLinearEmbeddings, compute_bins
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import OrdinalEncoder, QuantileTransformer
from tabm import TabM
from torch.nn import functional

MEMBER_COUNT = 32
MAX_BIN_COUNT = 48
EMBEDDING_DIM = 16
LEARNING_RATE = 2e-3
WEIGHT_DECAY = 3e-4
MAX_GRADIENT_NORM = 1.0
BATCH_SIZE = 256
VALIDATION_FRACTION = 0.2
MAX_EPOCHS_WITHOUT_IMPROVEMENT = 16
QUANTILE_NOISE_STD = 1e-5  # Breaks ties between equal values when the quantiles are fitted.

# The numeric and the categorical features. None stands for an absent column type.
Features = tuple[torch.Tensor | None, torch.Tensor | None]


def select_rows(features: Features, row_indices: torch.Tensor) -> Features:
    numeric, categorical = (None if part is None else part[row_indices] for part in features)
    return numeric, categorical


class TabMEstimator:
    """TabM with piecewise-linear embeddings, trained by AdamW with early stopping."""

    def __init__(
        self,
        is_classification: bool,
        numeric_columns: list[str],
        categorical_columns: list[str],
        seed: int,
    ) -> None:
        self.is_classification = is_classification
        self.numeric_columns = numeric_columns
        self.categorical_columns = categorical_columns
        self.seed = seed

    def fit(self, X: pd.DataFrame, y: np.ndarray) -> Self:
        torch.set_num_threads(1)
        torch.manual_seed(self.seed)
        train_indices, validation_indices = train_test_split(
            np.arange(len(y)),
            test_size=VALIDATION_FRACTION,
            random_state=self.seed,
            stratify=y if self.is_classification else None,
        )
        targets = self._fit_targets(y)
        self._fit_encoders(X.iloc[train_indices])
        train_features = self._encode_features(X.iloc[train_indices])
        self.module = self._create_module(train_features[0])
        self._train_module(
            train_features,
            targets[train_indices],
            self._encode_features(X.iloc[validation_indices]),
            targets[validation_indices],
        )
        return self

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        outputs = self._predict_ensemble_mean(self._encode_features(X), len(X)).numpy()
        if self.is_classification:
            return self.classes_[outputs.argmax(axis=1)]
        return outputs * self.target_scale + self.target_mean

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        return self._predict_ensemble_mean(self._encode_features(X), len(X)).numpy()

    def _fit_targets(self, y: np.ndarray) -> torch.Tensor:
        """Return class indices, or standardized targets of shape (rows, outputs)."""
        if self.is_classification:
            self.classes_, class_indices = np.unique(y, return_inverse=True)
            self.output_count = len(self.classes_)
            return torch.as_tensor(class_indices)
        y = y.reshape(len(y), -1)
        self.output_count = y.shape[1]
        self.target_mean = y.mean(axis=0)
        self.target_scale = y.std(axis=0)
        return torch.as_tensor((y - self.target_mean) / self.target_scale, dtype=torch.float32)

    def _fit_encoders(self, X: pd.DataFrame) -> None:
        # compute_bins rejects constant columns.
        self.varying_columns = [name for name in self.numeric_columns if X[name].nunique() > 1]
        if self.varying_columns:
            self.imputer = SimpleImputer(strategy="median")
            values = self.imputer.fit_transform(X[self.varying_columns])
            noise = np.random.default_rng(self.seed).normal(0, QUANTILE_NOISE_STD, values.shape)
            self.quantile_transformer = QuantileTransformer(
                n_quantiles=int(np.clip(len(X) // 30, 10, 1000)),
                output_distribution="normal",
                subsample=None,
            ).fit(values + noise)
        self.cardinalities = []
        if self.categorical_columns:
            self.ordinal_encoder = OrdinalEncoder(
                handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-1
            ).fit(X[self.categorical_columns])
            self.cardinalities = [len(values) + 1 for values in self.ordinal_encoder.categories_]

    def _encode_features(self, X: pd.DataFrame) -> Features:
        numeric = categorical = None
        if self.varying_columns:
            values = self.imputer.transform(X[self.varying_columns])
            numeric = torch.as_tensor(self.quantile_transformer.transform(values)).float()
        if self.categorical_columns:
            # Code 0 stands for missing and unseen categories.
            codes = self.ordinal_encoder.transform(X[self.categorical_columns]) + 1
            categorical = torch.as_tensor(codes).long()
        return numeric, categorical

    def _create_module(self, numeric_features: torch.Tensor | None) -> TabM:
        embeddings = None
        if numeric_features is not None:
            bins = compute_bins(numeric_features, min(MAX_BIN_COUNT, len(numeric_features) - 1))
            embeddings = PiecewiseLinearEmbeddings(
                bins, EMBEDDING_DIM, activation=False, version="B"
            )
        return TabM.make(
            n_num_features=len(self.varying_columns),
            cat_cardinalities=self.cardinalities,
            d_out=self.output_count,
            num_embeddings=embeddings,
            k=MEMBER_COUNT,
        )

    def _train_module(
        self,
        features: Features,
        targets: torch.Tensor,
        validation_features: Features,
        validation_targets: torch.Tensor,
    ) -> None:
        """Train until the validation loss stops improving, then restore the best parameters."""
        optimizer = torch.optim.AdamW(
            self.module.parameters(), lr=LEARNING_RATE, weight_decay=WEIGHT_DECAY
        )
        compute_loss = functional.cross_entropy if self.is_classification else functional.mse_loss
        best_loss = math.inf
        best_state = copy.deepcopy(self.module.state_dict())
        no_improvement_count = 0
        while no_improvement_count <= MAX_EPOCHS_WITHOUT_IMPROVEMENT:
            self.module.train()
            for row_indices in torch.randperm(len(targets)).split(BATCH_SIZE):
                # Each member is trained on its own loss, not on the loss of the ensemble mean.
                outputs = self.module(*select_rows(features, row_indices)).flatten(0, 1)
                member_targets = targets[row_indices].repeat_interleave(MEMBER_COUNT, dim=0)
                optimizer.zero_grad()
                compute_loss(outputs, member_targets).backward()
                torch.nn.utils.clip_grad_norm_(self.module.parameters(), MAX_GRADIENT_NORM)
                optimizer.step()
            loss = self._compute_validation_loss(validation_features, validation_targets)
            if loss < best_loss:
                best_loss = loss
                best_state = copy.deepcopy(self.module.state_dict())
                no_improvement_count = 0
            else:
                no_improvement_count += 1
        self.module.load_state_dict(best_state)

    def _compute_validation_loss(self, features: Features, targets: torch.Tensor) -> float:
        outputs = self._predict_ensemble_mean(features, len(targets))
        if self.is_classification:
            return functional.nll_loss(outputs.log(), targets).item()
        return functional.mse_loss(outputs, targets).item()

    @torch.no_grad()
    def _predict_ensemble_mean(self, features: Features, row_count: int) -> torch.Tensor:
        """Return the mean over members of the class probabilities or standardized targets."""
        self.module.eval()
        batches = torch.arange(row_count).split(BATCH_SIZE)
        outputs = torch.cat([self.module(*select_rows(features, batch)) for batch in batches])
        return (outputs.softmax(dim=-1) if self.is_classification else outputs).mean(dim=1)
