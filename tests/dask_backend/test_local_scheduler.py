"""Without a cluster, a fit on partitions is as accurate as the same fit in memory."""

from itertools import count

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask import delayed
from dask_data import (
    ROW_COUNT,
    compute_mse,
    make_labeled_data,
    make_noisy_data,
    make_sales_data,
    partition_arrays,
)
from helpers import assert_bitwise_equal
from pyarrow.parquet import ParquetFile
from sklearn.metrics import log_loss

from fastmlp import MLPClassifier, MLPRegressor, Network

FAST_PARAMS = {"hidden_layer_sizes": (32, 32), "max_iter": 8, "members": 2, "random_state": 0}


@pytest.mark.parametrize("solver", ["adam", "sgd", "soap", "lbfgs", "rprop"])
def test_network_matches_in_memory_fit_on_rows_sorted_by_target(solver):
    X, y = make_noisy_data()
    X, y, test_data = 100 * X[y.argsort()] + 7, np.sort(y), make_noisy_data(seed=1)
    losses, epochs = [], 60 if solver in ("lbfgs", "rprop") else 15
    for data in (X, y), partition_arrays(X, y):
        net = Network([5, 32, 32, 1], seed=0)
        net.fit(*data, solver=solver, epochs=epochs)
        losses.append(net.loss(100 * test_data[0] + 7, test_data[1]))
    assert losses[1] < 1.03 * losses[0]


def test_scalings_and_loss_use_all_rows():
    X, y = make_noisy_data()
    X[-3:] *= 1000
    weights = np.random.default_rng(0).exponential(size=ROW_COUNT) * (np.arange(ROW_COUNT) % 7 > 0)
    in_memory, partitioned = (Network([5, 8, 1], dtype="float64", seed=0) for _ in range(2))
    in_memory.fit(X, y, sample_weight=weights, epochs=1)
    partitioned.fit(*partition_arrays(X, y), sample_weight=weights, epochs=1)
    np.testing.assert_allclose(partitioned.input_scaling, in_memory.input_scaling, rtol=1e-9)
    np.testing.assert_allclose(partitioned.output_scaling, in_memory.output_scaling, rtol=1e-9)
    expected, actual = (
        np.hstack(in_memory.loss_and_gradient(*data, sample_weight=weights))
        for data in ((X, y), partition_arrays(X, y))
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-8)


@pytest.mark.parametrize(
    "validation", [0.1, make_noisy_data(500, 1), partition_arrays(*make_noisy_data(7000, 1))]
)
def test_validation_history_and_callbacks(validation):
    net, epochs = Network([5, 16, 1], seed=0), []
    history = net.fit(
        *partition_arrays(*make_noisy_data()),
        epochs=4,
        validation=validation,
        callback=epochs.append,
    )
    assert len(history.loss) == len(history.validation_loss) == len(epochs) == 4
    assert history.validation_loss[-1] == pytest.approx(history.loss[-1], rel=0.2)
    assert history.loss[-1] < history.loss[0]


def test_validation_rows_are_excluded_from_training():
    rng, seen_targets = np.random.default_rng(0), []

    def record_targets(outputs, targets):
        seen_targets.extend(targets.ravel())
        return 0 * outputs.sum(axis=1), 0 * outputs

    data = partition_arrays(rng.normal(size=(ROW_COUNT, 2)), np.arange(ROW_COUNT, dtype=float))
    Network([2, 1], scale=False).fit(*data, loss=record_targets, epochs=1, validation=0.1)
    assert len(set(seen_targets)) == ROW_COUNT  # each row is used for training or validation
    assert len(seen_targets) < 1.05 * ROW_COUNT


def test_seeded_fit_is_independent_of_n_jobs():
    data = partition_arrays(*make_sales_data())
    first, second = (MLPRegressor(**FAST_PARAMS, n_jobs=n).fit(*data) for n in (1, 2))
    assert_bitwise_equal(first.network_.get_parameters(), second.network_.get_parameters())


def test_small_table_matches_in_memory_fit_bitwise():
    X, y = make_sales_data(600)
    in_memory, partitioned = (
        MLPRegressor(**FAST_PARAMS).fit(*data) for data in ((X, y), partition_arrays(X, y))
    )
    assert_bitwise_equal(partitioned.predict(X), in_memory.predict(X))


def test_fit_on_time_sorted_parquet_files_with_empty_partitions(tmp_path):
    (X, y), test_data = make_sales_data(), make_sales_data(4000, 1)
    for file_index, (start, stop) in enumerate(
        [(0, 0), (0, 9000), (0, 0), (9000, 9001), (9001, ROW_COUNT)]
    ):
        X.assign(sold=y)[start:stop].to_parquet(tmp_path / f"{file_index}.parquet")
    frame = dd.read_parquet(tmp_path)
    models, error_ratios = [], []
    for seed in range(3):  # last-bit changes of the inputs move one seed's ratio by about 1%
        params = FAST_PARAMS | {"random_state": seed}
        model = MLPRegressor(**params).fit(frame.drop(columns="sold"), frame["sold"])
        in_memory = MLPRegressor(**params).fit(X, y)
        assert model.columns_ == in_memory.columns_
        models.append(model)
        error_ratios.append(compute_mse(model, *test_data) / compute_mse(in_memory, *test_data))
    assert np.mean(error_ratios) < 1.03
    model = models[0]
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=1e-4)
    low, high = model.predict_interval(test_data[0], 0.9).T
    assert np.mean((low < test_data[1]) & (test_data[1] < high)) == pytest.approx(0.9, abs=0.03)


def test_all_categories_and_classes_are_detected():
    X, y = make_labeled_data()
    frame, labels = pd.DataFrame(X).add_prefix("x"), np.array(["a", "b", "c"], object)[y]
    frame["code"] = [f"k{i}" for i in np.arange(ROW_COUNT) // 8]
    labels[-1] = "once"
    model = MLPClassifier(**FAST_PARAMS | {"max_iter": 1}).fit(
        *partition_arrays(frame, pd.Series(labels))
    )
    assert list(model.classes_) == ["a", "b", "c", "once"]
    assert set(model.categories_["code"]) == set(frame["code"])


@pytest.mark.parametrize(
    "options",
    [{}, {"class_weight": "balanced"}, {"preprocessing": None, "members": 1, "max_iter": 20}],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_classifier_matches_in_memory_fit_on_rows_sorted_by_class(options):
    (X, y), test_data = make_labeled_data(), make_labeled_data(seed=1)
    X, y = X[y.argsort()][:-4000], np.sort(y)[:-4000]
    in_memory, partitioned = (
        MLPClassifier(**FAST_PARAMS | options).fit(*data).predict_proba(test_data[0])
        for data in ((X, y), partition_arrays(X, y))
    )
    assert log_loss(test_data[1], partitioned) < 1.03 * log_loss(test_data[1], in_memory)
    np.testing.assert_allclose(partitioned.mean(axis=0), in_memory.mean(axis=0), atol=0.02)


def test_groups_spanning_partitions_do_not_leak():
    rng, groups = np.random.default_rng(0), np.arange(ROW_COUNT) % 400
    X = rng.normal(size=(400, 20))[groups] + 0.01 * rng.normal(size=(ROW_COUNT, 20))
    y = rng.normal(size=400)[groups]
    model = MLPRegressor(**FAST_PARAMS).fit(
        *partition_arrays(X, y), groups=partition_arrays(groups)[0]
    )
    assert model.predict(rng.normal(size=(1000, 20))).std() < 0.3  # y is random per group


def test_zero_weight_rows_have_no_effect():
    X, y = make_noisy_data()
    weights = np.arange(ROW_COUNT) % 2.0
    first, second = (
        MLPRegressor(**FAST_PARAMS).fit(
            *partition_arrays(X, np.where(weights, y, fill_value), weights)
        )
        for fill_value in (0, 1e9)
    )
    assert_bitwise_equal(first.predict(X), second.predict(X))


def test_y_can_be_partitioned_differently_or_in_memory():
    X, y = make_sales_data()
    frame, options = partition_arrays(X)[0], FAST_PARAMS | {"max_iter": 1}
    expected = MLPRegressor(**options).fit(frame, partition_arrays(y)[0]).predict(X)
    for targets in (
        y,
        partition_arrays(y, partition_count=4)[0],
        partition_arrays(y.to_numpy(), partition_count=5)[0],
    ):
        assert_bitwise_equal(MLPRegressor(**options).fit(frame, targets).predict(X), expected)


def test_predictions_are_lazy_and_match_in_memory_predictions():
    X, y = make_sales_data(900)
    regressor = MLPRegressor(**FAST_PARAMS).fit(X, y)
    classifier = MLPClassifier(**FAST_PARAMS).fit(X, np.where(y > 1, "high", "low"))
    frame, rows = partition_arrays(X)[0], X[X.shop == "new"]
    for method in (
        *(regressor.predict, regressor.predict_interval, regressor.encode),
        *(classifier.predict, classifier.predict_proba, classifier.decision_function),
    ):
        lazy = method(frame[frame.shop == "new"])  # most partitions are empty
        assert isinstance(lazy, da.Array)
        assert_bitwise_equal(lazy.compute(), method(rows))
    assert regressor.score(*partition_arrays(X, y)) == regressor.score(X, y)


def test_lazy_prediction_shares_source_computation():
    net, seeds = Network([3, 4, 1], seed=0), count()
    generate_rows = delayed(lambda: np.random.default_rng(next(seeds)).normal(size=(50, 3)))
    X = da.from_delayed(generate_rows(), (50, 3), float)
    predicted, rows = da.compute(net.predict(X), X)
    assert_bitwise_equal(predicted, net.predict(rows))


def test_lazy_prediction_uses_weights_at_call_time():
    net, X = Network([5, 8, 2], scale=False, seed=0), make_noisy_data(100)[0]
    lazy, expected = net.predict(da.from_array(X, (30, 2))), net.predict(X)
    net.set_parameters(0 * net.get_parameters())
    assert lazy.chunks == ((30, 30, 30, 10), (2,))
    assert_bitwise_equal(lazy.compute(), expected)
    with pytest.raises(ValueError, match="5"):
        net.predict(da.zeros((10, 4)))


def test_validation_errors_name_cause():
    X, y = make_noisy_data()
    net = Network([5, 4, 1], seed=0)
    before = net.get_parameters()
    with pytest.raises(ValueError, match="shuffle=False"):
        net.fit(*partition_arrays(X, y), shuffle=False)
    with pytest.raises(ValueError, match="'lm'"):
        net.fit(*partition_arrays(X, y), solver="lm")
    with pytest.raises(ValueError, match=f"y has {ROW_COUNT - 1} rows"):
        net.fit(*partition_arrays(X, y[1:]))
    with pytest.raises(TypeError, match="one value per row"):
        net.fit(partition_arrays(X)[0], "y")
    with pytest.raises(ValueError, match="no rows"):
        net.fit(da.zeros((0, 5)), da.zeros(0))
    X[-5, 2] = np.inf
    with pytest.raises(ValueError, match=r"row 3995, column 2 .in partition 5"):
        net.fit(*partition_arrays(X, y))
    assert_bitwise_equal(net.get_parameters(), before)


def test_merged_frame_with_nondeterministic_order_keeps_rows_aligned():
    X, y = make_noisy_data()
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
    merged = partition_arrays(frame)[0].map_partitions(
        lambda partition: partition.sample(frac=1), meta=frame[:0]
    )
    columns, test_data = list(frame.columns[:-1]), frame[:5]
    first, second = (MLPRegressor(**FAST_PARAMS).fit(merged[columns], merged.y) for _ in range(2))
    assert_bitwise_equal(first.predict(test_data[columns]), second.predict(test_data[columns]))
    assert first.score(merged[columns], merged.y) == pytest.approx(first.score(frame[columns], y))
    assert first.score(frame[columns], y) > 0.7
    for targets in y, merged.y.values:
        with pytest.raises(ValueError, match="nondeterministic"):
            MLPRegressor(**FAST_PARAMS).fit(merged[columns], targets)


def test_unused_parquet_columns_are_not_read(tmp_path, monkeypatch):
    X, y = make_sales_data()
    partition_arrays(X.assign(sold=y))[0].to_parquet(tmp_path)
    frame, original_read, column_sets = dd.read_parquet(tmp_path), ParquetFile.read, []

    def read_and_record_columns(self, columns=None, **options):
        column_sets.append(set(columns) & {*X, "sold"})
        return original_read(self, columns, **options)

    monkeypatch.setattr(ParquetFile, "read", read_and_record_columns)
    Network([1, 4, 1]).fit(frame[["size"]].fillna(0), frame["sold"], epochs=1)
    assert column_sets == [{"size", "sold"}] * 3 * frame.npartitions


@pytest.mark.parametrize(
    ("common_value", "rare_value"),
    [(np.nan, 1.5), (None, "x"), (None, "12"), ("100", "A12"), (pd.NaT, pd.Timestamp("2020"))],
)
def test_values_outside_sample_are_parsed_as_in_memory(common_value, rare_value):
    X, y = make_noisy_data()
    frame, options = pd.DataFrame(X).add_prefix("x"), FAST_PARAMS | {"max_iter": 1}
    for row_index in range(3):  # the sample has a fifth of the rows
        frame["late"] = [rare_value if i == row_index else common_value for i in range(ROW_COUNT)]
        in_memory, partitioned = (
            MLPRegressor(**options).fit(table, y) for table in (frame, *partition_arrays(frame))
        )
        assert partitioned.columns_ == in_memory.columns_
        assert_bitwise_equal(partitioned.encode(frame[:4]), in_memory.encode(frame[:4]))


def test_single_row_with_two_labels_makes_targets_multilabel():
    X, y = make_labeled_data()
    labels = np.eye(3, dtype=int)[y]
    labels[7] = 1
    probabilities = MLPClassifier(**FAST_PARAMS).fit(*partition_arrays(X, labels)).predict_proba(X)
    assert np.ptp(probabilities.sum(axis=1)) > 0.01
