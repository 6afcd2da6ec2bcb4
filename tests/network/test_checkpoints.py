"""An interrupted and resumed fit is bitwise identical to an uninterrupted one."""

from contextlib import suppress

import numpy as np
import pytest
from helpers import assert_bitwise_equal, make_regression_data

from fastmlp import DivergenceError, MLPRegressor, Network
from fastmlp._io import checkpoint


class SimulatedCrashError(Exception):
    pass


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.checkpoint"


def to_dask_arrays(*arrays):
    da = pytest.importorskip("dask.array")  # not installed for the wheel tests
    return [da.from_array(array, (3000, -1)) for array in arrays]


def inject_crash(monkeypatch, save_count):
    """Simulate a killed process: raise on every checkpoint update after the first `save_count`."""
    update_run, remaining_saves = checkpoint.Checkpoint._update_run, iter(range(save_count, 0, -1))

    def update_run_or_crash(self, name, saved_run):
        if not next(remaining_saves, 0):
            raise SimulatedCrashError
        update_run(self, name, saved_run)

    monkeypatch.setattr(checkpoint.Checkpoint, "_update_run", update_run_or_crash)


def crash_and_resume(monkeypatch, save_count, fit_model, path):
    with monkeypatch.context() as patch:
        inject_crash(patch, save_count)
        with pytest.raises(SimulatedCrashError):
            fit_model(path)
    assert path.exists()
    result = fit_model(path)
    assert not path.exists()
    return result


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"solver": "soap", "schedule": "cosine"},
        {"solver": "sgd", "dropout": 0.1, "precision": "int16"},
        {"validation": 0.2, "patience": 3, "learning_rate": 0.1},
        {"solver": "rprop"},
        {"solver": "lm"},
    ],
)
def test_network_resumes_mid_schedule(monkeypatch, path, options):
    X, y = make_regression_data(500)

    def fit_model(path):
        net = Network([3, 16, 1], seed=0)
        history = net.fit(X, y, epochs=12, checkpoint=path, **options)
        return net.get_parameters(), history.loss, history.validation_loss, history.best_epoch

    for actual, expected in zip(
        crash_and_resume(monkeypatch, 4, fit_model, path), fit_model(None), strict=True
    ):
        assert_bitwise_equal(actual, expected)


def test_lbfgs_resumes_from_saved_weights(monkeypatch, path):
    X, y = make_regression_data(500)

    def fit_model(path):
        return Network([3, 16, 1], seed=0).fit(X, y, solver="lbfgs", epochs=40, checkpoint=path)

    history = crash_and_resume(monkeypatch, 20, fit_model, path)
    assert history.loss[:19] == fit_model(None).loss[:19]
    assert len(history.loss) == 40
    assert (np.diff(history.loss) < 0).all()


def test_partitioned_fit_resumes_within_epoch(monkeypatch, path):
    pytest.importorskip("dask.array")
    monkeypatch.setattr("fastmlp._dask.local_sgd._WORK_PER_ROUND", 2e6)
    data = to_dask_arrays(*make_regression_data(12_000))

    def fit_model(path):
        net = Network([3, 16, 1], seed=0)
        return net.fit(*data, epochs=2, checkpoint=path).loss, net.get_parameters()

    for actual, expected in zip(
        crash_and_resume(monkeypatch, 4, fit_model, path), fit_model(None), strict=True
    ):
        assert_bitwise_equal(actual, expected)


@pytest.mark.parametrize("save_count", [3, 15])
def test_ensemble_fit_resumes(monkeypatch, path, save_count):
    X, y = make_regression_data(500)

    def fit_model(path):
        model = MLPRegressor(members=3, max_iter=10, random_state=0)
        return model.fit(X, y.ravel(), checkpoint=path).predict(X)

    assert_bitwise_equal(
        crash_and_resume(monkeypatch, save_count, fit_model, path), fit_model(None)
    )


def test_unseeded_fit_resumes_without_repeating_epochs(path):
    (X, y), epoch_numbers = make_regression_data(500), []

    def interrupt_third_epoch(epoch):
        epoch_numbers.append(epoch.number)
        if len(epoch_numbers) == 3:
            raise KeyboardInterrupt

    for _ in range(2):
        net = Network([3, 16, 1])
        with suppress(KeyboardInterrupt):
            history = net.fit(
                X, y, epochs=6, validation=0.2, callback=interrupt_third_epoch, checkpoint=path
            )
    assert epoch_numbers == [1, 2, 3, 3, 4, 5, 6]
    assert len(history.loss) == 6


def test_timed_out_checkpoint_is_kept_and_rejected_by_other_fits(path):
    X, y = make_regression_data(500)
    Network([3, 16, 1]).fit(X, y, epochs=10**7, max_seconds=0.05, checkpoint=path)
    checkpoint_bytes = path.read_bytes()
    for hidden_width, targets, epochs in (8, y, 10**7), (16, -y, 10**7), (16, y, 5):
        with pytest.raises(ValueError, match="not a checkpoint of this fit"):
            Network([3, hidden_width, 1]).fit(
                X, targets, epochs=epochs, max_seconds=1, checkpoint=path
            )
    assert path.read_bytes() == checkpoint_bytes


def test_non_checkpoint_file_is_rejected_and_unmodified(path):
    net = Network([3, 4, 1], scale=False)
    net.save(path)
    saved_bytes = path.read_bytes()
    with pytest.raises(ValueError, match="not a checkpoint"):
        net.fit(*make_regression_data(), checkpoint=path)
    assert path.read_bytes() == saved_bytes


def test_checkpoint_detects_modified_partition_or_validation_target(path):
    (X, y), options = make_regression_data(12_000), {"max_seconds": 0.01, "epochs": 10**7}

    def fit_model(targets, validation_targets):
        data = to_dask_arrays(X, targets)
        Network([3, 4, 1]).fit(
            *data, validation=(X[:9], validation_targets), checkpoint=path, **options
        )

    fit_model(y, y[:9])
    fit_model(y.copy(), y[:9])
    for row_index in range(3):
        modified_y = y + (np.c_[:12_000] == row_index)
        for arguments in (modified_y, y[:9]), (y, modified_y[:9]):
            with pytest.raises(ValueError, match="not a checkpoint of this fit"):
                fit_model(*arguments)
    with pytest.raises(ValueError, match="pass it to fit"):
        Network.load(path)


def test_divergence_deletes_checkpoint(path):
    with pytest.raises(DivergenceError):
        Network([3, 16, 1], "relu").fit(
            *make_regression_data(), solver="sgd", learning_rate=1e3, checkpoint=path
        )
    assert not path.exists()


def test_only_first_checkpoint_write_error_is_fatal(monkeypatch, path):
    X, y = make_regression_data(500)
    with pytest.raises(FileNotFoundError):
        Network([3, 16, 1], seed=0).fit(X, y, checkpoint=path / "absent")

    def raise_permission_error(*_, **__):
        raise PermissionError(13, "in use by another process")

    def simulate_file_lock(_):
        if path.exists():
            monkeypatch.setattr(checkpoint.Checkpoint, "write", raise_permission_error)
            monkeypatch.setattr(type(path), "unlink", raise_permission_error)

    monkeypatch.setattr(checkpoint, "_WRITE_INTERVAL_FACTOR", 0)
    net, reference_net = Network([3, 16, 1], seed=0), Network([3, 16, 1], seed=0)
    with pytest.warns(
        UserWarning, match="could not be (updated|deleted): in use"
    ) as warning_records:
        net.fit(X, y, epochs=6, checkpoint=path, callback=simulate_file_lock)
    assert len({str(warning.message) for warning in warning_records}) == 2
    assert {warning.filename for warning in warning_records} == {__file__}
    reference_net.fit(X, y, epochs=6)
    assert_bitwise_equal(net.get_parameters(), reference_net.get_parameters())
