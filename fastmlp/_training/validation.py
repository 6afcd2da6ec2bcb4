"""The `validation` argument of `Network.fit`."""

from typing import Any

from fastmlp._data.backends import make_dataset
from fastmlp._data.dataset import Dataset
from fastmlp._data.splitters import split_randomly
from fastmlp._model.architecture import Architecture
from fastmlp._model.losses import Loss
from fastmlp._utils.checks import check_number


def parse_validation_data(
    validation: Any, architecture: Architecture, loss: Loss
) -> Dataset | None:
    """Return the validation dataset, or None if `validation` is a fraction or None."""
    if not isinstance(validation, tuple | list):
        return None
    if len(validation) not in (2, 3):
        raise ValueError(
            "validation must be a fraction, (X, y) or (X, y, sample_weight), got "
            f"{len(validation)} items"
        )
    X, y, weights = (*validation, None)[:3]
    return make_dataset(architecture, loss, X, y, weights, "validation ")


def split_dataset(data: Dataset, fraction: Any, loss: Loss, seed: int) -> tuple[Dataset, Dataset]:
    """Return the training rows and a random validation `fraction`."""
    fraction = data.to_sample_fraction(check_number(fraction, "validation", 0, 1, "()"))
    is_classification = data.sample.has_labels or loss.takes_probabilities
    split = split_randomly(data.sample, fraction, is_classification, seed)
    return data.select_training_rows(split), split.validation
