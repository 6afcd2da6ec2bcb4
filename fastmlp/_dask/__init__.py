"""The `Backend` for Dask frames and arrays. docs/dask.md explains the design."""

from fastmlp._dask.predictions import gather_predictions, predict_lazily
from fastmlp._dask.table import scan_partitions

__all__ = ["gather_predictions", "predict_lazily", "scan_partitions"]
