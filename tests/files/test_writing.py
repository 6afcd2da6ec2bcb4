"""`save` writes a loadable file with the same owner and mode, or keeps the previous file."""

import os
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import assert_bitwise_equal, make_random_network, make_regression_data

import fastmlp
from fastmlp import MLPRegressor

X, Y = make_regression_data(40)
NOBODY_UID = 65534
IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
requires_root = pytest.mark.skipif(
    not IS_ROOT, reason="changing the effective user ID requires root"
)


@pytest.mark.parametrize("name", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
def test_random_state_round_trip(name, tmp_path):
    rng = np.random.RandomState(getattr(np.random, name)(0))
    MLPRegressor(2, max_iter=1, random_state=rng).fit(X, Y[:, 0]).save(tmp_path / "model")
    assert fastmlp.load(tmp_path / "model").random_state.normal() == rng.normal()


def test_unloadable_estimator_is_not_saved(tmp_path):
    @dataclass(eq=False, repr=False, kw_only=True)
    class RegressorSubclass(MLPRegressor):
        extra: int = 1

    (path := tmp_path / "model").write_text("old")
    with pytest.raises(TypeError, match="extra"):
        RegressorSubclass(2, max_iter=1).fit(X, Y[:, 0]).save(path)
    assert path.read_text() == "old"


def test_metadata_above_header_limit_round_trip(tmp_path):
    texts = pd.Categorical.from_codes(np.arange(40) % 2, ["é" * 9_000_000, "è" * 9_000_000])
    frame = pd.DataFrame({"text": texts})
    model = MLPRegressor(2, max_iter=1).fit(frame, Y[:, 0])
    model.save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size > 100_000_000
    assert_bitwise_equal(fastmlp.load(tmp_path / "model").predict(frame), model.predict(frame))


@pytest.fixture
def shared_file():
    """Yield the path of a model file in a world-writable directory."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o777)
        make_random_network([2, 1]).save(path := Path(directory, "model"))
        yield path


def save_as_unprivileged_user(path):
    with ExitStack() as stack:
        if IS_ROOT:
            os.seteuid(NOBODY_UID)
            stack.callback(os.seteuid, 0)
        make_random_network([3, 1]).save(path)


def test_read_only_file_is_not_replaced(shared_file):
    shared_file.chmod(0o444)
    with pytest.raises(PermissionError, match="model"):
        save_as_unprivileged_user(shared_file)
    assert fastmlp.load(shared_file).n_inputs == 2
    assert list(shared_file.parent.iterdir()) == [shared_file]


@requires_root
@pytest.mark.parametrize("owner", [0, NOBODY_UID])
def test_save_preserves_file_owner(shared_file, owner):
    os.chown(shared_file, owner, owner)
    shared_file.chmod(0o666)
    make_random_network([3, 1]).save(shared_file) if owner else save_as_unprivileged_user(
        shared_file
    )
    assert (shared_file.stat().st_uid, shared_file.stat().st_gid) == (owner, owner)
    assert fastmlp.load(shared_file).n_inputs == 3
