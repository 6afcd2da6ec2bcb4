"""Models that together cover everything that each format version can store.

They use only the public API, so that the same definitions run with a release, to generate its
fixtures, and with the current code, to check them. Existing cases and their data must not change.
"""

import datetime
import warnings
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pandas as pd
from scipy import sparse, special
from sklearn import neural_network
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastmlp import MLPClassifier, MLPRegressor, Network

FIXTURE_DIRECTORY = Path(__file__).parent
ROW_COUNT = 120
TEST_ROW_COUNT = 6
STREAM_PASS_COUNT = 4
# These labels make a description too long for the header of its file.
LONG_LABELS = np.array(["a" * 2**20, "b"], object)

ROW_INDICES = np.arange(ROW_COUNT)
X = np.sin(ROW_INDICES[:, None] ** 2 * np.array([0.37, 1.13, 2.71]))
y = X[:, 0] * X[:, 1] + X[:, 2]
CLASS_INDICES = np.digitize(y, [-0.4, 0.4])
DAYS = np.array([datetime.date(2020, 1, day) for day in (1, 2, 3)])
FRAME = pd.DataFrame(
    {
        "size": np.where(ROW_INDICES % 9, 50 + 9 * X[:, 0], np.nan),
        "colour": np.where(X[:, 1] > 0, "red", "blue"),
        "grade": pd.Categorical(10 * CLASS_INDICES),
        "day": pd.Categorical(DAYS[ROW_INDICES % 3]),
        "digits": (ROW_INDICES % 4).astype(str),
    }
)
SMALL_PARAMS = {"hidden_layer_sizes": 3, "max_iter": 12, "random_state": 0}
NO_PREPROCESSING_PARAMS = SMALL_PARAMS | {"preprocessing": None}
SINGLE_MEMBER_PARAMS = SMALL_PARAMS | {"members": 1, "n_bins": 0, "solver": "adam"}


class Case(NamedTuple):
    """A model, the calls that train it, and the rows on which its predictions are compared."""

    model: Any
    X: Any = X
    y: Any = y
    method: str = "fit"
    options: Mapping[str, Any] = {}
    builder: Callable[["Case"], Any] | None = None  # It replaces the default of `build_model`.
    X_test: Any = None  # The default is the first TEST_ROW_COUNT rows of X.
    has_solver_state: bool = True
    # False if a pickle would contain objects of pandas or numpy.random, which other versions of
    # those packages cannot load.
    has_pickle: bool = True

    def build_model(self):
        """Return the model in the state in which it is stored."""
        if self.builder:
            return self.builder(self)
        for _ in range(STREAM_PASS_COUNT if self.method == "partial_fit" else 1):
            self.train_model(self.model)
        return self.model

    def train_model(self, model):
        """Continue training `model` with one call of `method`, and return it."""
        if self.method == "fit" and not isinstance(model, Network):
            model.set_params(warm_start=True)
        with warnings.catch_warnings(action="ignore"):  # Short runs do not converge.
            getattr(model, self.method)(self.X, self.y, **self.options)
        return model

    def get_test_rows(self):
        return self.X[:TEST_ROW_COUNT] if self.X_test is None else self.X_test

    def compute_outputs(self, model):
        return getattr(model, "predict_proba", model.predict)(self.get_test_rows()).tolist()


def make_network_case(dtype="float64", **options):
    network = Network([3, 3, 1], [["tanh", "relu", "sin"]], dtype=dtype, seed=0)
    return Case(network, options={"epochs": 4, **options})


def make_stream_case(model, row_count, X, y, **options):
    return Case(model, X[:row_count], y[:row_count], "partial_fit", options)


def make_version_1_cases():
    """Return the cases that release 0.1.0 can store."""
    small_classifier = partial(MLPClassifier, **SMALL_PARAMS)
    small_regressor = partial(MLPRegressor, **SMALL_PARAMS)
    raw_regressor = partial(MLPRegressor, **NO_PREPROCESSING_PARAMS)
    object_labels = np.array([b"a", Decimal(2), DAYS[0]])
    return {
        "network-sgd": make_network_case(solver="sgd", momentum=0.9),
        "network-adam": make_network_case("float32", dropout=0.1),
        "network-rprop": make_network_case(solver="rprop"),
        "network-lbfgs": make_network_case(solver="lbfgs"),
        "network-lm": make_network_case(solver="lm"),
        "network-bayes": make_network_case(solver="lm", l2="bayes"),
        "binary": Case(small_classifier(class_weight={True: 2.0}), FRAME, y > 0),
        "multiclass": Case(small_classifier(), FRAME, np.array(["a", "b", "é"])[CLASS_INDICES]),
        "one-class": Case(small_classifier(), X, ["a"] * ROW_COUNT),
        "multilabel": Case(small_classifier(preprocessing=None), X, (X > 0).astype(np.uint8)),
        "one-hot": Case(small_classifier(), X, np.eye(3, dtype=int)[CLASS_INDICES]),
        "soft-labels": Case(small_classifier(), X, special.softmax(X, axis=1)),
        "object-labels": Case(small_classifier(), X, object_labels[CLASS_INDICES]),
        "regressor": Case(small_regressor(early_stopping=True), FRAME),
        "targets": Case(raw_regressor(solver="sgd", learning_rate="invscaling"), X, X**2),
        "quantiles": Case(small_regressor(loss="quantile", quantile=(0.1, 0.9))),
        "poisson": Case(small_regressor(loss="poisson"), X, CLASS_INDICES),
        "sparse": Case(small_regressor(), sparse.csr_array(np.maximum(X, 0))),
        "lbfgs": Case(raw_regressor(solver="lbfgs"), pd.DataFrame(X)),
        "random-state": Case(raw_regressor(random_state=np.random.RandomState(1))),
        "adaptive-stream": make_stream_case(
            raw_regressor(learning_rate="adaptive", tol=9, n_iter_no_change=1), 40, X, y
        ),
        "short-stream": make_stream_case(small_regressor(), 3, FRAME, y),
        "short-stream-of-labels": make_stream_case(
            small_classifier(), 3, FRAME, CLASS_INDICES, classes=range(3)
        ),
    }


def make_version_2_cases():
    """Return the cases that release 0.2.0 can store, which include those of version 1."""
    cases = make_version_1_cases()
    cases["random-state"] = cases["random-state"]._replace(has_pickle=False)
    return (
        cases
        | make_network_cases()
        | make_quantized_cases()
        | make_encoding_cases()
        | make_parser_cases()
        | make_stream_cases()
        | make_value_type_cases()
    )


def get_untrained_model(case):
    return case.model


def make_network_cases():
    """Return networks that use the description keys and activations that version 2 added."""

    def assign_scaling(stage, case):
        setattr(case.model, stage, (0.5, 2.0))
        return case.model

    def import_pipeline(case):
        mlp = neural_network.MLPRegressor(hidden_layer_sizes=3, max_iter=5, random_state=0)
        with warnings.catch_warnings(action="ignore"):  # Five epochs do not converge.
            return Network.from_sklearn(make_pipeline(StandardScaler(), mlp).fit(case.X, case.y))

    def extract_network(case):
        params = SINGLE_MEMBER_PARAMS | {"n_bins": 3, "loss": "quantile", "quantile": (0.9, 0.1)}
        return MLPRegressor(**params).fit(X, y).network_

    plain = make_network_case
    activations = ["exact_gelu", "leaky_relu(0.25)"]
    return {
        "network-soap": plain(solver="soap"),
        "network-untrained": plain()._replace(builder=get_untrained_model),
        "network-no-solver-state": plain()._replace(has_solver_state=False, has_pickle=False),
        "network-input-scaling": plain()._replace(builder=partial(assign_scaling, "input_scaling")),
        "network-output-scaling": plain()._replace(
            builder=partial(assign_scaling, "output_scaling")
        ),
        "network-activations": plain()._replace(
            model=Network([3, 3, 3, 3], activations, "log_softmax", seed=0), y=CLASS_INDICES
        ),
        "network-column-names": plain()._replace(
            X=pd.DataFrame(X, columns=["a", "b", "é"]), builder=import_pipeline
        ),
        "network-of-estimator": plain()._replace(y=np.c_[y, y], builder=extract_network),
    }


def make_quantized_cases():
    """Return models with one layer that is wide enough to be quantized, and two that are not."""

    def quantize_model(precision, case):
        return case.train_model(case.model).quantize(precision)

    cases = {}
    for precision, estimator_class, targets in (
        ("int16", MLPRegressor, y),
        ("int8", MLPClassifier, CLASS_INDICES),
    ):
        builder = partial(quantize_model, precision)
        network = Network([3, 32, 33, 1], seed=0)
        estimator = estimator_class(**SINGLE_MEMBER_PARAMS | {"hidden_layer_sizes": (32, 33)})
        cases[f"network-{precision}"] = Case(network, options={"epochs": 4}, builder=builder)
        cases[f"estimator-{precision}"] = Case(estimator, X, targets, builder=builder)
    return cases


def make_encoding_cases():
    """Return estimators with every feature kind, both embedding types and derived columns."""
    params = SMALL_PARAMS | {"members": 2, "n_bins": 3, "solver": "adam"}
    shop_indices = ROW_INDICES % 14
    table = pd.DataFrame(
        {
            "amount": np.where(ROW_INDICES % 9, X[:, 0], np.nan),
            "shop": [f"shop {chr(ord('a') + index)}" for index in shop_indices],
            "color": np.where(X[:, 1] > 0, "red", "blue"),
        }
    )
    # The last two rows have unseen categories, and amounts beyond the training range.
    table_rows = pd.DataFrame(
        {
            "amount": [0.3, np.nan, 1.8, -50],
            "shop": ["shop b", "shop n", "shop z", None],
            "color": ["red", "blue", None, "green"],
        }
    )
    table_targets = X[:, 0] + X[:, 0] ** 2 + shop_indices % 3 + (X[:, 1] > 0)
    start_times = np.datetime64("2020-01-01T00", "s") + 3600 * 175 * ROW_INDICES
    elapsed_hours = (100 + 90 * X[:, 0]).astype(int)
    dates = pd.DataFrame({"start": start_times, "end": start_times + 3600 * elapsed_hours})
    return {
        "encodings": Case(MLPRegressor(**params), table, table_targets, X_test=table_rows),
        "date-terms": Case(MLPRegressor(**params), dates, X[:, 0] + np.sin(ROW_INDICES / 8)),
        "collinear-terms": Case(
            MLPRegressor(**params), np.c_[X[:, 0], X[:, 0] + 1e-4 * X[:, 1]], X[:, 1]
        ),
        "descending-quantiles": Case(
            MLPRegressor(**params, loss="quantile", quantile=[0.9, 0.1, 0.5])
        ),
        "multioutput-intervals": Case(MLPRegressor(**params), X, np.c_[y, X[:, 0] ** 2]),
        "no-solver-state": Case(MLPRegressor(**params), has_solver_state=False, has_pickle=False),
    }


def make_parser_cases():
    """Return estimators whose test rows are parsed differently if any parser field is lost."""
    indices = ROW_INDICES.tolist()
    amounts = (1500 + 900 * X[:, 0]).tolist()
    days = [datetime.date(2021, 1, 1) + datetime.timedelta(3 * index) for index in indices]
    birthdays = [datetime.date(1940 + index // 2, 1 + index % 12, 20) for index in indices]
    # Each column has its training values, then its test values.
    columns = {
        "price": ([f"${amount:,.2f}" for amount in amounts], ["$1,234.50", "($12)", None]),
        "mass": (
            [f"{amount / 100:.1f} kg".replace(".", ",") for amount in amounts],
            ["1,250 kg", "12,5", "1.000,5 kg"],
        ),
        "iso": ([day.isoformat() for day in days], ["2021-02-03", "2021-02-03 10:30+01:00", ""]),
        "dmy": ([f"{day:%d/%m/%Y}" for day in days], ["02/03/2021", "25/12/2021", None]),
        "mdy": ([f"{day:%m/%d/%Y}" for day in days], ["02/03/2021", "12/25/2021", None]),
        "ymd": ([f"{day:%y/%m/%d}" for day in days], ["21/02/03", "22/12/25", None]),
        "birthday": ([f"{day:%d/%m/%y}" for day in birthdays], ["01/02/50", "01/02/99", None]),
        "duration": (
            [f"{index // 60}:{index % 60:02}:30" for index in indices],
            ["1:30:00", "2 h 5 min", None],
        ),
        "color": (["red", "red", "Red ", "blue", "blue", "BLUE"] * 20, ["Red ", "bLuE", "green"]),
        "identifier": ([f"key-{index}x" for index in indices], ["key-1x", "new", None]),
        "comment": ([f"note {index} of this table" for index in indices], ["a b c", "d", None]),
        "empty": ([None] * ROW_COUNT, [1.0, None, 2.0]),
    }
    table = pd.DataFrame({name: values for name, (values, _) in columns.items()})
    table_rows = pd.DataFrame({name: values for name, (_, values) in columns.items()})
    records = [
        {"amount": amount} | ({"color": "red", "count": index} if index % 3 else {})
        for index, amount in enumerate(amounts)
    ]
    text_targets = np.array([[f"{value:.2f} kg".replace(".", ","), f"{value:.2f}"] for value in y])
    regressor = partial(MLPRegressor, **SINGLE_MEMBER_PARAMS)
    return {
        "parsers": Case(regressor(), table, X[:, 0] + y / 4, X_test=table_rows),
        "dict-rows": Case(regressor(), records, X_test=[{"amount": 900.0}, records[1]]),
        "text-targets": Case(regressor(preprocessing=None), X, text_targets),
    }


def make_stream_cases():
    """Return estimators that are stored in the middle of a stream."""

    def train_on_batches(table, targets, batch_ends, case):
        with warnings.catch_warnings(action="ignore"):  # An ignored column causes a warning.
            for start, end in zip([0, *batch_ends], batch_ends, strict=False):
                case.model.partial_fit(table[start:end], targets[start:end])
        return case.model

    def make_case(table, targets, batch_ends):
        """The rows after the last batch are those on which training continues."""
        return Case(
            MLPRegressor(**SMALL_PARAMS, n_bins=3),
            table[batch_ends[-1] :],
            targets[batch_ends[-1] :],
            "partial_fit",
            builder=partial(train_on_batches, table, targets, batch_ends),
        )

    # The stream is stored with three outlier rows buffered until the next range check.
    outliers = np.vstack([X[:40], 30 * X[40:43], X[43:]])
    outliers[41, 1] = np.nan
    # From row 40 on, the stream has a wider range, a new category and values for "late".
    is_late = ROW_INDICES >= 40
    drifting = pd.DataFrame(
        {
            "amount": X[:, 0] + 20 * is_late,
            "color": np.where(X[:, 1] > 0, "red", np.where(is_late, "green", "blue")),
            "late": np.where(is_late, X[:, 2], np.nan),
            "empty": np.nan,
        }
    )
    # Five of the users have recurred when the stream is stored. The remaining rows repeat four
    # more, which makes the column categorical only if the first five are remembered.
    user_indices = [*range(40), *range(9)]
    users = pd.DataFrame({"amount": X[:49, 0], "user": [f"u{index}x" for index in user_indices]})
    target_weights = 1 + (X[:3, :2] > 0)
    return {
        "stream-outliers": make_case(outliers, y, [40, 45]),
        "stream-grown": make_case(drifting, y, [40, 110]),
        "stream-ignored-column": make_case(users, y[:49], [40, 45]),
        "stream-target-weights": make_stream_case(
            MLPRegressor(**SMALL_PARAMS, n_bins=3), 3, X, X[:, :2], sample_weight=target_weights
        ),
    }


def make_value_type_cases():
    """Return estimators with categories, labels and parameters of every type that files hold."""

    def make_category_case(categories_by_column):
        table = pd.DataFrame(
            {
                name: pd.Categorical.from_codes(
                    (ROW_INDICES >> index % 3) % 2,
                    pd.Index(categories, dtype=object, tupleize_cols=False),
                )
                for index, (name, categories) in enumerate(categories_by_column.items())
            }
        )
        return Case(MLPRegressor(**SINGLE_MEMBER_PARAMS), table)

    def make_label_case(labels, **params):
        model = MLPClassifier(**NO_PREPROCESSING_PARAMS | params)
        return Case(model, X, labels[(y > 0).astype(int)])

    python_values = {
        "bool": [False, True],
        "int": [-1, 2**70],
        "float": [0.5, float("inf")],
        "bytes": [b"\x00\xff", b"a"],
        "tuple": [(1, "a"), (2, "b")],
        "decimal": [Decimal("1.10"), Decimal(2)],
        "fraction": [Fraction(1, 3), Fraction(2, 3)],
        "date": DAYS[:2],
        "time": [datetime.time(1, 2, 3, 4), datetime.time(5)],
        "uuid": [UUID(int=1), UUID(int=2)],
    }
    pandas_values = {
        "interval": [pd.Interval(0, 1), pd.Interval(1.5, 2.5, "left")],
        "period": [pd.Period("2020-01", "M"), pd.Period("2020-02", "M")],
        "timestamp": [pd.Timestamp("2020-01-01 10:00+01:00"), pd.Timestamp("2021-01-01", tz="UTC")],
        "duration": [pd.Timedelta(1, "ns"), pd.Timedelta(2 * 10**9 + 1, "ns")],
    }
    datetimes = [datetime.datetime(2020, 1, day, 3, 4, 5, 6, datetime.UTC) for day in (1, 2)]
    timedeltas = [datetime.timedelta(-1, 2, 3), datetime.timedelta(4)]
    cases = {
        "python-categories": make_category_case(python_values),
        "pandas-categories": make_category_case(pandas_values)._replace(has_pickle=False),
        "datetime-labels": make_label_case(np.array(datetimes), dtype=np.dtype("float32")),
        "timedelta-labels": make_label_case(np.array(timedeltas), alpha=np.float32(0.25)),
        "datetime64-labels": make_label_case(DAYS[:2].astype("M8[D]"), class_weight="balanced"),
        "timedelta64-labels": make_label_case(np.array([1, 2], "m8[ns]")),
        "bytes-labels": make_label_case(np.array([b"a", b"bc"]), hidden_layer_sizes=np.array([3])),
        "uint8-labels": make_label_case(np.array([1, 200], np.uint8), hidden_layer_sizes=(3, 2)),
    }
    for name in ("PCG64", "PCG64DXSM", "Philox", "SFC64"):
        random_state = np.random.RandomState(getattr(np.random, name)(1))
        model = MLPRegressor(**NO_PREPROCESSING_PARAMS | {"random_state": random_state})
        cases[f"random-state-{name.lower()}"] = Case(model, has_pickle=False)
    return cases


#: The function that returns each format version's cases, by the name of its fixture directory.
CASE_FACTORIES = {"v1": make_version_1_cases, "v2": make_version_2_cases}
