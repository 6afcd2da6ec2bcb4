"""Categories and labels keep their exact values across containers and dtypes."""

import datetime
from itertools import product

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import assert_bitwise_equal
from numpy.testing import assert_array_equal

from fastmlp import MLPClassifier, MLPRegressor

CODES = np.arange(60) % 3
NUMBERS = np.random.default_rng(0).normal(size=60)
SMALL_MODEL_PARAMS = {"hidden_layer_sizes": 4, "max_iter": 3, "random_state": 0}
CONTAINERS = {
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "lists": lambda columns: [list(row) for row in zip(*columns.values(), strict=True)],
}


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("row_count", [2, 16, 17])
@pytest.mark.parametrize("container", CONTAINERS)
def test_large_integer_categories_match_with_float_column(container, row_count):
    keys = 2**60 + CODES
    frame = pd.DataFrame({"key": pd.Categorical(keys), "x": NUMBERS})
    model = MLPRegressor(**SMALL_MODEL_PARAMS).fit(frame, CODES)
    X = CONTAINERS[container]({"key": keys[:row_count].tolist(), "x": NUMBERS[:row_count].tolist()})
    assert_bitwise_equal(
        model.predict(X), model.network_.predict(np.c_[CODES, NUMBERS])[:row_count, 0]
    )


@pytest.mark.parametrize("row_count", [1, 16, 17])
@pytest.mark.parametrize("unit", ["s", "ns"])
def test_date_categories_match_at_any_row_count(row_count, unit):
    days = pd.DatetimeIndex([datetime.date(2020, 1, 1 + code) for code in CODES]).as_unit(unit)
    frame = pd.DataFrame({"day": pd.Categorical(days)})
    model = MLPRegressor(**SMALL_MODEL_PARAMS).fit(frame, CODES)
    for X in frame, pd.DataFrame({"day": days}):
        assert_bitwise_equal(
            model.predict(X[:row_count]), model.network_.predict(CODES[:row_count, None])[:, 0]
        )


DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(CODES, unit="D")
TIMES = {
    "dates": DAYS.date,
    "timestamps": DAYS,
    "zoned": DAYS.tz_localize("UTC").tz_convert(datetime.timezone(datetime.timedelta(hours=2))),
    "durations": DAYS - DAYS[0],
}


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    ("fit_type", "predict_type"), [*product(list(TIMES)[:3], repeat=2), ("durations", "durations")]
)
def test_time_categories_match_across_types_and_zones(fit_type, predict_type, container):
    frame = pd.DataFrame({"time": pd.Categorical(TIMES[fit_type])})
    model = MLPRegressor(**SMALL_MODEL_PARAMS).fit(frame, CODES)
    values = pa.array(TIMES[predict_type]).to_pylist()
    for row_count in 2, 40:
        assert (
            model.encode(container({"time": values[:row_count]}))[:, 0].tolist()
            == CODES[:row_count].tolist()
        )


@pytest.mark.parametrize("first_value", [0, None])
def test_large_arrow_integers_parse_at_any_row_count(first_value):
    values = [first_value, *(2**60 + 2**50 * CODES[1:] + 1).tolist()]
    table = pa.table({"n": values})
    model = MLPRegressor(**SMALL_MODEL_PARAMS).fit(table, CODES)
    expected = model.network_.predict(np.array(values, float)[:, None])[:, 0]
    for X in table, table.to_pandas(types_mapper=pd.ArrowDtype):
        for row_count in 16, 17:
            assert_bitwise_equal(model.predict(X[:row_count]), expected[:row_count])


def test_arrow_dictionary_nulls_are_missing_labels():
    y = pa.chunked_array([pa.array(["a", None, "b"] * 10).dictionary_encode()] * 2)
    with pytest.raises(ValueError, match="missing label"):
        MLPClassifier(**SMALL_MODEL_PARAMS).fit(NUMBERS[:, None], y)


@pytest.mark.parametrize("labels", [["a", "a\0", "b"], [b"a", b"a\0", b"b"]])
def test_labels_with_trailing_nul_stay_distinct(labels):
    X = CODES[:, None]
    y = [labels[code] for code in CODES]
    assert MLPClassifier(random_state=0).fit(X, y).predict(X).tolist() == y
    assert MLPClassifier().partial_fit(X, y, classes=labels).classes_.tolist() == labels


def test_categories_are_keyed_by_integer_labels():
    frame = pd.DataFrame(
        {20: NUMBERS, 7: np.array(["a", "b", "c"])[CODES], 0: pd.Categorical(CODES)}
    )
    categories = MLPRegressor(**SMALL_MODEL_PARAMS).fit(frame, CODES).categories_
    assert list(categories) == [7, 0]
    assert categories[7].tolist() == ["a", "b", "c"]


def test_reordered_column_check_makes_linear_comparison_count():
    class Name(str):
        comparison_count = 0
        __hash__ = str.__hash__

        def __str__(self):
            return self

        def __eq__(self, other):
            Name.comparison_count += 1
            return super().__eq__(other)

    names = pd.Index([Name(j) for j in range(1000)], dtype=object)
    frame = pd.DataFrame(np.ones((2, 1000)), columns=names)
    model = MLPRegressor(1, max_iter=1).fit(frame, [0, 1])
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame.iloc[:, ::-1])
    assert Name.comparison_count < 20_000


@pytest.mark.parametrize("wrap", [lambda array: array, list])
def test_large_integer_categories_match_in_masked_array(wrap):
    frame = pd.DataFrame({0: pd.Categorical(2**60 + CODES), 1: NUMBERS})
    model = MLPRegressor(**SMALL_MODEL_PARAMS).fit(frame, CODES)
    masked = np.ma.array([[2**60, 1], [2**60 + 1, 1]], mask=[[1, 0], [0, 0]])
    assert_bitwise_equal(
        model.predict(wrap(masked)), model.network_.predict([[np.nan, 1], [1, 1]])[:, 0]
    )


def test_label_conversion_preserves_large_masked_and_fractional_values():
    X = CODES[:, None]
    large_labels = [1, 2**63 + 1, 2**63 + 2]
    assert (
        MLPClassifier(**SMALL_MODEL_PARAMS).fit(X, large_labels * 20).classes_.tolist()
        == large_labels
    )
    with pytest.raises(ValueError, match="missing label"):
        MLPClassifier().fit(X, list(np.ma.array(["a", "b"] * 30, mask=CODES == 0)))
    with pytest.raises(ValueError, match="continuous"):
        MLPClassifier().fit(X, (CODES + 0.5).astype(ml_dtypes.bfloat16))


def test_categories_are_keyed_by_mixed_labels():
    frame = pd.DataFrame({1: pd.Categorical(CODES), "x": NUMBERS})
    assert list(MLPRegressor(**SMALL_MODEL_PARAMS).fit(frame, CODES).categories_) == [1]


@pytest.mark.parametrize("container", [np.asarray, pd.Series, list])
@pytest.mark.parametrize("unit", ["D", "s", "us", "ns"])
def test_fit_with_timedelta_labels(unit, container):
    X = CODES[:, None]
    labels = CODES.astype(f"timedelta64[{unit}]")
    y = container(labels)
    model = MLPClassifier(random_state=0).fit(X, y)
    assert_array_equal(model.classes_, np.unique(labels))
    assert_array_equal(model.predict(X), labels)
    assert model.score(X, y) == 1
