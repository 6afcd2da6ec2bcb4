"""The single validation split of scikit-learn's early stopping."""

import math

from fastmlp._data.array_dataset import Split
from fastmlp._data.splitters import FoldSplitter, split_randomly
from fastmlp.estimators._fitting.context import FitContext


def split_validation(context: FitContext, fraction: float) -> Split | None:
    """Return a single split, by `X_val` if given. A warm start gets the same one."""
    data = context.data.sample
    is_classification = context.task.is_classification
    if context.validation:
        return Split(data, context.validation)
    fraction = context.data.to_sample_fraction(fraction)
    min_validation_rows = 1 if is_classification else 2  # R² needs two
    if math.ceil(fraction * data.row_count) < min_validation_rows or data.row_count < 3:
        raise ValueError(
            f"The validation set is too small: validation_fraction={fraction} of "
            f"{data.row_count} sample(s). Raise it, or set early_stopping=False"
        )
    if context.groups is None:
        training, validation = split_randomly(data, fraction, is_classification, context.seed)
        return Split(training.ensure_weights(), validation.ensure_weights())
    splitter = FoldSplitter(data, context.groups, is_classification)
    splitter.assign_folds(1, fraction, context.seed)
    return next(iter(splitter.get_folds()), None)
