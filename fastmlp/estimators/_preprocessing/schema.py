"""The column labels and parsers that `fit` infers, and the conversion of tables to matrices."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse

from fastmlp._utils.arrays import Array
from fastmlp._utils.checks import warn_caller
from fastmlp.estimators._preprocessing.parsers import ColumnParser, IgnoredParser, NumberParser
from fastmlp.estimators._preprocessing.parsers.categories import UNSEEN_CODE, CategoryParser
from fastmlp.estimators._preprocessing.parsers.values import (
    ValueParseError,
    expand_to_rows,
    select_rows,
)
from fastmlp.estimators._preprocessing.table_adapter import (
    TableAdapter,
    check_not_empty,
    is_dict_input,
    wrap_dicts,
    wrap_table,
)
from fastmlp.estimators._preprocessing.type_inference import infer_parser

_MIN_UNSEEN_WARNING_COUNT = 50  # so many values are unlikely to be all unseen by chance
_MAX_LISTED_NAME_COUNT = 20
_DEFAULT_PARSER = NumberParser()


@dataclass(eq=False)
class Schema:
    column_count: int
    labels: list[str] | None  # a data frame's column labels, converted to strings
    has_feature_names: bool  # whether the labels were strings before that conversion
    parsers: dict[int, ColumnParser]  # by column index; omits columns with the default parser
    has_preprocessing: bool  # whether text and missing values are accepted
    optional_keys: frozenset[str] = frozenset()  # the keys that some dict lacked in fit

    def __post_init__(self) -> None:
        parsers = self.parsers
        self.feature_names = self.labels if self.has_feature_names else None
        self.category_parsers = {j: p for j, p in parsers.items() if isinstance(p, CategoryParser)}
        self._ignored_parsers = {j: p for j, p in parsers.items() if isinstance(p, IgnoredParser)}
        self._has_array_fast_path = not (parsers or self.has_feature_names)
        #: The indices of the columns whose parser a stream can change.
        self.mutable_columns = [
            index
            for index, parser in parsers.items()
            if index in self.category_parsers
            or (isinstance(parser, IgnoredParser) and parser.seen_hashes is not None)
        ]
        labels = [int(t) if t.lstrip("-").isdecimal() else t for t in self.labels or ()]
        #: Each column's key in `columns_` and in messages: its name, integer label or index.
        self.column_keys: Any = self.feature_names or (
            labels if int in map(type, labels) else range(self.column_count)
        )
        omissible = {self.column_keys[j] for j in self._ignored_parsers} | self.optional_keys
        self._required_keys = dict.fromkeys(
            key for key in self.column_keys if key not in omissible
        ).keys()

    @classmethod
    def infer_from_table(
        cls,
        table: TableAdapter,
        row_mask: Array | None,
        *,
        has_preprocessing: bool,
        is_stream: bool,
    ) -> tuple[Self, Any]:
        """Return the schema and the parsed matrix. Only the rows in `row_mask` are parsed."""
        labels = table.labels
        column_count = table.shape[1]
        if duplicates := _find_duplicates(labels or []):
            raise ValueError(f"X has more than one column named {', '.join(duplicates)}")
        schema = cls(
            column_count,
            labels and list(map(str, labels)),
            _are_feature_names(labels),
            {},
            has_preprocessing,
            table.optional_keys,
        )
        if not has_preprocessing or issparse(table.matrix):
            return schema, _as_row_major(schema.parse_table(table), table)
        is_numeric = table.matrix is not None
        matrix = table.matrix if is_numeric else np.empty(table.shape, np.float32)
        parsers = {}
        for index in (
            _find_empty_candidates(matrix, row_mask) if is_numeric else range(column_count)
        ):
            try:
                column = select_rows(table.get_column(index), row_mask)
                parsers[index], parsed = infer_parser(column, is_stream)
            except ValueParseError as error:
                raise schema.make_column_error(error, index) from None
            if not is_numeric:
                matrix = _upcast_if_needed(parsed, parsers[index], matrix, index)
                matrix[:, index] = parsed if row_mask is None else _scatter_rows(parsed, row_mask)
        schema._check_finite(matrix, table)
        return schema.replace_parsers(parsers), _as_row_major(matrix, table)

    def report_ignored_columns(self, previous: Self | None = None) -> None:
        """Warn about newly ignored non-empty columns, or raise if no column is usable."""
        previous_parsers = previous.parsers if previous else {}
        columns = ", ".join(
            f"{self.column_keys[index]!r} ({parser.reason})"
            for index, parser in self._ignored_parsers.items()
            if parser.reason not in ("empty", getattr(previous_parsers.get(index), "reason", None))
        )
        if not columns:
            return
        cause = f"these columns of X have mostly unique values: {columns}"
        hint = "Convert text to numeric features first, such as embeddings or word counts"
        if len(self._ignored_parsers) == self.column_count and not self.mutable_columns:
            raise ValueError(f"X has no usable columns, because {cause}. {hint}")
        warn_caller(f"Ignored, because {cause}. Drop them to suppress this warning. {hint}")

    def get_column_kinds(self) -> dict[Any, str]:
        return {
            key: self.parsers.get(index, _DEFAULT_PARSER).kind
            for index, key in enumerate(self.column_keys)
        }

    def get_column_indices(self, kind: str) -> list[int]:
        return [index for index, parser in self.parsers.items() if parser.kind == kind]

    def get_category_counts(self) -> dict[int, int]:
        return {index: len(parser.values) for index, parser in self.category_parsers.items()}

    def get_categories_by_key(self) -> dict[Any, Array]:
        return {self.column_keys[j]: parser.values for j, parser in self.category_parsers.items()}

    def parse_input(self, X: Any, estimator: object) -> Any:
        """Validate X against the schema, and return it as a numeric matrix."""
        if (
            self._has_array_fast_path
            and type(X) is np.ndarray
            and X.ndim == 2
            and X.shape[1] == self.column_count
            and X.dtype.kind in "fiub"
            and len(X)
        ):
            return X
        matrix = self.parse_table(self.wrap_input(X, estimator))
        if self.category_parsers and len(matrix) >= _MIN_UNSEEN_WARNING_COUNT:
            self._warn_if_all_unseen(matrix)
        return matrix

    def wrap_input(self, X: Any, estimator: object, preserve_dtypes: bool = False) -> TableAdapter:
        """Validate the column labels and column count of X, and return an adapter for it."""
        if is_dict_input(X):
            return self._wrap_dicts([X] if isinstance(X, Mapping) else X, estimator)
        if self.has_preprocessing and isinstance(X, list | tuple) and not X:
            return TableAdapter((0, self.column_count), self.feature_names, None, lambda j: [])
        table = wrap_table(X, preserve_dtypes=preserve_dtypes)
        if not self.has_preprocessing:
            check_not_empty(table)
        if table.labels != self.feature_names:
            self._check_labels(table.labels, type(estimator).__name__)
        if table.shape[1] != self.column_count:
            raise ValueError(
                f"X has {table.shape[1]} features, but {type(estimator).__name__} is expecting "
                f"{self.column_count} features as input"
            )
        return table

    def replace_parsers(self, replacements: Mapping[int, ColumnParser]) -> Self:
        """Return a copy with the parsers at the given column indices replaced."""
        parsers = {**self.parsers, **replacements}
        return replace(self, parsers={j: p for j, p in parsers.items() if p != _DEFAULT_PARSER})

    def parse_table(self, table: TableAdapter) -> Any:
        """Return the numeric matrix of a table whose columns match the schema."""
        matrix = table.matrix
        indices: Collection[int] = self.parsers
        if matrix is None or (indices and issparse(matrix)):
            matrix = np.empty(table.shape, np.float32)
            indices = range(self.column_count)
        elif indices:
            matrix = matrix.astype(np.float64)
        for index in indices:
            parser = self.parsers.get(index, _DEFAULT_PARSER)
            column = (
                [] if isinstance(parser, IgnoredParser) else table.get_parser_input(index, parser)
            )
            try:
                parsed = expand_to_rows(parser.parse(column), column)
            except ValueParseError as error:
                raise self.make_column_error(error, index) from None
            if matrix.itemsize == 4:
                matrix = _upcast_if_needed(parsed, parser, matrix, index)
            matrix[:, index] = parsed
        self._check_finite(matrix, table)
        return matrix

    def make_column_error(self, error: ValueParseError, index: int) -> Exception:
        hint = "" if self.has_preprocessing else ". Categories and dates need preprocessing='auto'"
        return error.to_column_error(f"column {self.column_keys[index]!r} of X", hint)

    def _wrap_dicts(self, rows: Any, estimator: object) -> TableAdapter:
        if not self.labels:
            raise ValueError(
                f"X has dicts, but {type(estimator).__name__} was fitted without feature names"
            )
        required = self._required_keys
        for row_index, row in enumerate(rows):
            if not (isinstance(row, Mapping) and row.keys() >= required):
                absent = [key for key in required if not isinstance(row, Mapping) or key not in row]
                raise ValueError(
                    f"row {row_index} of X lacks {absent}; use None for a missing value"
                )
        return wrap_dicts(rows, self.column_keys)

    def _check_labels(self, labels: list[Any] | None, estimator_name: str) -> None:
        has_names = _are_feature_names(labels)
        if labels is not None and self.labels is not None:
            actual = list(map(str, labels))
            is_comparable = (has_names and self.has_feature_names) or set(actual) == set(
                self.labels
            )
            if is_comparable and actual != self.labels:
                raise ValueError(_describe_label_mismatch(self.labels, actual))
        if has_names and not self.has_feature_names:
            warn_caller(
                f"X has feature names, but {estimator_name} was fitted without feature names"
            )
        elif self.has_feature_names and not has_names:
            warn_caller(
                f"X does not have valid feature names, but {estimator_name} was fitted with "
                "feature names"
            )

    def _check_finite(self, matrix: Array, table: TableAdapter) -> None:
        if table.labels:  # the network rejects these values too, but cannot name the column
            is_invalid = np.isinf(matrix) if self.has_preprocessing else ~np.isfinite(matrix)
            if np.count_nonzero(is_invalid):
                row, column = np.argwhere(is_invalid)[0]
                value_name = "infinity" if np.isinf(matrix[row, column]) else "NaN"
                raise ValueError(
                    f"X contains {value_name}, first at row {row}, column {table.labels[column]!r}"
                )

    def _warn_if_all_unseen(self, matrix: Array) -> None:
        for index, parser in self.category_parsers.items():
            codes = matrix[:, index]
            has_no_match = len(parser.values) and not np.any(codes > UNSEEN_CODE)
            if has_no_match and np.count_nonzero(codes == UNSEEN_CODE) >= _MIN_UNSEEN_WARNING_COUNT:
                warn_caller(
                    f"Every value in column {self.column_keys[index]!r} of X is unseen, so the "
                    "column is uninformative. In fit it had categories such as "
                    f"{parser.values[0]!r}"
                )


def _are_feature_names(labels: list[Any] | None) -> bool:
    return labels is not None and all(isinstance(label, str) for label in labels)


def _find_duplicates(labels: list[Any]) -> list[str]:
    return sorted(str(label) for label, count in Counter(labels).items() if count > 1)


def _describe_label_mismatch(expected: list[str], actual: list[str]) -> str:
    """Return an error message with scikit-learn's headings, because callers match on them."""
    sections = {
        "Feature names unseen at fit time:": sorted(set(actual) - set(expected)),
        "Feature names seen at fit time, yet now missing:": sorted(set(expected) - set(actual)),
        "Feature names given more than once:": _find_duplicates(actual),
    }
    if not any(sections.values()):
        sections["Feature names must be in the same order as they were in fit."] = [
            f"expected {expected_name}, got {actual_name}"
            for expected_name, actual_name in zip(expected, actual, strict=True)
            if expected_name != actual_name
        ]
    lines = ["The feature names should match those that were passed during fit."]
    for heading, names in sections.items():
        if names:
            lines += [heading, *(f"- {name}" for name in names[:_MAX_LISTED_NAME_COUNT])]
            lines += ["- ..."] * (len(names) > _MAX_LISTED_NAME_COUNT)
    return "\n".join(lines) + "\n"


def _as_row_major(matrix: Any, table: TableAdapter) -> Any:
    """Return a data frame's matrix in C order, because training accesses rows at random."""
    return np.ascontiguousarray(matrix) if table.labels else matrix


def _scatter_rows(values: Any, row_mask: Array) -> Array:
    """Return a column with `values` where `row_mask` is true, and NaN elsewhere."""
    column = np.full(len(row_mask), np.nan)
    column[row_mask] = values
    return column


def _find_empty_candidates(matrix: Array, row_mask: Array | None) -> list[int]:
    """Return the indices of the columns that are NaN in the first selected row."""
    return np.flatnonzero(np.isnan(matrix[0 if row_mask is None else row_mask.argmax()])).tolist()


def _upcast_if_needed(parsed: Any, parser: ColumnParser, matrix: Array, filled_count: int) -> Array:
    """Return `matrix`, or its filled columns in a float64 one if float32 could round `parsed`."""
    is_float32 = getattr(parsed, "dtype", None) == np.float32
    if matrix.itemsize > 4 or is_float32 or isinstance(parser, CategoryParser | IgnoredParser):
        return matrix
    upcast = np.empty(matrix.shape)
    upcast[:, :filled_count] = matrix[:, :filled_count]
    return upcast
