"""Dispatch from a partitioned collection, such as a Dask frame, to the package that reads it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from importlib import import_module
from typing import Any, Protocol

from fastmlp._data.array_dataset import ArrayDataset
from fastmlp._data.dataset import Dataset
from fastmlp._data.validation import make_array_dataset
from fastmlp._model.architecture import Architecture
from fastmlp._model.losses import Loss
from fastmlp._utils.arrays import Array

SAMPLE_LOCATION = "a sample of the partitions"

_MODULE_BY_ATTRIBUTE: dict[str, str] = {}


class PartitionedTable(Protocol):
    """The raw arguments of a fit, in partitions that have been counted and sampled."""

    row_count: int
    has_groups: bool
    is_fully_sampled: bool

    @property
    def sample(self) -> tuple[Any, Array, Array | None, Array]:
        """X, y, weights and group keys. The weights compensate for oversampled rare classes."""

    def map_reduce(self, function: Callable[[Any], Any], combine: Callable[[Any, Any], Any]) -> Any:
        """Apply `function` to each partition of X, and merge the results with `combine`."""

    def encode(
        self,
        sample: ArrayDataset,
        convert: Callable[[Any, Array, Array | None], ArrayDataset],
        allow_missing: bool,
        group_duplicates: bool = False,
    ) -> Dataset:
        """Apply `convert` to each partition's X, y and weights. `sample` is converted already."""


class Backend(Protocol):
    """The functions of a module that handles one library's collections, which must have `ndim`."""

    def scan_partitions(
        self,
        X: Any,
        y: Any,
        weights: Any,
        groups: Any,
        has_classes: bool,
        is_validation: bool = ...,
    ) -> PartitionedTable: ...

    def predict_lazily(self, predict: Callable[[Any], Array], X: Any, probe_row_count: int) -> Any:
        """Return a lazy array. A call on `probe_row_count` rows of zeros validates the columns."""

    def gather_predictions(
        self, predict: Callable[[Any], Array], X: Any, y: Any, weights: Any
    ) -> tuple[Array, Array, Array | None]:
        """Return the predictions, y and the weights, in memory and in the same order."""


def register_backend(attribute: str, module_name: str) -> None:
    """Handle every type that has `attribute` with a module that is imported on first use."""
    _MODULE_BY_ATTRIBUTE[attribute] = module_name
    _import_backend.cache_clear()


@lru_cache
def _import_backend(collection_type: Any) -> Backend | None:
    for attribute, module_name in _MODULE_BY_ATTRIBUTE.items():
        if hasattr(collection_type, attribute):
            return import_module(module_name)
    return None


#: Returns the backend of a type, or None. It is cached because every `predict` calls it.
find_backend: Callable[[type], Backend | None] = _import_backend


def make_dataset(
    architecture: Architecture, loss: Loss, X: Any, y: Any, sample_weight: Any, prefix: str = ""
) -> Dataset:
    """Validate numeric arguments. A partitioned `X` that exceeds its sample stays partitioned."""
    if (backend := find_backend(type(X))) is None:
        return make_array_dataset(architecture, loss, X, y, sample_weight, prefix)
    convert = partial(make_array_dataset, architecture, loss, prefix=prefix)
    has_classes = loss.takes_probabilities or architecture.output_activation == "softmax"
    table = backend.scan_partitions(X, y, sample_weight, None, has_classes)
    with locate_errors(SAMPLE_LOCATION):
        sample = convert(*table.sample[:3])
    if table.is_fully_sampled:
        return sample
    return table.encode(sample, convert, allow_missing=architecture.encoder is not None)


@contextmanager
def locate_errors(location: str) -> Iterator[None]:
    """Append to an error's message the `location` that its row indices refer to."""
    try:
        yield
    except (TypeError, ValueError) as error:
        error.args = (f"{error} (in {location})",)
        raise
