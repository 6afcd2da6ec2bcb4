"""The layer sizes of an estimator's network."""

from fastmlp._data.array_dataset import Split
from fastmlp._model.architecture import Architecture
from fastmlp._utils.arrays import SparseRows
from fastmlp.estimators._fitting.context import FitContext
from fastmlp.estimators._fitting.hyperparameters import Hyperparameters
from fastmlp.estimators._fitting.validation import split_validation
from fastmlp.sizing import fractal
from fastmlp.sizing._context import SearchContext
from fastmlp.sizing._search import search_hidden_sizes

_SEARCH_TIME_FRACTION = 0.5
_SEARCH_VALIDATION_FRACTION = 0.2


def make_base_architecture(context: FitContext, params: Hyperparameters) -> Architecture:
    """Return an architecture without hidden layers, by default in the dtype of X."""
    table = context.data.sample.inputs
    dtype = params.dtype
    if dtype is None:
        is_float32 = table.was_float32 if isinstance(table, SparseRows) else table.dtype == "f4"
        dtype = "f4" if is_float32 else "f8"
    return context.task.make_base_architecture(table.shape[1], dtype)


def add_hidden_layers(
    base: Architecture, context: FitContext, params: Hyperparameters, split: Split | None = None
) -> Architecture:
    """Insert `hidden_layer_sizes`, computing them first if they are "fractal" or "search"."""
    sizes = params.hidden_layer_sizes
    if sizes == "fractal":
        sizes = fractal(base.column_count, base.output_count)
    elif sizes == "search":
        if not split and (context.validation or context.groups is not None):
            split = split_validation(context, _SEARCH_VALIDATION_FRACTION)
        search_context = SearchContext(
            base,
            context.data.sample,
            context.task.get_training_loss(params.label_smoothing),
            activation=params.activation,
            is_classification=context.task.is_classification,
            seed=context.seed,
            validation_fraction=_SEARCH_VALIDATION_FRACTION,
            max_seconds=context.get_time_budget(_SEARCH_TIME_FRACTION),
            split=split,
        )
        sizes = search_hidden_sizes(search_context, params.n_jobs)
        sizes = tuple(context.checkpoint.get_or_store("sizes", sizes))
    return base.replace_hidden_layers(sizes, params.activation)
