"""A common interface to arrays, sparse matrices, data frames and lists of dicts."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from itertools import chain
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_array

from fastmlp._data.backends import find_backend
from fastmlp._utils.arrays import Array, as_array, as_real_array, is_real
from fastmlp.estimators._preprocessing.parsers.values import Column, ObjectColumn

_MAX_ROWWISE_ROW_COUNT = 16  # up to this count, extracting rows is faster than extracting columns
_MAX_SEPARATE_COLUMN_COUNT = 8  # above this count, one conversion of all numeric columns is faster
_CARDINALITY_SAMPLE_SIZE = 2000
_MAX_FACTORIZE_DISTINCT_FRACTION = 0.97


class TableAdapter(NamedTuple):
    shape: tuple[int, int]
    labels: list[Any] | None  # the column labels of a data frame, or the keys of dicts
    matrix: Any  # the dense or CSR table if it holds only numbers; otherwise None
    get_column: Callable[[int], Column]
    #: Returns values of their original type, whereas `get_column` can cast to a common dtype.
    get_exact_column: Callable[[int], Column] | None = None
    optional_keys: frozenset[str] = frozenset()  # the keys that some dicts lack

    def get_parser_input(self, index: int, parser: Any) -> Column:
        """Return the column at `index`, with its original type if `parser` requires that."""
        return ((parser.requires_exact_dtype and self.get_exact_column) or self.get_column)(index)


def wrap_table(X: Any, *, preserve_dtypes: bool) -> TableAdapter:
    """Return an adapter for X. Without `preserve_dtypes`, a fast path drops categorical dtypes."""
    if isinstance(X, TableAdapter):
        return X
    if hasattr(type(X), "collect"):
        raise TypeError(f"X is a lazy {type(X).__name__}; pass X.collect()")
    if find_backend(type(X)) and hasattr(X, "columns"):
        raise TypeError(
            "X is a Dask DataFrame, which only fit and the prediction methods accept; pass "
            "X.compute()"
        )
    if is_dict_input(X):
        rows = [X] if isinstance(X, Mapping) else X
        keys = list(dict.fromkeys(chain.from_iterable(rows)))
        optional_keys = frozenset(str(key) for key in keys if not all(key in row for row in rows))
        return wrap_dicts(rows, keys)._replace(optional_keys=optional_keys)
    if type(X).__name__ == "RecordBatch":
        X = import_module("pyarrow").table(X)
    if hasattr(X, "columns"):
        return _wrap_frame(X, preserve_dtypes)
    if issparse(X):
        matrix = check_array(X, accept_sparse="csr", ensure_all_finite=False, ensure_min_samples=0)
        return TableAdapter(matrix.shape, None, matrix, lambda j: matrix[:, [j]].toarray()[:, 0])
    array = as_array(X)
    if array.ndim != 2 or not array.shape[1] or array.dtype.kind == "c":
        # This call raises the error that scikit-learn's callers expect.
        check_array(array, dtype=None, ensure_all_finite=False, input_name="X")
    if not isinstance(X, list | tuple | np.ma.MaskedArray):
        return _wrap_array(array, None, None)
    return _wrap_array(
        array, None, lambda j: [None if row[j] is np.ma.masked else row[j] for row in X]
    )


def check_not_empty(table: TableAdapter) -> None:
    """Raise scikit-learn's error if `table` has no rows or no columns."""
    if not all(table.shape):
        check_array(np.empty(table.shape), input_name="X")


def is_dict_input(X: Any) -> bool:
    """Return whether X is a mapping, or a list or tuple of mappings."""
    first = X[0] if isinstance(X, list | tuple) and X else X
    return type(first) is dict or (not hasattr(type(first), "shape") and isinstance(first, Mapping))


def wrap_dicts(rows: Sequence[Mapping[Any, Any]], keys: list[Any]) -> TableAdapter:
    values: list[Any] = []
    for row in rows:  # row-major traversal loads each dict into the CPU cache only once
        values += map(row.get, keys)
    return TableAdapter((len(rows), len(keys)), keys, None, lambda j: values[j :: len(keys)])


def _wrap_array(array: Array, labels: list[Any] | None, get_exact_column: Any) -> TableAdapter:
    if is_real(array) or (array.dtype.kind not in "OSUTmM" and np.can_cast(array.dtype, float)):
        array = as_real_array(array, "X")
        return TableAdapter(array.shape, labels, array, lambda j: array[:, j], get_exact_column)
    if array.dtype.kind in "mM":
        return TableAdapter(array.shape, labels, None, lambda j: array[:, j])
    return TableAdapter(array.shape, labels, None, lambda j: array[:, j].tolist(), get_exact_column)


def _wrap_frame(X: Any, preserve_dtypes: bool) -> TableAdapter:
    numeric_columns: dict[int, Array] = {}
    if hasattr(X, "iloc") and all(shape := X.shape):  # pandas converts whole blocks at once
        is_small = shape[0] <= _MAX_ROWWISE_ROW_COUNT and not preserve_dtypes
        if is_small or len(indices := _find_numeric_columns(X.dtypes)) == shape[1]:
            return _wrap_array(X.to_numpy(), X.columns.tolist(), partial(_get_pandas_column, X))
        if len(indices) > _MAX_SEPARATE_COLUMN_COUNT:
            numeric_columns = dict(zip(indices, X.iloc[:, indices].to_numpy().T, strict=True))
    frame = nw.from_native(X, eager_only=True)
    shape = frame.shape
    labels = frame.columns

    def get_column(index: int) -> Column:
        if index in numeric_columns:
            return numeric_columns[index]
        return _convert_series(frame.get_column(labels[index]))

    def get_exact_column(index: int) -> Column:
        series = frame.get_column(labels[index])
        is_numeric = series.dtype.is_numeric() or series.dtype == nw.Boolean
        return series.to_list() if is_numeric else _convert_series(series)

    if 0 < shape[0] <= _MAX_ROWWISE_ROW_COUNT and not preserve_dtypes:
        columns = list(zip(*frame.rows(), strict=True))
        return TableAdapter(shape, labels, None, lambda j: list(columns[j]), get_exact_column)
    return TableAdapter(shape, labels, None, get_column, get_exact_column)


def _get_pandas_column(X: Any, index: int) -> Column:
    series = X.iloc[:, index]
    return ObjectColumn.from_values(series.tolist(), getattr(series.dtype, "categories", None))


def _find_numeric_columns(dtypes: Any) -> list[int]:
    return [
        index
        for index, dtype in enumerate(dtypes)
        if isinstance(dtype, np.dtype) and dtype.kind in "iuf"
    ]


def _convert_series(series: nw.Series[Any]) -> Column:
    # Before 2.28, narwhals hashes pandas categories to get the dtype, which fails for some strings.
    is_pandas_category = str(getattr(series.to_native(), "dtype", None)) == "category"
    dtype = nw.Categorical() if is_pandas_category else series.dtype
    if dtype == nw.Float32:
        return series.to_numpy()
    if dtype.is_integer():  # Arrow's cast raises for an integer that float64 would round
        return series.to_numpy().astype(np.float64, copy=False)
    if dtype.is_numeric() or dtype == nw.Boolean:
        return series.cast(nw.Float64).to_numpy()
    if is_pandas_category:
        return _factorize_series(series, series.to_native().cat.categories)
    if dtype in (nw.Categorical, nw.Enum):
        return _factorize_series(series, dtype.categories if isinstance(dtype, nw.Enum) else ())
    if dtype == nw.String and str(getattr(series.to_native(), "dtype", None)) != "object":
        return _factorize_series(series, None)
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if dtype in (nw.Datetime, nw.Date, nw.Duration):
        array = series.to_numpy()
        return array if array.dtype.kind in "mM" else array.tolist()
    return series.to_list()


def _factorize_series(series: nw.Series[Any], dtype_categories: Any) -> ObjectColumn:
    """Return the distinct values and inverse indices where that is faster than listing all rows."""
    sample = series[:_CARDINALITY_SAMPLE_SIZE].to_list()
    if len(sample) == len(series):
        return ObjectColumn.from_values(sample, dtype_categories)
    if len(set(sample)) > _MAX_FACTORIZE_DISTINCT_FRACTION * len(sample):
        return ObjectColumn.from_values(series.to_list(), dtype_categories)
    if hasattr(native := series.to_native(), "factorize"):
        indices, values = native.factorize(use_na_sentinel=False)
        return ObjectColumn.from_values(values.tolist(), dtype_categories, indices)
    if series.dtype != nw.String:
        return ObjectColumn.from_values(series.to_list(), dtype_categories)
    if hasattr(native, "dictionary_encode"):
        encoded = native.cast("large_string").combine_chunks().dictionary_encode("encode")
        values = encoded.dictionary.to_pylist()
        return ObjectColumn.from_values(values, dtype_categories, encoded.indices.to_numpy())
    values = series.unique(maintain_order=True).to_list()
    indices = series.replace_strict(values, list(range(len(values))), return_dtype=nw.Int32)
    return ObjectColumn.from_values(values, dtype_categories, indices.to_numpy())
