"""Table containers, dtypes and irregular values, and the errors for invalid tables."""

import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import assert_bitwise_equal, make_regression_data
from numpy.testing import assert_allclose
from scipy import sparse

from fastmlp import MLPClassifier, MLPRegressor


def make_small_regressor(**parameters):
    return MLPRegressor(
        **{"hidden_layer_sizes": 16, "max_iter": 30, "random_state": 0} | parameters
    )


def as_polars(frame):
    columns = {name: [None if pd.isna(v) else v for v in frame[name].tolist()] for name in frame}
    return pl.DataFrame(columns).with_columns(pl.col("grade").cast(pl.String).cast(pl.Categorical))


def test_default_fit_learns_from_every_column_type(table):
    X, y = table
    model = MLPRegressor(random_state=0).fit(X[:500], y[:500])
    assert model.score(X[500:], y[500:]) > 0.99
    assert model.feature_names_in_.tolist() == X.columns.tolist()
    assert list(model.categories_) == ["colour", "grade"]
    assert model.categories_["colour"].tolist() == ["blue", "green", "red"]
    assert model.categories_["grade"].tolist() == [10, 20, 30]


def test_network_accepts_raw_numbers_and_category_codes(table):
    X, y = table
    model = make_small_regressor().fit(X, y)
    codes = {
        name: [values.tolist().index(value) for value in X[name]]
        for name, values in model.categories_.items()
    }
    numbers = X.assign(**codes).astype(float).to_numpy()
    assert_bitwise_equal(model.network_.predict(numbers)[:, 0], model.predict(X))


CONVERTERS = {
    "polars": as_polars,
    "nullable": lambda X: X.convert_dtypes(),
    "arrow": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda X: X.astype(object).assign(grade=X.grade),
    "categorical": lambda X: X.astype(
        {"colour": pd.CategoricalDtype(["red", "x", "blue", "green"])}
    ),
    "decimal": lambda X: X.assign(size=X["size"].map(Decimal)),
    "duplicate_index": lambda X: X.set_axis(np.arange(len(X))[::-1] // 2),
    "object_array": lambda X: X.assign(grade=X.grade.map("g{}".format)).to_numpy(),
    "lists": lambda X: X.assign(grade=X.grade.map("g{}".format)).to_numpy().tolist(),
}


@pytest.mark.parametrize("container", CONVERTERS)
def test_containers_give_identical_row_and_batch_predictions(table, container):
    if container == "arrow":
        pytest.importorskip("pyarrow")
    X, y = table
    expected = make_small_regressor(max_iter=3).fit(X, y).predict(X)
    converted = CONVERTERS[container](X)
    model = make_small_regressor(max_iter=3).fit(converted, y)
    assert_bitwise_equal(model.predict(converted), expected)
    assert_bitwise_equal(
        np.hstack([model.predict(converted[i : i + 1]) for i in range(20)]), expected[:20]
    )


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        pd.DataFrame,
        pl.DataFrame,
        np.ma.array,
        lambda X: X.astype(np.int16),
        lambda X: X.astype(np.float32),
        lambda X: X.astype(">f8"),
        lambda X: X.astype(object),
        lambda X: X.astype(str),
        lambda X: np.broadcast_to(X, X.shape),
    ],
)
def test_predictions_are_independent_of_dtype_and_layout(convert):
    X, y = make_regression_data()
    X = np.round(20 * X)
    expected = make_small_regressor(max_iter=3).fit(X, y[:, 0]).predict(X)
    assert_bitwise_equal(
        make_small_regressor(max_iter=3).fit(convert(X), y[:, 0]).predict(convert(X)), expected
    )


def test_unseen_and_missing_values_give_intermediate_predictions(table):
    X, y = table
    model = make_small_regressor().fit(X, y)
    blue, red = (model.predict(X.assign(colour=name)).mean() for name in ("blue", "red"))
    for color in ("mauve", None, np.nan):
        assert blue - 0.5 < model.predict(X.assign(colour=color)).mean() < red
    assert_allclose(
        model.predict(X.assign(size=None)),
        model.predict(X.assign(size=X["size"].median())),
        atol=0.01,
    )
    assert_bitwise_equal(model.predict(X.assign(constant=1e9, empty=3)), model.predict(X))


def test_fit_with_input_outliers():
    X, y = make_regression_data(600)
    X_outliers = X.copy()
    X_outliers[:3, 0] = 1e300, -1e30, 1e9
    model = make_small_regressor().fit(X_outliers, y[:, 0])
    assert model.score(X, y) > 0.97
    assert abs(model.predict(X_outliers)).max() < 5


def test_high_cardinality_strings_keep_input_layer_small():
    rng = np.random.default_rng(0)
    city = rng.zipf(1.3, 6000)
    X = pd.DataFrame({"id": [f"row {i}" for i in range(6000)], "city": [f"c{c}" for c in city]})
    with pytest.warns(UserWarning, match="'id'"):
        model = make_small_regressor(max_iter=5).fit(X, city % 2)
    assert model.network_.layer_sizes[0] <= 256
    assert model.score(X[city < 20], city[city < 20] % 2) > 0.95


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_peak_memory_is_below_table_size():
    X, y = make_regression_data(60_000, 16)
    model = make_small_regressor(max_iter=1)
    assert measure_peak_bytes(lambda: model.fit(X, y[:, 0]).predict(X)) < X.nbytes
    assert model.network_.layer_sizes[0] == 4 * X.shape[1]


@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_sparse_input_is_scaled_and_stays_sparse(container):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 2000)
    columns = np.column_stack([rng.integers(0, 10, 2000) * 2 + y, rng.integers(20, 20_000, 2000)])
    entries = (np.full(4000, 1e6), (np.arange(4000) // 2, columns.ravel()))
    X = sparse.csr_array(entries, shape=(2000, 20_000))
    model = MLPClassifier(8, max_iter=5, random_state=0)
    assert (
        measure_peak_bytes(lambda: model.fit(container(X[:1500]), y[:1500])) < 20e6
    )  # a dense X needs 240e6
    assert model.score(container(X[1500:]), y[1500:]) > 0.95
    assert_allclose(model.predict_proba(X[:9].toarray()), model.predict_proba(X[:9]), atol=1e-5)


@pytest.mark.parametrize("row_count", [1, 100])
@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda X: X.drop(columns="age"), "missing:\n- age"),
        (lambda X: X.rename(columns={"age": "years"}), "- years\n.*\n- age"),
        (lambda X: X[["colour", "size", *X.columns[2:]]], "expected size, got colour"),
        (lambda X: X.assign(size="big"), "'size' of X must contain numbers"),
        (lambda X: X.assign(colour=3), "'colour' of X has the .* 3"),
        (lambda X: X.assign(grade="ten"), "'grade' of X has the str"),
        (lambda X: X.assign(age=pd.Timestamp(0)), "'age' of X must contain numbers"),
        (lambda X: X.assign(colour=[[1]] * len(X)), "'colour' of X cannot be used"),
        (lambda X: X.assign(size=np.inf), "infinity.*'size'"),
    ],
)
def test_predict_error_names_changed_column(table, modify, message, row_count):
    X, y = table
    with pytest.raises(ValueError, match=message):
        make_small_regressor(max_iter=1).fit(X, y).predict(modify(X)[:row_count])


@pytest.mark.parametrize("value", [1j, {}, -np.inf])
def test_fit_error_names_invalid_column(table, value):
    X, y = table
    with pytest.raises(ValueError, match="'odd'"):
        make_small_regressor().fit(X.assign(odd=[value] * len(X)), y)


def test_text_and_missing_values_are_rejected_without_preprocessing(table):
    X, y = table
    with pytest.raises(ValueError, match=r"'colour'.*preprocessing='auto'"):
        make_small_regressor(preprocessing=None).fit(X, y)
    with pytest.raises(ValueError, match=r"NaN.*'age'"):
        make_small_regressor(preprocessing=None).fit(X[["size", "age"]], y)


def test_predict_rejects_reordered_integer_labels():
    X, y = make_regression_data()
    model = make_small_regressor(max_iter=1).fit(pd.DataFrame(X), y[:, 0])
    with pytest.raises(ValueError, match="expected 0, got 2"):
        model.predict(pd.DataFrame(X)[[2, 1, 0]])


def test_uninformative_table_predicts_mean():
    y = np.arange(50.0)
    model = make_small_regressor().fit(np.column_stack([np.ones(50), np.full(50, np.nan)]), y)
    assert model.predict([[5, 5]])[0] == pytest.approx(y.mean(), abs=1)


def test_fit_with_outlier_in_mostly_zero_column():
    amount = np.maximum(np.random.default_rng(0).normal(size=(600, 1)) - 1, 0)
    X_outlier = np.vstack([[1e9], amount[1:]])
    assert make_small_regressor().fit(X_outlier, amount[:, 0]).score(amount, amount[:, 0]) > 0.9


def test_fit_with_frequent_sentinel_value():
    X = np.random.default_rng(0).normal(size=(600, 1))
    X[::3] = -999_999
    y = np.where(X[:, 0] < -99, 0, X[:, 0])
    assert make_small_regressor().fit(X, y).score(X, y) > 0.8


@pytest.mark.parametrize("value_type", [float, str])
def test_numbers_with_na_tokens_are_numeric(value_type):
    y = np.random.default_rng(0).normal(size=400)
    X = pd.DataFrame({"power": ["?" if i % 40 == 0 else value_type(v) for i, v in enumerate(y)]})
    expected = np.where(np.arange(400) % 40, y, np.nan)
    np.testing.assert_array_equal(
        make_small_regressor(max_iter=1).fit(X, y).encode(X)[:, 0], expected
    )


def test_large_integer_categories_match_in_single_row():
    codes = np.arange(60) % 3
    X = pd.DataFrame({"shop": pd.Categorical(2**60 + codes), "size": 1.5})
    model = make_small_regressor().fit(X, codes)
    assert_bitwise_equal(model.predict(X[2:3]), model.predict(X)[2:3])


def test_identifier_column_does_not_change_predictions(table):
    X, y = (part[:200] for part in table)
    X_with_ids = X.assign(customer=[f"c{row}" for row in range(200)])
    with pytest.warns(UserWarning, match="'customer' .identifiers"):
        model = make_small_regressor().fit(X_with_ids, y)
    assert_bitwise_equal(model.predict(X_with_ids), make_small_regressor().fit(X, y).predict(X))
