"""Round trips, validation and atomic writes of model files."""

import errno
import json
import os
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from helpers import assert_bitwise_equal, assert_close, make_random_network, make_regression_data
from model_cases import CASES, SPECIAL_STRINGS, make_network_and_inputs

import fastmlp
from fastmlp import Network, _core
from fastmlp._io.model_file import read_model, read_verified_file, write_model
from fastmlp._io.serialization import SerializedModel
from fastmlp._network import serialize_network
from fastmlp._training.solvers import SOLVERS

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("case", CASES)
def test_loaded_network_is_bitwise_identical(case, dtype, path):
    net, X = make_network_and_inputs(case, dtype)
    net.save(path)
    for loaded in (Network.load(path), fastmlp.load(str(path))):
        assert repr(loaded) == repr(net)
        assert_bitwise_equal(loaded.predict(X), net.predict(X))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("prior_fit_count", [0, 1])
def test_resumed_training_is_bitwise_identical(solver, prior_fit_count, dtype, path):
    X, y = make_regression_data()
    solver_options = {"adam": {"dropout": 0.2}, "sgd": {"momentum": 0.9}}.get(solver, {})
    options = {"solver": solver, "epochs": 3, "validation": 0.2, **solver_options}
    net = Network([3, 8, 1], dtype=dtype, seed=0)
    for _ in range(prior_fit_count):
        net.fit(X, y, **options)
    net.save(path, solver_state=True)
    loaded = Network.load(path)
    assert loaded.fit(X, y, **options).loss == net.fit(X, y, **options).loss
    assert_bitwise_equal(loaded.predict(X), net.predict(X))


def test_safetensors_reader_finds_weights_and_no_solver_state(path):
    net = Network([3, 5, 1], scale=False, seed=0)
    net.fit(*make_regression_data(), epochs=1)
    net.save(path)
    arrays = safetensors.numpy.load_file(path)
    assert set(arrays) == {"weights.0", "biases.0", "weights.1", "biases.1", "sha256"}
    assert_bitwise_equal(arrays["weights.0"], net.weights[0])
    with safetensors.safe_open(path, "np") as file:
        assert json.loads(file.metadata()["fastmlp"])["version"] == 2


def test_file_bytes_are_independent_of_isa(isa, path):
    assert _core.get_isa() == isa
    Network.load(FIXTURES / "network-v1.safetensors").save(path, solver_state=True)
    metadata, arrays = read_verified_file(str(FIXTURES / "network-v1.safetensors"))
    expected_path = path.with_name("expected")
    write_model(expected_path, SerializedModel(metadata | {"version": 2}, arrays))
    assert path.read_bytes() == expected_path.read_bytes()


@pytest.mark.parametrize("name", ["network", "encoded-network"])
def test_version_1_file_loads(name):
    expected = json.loads((FIXTURES / "predictions.json").read_text())[name]
    net = Network.load(FIXTURES / f"{name}-v1.safetensors")
    assert_close(net.predict(expected["X"]), expected["y"], "float32")


def test_estimator_metadata_round_trips_and_network_load_ignores_it(path):
    net, X = make_network_and_inputs("encoded")
    state = serialize_network(net, False)
    state.metadata["estimator"] = {"classes": SPECIAL_STRINGS}
    write_model(path, state)
    assert read_model(path)[1]["estimator"] == {"classes": SPECIAL_STRINGS}
    assert_bitwise_equal(Network.load(path).predict(X), net.predict(X))


def test_estimator_file_loads_as_network_without_scikit_learn(path):
    X, y = make_regression_data()
    estimator = fastmlp.MLPRegressor((5,), max_iter=2, random_state=0).fit(X, y.ravel())
    estimator.save(path)
    code = """if True:
        import sys
        sys.modules["sklearn"] = None
        import fastmlp
        print(fastmlp.Network.load(sys.argv[1]).predict([1.0, 2.0, 3.0])[0])
        fastmlp.load(sys.argv[1])
    """
    result = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert float(result.stdout) == estimator.predict([[1.0, 2.0, 3.0]])[0]
    assert "fastmlp[sklearn]" in result.stderr


# Invalid files


def test_truncation_is_detected_at_every_length(path):
    make_random_network([2, 1]).save(path)
    for size in reversed(range(path.stat().st_size)):
        os.truncate(path, size)
        with pytest.raises(ValueError, match="cut short"):
            Network.load(path)


def test_bit_flip_is_detected_in_every_byte(path):
    make_random_network([2, 1]).save(path)
    original = path.read_bytes()
    rng = np.random.default_rng(0)
    for byte_index in range(len(original)):
        corrupted = bytearray(original)
        corrupted[byte_index] ^= 1 << rng.integers(8)
        path.unlink()  # truncating an existing file would force a slow disk flush
        path.write_bytes(corrupted)
        is_data = byte_index >= 8 + int.from_bytes(original[:8], "little")
        with pytest.raises(ValueError, match="checksum" if is_data else path.name):
            Network.load(path)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_text("x,y\n1,2\n3,4\n"),
        lambda path: path.write_bytes(b"\x80\x04cbuiltins\nprint\n(S'a pickle ran'\ntR."),
        lambda path: make_random_network([2, 1]).to_onnx(path),
        lambda path: safetensors.numpy.save_file({"w": np.zeros(3)}, path),
    ],
)
def test_unknown_file_format_is_rejected(write, path, capsys):
    write(path)
    with pytest.raises(ValueError, match="foreign"):
        fastmlp.load(path)
    assert not capsys.readouterr().out


def test_newer_version_is_reported_before_other_errors(path):
    safetensors.numpy.save_file({"w": np.zeros(3)}, path, {"fastmlp": '{"version": 3}'})
    with pytest.raises(ValueError, match=r"version 3, newer.*upgrade"):
        Network.load(path)


def test_unsupported_dtype_is_reported_as_corrupt(path):
    make_random_network([2, 1], dtype="float32").save(path)
    old, new = b'"dtype":"F32","shape":[2,1]', b'"dtype":"BF16","shape":[4 ]'
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(ValueError, match="corrupt"):
        Network.load(path)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("layer_sizes", [18, 10**7, 3], "weights.0 is float32 of shape"),
        ("columns", 10**8, "input_scaling.offset is float64 of shape"),
        ("activations", ["silu", "swish"], "unknown output 'swish'"),
        ("awaits_scaling", True, "awaits_scaling"),
        ("seed", 2**64, "seed"),
        ("solver", "newton", "unknown solver"),
        ("weights.1", np.full((10, 3), np.nan, np.float32), "NaN"),
        ("biases.1", np.zeros(3), "float64"),
        ("biases.2", np.zeros(3), "unexpected array"),
        ("output_scaling.spread", np.zeros(3), "positive"),
        ("features.column", np.full(18, 4, np.int32), "from 0 to 3"),
        ("features.kind", np.full(18, -1, np.int32), "features.kind"),
        ("solver.velocity", np.zeros(5, np.float32), "solver.velocity"),
        ("solver.counters", np.zeros(4, np.float32), "solver.counters"),
        ("solver.counters", np.array([-1.0, 0, 1, 1]), "step_count, epoch_count"),
    ],
)
def test_inconsistent_file_is_rejected_without_large_allocation(key, value, message, path):
    state = serialize_network(make_network_and_inputs("encoded")[0], True)
    (state.arrays if "." in key else state.metadata)[key] = value
    write_model(path, state)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"inconsistent: .*{message}"):
            Network.load(path)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_missing_path_or_directory_raises_os_error(tmp_path):
    missing = tmp_path / "nowhere" / "model.safetensors"
    for action in (Network.load, make_random_network([2, 1]).save):
        with pytest.raises(FileNotFoundError, match=r"nowhere[/\\]+model\.safetensors"):
            action(missing)
        # Windows reports an attempt to read a directory as a PermissionError.
        is_denied = sys.platform == "win32" and action == Network.load
        with pytest.raises(PermissionError if is_denied else IsADirectoryError):
            action(tmp_path)


# Atomic writes


@pytest.mark.parametrize("method", ["save", "to_c", "to_onnx"])
def test_failed_write_keeps_previous_file_and_removes_temp_file(method, path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path.write_text("old")
    net = make_random_network([2, 1])
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        getattr(net, method)(path)
    net.weights[0][0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        getattr(net, method)(path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == "old"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no RLIMIT_FSIZE")
def test_process_killed_during_write_keeps_previous_file(path):
    make_random_network([2, 1]).save(path)
    code = """if True:
        import resource, signal, sys, fastmlp, fastmlp._io.model_file
        net = fastmlp.Network([100, 100])
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        net.save(sys.argv[1])
    """
    assert subprocess.run([sys.executable, "-c", code, path]).returncode == -signal.SIGXFSZ
    assert Network.load(path).layer_sizes == (2, 1)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no POSIX file modes")
def test_save_follows_symlink_and_preserves_mode(path):
    path.touch(0o600)
    link = path.with_name("latest")
    link.symlink_to(path)
    make_random_network([2, 1]).save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert Network.load(path).layer_sizes == (2, 1)
