"""Type inference and parsing: variant format gives the expected numbers or a specific error."""

import datetime as dt
import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import assert_bitwise_equal
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import fastmlp
from fastmlp import MLPClassifier, MLPRegressor
from fastmlp.estimators._preprocessing.parsers import categories

ROW_COUNT = 60


def make_small_regressor(**parameters):
    return MLPRegressor(4, max_iter=2, members=1, random_state=0, **parameters)


def fit_column(values):
    frame = pd.DataFrame({"it": values, "other": np.arange(len(values))})
    return make_small_regressor().fit(frame, frame.other), frame


def parse_column(values, new_values=None):
    model, frame = fit_column(values)
    frame = frame if new_values is None else pd.DataFrame({"it": new_values, "other": 0})
    return model.columns_["it"], model.encode(frame)[:, 0].tolist()


def swap_separators(text):
    return text.translate(str.maketrans(",.", ".,"))


def format_with_units(seconds):
    return f"{seconds // 3600}h {seconds // 60 % 60}m {seconds % 60}s"


FORMATTERS = {
    "amount": [
        float,
        str,
        "{:,.2f}".format,
        "${:,.2f}".format,
        " {:.2f} kg".format,
        "{:.2f}%".format,
        "{:e}".format,
        lambda v: swap_separators(f"{v:,.2f} €"),
        lambda v: f"{v:,.2f}".replace(",", "\u202f").replace(".", ","),
        lambda v: f"({-v:.2f})" if v < 0 else f"{v:.2f}",
    ],
    "when": [
        lambda t: t,
        str,
        "{:%Y-%m-%dT%H:%M:%SZ}".format,
        "{:%d/%m/%Y %H:%M:%S}".format,
        "{:%m/%d/%y %I:%M:%S %p}".format,
        "{:%d.%m.%Y, %H:%M:%S}".format,
        "{:%Y/%m/%d %H:%M:%S}".format,
        "{:%b %d, %Y %H:%M:%S}".format,
        "{:%a, %d %B %Y %H:%M:%S GMT}".format,
        dt.datetime.ctime,
        "{:%a %d/%m/%Y %H:%M:%S}".format,
        "{:%d-%b-%y %H:%M:%S}".format,
        "{:%y-%b-%d %H:%M:%S}".format,
        lambda t: pd.Timestamp(t, tz="UTC").tz_convert("Asia/Tokyo"),
        lambda t: str(pd.Timestamp(t, tz="UTC").tz_convert("Europe/Paris")),
    ],
    "wait": [
        lambda d: d,
        str,
        lambda d: str(pd.Timedelta(d)),
        lambda d: pd.Timedelta(d).isoformat(),
        lambda d: format_with_units(int(d.total_seconds())),
    ],
    "plan": [str, str.upper, str.title, " {}  ".format],
}
CONTAINERS = {
    "pandas": pd.DataFrame,
    "objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas on arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda columns: pl.from_arrow(pa.table(columns)),
    "arrow": pa.table,
    "batch": pa.record_batch,
    "dicts": lambda columns: [
        dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
    ],
}


def make_clean_columns(seed):
    rng = np.random.default_rng(seed)
    seconds = rng.integers(2 * 10**8, size=(2, ROW_COUNT)).tolist()
    columns = {
        "amount": (rng.integers(-(10**5), 10**6, ROW_COUNT) / 100).tolist(),
        "when": [dt.datetime(2015, 1, 1) + dt.timedelta(seconds=s) for s in seconds[0]],
        "wait": [dt.timedelta(seconds=s // 500) for s in seconds[1]],
        "plan": rng.choice(["free", "paid", "on trial"], ROW_COUNT).tolist(),
    }
    return {n: [None if rng.random() < 0.1 else v for v in values] for n, values in columns.items()}


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.integers(0, 1000),
    st.fixed_dictionaries(
        {name: st.sampled_from(formatters) for name, formatters in FORMATTERS.items()}
    ),
    st.sampled_from([None, "?", " ", "-", "N/A", "#DIV/0!"]),
    st.lists(st.sampled_from(list(CONTAINERS.values())), min_size=2, max_size=2),
)
def test_formatted_table_predicts_like_clean_table(
    tmp_path_factory, seed, formatters, na_token, containers
):
    clean = make_clean_columns(seed)
    y = np.random.default_rng(seed).normal(size=ROW_COUNT)
    formatted = {
        name: [v if v is None else formatters[name](v) for v in clean[name]] for name in clean
    }
    for name, values in formatted.items():
        if any(isinstance(value, str) for value in values):
            formatted[name] = [na_token if value is None else value for value in values]
    make_fit_table, make_predict_table = containers
    table = pd.DataFrame(clean)
    expected = make_small_regressor().fit(table, y)
    model = make_small_regressor().fit(make_fit_table(formatted), y)
    path = tmp_path_factory.mktemp("model") / "file"
    model.save(path)
    assert list(model.columns_.values()) == ["number", "date", "duration", "category"]
    for variant in model, fastmlp.load(path), pickle.loads(pickle.dumps(model)):
        for X in make_predict_table(formatted), make_predict_table(clean):
            assert_array_equal(variant.encode(X), expected.encode(table))
            assert_bitwise_equal(variant.predict(X), expected.predict(table))
    for row in range(5):
        single_row = make_predict_table(
            {name: values[row : row + 1] for name, values in formatted.items()}
        )
        assert_bitwise_equal(model.predict(single_row), expected.predict(table)[row : row + 1])


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        (["1,234", "987", "12,000"], "number", [1234, 987, 12_000]),
        (["1,234", "0,5", "12,25"], "number", [1.234, 0.5, 12.25]),
        (["1.234.567", "1.234", "5"], "number", [1_234_567, 1234, 5]),
        (["1,23,456", "1'000", "−3"], "number", [123_456, 1000, -3]),
        (["-$5", "$-6", "$7.50"], "number", [-5, -6, 7.5]),
        (["1 year", "2 Years", "0"], "number", [1, 2, 0]),
        (["True", "FALSE", True], "number", [1, 0, 1]),
        (["1970-01", "1970-02", "Mar 1970"], "date", [0, 31 * 86_400, 59 * 86_400]),
        ([dt.date(1970, 1, 2), "2 Jan 1970", pd.Period("1970-01-02")], "date", [86_400] * 3),
        (["Jan 1 1970 03:00 GMT+0100 (CET)"] * 3, "date", [7200] * 3),
        (["70-01-01", "70-01-13", "70-01-31"], "date", [0, 12 * 86_400, 30 * 86_400]),
        ([dt.time(1, 30), "01:30", "1:30 PM"], "duration", [5400, 5400, 48_600]),
        (["5 min", "2 h", "-1 days +23:00:00"], "duration", [300, 7200, -3600]),
        (pd.to_timedelta([1, 20, 300], "ns"), "duration", [1e-9, 2e-8, 3e-7]),
        (["01", "1", "2"], "category", [0, 1, 2]),
        (["1.1", "1.10", "1.2"], "category", [0, 1, 2]),
        (["1", "2", "3+", "4", "5"], "category", [0, 1, 2, 3, 4]),
        (["São Paulo", "Sa\u0303o\xa0Paulo", "Rio"], "category", [1, 1, 0]),
        (["$(2.50)", " $-   ", "$3"], "number", [-2.5, 0, 3]),
        (["$5/mo", "$6/mo"], "number", [5, 6]),
        (["5.5 l/100km", "7 l/100km"], "number", [5.5, 7]),
        (["MXN 1,200.50", "MXN 3.00"], "number", [1200.5, 3]),
        (["13/01/68", "13/01/70"], "date", [-719 * 86_400, 12 * 86_400]),
        (["1970年1月2日"] * 2, "date", [86_400] * 2),
        (["SKU 123", "SKU 124"], "category", [0, 1]),
        (["3.8.10", "3.9.11"], "category", [0, 1]),
        (["1D", "1M", "1W"], "category", [0, 1, 2]),
        (["+", "-", "+"], "category", [0, 1, 0]),
        (["May", "mon", "March"], "category", [1, 2, 0]),
        ([1, "1", "a", " A"], "category", [0, 0, 1, 1]),
        (pd.Categorical(["A", "a", "7"]), "category", [1, 2, 0]),
    ],
)
def test_inferred_type_and_parsed_values(values, kind, expected):
    assert parse_column(values) == (kind, expected)


PRICES = [f"{v / 8}" for v in range(60)]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/02/2024", "03/04/2024", "05/05/2024"], "'01/02/2024'.*day and month.*dayfirst"),
        ([*["13/02/2024", "14/02/2024"] * 2, "02/15/2024"], "day first, but has '02/15/2024'"),
        (["2024-01-01 10:00 CST", "2024-01-02 10:00 CST"], "has '2024-01-01 10:00 CST'"),
        ([*PRICES, "ask us"], "'ask us'.*categorical dtype"),
        ([*(f"{p} kg" for p in PRICES), "3 lb"], "in 'kg', but has '3 lb'"),
        ([*PRICES, "2,5", "1,234"], "given '2,5': it could be 1.125 or 1125"),
        (["1.500", "250", "?"], "'1.500'.*thousands"),
        ([*map(str, range(900)), *["ab", "cd", "ef", "gh", "ij", "kl"]], "has 'ab'"),
        (["19.873 €", "60.046 €"], "thousands"),
        (["59:30", "1:02:10"], "'59:30'.*hours or minutes"),
    ],
)
def test_fit_rejects_ambiguous_column(values, message):
    with pytest.raises(ValueError, match=f"'it'.*{message}"):
        fit_column(values)


@pytest.mark.parametrize(
    ("values", "new_values", "expected"),
    [
        (["13/01/1970", "14/01/1970"], ["02/01/1970"], [86_400]),
        (["1970-01-05", "1970-01-06"], ["13/01/1970"], [12 * 86_400]),
        (["1,5", "2,25"], ["1.234", "1,234"], [1234, 1.234]),
        (["01", "02", "A"], [2, 1, 3], [1, 0, -1]),
        (pd.Categorical([10, 20]), ["20", "10.0", "30"], [1, 0, -1]),
        (["True", "False", "maybe"], [True, False] * 10, [2, 0] * 10),
        ([str(10**18), str(10**18 + 1), "X"], [10**18 + 1], [1]),
    ],
)
def test_parser_accepts_other_dtype_after_fit(values, new_values, expected):
    assert parse_column(values, new_values)[1] == expected


@pytest.mark.parametrize(
    ("values", "new_values", "message"),
    [
        (["2024-01-05", "2024-01-06"], ["01/02/2024"], "day and month"),
        (["2024-01-05", "2024-01-06"], [20240105], "must contain dates, but has 20240105"),
        (["01", "1", "A"], [1], "could be '01' or '1'"),
        ([0.1, 0.2], ["15%"], "no unit, but has '15%'"),
    ],
)
def test_encode_rejects_ambiguous_value(values, new_values, message):
    with pytest.raises(ValueError, match=f"'it'.*{message}"):
        parse_column(values, new_values)


def test_predict_on_csv_prefix_matches_full_file():
    rows = [f"{i % 5},{i % 3 == 0},{i % 4}" for i in range(99)]
    text = "\n".join(["grade,flag,code", *rows, "?,?,x"])
    full_table = pd.read_csv(io.StringIO(text))
    model = make_small_regressor().fit(full_table, np.arange(100))
    for row_count in 1, 30:
        first_rows = pd.read_csv(io.StringIO(text), nrows=row_count)
        assert_bitwise_equal(model.predict(first_rows), model.predict(full_table)[:row_count])


def test_identifiers_and_free_text_are_ignored_with_one_warning():
    X = pd.DataFrame({"id": [f"u{i}" for i in range(50)], "size": np.arange(50), "none": None})
    X["note"] = X.id + " came in on a Monday"
    with pytest.warns(UserWarning, match="'id' .identifiers.*'note' .free text") as caught:
        model = make_small_regressor().fit(X, X["size"])
    assert [warning.filename for warning in caught] == [__file__]
    assert list(model.columns_.values()) == ["ignored", "number", "ignored", "ignored"]
    assert_bitwise_equal(model.predict(X.assign(id=np.inf, none="x", note=1j)), model.predict(X))
    with pytest.raises(ValueError, match=r"no usable columns.*'id'.*'note'"):
        model.fit(X.drop(columns="size"), X["size"])


def test_predict_warns_if_all_categories_are_unseen():
    model, frame = fit_column(["a", "b"] * 50)
    with pytest.warns(UserWarning, match="'it' of X is unseen"):
        model.predict(frame.assign(it="c"))


def test_fit_rejects_too_many_categories(monkeypatch):
    monkeypatch.setattr(categories, "MAX_CATEGORY_COUNT", 2)
    with pytest.raises(ValueError, match="'it' of X has 3 categories, more than the limit"):
        fit_column(["a", "b", "c"])


def test_type_inference_skips_zero_weight_rows():
    X = pd.DataFrame({"price": [*PRICES, "ask us"]})
    assert make_small_regressor().fit(X, np.arange(61), np.arange(61) < 60).columns_ == {
        "price": "number"
    }


def test_formatted_targets_are_parsed():
    X = np.arange(ROW_COUNT)[:, None]
    y = 1000.5 * np.arange(ROW_COUNT)
    formatted = [swap_separators(f"{v:,.1f} €") for v in y]
    model = make_small_regressor().fit(X, formatted)
    expected = make_small_regressor().fit(X, y)
    assert_bitwise_equal(model.predict(X), expected.predict(X))
    assert model.score(X, formatted) == expected.score(X, y)
    for invalid in "<1.0", "?":
        with pytest.raises(ValueError, match=f"y .*'[{invalid[0]}]"):
            model.fit(X, [*formatted[1:], invalid])


def test_dict_rows_are_matched_by_key():
    rows = [{"size": i, "plan": "ab"[i % 2]} | ({"age": i} if i % 3 else {}) for i in range(30)]
    model = make_small_regressor().fit(rows, np.arange(30))
    expected = model.predict(pd.DataFrame(rows)[["size", "plan", "age"]])
    assert_bitwise_equal(model.predict([{"more": 1, "plan": "a", "size": 0}]), expected[:1])
    with pytest.raises(ValueError, match=r"row 1 of X lacks \['size'\]"):
        model.predict([rows[0], {"Size": 0, "plan": "a"}])


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_empty_batch_gives_empty_output(container):
    columns = make_clean_columns(0)
    y = np.arange(ROW_COUNT) % 3
    X = pd.DataFrame(columns)
    empty = container(columns)[:0]
    regressor = make_small_regressor().fit(X, y)
    classifier = MLPClassifier(4, max_iter=2).fit(X, y)
    assert regressor.predict(empty).shape == classifier.predict(empty).shape == (0,)
    assert regressor.predict_interval(empty).shape == (0, 2)
    assert (classifier.predict_proba(empty).shape, regressor.encode(empty).shape) == (
        (0, 3),
        (0, 4),
    )
    assert regressor.partial_fit(empty, []) is regressor


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_factorized_columns_parse_like_short_columns(container):
    clean = make_clean_columns(0)
    short = {name: [v if v is None else str(v) for v in values] for name, values in clean.items()}
    long = container({name: values * 50 for name, values in short.items()})
    model = make_small_regressor().fit(
        long, np.arange(50 * ROW_COUNT), np.arange(50 * ROW_COUNT) % 7
    )
    assert_array_equal(model.encode(long), np.tile(model.encode(container(short)), (50, 1)))
    assert list(model.columns_.values()) == ["number", "date", "duration", "category"]


@pytest.mark.parametrize("irregular_value", ["2.50", "07.5", "75"])
def test_one_irregular_value_keeps_column_numeric(irregular_value):
    assert (
        parse_column([*(f"{v % 900 / 10}" for v in range(5000)), "?", irregular_value])[0]
        == "number"
    )


@pytest.mark.parametrize("arrow_type", [pa.string(), pa.string_view()])
@pytest.mark.parametrize("values", [[None], ["a", None]])
def test_long_arrow_string_column_with_nulls(arrow_type, values):
    X = pa.table(
        {"it": pa.array(values * 3000, arrow_type), "other": np.arange(3000 * len(values))}
    )
    codes = make_small_regressor().fit(X, X["other"]).encode(X)[:, 0]
    assert np.isnan(codes).sum() == 3000
